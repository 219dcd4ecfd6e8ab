//! A store that lives and ends with the process. Its clock is `tokio`'s, so it follows paused time.

mod inspection;
mod lanes;
mod log;
mod registry;
mod schedule;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use lanes::Lane;
use log::Rows;
use registry::Destination;
use uuid::Uuid;

use super::{Lease, Store, log::largest_payload};
use crate::{
    DeadLetterWindow, Error, Event, Result,
    clock::Clock,
    engine::{LaneId, Moment, Offer, Seq, Token, weight},
};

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
    log: Rows,
    destinations: BTreeMap<String, Destination>,
    lanes: BTreeMap<LaneId, Lane>,
    /// Each with the time until which it is alive.
    members: BTreeMap<Token, (Moment, Offer)>,
}

impl State {
    fn destination(&mut self, name: &str) -> Result<&mut Destination> {
        self.destinations.get_mut(name).ok_or_else(|| Error::database("the destination has been forgotten"))
    }

    fn lane(&mut self, lane: LaneId) -> Result<&mut Lane> {
        self.lanes.get_mut(&lane).ok_or_else(|| Error::database("the destination has been forgotten"))
    }

    fn held(&mut self, lease: &Lease) -> Option<&mut Lane> {
        self.lanes.get_mut(&lease.lane).filter(|lane| lane.token == lease.token)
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

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cfg(test)]
    pub fn backup(&self) -> (State, crate::dead_letter::Contents) {
        (self.state().clone(), self.window.contents().clone())
    }

    #[cfg(test)]
    pub fn restore(&self, (mut backup, letters): (State, crate::dead_letter::Contents)) {
        let mut state = self.state();
        backup.log.follow(&state.log);
        *state = backup;
        *self.window.contents() = letters;
    }
}

/// Takes rows up to and including the one that reaches `limit`. Says whether one did, and if its payload is to be
/// withheld, the size of that.
fn up_to_weight<T>(
    rows: impl Iterator<Item = T>,
    limit: usize,
    event: fn(&T) -> &Event,
) -> (Vec<T>, bool, Option<usize>) {
    let mut total = 0;
    let rows = rows.take_while(|row| {
        let before = total;
        total += weight(event(row));
        before < limit
    });
    let rows: Vec<_> = rows.collect();
    let last_size = rows.last().and_then(|row| Some(event(row).data.as_ref()?.len()));
    (rows, total >= limit, last_size.filter(|&size| size > largest_payload(limit)))
}

impl Store for Memory {
    fn save_every(&self) -> Duration {
        // A save is what frees room for new events.
        Duration::from_millis(if self.like_a_database { 100 } else { 1 })
    }

    fn is_durable(&self) -> bool {
        self.like_a_database
    }
}
