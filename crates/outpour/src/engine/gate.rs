//! What all the lanes of one destination share: its slots, its rate limit and its health.
//!
//! A lane with something to send stands in line. While there is plenty it takes up to an even share without waiting for
//! its turn; otherwise the lanes take turns, so a flooded one can't keep another out.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::sync::Notify;

use super::{Moment, Report, health::Health};

/// How far a rate limit may catch up, since timers are late by a millisecond or more.
const BURST_MICROS: f64 = 10_000.0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Limits {
    /// The most events in flight.
    pub concurrency: usize,
    /// So many events in that time.
    pub rate: Option<(u32, Duration)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Line {
    Fresh,
    Retry,
}

#[derive(Clone)]
pub(crate) struct Gate(Arc<Mutex<State>>);

pub(super) struct State {
    pub health: Health,
    limits: Limits,
    /// The destination's lanes that this relay runs, and that any does. The limits are shared out in that proportion.
    portion: (usize, usize),
    in_flight: usize,
    retries: usize,
    /// Flips with every call, for choices that should take turns.
    odd: bool,
    /// When the rate limit lets the next event go.
    next_event: f64,
    lines: [VecDeque<u64>; 2],
    bells: BTreeMap<u64, Arc<Notify>>,
    last_seat: u64,
    busy_seats: usize,
}

impl Gate {
    pub fn new(limits: Limits) -> Self {
        Self(Arc::new(Mutex::new(State {
            health: Health::default(),
            limits,
            portion: (0, 0),
            in_flight: 0,
            retries: 0,
            odd: false,
            next_event: 0.0,
            lines: Default::default(),
            bells: BTreeMap::new(),
            last_seat: 0,
            busy_seats: 0,
        })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn set_limits(&self, limits: Limits) {
        let mut state = self.state();
        if std::mem::replace(&mut state.limits, limits) != limits {
            state.next_event = 0.0;
            state.ring_all();
        }
    }

    /// Replaces one source's part of the portion.
    pub fn change_portion(&self, old: (usize, usize), new: (usize, usize)) {
        if old != new {
            let mut state = self.state();
            state.portion = (state.portion.0 + new.0 - old.0, state.portion.1 + new.1 - old.1);
            state.ring_all();
        }
    }

    /// For a lane that has this stored.
    pub fn seat(&self, report: &Report) -> Seat {
        let (mut state, bell) = (self.state(), Arc::new(Notify::new()));
        state.last_seat += 1;
        let id = state.last_seat;
        state.bells.insert(id, bell.clone());
        state.health.recall(report.last_success, report.down_since);
        Seat { gate: self.clone(), id, bell, in_flight: 0, retries: 0, in_line: [false; 2], is_busy: false }
    }
}

impl State {
    fn fraction(&self) -> f64 {
        match self.portion {
            (own @ 1.., all) => own as f64 / all as f64,
            _ => 1.0,
        }
    }

    fn slots(&self) -> usize {
        ((self.limits.concurrency as f64 * self.fraction()) as usize).max(1)
    }

    /// A few slots stay free for other lanes, in case this one's calls all hang.
    fn slots_of_a_lane(&self) -> usize {
        let slots = self.slots();
        if self.bells.len() > 1 { slots - slots / 8 } else { slots }
    }

    fn micros_an_event(&self) -> Option<f64> {
        self.limits.rate.map(|(events, period)| period.as_secs_f64() * 1e6 / f64::from(events) / self.fraction())
    }

    /// Until when time alone holds the next call back.
    fn closed_until(&self) -> Moment {
        let probe = if self.health.is_down() { self.health.next_probe() } else { Moment::default() };
        probe.max(Moment(self.next_event.ceil() as i64))
    }

    /// How many events may start now. A call that costs the same for any number may take a second's worth ahead.
    fn room(&mut self, takes_ahead: bool, now: Moment) -> usize {
        if now < self.closed_until() {
            return 0;
        }
        let mut room = self.slots().saturating_sub(self.in_flight);
        if let Some(interval) = self.micros_an_event() {
            // After a pause the rate starts afresh, and doesn't catch up.
            if self.next_event < now.0 as f64 - BURST_MICROS {
                self.next_event = now.0 as f64;
            }
            let ahead = if takes_ahead { 1e6 - interval.min(1e6) } else { 0.0 };
            room = room.min(((now.0 as f64 + ahead - self.next_event) / interval) as usize + 1);
        }
        if self.health.is_down() { room.min(1) } else { room }
    }

    /// The line that is served next, and the seat at its front.
    fn next_up(&self) -> Option<(Line, u64)> {
        let ([fresh, retry], slots) = (&self.lines, self.slots());
        let retry_slots = match slots {
            _ if self.health.is_down() => usize::from(fresh.is_empty()) * slots,
            // A few stay free, or retries that hang would make the next fresh event wait for a time-out.
            _ if fresh.is_empty() => slots - slots / 8,
            _ if slots == 1 || self.limits.rate.is_some() => usize::from(self.odd) * slots.div_ceil(2),
            _ => slots / 2,
        };
        let retry = retry.front().filter(|_| self.retries < retry_slots).map(|&id| (Line::Retry, id));
        retry.or(fresh.front().map(|&id| (Line::Fresh, id)))
    }

    fn ring_next(&self, except: u64) {
        if self.bells.len() > 1
            && self.in_flight < self.slots()
            && let Some(bell) = self.next_up().filter(|&(_, id)| id != except).and_then(|(_, id)| self.bells.get(&id))
        {
            bell.notify_one();
        }
    }

    pub fn ring_all(&self) {
        self.bells.values().for_each(|bell| bell.notify_one());
    }
}

/// One lane's place at a [`Gate`]. Dropping it gives back all that it holds.
pub(crate) struct Seat {
    gate: Gate,
    id: u64,
    /// Rung when another lane has changed what this one may do.
    pub bell: Arc<Notify>,
    in_flight: usize,
    retries: usize,
    in_line: [bool; 2],
    is_busy: bool,
}

/// Leave to make one call.
pub(super) struct Turn {
    pub line: Line,
    pub events: usize,
    pub is_odd: bool,
}

impl Seat {
    pub(super) fn shared(&self) -> MutexGuard<'_, State> {
        self.gate.state()
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub(super) fn has_a_slot(&self) -> bool {
        self.in_flight < self.shared().slots_of_a_lane()
    }

    /// Lets time pass for the destination's health. A lane is busy while it has an event that could fail.
    pub(super) fn tick(&mut self, is_busy: bool, now: Moment) {
        let mut state = self.gate.state();
        state.busy_seats += usize::from(is_busy);
        state.busy_seats -= usize::from(std::mem::replace(&mut self.is_busy, is_busy));
        let any_is_busy = state.busy_seats > 0;
        if state.health.tick(now, any_is_busy) {
            state.ring_all();
        }
    }

    /// Asks to send up to `fresh` untried events, or up to `retries` that have failed. A lane that is refused keeps its place in line.
    pub(super) fn take(&mut self, fresh: usize, retries: usize, takes_ahead: bool, now: Moment) -> Option<Turn> {
        let state = &mut *self.gate.state();
        let own_room = state.slots_of_a_lane().saturating_sub(self.in_flight);
        for (nth, wants) in [fresh > 0, retries > 0].into_iter().enumerate() {
            let stands = wants && own_room > 0;
            match (std::mem::replace(&mut self.in_line[nth], stands), stands) {
                (false, true) => state.lines[nth].push_back(self.id),
                (true, false) => {
                    state.lines[nth].retain(|&id| id != self.id);
                    state.ring_next(self.id);
                }
                _ => {}
            }
        }

        let (line, front) = state.next_up().filter(|_| self.in_line.contains(&true))?;
        let (room, is_down) = (state.room(takes_ahead, now).min(own_room), state.health.is_down());
        let is_paced = is_down || state.limits.rate.is_some();
        let share = if is_paced { 0 } else { state.slots() / state.lines[line as usize].len() };
        if room == 0 || !(front == self.id || (self.in_line[line as usize] && self.in_flight < share)) {
            state.ring_next(self.id);
            return None;
        }

        let events = room.min(if line == Line::Retry { retries } else { fresh });
        if is_down {
            let hanging = state.in_flight > state.slots() / 8;
            state.health.probed(now, hanging);
        }
        if front == self.id {
            state.lines[line as usize].rotate_left(1);
        }
        state.next_event += state.micros_an_event().unwrap_or(0.0) * events as f64;
        state.odd = !state.odd;
        for (in_flight, retries) in
            [(&mut state.in_flight, &mut state.retries), (&mut self.in_flight, &mut self.retries)]
        {
            *in_flight += events;
            *retries += if line == Line::Retry { events } else { 0 };
        }
        Some(Turn { line, events, is_odd: !state.odd })
    }

    pub(super) fn give_back(&mut self, events: usize, are_retries: bool) {
        let retries = if are_retries { events } else { 0 };
        let mut state = self.gate.state();
        (self.in_flight, self.retries) = (self.in_flight - events, self.retries - retries);
        (state.in_flight, state.retries) = (state.in_flight - events, state.retries - retries);
        state.ring_next(self.id);
    }

    /// Leaves the lines, so that nobody waits for a lane that can't send.
    pub(super) fn step_aside(&mut self) {
        self.take(0, 0, false, Moment::default());
    }

    pub(super) fn next_wake(&self) -> [Option<Moment>; 2] {
        let state = self.shared();
        let is_next = state.next_up().is_some_and(|(_, id)| id == self.id);
        [is_next.then(|| state.closed_until()), state.health.next_tick().filter(|_| self.is_busy)]
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.step_aside();
        self.give_back(self.retries, true);
        self.give_back(self.in_flight, false);
        let mut state = self.gate.state();
        state.busy_seats -= usize::from(self.is_busy);
        state.bells.remove(&self.id);
        // The last lane may use the slots that were kept free.
        if state.bells.len() == 1 {
            state.ring_all();
        }
    }
}
