//! A store that lives and ends with the process. Its clock is `tokio`'s, so it follows paused time.

mod dead;
mod lane;
mod log;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use lane::{Kept, Lane};
use log::{Entry, Log};
use rangemap::RangeSet;
use uuid::Uuid;

use super::*;
use crate::{
    DeadLetter, DeadLetterWindow, Error,
    clock::Clock,
    engine::{self, RowState},
};

const TRIM_BATCH: usize = 1000;

#[derive(Clone)]
pub(crate) struct Memory {
    state: Arc<Mutex<State>>,
    /// Locked only after `state`.
    window: DeadLetterWindow,
    clock: Clock,
    source: String,
    /// For the simulation: it retains events, saves seldom, and is taken for durable.
    like_a_database: bool,
}

#[derive(Clone, Default)]
pub(crate) struct State {
    log: Log,
    lanes: BTreeMap<LaneId, Lane>,
    last_lane: LaneId,
}

impl State {
    fn lane(&mut self, lane: LaneId) -> Result<&mut Lane> {
        self.lanes.get_mut(&lane).ok_or_else(|| Error::database("the destination has been forgotten"))
    }

    fn held(&mut self, lease: &Lease) -> Option<&mut Lane> {
        self.lanes.get_mut(&lease.lane).filter(|lane| lane.token == lease.token)
    }

    /// A letter that was put in the window by hand may name no destination of ours.
    fn lane_of(&self, letter: &DeadLetter) -> LaneId {
        self.lanes
            .iter()
            .find(|(_, lane)| lane.destination == letter.destination)
            .map(|(&id, _)| id)
            .unwrap_or_default()
    }

    /// Frees the room of the events that every lane has settled. Only the row at the lowest mark stays, to be checked.
    fn sweep(&mut self) {
        let Self { log, lanes, .. } = self;
        let Some(floor) = lanes.values().map(|lane| lane.mark.seq).min() else { return };
        let settled = |seq: Seq| !lanes.values().any(|lane| lane.is_open(seq));
        let gone = log.rows.extract_if(..=floor, |&seq, entry| {
            entry.place.take_if(|_| settled(seq));
            seq < floor && settled(seq)
        });
        gone.for_each(drop);
    }
}

impl Memory {
    pub fn new(window: DeadLetterWindow) -> Self {
        let clock = Clock::starting_at(jiff::Timestamp::now().into());
        Self { state: Arc::default(), window, clock, source: Uuid::now_v7().urn().to_string(), like_a_database: false }
    }

    #[cfg(test)]
    pub fn like_a_database() -> Self {
        Self { like_a_database: true, ..Self::new(DeadLetterWindow::new(usize::MAX).unwrap()) }
    }

    fn dead(&self, filter: &DeadFilter) -> Vec<DeadRow> {
        let (state, window) = (self.state(), self.window.contents());
        let picked = window.letters.iter().filter(|(letter, _)| dead::picks(filter, letter));
        picked.map(|(letter, origin)| dead::row(letter, origin, state.lane_of(letter))).collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cfg(test)]
    pub fn backup(&self) -> (State, crate::dead_letter::Contents) {
        (self.state().clone(), self.window.contents().clone())
    }

    #[cfg(test)]
    pub fn restore(&self, (backup, letters): (State, crate::dead_letter::Contents)) {
        let mut state = self.state();
        state.log.go_back_to(backup.log);
        state.lanes = backup.lanes;
        *self.window.contents() = letters;
    }
}

struct Transaction {
    store: Memory,
    xid: Xid,
    rows: Vec<(Seq, Entry)>,
}

#[async_trait]
impl Append for Transaction {
    async fn add(&mut self, events: Vec<Event>) -> Result<()> {
        let (log, recorded_at) = (&mut self.store.state().log, self.store.clock.now());
        self.rows.extend(events.into_iter().map(|event| (log.next_seq(), Entry { event, recorded_at, place: None })));
        Ok(())
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        let rows = mem::take(&mut self.rows);
        let log = &mut self.store.state().log;
        if !log.running.remove(&self.xid) {
            return Err(Error::database("the transaction was lost"));
        }
        log.rows.extend(rows);
        Ok(())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.store.state().log.running.remove(&self.xid);
    }
}

