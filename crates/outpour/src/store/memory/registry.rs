//! The destinations and members of the memory store.

use std::collections::BTreeSet;

use async_trait::async_trait;
use uuid::Uuid;

use super::{Memory, State, lanes::Lane};
use crate::{
    Result,
    dead_letter::Contents,
    engine::{
        Cursor, DestinationInfo, Era, Filter, Inherited, KeyHash, LaneId, LaneInfo, Moment, Offer, Report, Roster, Seq,
        Token,
    },
    store::{Amendment, LEASE_TERM, Lock, Registry, registry::MEMBER_TERM},
};

#[derive(Clone, Default)]
pub(super) struct Destination {
    formerly: Vec<String>,
    filter: Filter,
    shards: usize,
    paused: bool,
    pub revision: i64,
    pub replays: u32,
    pub cleared: i64,
    /// In order of shard.
    pub lanes: Vec<LaneId>,
    pub inherited: Vec<Inherited>,
    pub eras: Vec<Era>,
    pub purged: BTreeSet<(Seq, Uuid)>,
}

impl Destination {
    pub fn lane_of(&self, key: KeyHash) -> LaneId {
        self.lanes[key.shard(self.lanes.len())]
    }
}

impl State {
    /// The first has the counts.
    fn add_lanes(&mut self, name: &str, shards: usize, cursor: &Cursor, report: &Report, now: Moment) -> Vec<LaneId> {
        let add = |shard| {
            let id = LaneId(Token::random().0);
            let lane = Lane {
                destination: name.into(),
                mark: cursor.mark,
                open: cursor.open.iter().map(|range| (range.start, range.end)).collect(),
                saved_at: now,
                report: if shard == 0 { report.clone() } else { Report { delivered: 0, dead: 0, ..report.clone() } },
                ..Lane::default()
            };
            self.lanes.insert(id, lane);
            id
        };
        (0..shards).map(add).collect()
    }

    /// Numbers the rows of the lanes that `it` had afresh, each in its key's new lane.
    fn move_rows(&mut self, it: &Destination, name: &str, old: Vec<Lane>, window: &mut Contents) {
        let mut next = 0;
        for (shard, lane) in old.iter().enumerate() {
            let is_here = |key: KeyHash| key.shard(old.len()) == shard;
            let letters =
                window.letters.iter_mut().filter(|(it, _)| it.destination == name && is_here(KeyHash::of(&it.event)));
            let mut rows: Vec<_> = lane.rows.values().cloned().collect();
            let mut positions: Vec<_> = letters.map(|(_, origin)| &mut origin.position).collect();
            positions.extend(rows.iter_mut().map(|kept| &mut kept.stored.row.position));
            positions.sort();
            for position in positions {
                next += 1;
                position.0 = next;
            }
            for kept in rows {
                self.lanes.entry(it.lane_of(kept.stored.row.key)).or_default().put(kept);
            }
            for (&key, &wait) in &lane.keys {
                self.lanes.entry(it.lane_of(key)).or_default().keys.insert(key, wait);
            }
        }
        it.lanes.iter().for_each(|&lane| self.lanes.entry(lane).or_default().last_position.0 = next);
    }
}

#[async_trait]
impl Registry for Memory {
    async fn roster(&self) -> Result<Roster> {
        let (state, now) = (self.state(), self.clock.now());
        let lane = |&id: &LaneId| {
            let Lane { owner, lease_until, token, mark, ref report, .. } = state.lanes[&id];
            let holder = (lease_until > now).then_some(owner);
            LaneInfo { id, holder, lease_until, token, mark: mark.seq, report: report.clone() }
        };
        let destinations = state.destinations.iter().map(|(name, it)| DestinationInfo {
            name: name.clone(),
            formerly: it.formerly.clone(),
            filter: it.filter.clone(),
            shards: it.shards,
            paused: it.paused,
            revision: it.revision,
            cleared: it.cleared,
            lanes: it.lanes.iter().map(lane).collect(),
        });
        let alive = state.members.iter().filter(|(_, (until, _))| *until > now);
        let members = alive.map(|(&id, (_, offer))| (id, offer.clone())).collect();
        Ok(Roster { now, source: self.source.clone(), destinations: destinations.collect(), members })
    }

