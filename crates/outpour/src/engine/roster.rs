//! The destinations of an outbox and the relays that are at work on it, and who is to run which lane.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Filter, LaneId, Moment, Report, Seq, Token};

/// One snapshot.
#[derive(Debug, Clone, Default)]
pub(crate) struct Roster {
    pub now: Moment,
    /// A URI that names the outbox.
    pub source: String,
    /// By name.
    pub destinations: Vec<DestinationInfo>,
    /// Those that are alive, by id.
    pub members: BTreeMap<Token, Offer>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct DestinationInfo {
    pub name: String,
    /// The names that it has had, under which relays may still know it.
    pub formerly: Vec<String>,
    pub filter: Filter,
    /// How many lanes it should have.
    pub shards: usize,
    pub paused: bool,
    /// Raised by everything that a running lane must notice.
    pub revision: i64,
    /// Dead letters that were replayed or purged.
    pub cleared: i64,
    /// In order of shard; never empty.
    pub lanes: Vec<LaneInfo>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct LaneInfo {
    pub id: LaneId,
    pub holder: Option<Token>,
    pub lease_until: Moment,
    pub token: Token,
    pub mark: Seq,
    pub report: Report,
}

/// What a member tells the others about itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Offer {
    /// The destinations that it can run, with its own filter for each.
    pub wants: BTreeMap<String, Filter>,
    /// It serves other outboxes too.
    pub roams: bool,
    /// It is a command, and needs this destination's lanes for a moment.
    pub borrows: Option<String>,
}

impl DestinationInfo {
    pub fn is_held(&self) -> bool {
        self.lanes.iter().any(|lane| lane.holder.is_some())
    }

    pub fn total(&self, count: impl Fn(&Report) -> i64) -> i64 {
        self.lanes.iter().map(|lane| count(&lane.report)).sum()
    }
}

impl Roster {
    /// Changes whenever any destination does. A read of the log returns it too.
    pub fn revision(&self) -> i64 {
        self.destinations.iter().map(|destination| destination.revision).sum()
    }

    pub fn named(&self, name: &str) -> Option<&DestinationInfo> {
        self.destinations.iter().find(|destination| destination.name == name)
    }

    /// The destination that a relay with this name in its config means.
    pub fn meant_by(&self, name: &str) -> Option<&DestinationInfo> {
        self.named(name).or_else(|| self.destinations.iter().find(|it| it.formerly.iter().any(|old| old == name)))
    }

    /// The members that can run a destination, each with the name and the filter that it has for it.
    pub fn able<'a>(&'a self, it: &'a DestinationInfo) -> impl Iterator<Item = (Token, &'a String, &'a Filter)> {
        self.members.iter().filter_map(move |(&id, offer)| {
            let mut names = [&it.name].into_iter().chain(it.formerly.iter().filter(|old| self.named(old).is_none()));
            let (name, filter) = names.find_map(|name| offer.wants.get_key_value(name))?;
            Some((id, name, filter))
        })
    }

    pub fn is_borrowed(&self, destination: &DestinationInfo) -> bool {
        self.members.values().any(|offer| offer.borrows.as_ref() == Some(&destination.name))
    }

    /// Every relay works this out for itself, and gets the same. A lane that is missing is for nobody to run just now.
    ///
    /// Each destination is spread evenly over the relays that can run it, and so is the whole. Lanes stay where they are
    /// if that allows. Relays that roam go by a hash instead, which evens out the odd lanes of many outboxes.
    pub fn assign(&self) -> BTreeMap<LaneId, Token> {
        let stays = !self.members.values().any(|offer| offer.roams);
        let runs = |it: &&DestinationInfo| !it.paused && it.shards == it.lanes.len() && !self.is_borrowed(it);
        let mut assigned = BTreeMap::new();
        let mut load = Load::default();
        let mut lanes = Vec::new();
        for (nth, destination) in self.destinations.iter().filter(runs).enumerate() {
            let able: Vec<_> = self.able(destination).map(|(id, ..)| id).collect();
            for lane in &destination.lanes {
                if let Some(holder) = lane.holder.filter(|holder| stays && able.contains(holder)) {
                    assigned.insert(lane.id, holder);
                    load.add(holder, nth, 1);
                }
                lanes.push((lane.id, nth, able.clone()));
            }
        }
        // Free lanes first, so that none is moved which needn't be.
        lanes.sort_by_key(|(lane, ..)| assigned.contains_key(lane));

        // Each move makes the spread more even, so this ends.
        let mut moved = true;
        while std::mem::take(&mut moved) {
            for (lane, nth, able) in &lanes {
                let holder = assigned.get(lane).copied();
                holder.into_iter().for_each(|holder| load.add(holder, *nth, -1));
                let luck = |id: Token| xxh3_64_with_seed(&lane.0.to_le_bytes(), id.0.cast_unsigned());
                let best = able.iter().copied().min_by_key(|&id| (load.of(id, *nth), holder != Some(id), luck(id)));
                let Some(best) = best else { continue };
                load.add(best, *nth, 1);
                moved |= assigned.insert(*lane, best) != Some(best);
            }
        }
        assigned
    }
}