/// Takes rows up to and including the one that reaches `limit`, and says whether one did.
fn up_to_weight<T>(rows: impl Iterator<Item = T>, limit: usize, event: fn(&T) -> &Event) -> (Vec<T>, bool) {
    let mut total = 0;
    let rows = rows.take_while(|row| {
        let before = total;
        total += engine::weight(event(row));
        before < limit
    });
    (rows.collect(), total >= limit)
}

fn load<'a>(rows: impl Iterator<Item = &'a Kept>, weight: usize) -> Loaded {
    let (rows, cut) = up_to_weight(rows.map(|kept| kept.stored.clone()), weight, |stored| &stored.event);
    Loaded { rows, cut }
}

fn count(tally: &mut Tally, recorded_at: Moment) {
    tally.count += 1;
    tally.oldest = Some(tally.oldest.map_or(recorded_at, |oldest| oldest.min(recorded_at)));
}

#[async_trait]
impl Store for Memory {
    fn save_every(&self) -> Duration {
        // A save is what frees room for new events.
        Duration::from_millis(if self.like_a_database { 100 } else { 1 })
    }

    fn is_durable(&self) -> bool {
        self.like_a_database
    }

    async fn source(&self) -> Result<String> {
        Ok(self.source.clone())
    }

    async fn record(&self, events: &[Queued<'_>]) -> Result<()> {
        let (log, recorded_at) = (&mut self.state().log, self.clock.now());
        for Queued { event, place } in events {
            let (seq, place) = (log.next_seq(), place.filter(|_| !self.like_a_database).cloned());
            log.rows.insert(seq, Entry { event: (*event).clone(), recorded_at, place });
        }
        Ok(())
    }

    async fn now(&self) -> Result<Moment> {
        Ok(self.clock.now())
    }

    async fn append(&self) -> Result<Box<dyn Append>> {
        let log = &mut self.state().log;
        let xid = log.next_xid();
        log.running.insert(xid);
        Ok(Box::new(Transaction { store: self.clone(), xid, rows: Vec::new() }))
    }

    async fn scan(&self, mark: Seq, ranges: &[Range<Seq>], weight: usize) -> Result<Scan> {
        let log = &self.state().log;
        let rows = log.within(ranges.iter().cloned()).map(|(seq, entry)| (seq, entry.event.clone()));
        let (events, cut) = up_to_weight(rows, weight, |(_, event)| event);
        Ok(Scan { events, cut, mark_id: log.id_at(mark), running: log.running.iter().copied().collect() })
    }

    async fn horizon(&self) -> Result<Xid> {
        Ok(self.state().log.next_xid())
    }

    async fn head(&self) -> Result<Mark> {
        Ok(self.state().log.head())
    }

    async fn missing_below(&self, mark: Seq) -> Result<Vec<Range<Seq>>> {
        let present: RangeSet<Seq> = self.state().log.rows.keys().map(|&seq| seq..seq.next()).collect();
        Ok(present.gaps(&(Seq(1)..mark)).collect())
    }

    async fn trim(&self, after: Seq, cutoff: Moment) -> Result<Option<Seq>> {
        let State { log, lanes, .. } = &mut *self.state();
        let Some(floor) = lanes.values().map(|lane| lane.mark.seq).min() else { return Ok(None) };
        let batch = log.rows.range(after.next()..).take(TRIM_BATCH);
        let old: Vec<Seq> =
            batch.filter(|(seq, entry)| **seq < floor && entry.recorded_at < cutoff).map(|(seq, _)| *seq).collect();
        for seq in old.iter().filter(|&&seq| !lanes.values().any(|lane| lane.is_open(seq))) {
            log.rows.remove(seq);
        }
        Ok(old.last().copied())
    }

    async fn add_lane(&self, destination: &str, filter: &Filter, start: &Cursor) -> Result<()> {
        let state = &mut *self.state();
        if state.lanes.values().all(|lane| lane.destination != destination) {
            let lane = Lane {
                destination: destination.into(),
                filter: filter.clone(),
                mark: start.mark,
                open: start.open.iter().map(|range| (range.start, range.end)).collect(),
                saved_at: self.clock.now(),
                ..Lane::default()
            };
            state.last_lane.0 += 1;
            state.lanes.insert(state.last_lane, lane);
        }
        Ok(())
    }

    async fn lanes(&self) -> Result<Vec<LaneInfo>> {
        let info = |(&id, lane): (&LaneId, &Lane)| LaneInfo {
            id,
            destination: lane.destination.clone(),
            filter: lane.filter.clone(),
            held: lane.lease_until > self.clock.now(),
            report: lane.report.clone(),
        };
        let mut lanes: Vec<_> = self.state().lanes.iter().map(info).collect();
        lanes.sort_by(|a, b| a.destination.cmp(&b.destination));
        Ok(lanes)
    }

    async fn forget_unless_held(&self, lane: LaneId) -> Result<bool> {
        let now = self.clock.now();
        let mut state = self.state();
        let Some((_, gone)) = state.lanes.extract_if(lane..=lane, |_, lane| lane.lease_until <= now).next() else {
            return Ok(false);
        };
        self.window.contents().letters.retain(|(letter, _)| letter.destination != gone.destination);

        Ok(true)
    }

    async fn claim(&self, id: LaneId, owner: Token, filter: &Filter) -> Result<Option<Claim>> {
        let (State { log, lanes, .. }, now) = (&mut *self.state(), self.clock.now());
        let Some(lane) = lanes.get_mut(&id).filter(|lane| lane.lease_until <= now || lane.owner == owner) else {
            return Ok(None);
        };
        (lane.owner, lane.token, lane.lease_until) = (owner, Token::random(), now + LEASE_TERM);
        lane.filter = filter.clone();
        let mut below = log.rows.range(..=lane.mark.seq).rev();
        let sound = below.find(|(_, entry)| Some(entry.event.id) == lane.mark.id || entry.recorded_at < lane.saved_at);
        Ok(Some(Claim {
            lease: Lease { lane: id, token: lane.token, lock: None },
            revision: lane.revision,
            cursor: Cursor { mark: lane.mark, open: lane.open_ranges().collect() },
            sound_mark: sound.map(|(&seq, entry)| Mark { seq, id: Some(entry.event.id) }).unwrap_or_default(),
            report: lane.report.clone(),
            last_position: lane.last_position,
        }))
    }

    async fn renew(&self, lease: &Lease) -> Result<Option<i64>> {
        Ok(self.state().held(lease).map(|lane| {
            lane.lease_until = self.clock.now() + LEASE_TERM;
            lane.revision
        }))
    }

    async fn save_if_held(&self, lease: &Lease, next: Token, save: &Save) -> Result<bool> {
        let state = &mut *self.state();
        let Some(lane) = state.lanes.get_mut(&lease.lane) else { return Ok(false) };
        if lane.token != lease.token || state.log.id_at(save.cursor.mark.seq) != save.cursor.mark.id {
            return Ok(lane.token == next);
        }
        let mut letters: Vec<_> =
            lane.apply(save, &state.log).into_iter().filter_map(|row| dead::bury(&lane.destination, row)).collect();
        letters.sort_by_key(|(letter, _)| letter.failed_at);
        letters.into_iter().for_each(|(letter, origin)| self.window.record_from(letter, Some(origin)));
        (lane.token, lane.saved_at) = (next, self.clock.now());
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
        let Some(Lane { keys, .. }) = state.held(lease) else { return Ok(None) };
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
        }))
    }

    async fn end_outage(&self, lane: LaneId, since: Moment) -> Result<()> {
        self.state().lane(lane)?.keys.values_mut().for_each(|wait| wait.end_outage(since));
        Ok(())
    }

    async fn parked_rows(&self, lease: &Lease, keys: &[Refill], weight: usize) -> Result<Option<Loaded>> {
        let mut state = self.state();
        let Some(lane) = state.held(lease) else { return Ok(None) };
        let positions = keys.iter().flat_map(|&Refill { key, after, rows }| {
            lane.parked_by_key.range((key, Position(after.0 + 1))..=(key, Position(i64::MAX))).take(rows)
        });
        Ok(Some(load(positions.filter_map(|(_, position)| lane.rows.get(position)), weight)))
    }

    async fn replay_rows(&self, lease: &Lease, after: Position, weight: usize) -> Result<Option<Loaded>> {
        let mut state = self.state();
        let Some(lane) = state.held(lease) else { return Ok(None) };
        let rows = lane.rows.range(Position(after.0 + 1)..).map(|(_, row)| row);
        Ok(Some(load(rows.filter(|kept| kept.stored.row.state == RowState::Replay), weight)))
    }

    async fn is_idle(&self, lane: LaneId, through: Seq) -> Result<bool> {
        let State { log, lanes, .. } = &*self.state();
        Ok(lanes.get(&lane).is_none_or(|lane| {
            log.within(lane.unsettled()).next().is_none_or(|(seq, _)| seq > through) && lane.rows.is_empty()
        }))
    }

    async fn backlog(&self, lane: LaneId, limit: usize) -> Result<Backlog> {
        let State { log, lanes, .. } = &*self.state();
        let Some(lane) = lanes.get(&lane) else { return Ok(Backlog::default()) };
        let mut by_type: BTreeMap<_, Tally> = BTreeMap::new();
        for (_, entry) in log.within(lane.unsettled()).take(limit) {
            count(
                by_type.entry((entry.event.event_type.clone(), entry.event.tenant.clone())).or_default(),
                entry.recorded_at,
            );
        }
        let mut backlog = Backlog { log: by_type.into_iter().collect(), mark: lane.mark.seq, ..Backlog::default() };
        for Kept { stored: engine::Stored { row, .. }, recorded_at, .. } in lane.rows.values() {
            count(&mut backlog.parked, *recorded_at);
            backlog.retrying += u64::from(row.state == RowState::Parked && row.failure.is_some());
        }
        Ok(backlog)
    }

    async fn dead_letters(&self, filter: &DeadFilter, from: DeadPlace, way: Way, limit: usize) -> Result<Vec<DeadRow>> {
        let order = |a: &DeadPlace, b: &DeadPlace| if way == Way::OldestFirst { a.cmp(b) } else { b.cmp(a) };
        let mut rows: Vec<_> = self.dead(filter).into_iter().filter(|row| order(&from, &row.place).is_lt()).collect();
        rows.sort_by(|a, b| order(&a.place, &b.place));
        rows.truncate(limit);
        Ok(rows)
    }

    async fn count_dead(&self, filter: &DeadFilter) -> Result<u64> {
        Ok(self.dead(filter).len() as u64)
    }

    async fn total_dead(&self) -> Result<u64> {
        Ok(self.window.total_recorded())
    }

    async fn dead_event(&self, lane: LaneId, position: Position) -> Result<Option<Event>> {
        let (state, window) = (self.state(), self.window.contents());
        let found = window
            .letters
            .iter()
            .rfind(|(letter, origin)| origin.position == position && state.lane_of(letter) == lane);
        Ok(found.map(|(letter, _)| letter.event.clone()))
    }

    async fn change_dead(&self, lane: LaneId, positions: &[Position], change: DeadChange) -> Result<()> {
        let (mut state, mut window) = (self.state(), self.window.contents());
        if change == DeadChange::Replay {
            state.lane(lane)?.revision += 1;
        }
        let positions: BTreeSet<_> = positions.iter().collect();
        for (letter, origin) in mem::take(&mut window.letters) {
            if !positions.contains(&origin.position) || state.lane_of(&letter) != lane {
                window.letters.push_back((letter, origin));
            } else if change == DeadChange::Replay {
                state.lane(lane)?.put(dead::revive(letter, origin, self.clock.now()));
            }
        }
        Ok(())
    }
}