    async fn enter(&self, _: Token) -> Result<Option<Lock>> {
        self.state().members.retain(|_, (until, _)| *until > self.clock.now());
        Ok(None)
    }

    async fn attend(&self, member: Token, offer: &Offer, lanes: &[LaneId]) -> Result<()> {
        let (mut state, now) = (self.state(), self.clock.now());
        state.members.insert(member, (now + MEMBER_TERM, offer.clone()));
        for (id, lane) in &mut state.lanes {
            if lanes.contains(id) && lane.owner == member && lane.lease_until > Moment::default() {
                lane.lease_until = now + LEASE_TERM;
            }
        }
        Ok(())
    }

    async fn leave(&self, member: Token) -> Result<()> {
        self.state().members.remove(&member);
        Ok(())
    }

    async fn add_destination(&self, new: &DestinationInfo, start: &Cursor) -> Result<()> {
        let DestinationInfo { ref name, shards, paused, .. } = *new;
        let mut state = self.state();
        if !state.destinations.contains_key(name) {
            let lanes = state.add_lanes(name, shards, start, &Report::default(), self.clock.now());
            let before = Era { low: start.lowest_unsettled(), high: start.mark.seq.next(), filter: None };
            let eras = Vec::from_iter((start.mark.seq > Seq(0)).then_some(before));
            let (formerly, filter) = (new.formerly.clone(), new.filter.clone());
            let destination = Destination { formerly, filter, paused, shards, lanes, eras, ..Destination::default() };
            state.destinations.insert(name.into(), destination);
        }
        Ok(())
    }

    async fn amend(&self, name: &str, amendment: &Amendment) -> Result<bool> {
        let (state, window, now) = (&mut *self.state(), &mut *self.window.contents(), self.clock.now());
        let Some(mut it) = state.destinations.get(name).cloned() else { return Ok(false) };
        let lanes = || it.lanes.iter().map(|lane| &state.lanes[lane]);
        let mut new_name = name;
        match amendment {
            Amendment::Nothing => {}
            Amendment::Filter { old, new } if it.filter == *old => {
                let low = lanes().map(|lane| lane.cursor().lowest_unsettled()).min().unwrap_or_default();
                it.eras.push(Era { low, high: Seq::END, filter: Some(std::mem::replace(&mut it.filter, new.clone())) });
            }
            Amendment::EndEras(high) => {
                it.eras.iter_mut().filter(|era| era.high == Seq::END).for_each(|era| era.high = *high)
            }
            Amendment::Shards(shards) => it.shards = *shards,
            Amendment::Paused(paused) => it.paused = *paused,

            Amendment::Names { name: new, formerly } if new == name || !state.destinations.contains_key(new) => {
                new_name = new;
                it.formerly.clone_from(formerly);
                let of_lanes = state.lanes.values_mut().map(|lane| &mut lane.destination);
                let names = of_lanes.chain(window.letters.iter_mut().map(|(letter, _)| &mut letter.destination));
                names.filter(|it| *it == name).for_each(|it| it.clone_from(new));
            }
            Amendment::Forget if lanes().all(|lane| lane.lease_until <= now) => {
                state.lanes.retain(|_, lane| lane.destination != name);
                window.letters.retain(|(letter, _)| letter.destination != name);
                return Ok(state.destinations.remove(name).is_some());
            }
            Amendment::Reshard { owner, shards, cursor, report, inherited }
                if lanes().all(|lane| lane.owner == *owner) =>
            {
                let old = it.lanes.iter().filter_map(|lane| state.lanes.remove(lane)).collect();
                (it.lanes, it.inherited) = (state.add_lanes(name, *shards, cursor, report, now), inherited.clone());
                state.move_rows(&it, name, old, window);
            }
            _ => return Ok(false),
        }
        it.revision += 1;
        state.destinations.remove(name);
        state.destinations.insert(new_name.into(), it);
        Ok(true)
    }
}
