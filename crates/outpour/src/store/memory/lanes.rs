//! The lanes of the memory store, with their parked rows and replays. Dead letters live in the public window.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;

use super::{Memory, State, log::Rows, up_to_weight};
use crate::{
    DeadLetter, Result,
    dead_letter::Origin,
    engine::{
        Cursor, KeyHash, KeyQuery, LaneId, Loaded, Mark, Moment, Position, Refill, Report, Row, RowState, Save, Seq,
        Stored, Token, Wait,
    },
    produce::Place,
    store::{Claim, LEASE_TERM, Lanes, Lease},
};

#[derive(Clone)]
pub(super) struct Kept {
    pub stored: Stored,
    pub recorded_at: Moment,
    #[expect(dead_code, reason = "held to be dropped")]
    pub place: Option<Place>,
}

impl Kept {
    pub fn copy(log: &Rows, seq: Seq, row: Row, epoch: i64, replay: u32) -> Option<Self> {
        let entry = log.rows.get(&seq)?;
        let stored = Stored { row, epoch, seq, replay, event: (*entry.event).clone() };
        Some(Self { stored, recorded_at: entry.recorded_at, place: entry.place.clone() })
    }

    fn bury(self, destination: &str) -> Option<(DeadLetter, Origin)> {
        let Self { stored: Stored { row, epoch, seq, replay, event }, recorded_at, .. } = self;
        let failure = row.failure?;
        let (attempts, reason, failed_at) = (failure.attempts, failure.reason, failure.last_at.into());
        let letter = DeadLetter { destination: destination.into(), event, attempts, reason, failed_at };
        Some((
            letter,
            Origin { position: row.position, epoch, seq, replay, recorded_at, holds: row.state == RowState::Holding },
        ))
    }
}

#[derive(Clone, Default)]
pub(super) struct Lane {
    pub destination: String,
    pub owner: Token,
    pub token: Token,
    pub lease_until: Moment,
    pub saved_at: Moment,
    pub mark: Mark,
    pub open: BTreeMap<Seq, Seq>,
    pub report: Report,
    pub rows: BTreeMap<Position, Kept>,
    pub last_position: Position,
    pub parked_by_key: BTreeSet<(KeyHash, Position)>,
    pub keys: BTreeMap<KeyHash, Wait>,
}

impl Lane {
    pub fn cursor(&self) -> Cursor {
        Cursor { mark: self.mark, open: self.open.iter().map(|(&start, &end)| start..end).collect() }
    }

    /// For a number up to the mark.
    pub fn is_open(&self, seq: Seq) -> bool {
        self.open.range(..=seq).next_back().is_some_and(|(_, &end)| seq < end)
    }

    pub fn parked(&self, key: KeyHash, after: Position) -> impl Iterator<Item = &Kept> {
        let positions = self.parked_by_key.range((key, Position(after.0 + 1))..=(key, Position(i64::MAX)));
        positions.filter_map(|(_, position)| self.rows.get(position))
    }

    /// Returns the rows that have died, which leave the lane.
    fn apply(&mut self, save: &Save, log: &Rows) -> Vec<Kept> {
        let mut dead = Vec::new();
        self.mark = save.cursor.mark;
        for start in &save.cursor.delete {
            self.open.remove(start);
        }
        self.open.extend(save.cursor.put.iter().map(|range| (range.start, range.end)));
        self.report = save.report.clone();
        for (seq, row) in &save.copy {
            dead.extend(Kept::copy(log, *seq, row.clone(), save.report.epoch, 0).and_then(|kept| self.put(kept)));
        }
        for (old, row) in &save.update {
            if let Some(mut kept) = self.take(*old) {
                kept.stored.row = row.clone();
                dead.extend(self.put(kept));
            }
        }
        for &position in &save.delete {
            self.take(position);
        }
        self.keys.extend(save.put_keys.iter().copied());
        for key in &save.delete_keys {
            self.keys.remove(key);
        }
        dead
    }

    /// Gives the row back if it is dead.
    pub fn put(&mut self, kept: Kept) -> Option<Kept> {
        let Row { position, key, state, .. } = kept.stored.row;
        self.last_position = self.last_position.max(position);
        match state {
            RowState::Dead | RowState::Holding => return Some(kept),
            RowState::Parked => drop(self.parked_by_key.insert((key, position))),
            RowState::Replay => {}
        }
        self.rows.insert(position, kept);
        None
    }

    fn take(&mut self, position: Position) -> Option<Kept> {
        let taken = self.rows.remove(&position)?;
        self.parked_by_key.remove(&(taken.stored.row.key, position));
        Some(taken)
    }
}

fn load<'a>(rows: impl Iterator<Item = &'a Kept>, weight: usize) -> Loaded {
    let (mut rows, cut, withheld) = up_to_weight(rows.map(|kept| kept.stored.clone()), weight, |stored| &stored.event);
    if let Some(last) = rows.last_mut().filter(|_| withheld.is_some()) {
        last.event.data = None;
    }
    Loaded { rows, cut, withheld }
}

