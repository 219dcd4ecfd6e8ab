//! Which of a destination's events belong to which of its lanes, and what has become of an event there.

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::{Cursor, Filter, KeyHash, Seq};

pub(crate) const MAX_SHARDS: usize = 64;

/// The cursors of the lanes that a destination had before its shards were changed, in order of shard.
///
/// The new lanes start where the last of those stood, and leave out what the others had settled.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Inherited {
    /// In any other epoch the numbers may mean other events.
    pub epoch: i64,
    pub cursors: Vec<Cursor>,
}

/// The part of the log that is one lane's to deliver.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Share {
    pub shard: usize,
    pub shards: usize,
    pub inherited: Vec<Inherited>,
}

impl Share {
    pub fn has(&self, key: KeyHash, seq: Seq, epoch: i64) -> bool {
        key.shard(self.shards) == self.shard && !was_settled(&self.inherited, key, seq, epoch)
    }
}

fn was_settled(inherited: &[Inherited], key: KeyHash, seq: Seq, epoch: i64) -> bool {
    inherited.iter().any(|old| old.epoch == epoch && old.cursors[key.shard(old.cursors.len())].has_passed(seq))
}

/// A filter that a destination no longer has. It may have judged the numbers below `high`, and the next one those from `low`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Era {
    pub low: Seq,
    pub high: Seq,
    /// `None` for the time before a destination that started at the head of the log.
    pub filter: Option<Filter>,
}

/// How far a destination has come, in all its lanes together.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Itinerary {
    /// Each lane's cursor and epoch, in order of shard.
    pub lanes: Vec<(Cursor, i64)>,
    pub inherited: Vec<Inherited>,
    /// Oldest first.
    pub eras: Vec<Era>,
}

impl Itinerary {
    /// Whether the event has left the log for this destination: settled, or parked.
    pub fn has_passed(&self, key: KeyHash, seq: Seq) -> bool {
        let (cursor, epoch) = &self.lanes[key.shard(self.lanes.len())];
        cursor.has_passed(seq) || was_settled(&self.inherited, key, seq, *epoch)
    }

    /// No number above this has been passed.
    pub fn highest_mark(&self) -> Seq {
        let old = self.inherited.iter().flat_map(|old| &old.cursors);
        self.lanes.iter().map(|(cursor, _)| cursor).chain(old).map(|cursor| cursor.mark.seq).max().unwrap_or_default()
    }

    /// The cursor that has passed only what every lane has.
    pub fn slowest(&self) -> Cursor {
        let cursors = || self.lanes.iter().map(|(cursor, _)| cursor);
        let mark = cursors().map(|cursor| cursor.mark).min_by_key(|mark| mark.seq).unwrap_or_default();
        let mut open: RangeSet<Seq> = cursors().flat_map(|cursor| cursor.open.iter().cloned()).collect();
        open.remove(mark.seq.next()..Seq::END);
        Cursor { mark, open }
    }

    /// What lanes that start from [`Itinerary::slowest`] in this epoch need to know.
    pub fn bequest(&self, epoch: i64) -> Vec<Inherited> {
        let lowest = self.slowest().lowest_unsettled();
        let cursors = self.lanes.iter().map(|(cursor, _)| cursor.clone()).collect();
        let is_sound = |old: &&Inherited| self.lanes.iter().all(|(_, epoch)| *epoch == old.epoch);
        let mut all: Vec<_> = self.inherited.iter().filter(is_sound).map(|old| old.cursors.clone()).collect();
        all.extend((self.lanes.len() > 1).then_some(cursors));
        all.retain(|cursors| cursors.iter().any(|cursor| cursor.mark.seq >= lowest));
        all.into_iter().map(|cursors| Inherited { epoch, cursors }).collect()
    }

    /// The filters that may have judged this number.
    pub fn judges<'a>(&'a self, seq: Seq, current: &'a Filter) -> impl Iterator<Item = Option<&'a Filter>> {
        let lows = [Seq(0)].into_iter().chain(self.eras.iter().map(|era| era.low));
        let all = self.eras.iter().map(|era| (era.high, era.filter.as_ref())).chain([(Seq::END, Some(current))]);
        lows.zip(all).filter(move |&(low, (high, _))| (low..high).contains(&seq)).map(|(_, (_, filter))| filter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Mark;

    #[test]
    fn changing_the_shards_again_and_again_keeps_exactly_what_is_unsettled() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let keys: Vec<_> = (0..=60).map(|_| KeyHash(random.i64(..))).collect();
            let mut itinerary = Itinerary { lanes: vec![Default::default()], ..Itinerary::default() };
            let passed = |itinerary: &Itinerary| -> Vec<_> {
                (1..=60).map(|n| itinerary.has_passed(keys[n], Seq(n as i64))).collect()
            };
            for _ in 0..6 {
                for (cursor, _) in &mut itinerary.lanes {
                    let (old, new) = (cursor.mark.seq.0, (cursor.mark.seq.0 + random.i64(0..20)).min(60));
                    cursor.open.extend((old + 1..=new).filter(|_| random.u8(..5) == 0).map(|n| Seq(n)..Seq(n + 1)));
                    cursor.mark = Mark { seq: Seq(new), id: None };
                }
                let before = passed(&itinerary);
                let lanes = vec![(itinerary.slowest(), 0); random.usize(1..6)];
                itinerary = Itinerary { lanes, inherited: itinerary.bequest(0), eras: Vec::new() };
                assert_eq!(passed(&itinerary), before, "seed {seed}");
            }
        }
    }
}