/// How many lanes each member has of each destination and, under `None`, in all.
#[derive(Default)]
struct Load(BTreeMap<(Token, Option<usize>), i64>);

impl Load {
    fn add(&mut self, member: Token, destination: usize, lanes: i64) {
        for part in [Some(destination), None] {
            *self.0.entry((member, part)).or_default() += lanes;
        }
    }

    fn of(&self, member: Token, destination: usize) -> [i64; 2] {
        [Some(destination), None].map(|part| self.0.get(&(member, part)).copied().unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roster(shards: &[usize], relays: i64, random: &mut fastrand::Rng) -> Roster {
        let destination = |(nth, &shards): (usize, &usize)| {
            let mut lane = || LaneInfo {
                id: LaneId(random.i64(..)),
                holder: Some(Token(random.i64(0..=relays))).filter(|id| id.0 < relays),
                ..LaneInfo::default()
            };
            let lanes = (0..shards).map(|_| lane()).collect();
            DestinationInfo { name: nth.to_string(), shards, lanes, ..DestinationInfo::default() }
        };
        let destinations: Vec<_> = shards.iter().enumerate().map(destination).collect();
        let wants = destinations.iter().map(|it| (it.name.clone(), Filter::default())).collect();
        let offer = Offer { wants, ..Offer::default() };
        Roster {
            destinations,
            members: (0..relays).map(|id| (Token(id), offer.clone())).collect(),
            ..Roster::default()
        }
    }

    #[test]
    fn lanes_spread_evenly_and_then_stay() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let shards: Vec<_> = (0..random.usize(1..6)).map(|_| random.usize(1..6)).collect();
            let mut roster = roster(&shards, random.i64(1..6), &mut random);
            let assigned = roster.assign();
            let spread = |lanes: &[&LaneInfo]| {
                let count = |id: &Token| lanes.iter().filter(|lane| assigned[&lane.id] == *id).count();
                roster.members.keys().map(count).max().unwrap() - roster.members.keys().map(count).min().unwrap()
            };
            let each: Vec<Vec<_>> = roster.destinations.iter().map(|it| it.lanes.iter().collect()).collect();
            assert!(each.iter().all(|lanes| spread(lanes) <= 1) && spread(&each.concat()) <= 1, "seed {seed}");

            for lane in roster.destinations.iter_mut().flat_map(|it| &mut it.lanes) {
                lane.holder = Some(assigned[&lane.id]);
            }
            assert_eq!(roster.assign(), assigned, "seed {seed}");
        }
    }

    #[test]
    fn a_lane_goes_only_to_a_relay_that_can_run_it() {
        let mut roster = roster(&[2, 2], 2, &mut fastrand::Rng::with_seed(1));
        roster.members.get_mut(&Token(0)).unwrap().wants.remove("1");
        roster.destinations[0].paused = true;
        assert_eq!(Vec::from_iter(roster.assign().into_values()), [Token(1); 2]);
    }

    #[test]
    fn relays_that_roam_share_outboxes_of_one_lane() {
        let mut random = fastrand::Rng::with_seed(1);
        let to_the_first = (0..200).filter(|_| {
            let mut roster = roster(&[1], 2, &mut random);
            roster.destinations[0].lanes[0].holder = Some(Token(0));
            roster.members.values_mut().for_each(|offer| offer.roams = true);
            roster.assign().into_values().eq([Token(0)])
        });
        assert!((80..120).contains(&to_the_first.count()));
    }
}