#[async_trait]
impl Lanes for Memory {
    async fn claim(&self, id: LaneId, owner: Token) -> Result<Option<Claim>> {
        let (State { log, lanes, destinations, .. }, now) = (&mut *self.state(), self.clock.now());
        let Some(lane) = lanes.get_mut(&id).filter(|lane| lane.lease_until <= now || lane.owner == owner) else {
            return Ok(None);
        };
        (lane.owner, lane.token, lane.lease_until) = (owner, Token::random(), now + LEASE_TERM);
        let mut below = log.rows.range(..=lane.mark.seq).rev();
        let sound = below.find(|(_, entry)| Some(entry.event.id) == lane.mark.id || entry.recorded_at < lane.saved_at);
        Ok(Some(Claim {
            lease: Lease { lane: id, token: lane.token, lock: None },
            cursor: lane.cursor(),
            sound_mark: sound.map(|(&seq, entry)| Mark { seq, id: Some(entry.event.id) }).unwrap_or_default(),
            report: lane.report.clone(),
            last_position: lane.last_position,
            inherited: destinations.get(&lane.destination).map(|it| it.inherited.clone()).unwrap_or_default(),
        }))
    }

    async fn save_if_held(&self, lease: &Lease, next: Token, save: &Save) -> Result<bool> {
        let (state, now) = (&mut *self.state(), self.clock.now());
        let Some(lane) = state.lanes.get_mut(&lease.lane) else { return Ok(false) };
        if lane.token != lease.token || state.log.id_at(save.cursor.mark.seq) != save.cursor.mark.id {
            return Ok(lane.token == next);
        }
        let mut letters: Vec<_> =
            lane.apply(save, &state.log).into_iter().filter_map(|kept| kept.bury(&lane.destination)).collect();
        letters.sort_by_key(|(letter, _)| letter.failed_at);
        letters.into_iter().for_each(|(letter, origin)| self.window.record_from(letter, Some(origin)));
        (lane.token, lane.saved_at, lane.lease_until) = (next, now, now + LEASE_TERM);
        if !self.like_a_database {
            state.sweep();
        }
        Ok(true)
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        if let Some(lane) = self.state().held(lease) {
            lane.lease_until = Moment::default();
        }
        Ok(())
    }

    async fn parked_keys(&self, lease: &Lease, query: &KeyQuery) -> Result<Option<Vec<(KeyHash, Wait)>>> {
        let mut state = self.state();
        let Some(Lane { keys, destination, .. }) = state.held(lease) else { return Ok(None) };
        let copied = |(&key, &wait): (&KeyHash, &Wait)| (key, wait);
        Ok(Some(match query {
            KeyQuery::Among(wanted) => wanted.iter().filter_map(|key| keys.get_key_value(key)).map(copied).collect(),
            KeyQuery::From(first, limit) => keys.range(first..).take(*limit).map(copied).collect(),
            KeyQuery::Soonest(limit) => {
                let mut all: Vec<_> = keys.iter().map(copied).collect();
                all.sort_by_key(|(_, wait)| wait.due);
                all.truncate(*limit);
                all
            }
            KeyQuery::Released(limit) => {
                let window = self.window.contents();
                let holding =
                    window.letters.iter().filter(|(it, origin)| origin.holds && it.destination == *destination);
                let holding: BTreeSet<_> = holding.map(|(letter, _)| KeyHash::of(&letter.event)).collect();
                let released = keys.iter().filter(|(key, wait)| **wait == Wait::HELD && !holding.contains(key));
                released.take(*limit).map(copied).collect()
            }
        }))
    }

    async fn end_outage(&self, lane: LaneId, since: Moment) -> Result<()> {
        let mut state = self.state();
        state
            .lanes
            .get_mut(&lane)
            .into_iter()
            .flat_map(|lane| lane.keys.values_mut())
            .for_each(|wait| wait.end_outage(since));
        Ok(())
    }

    async fn parked_rows(&self, lease: &Lease, keys: &[Refill], weight: usize) -> Result<Option<Loaded>> {
        let mut state = self.state();
        let Some(lane) = state.held(lease) else { return Ok(None) };
        Ok(Some(load(keys.iter().flat_map(|&Refill { key, after, rows }| lane.parked(key, after).take(rows)), weight)))
    }

    async fn replay_rows(&self, lease: &Lease, after: Position, weight: usize) -> Result<Option<Loaded>> {
        let mut state = self.state();
        let Some(lane) = state.held(lease) else { return Ok(None) };
        let rows = lane.rows.range(Position(after.0 + 1)..).map(|(_, row)| row);
        Ok(Some(load(rows.filter(|kept| kept.stored.row.state == RowState::Replay), weight)))
    }
}
