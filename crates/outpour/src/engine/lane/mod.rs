//! One destination's progress through one log: what to read, what to send and what to store.
//!
//! This file takes events in. `sending` hands them out and judges the answers; `saving` and `loading` use memory as a
//! cache in front of the store's parked events.

mod loading;
mod saving;
mod sending;

use std::{collections::BTreeSet, mem, sync::Arc, time::Duration};

pub(crate) use sending::Call;

use super::{
    Cursor, Filter, KeyHash, KeyScope, Mark, Moment, Page, ParkedKeys, Position, Progress, Report, Retry, Save, Seat,
    Seq, Share,
    keys::{Home, Item, Keys, Phase},
    lookahead::Lookahead,
    weight,
};
use crate::{Event, Message, OnDead, message::Route, sink::Manner};

/// They may change while the lane runs.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub filter: Filter,
    pub retry: Retry,
    pub on_dead: OnDead,
    pub manner: Manner,
    pub save_every: Duration,
    pub save_cursor_every: Duration,
}

/// Where the stored lane stands.
pub(crate) struct Resumed {
    pub route: Arc<Route>,
    pub scope: KeyScope,
    pub share: Share,
    pub cursor: Cursor,
    pub report: Report,
    pub parked_keys: ParkedKeys,
    pub last_position: Position,
}

/// The weight of the events in memory. Each home has a budget of its own, since events from the log and replays may wait
/// behind parked ones, and must not keep those from being loaded.
#[derive(Default)]
struct Held {
    log: usize,
    replays: usize,
    rows: usize,
    /// The part of `rows` that is being sent, and so can't be dropped.
    rows_in_flight: usize,
    /// How many events there are that aren't parked.
    fresh: usize,
}

impl Held {
    fn add(&mut self, item: &Item) {
        *self.at(item.home) += item.weight;
        self.fresh += usize::from(!matches!(item.home, Home::Parked(_)));
    }

    /// An event from the log is then no longer open.
    fn remove(&mut self, item: &Item, progress: &mut Progress) {
        *self.at(item.home) -= item.weight;
        self.fresh -= usize::from(!matches!(item.home, Home::Parked(_)));
        if item.home == Home::Log {
            progress.reach(Mark { seq: item.message.seq, id: Some(item.message.event.id) });
        }
    }

    fn at(&mut self, home: Home) -> &mut usize {
        match home {
            Home::Log => &mut self.log,
            Home::Replay(_) => &mut self.replays,
            Home::Parked(_) => &mut self.rows,
        }
    }
}

pub(crate) struct Lane {
    settings: Settings,
    /// The weight of events from the log to keep in memory. Parked ones get half as much again.
    pub window: usize,
    route: Arc<Route>,
    scope: KeyScope,
    share: Share,
    random: fastrand::Rng,
    keys: Keys,
    held: Held,
    progress: Progress,
    /// The latest read was cut short.
    pub is_behind: bool,
    seat: Seat,
    /// How many are in flight.
    calls: usize,
    outage: sending::Outage,
    report: Report,
    lookahead: Lookahead,
    unsaved: saving::Unsaved,
    rows: loading::Rows,
    /// Rows being replayed, so that looking for new ones doesn't take them twice.
    replaying: BTreeSet<Position>,
}

impl Lane {
    pub fn new(settings: Settings, resumed: Resumed, seat: Seat, seed: u64) -> Self {
        let Resumed { route, scope, share, cursor, report, parked_keys, last_position } = resumed;
        let mut lane = Self {
            settings: settings.clone(),
            window: 0,
            route,
            scope,
            share,
            random: fastrand::Rng::with_seed(seed),
            keys: Keys::default(),
            held: Held::default(),
            progress: Progress::new(cursor),
            is_behind: false,
            outage: sending::Outage::seen_from(&seat),
            seat,
            calls: 0,
            lookahead: Lookahead::default(),
            unsaved: saving::Unsaved::new(last_position),
            rows: loading::Rows::new(parked_keys),
            replaying: BTreeSet::new(),
            report,
        };
        lane.set(settings);
        lane
    }

    pub fn set(&mut self, settings: Settings) {
        self.keys.in_log_order = settings.manner.in_log_order;
        // `replay --passed-over` finds only what is stored as passed over.
        self.unsaved.must_be_whole |= settings.filter != self.settings.filter;
        self.settings = settings;
    }

    /// For a new lane whose log hands out numbers again: goes back to `mark`, and starts an epoch.
    pub fn rewind(&mut self, mark: Mark, now: Moment) -> Save {
        self.progress.close_range(mark.seq.next()..Seq::END);
        self.progress.mark = mark;
        self.report.raise_epoch(now);
        self.take_save(now)
    }

    pub fn destination(&self) -> &str {
        &self.route.destination
    }

    /// It has keys that are ready, and wait only for their turn.
    pub fn wants_slots(&self) -> bool {
        !self.keys.untried.is_empty()
    }

    pub fn is_down(&self) -> bool {
        self.report.down_since.is_some()
    }

    /// It holds no event.
    pub fn is_empty(&self) -> bool {
        self.held.log + self.held.rows + self.held.replays == 0
    }

    /// The event's key, if the event is this lane's to deliver.
    pub fn takes(&self, seq: Seq, event: &Event) -> Option<KeyHash> {
        let key = || self.scope.hash(event.tenant.as_deref(), event.key.as_deref(), event.id);
        self.settings.filter.wants_event(event).then(key).filter(|&key| self.share.has(key, seq, self.report.epoch))
    }

    pub fn last_error(&self) -> Option<&str> {
        self.report.last_error.as_deref()
    }

    /// The weight of one read.
    pub fn page_weight(&self) -> usize {
        self.window / 3
    }

    pub fn has_room(&self) -> bool {
        // The second bound is for huge events in flight, which parking can't take out of memory.
        self.held.log + self.page_weight() <= self.window && self.held.log + self.held.rows < 4 * self.window
    }

    pub fn admit(&mut self, page: Page, now: Moment) {
        if !(page.events.is_empty() && page.void.is_empty()) {
            self.moved(now);
        }
        self.progress.mark = page.mark;
        let is_backlog = mem::replace(&mut self.is_behind, page.more) || page.more;
        let mut passed = page.void;
        for (seq, event) in page.events {
            let Some(key) = self.takes(seq, &event) else {
                match passed.last_mut().filter(|run| run.end == seq) {
                    Some(run) => run.end = seq.next(),
                    None => passed.push(seq..seq.next()),
                }
                continue;
            };
            let weight = weight(&event);
            let message = Message { event, route: self.route.clone(), epoch: self.report.epoch, seq, replay: 0 };
            self.lookahead.admitted(key, seq);
            // At the head of the log a key only waits for its turn.
            let waiting = if is_backlog { self.held.fresh.saturating_sub(self.seat.in_flight()) } else { 0 };
            let turn = self.keys.turn + waiting as i64;
            self.enqueue(key, Item { message, weight, home: Home::Log, failure: None, batch: None, turn }, now);
        }
        passed.into_iter().for_each(|range| self.progress.close_range(range));
    }

    fn enqueue(&mut self, key: KeyHash, item: Item, now: Moment) {
        self.held.add(&item);
        let queue = self.keys.get(key);
        if queue.fresh.capacity() == 0 {
            // Many keys only ever have one event.
            queue.fresh.reserve_exact(1);
        }
        queue.fresh.push_back(item);
        match queue.phase {
            Phase::Idle if !queue.listed && self.rows.parked_keys.may_contain(key) => {
                queue.phase = Phase::Unconfirmed;
                self.keys.unconfirmed.push(key);
            }
            Phase::Idle => self.keys.schedule(key, now),
            _ if queue.wait.is_some() => self.touch(key, now),
            _ => {}
        }
    }

    /// Whether to read ahead of the lane, for [`Lane::look_at`].
    pub fn wants_lookahead(&self, now: Moment) -> bool {
        self.lookahead.is_impatient(now) && !self.keeps_a_key_out()
    }

    pub fn look_at(&mut self, page: &Page) {
        for (seq, event) in &page.events {
            let Some(key) = self.takes(*seq, event) else { continue };
            // In an outage only an untried key is worth making room for; the backlog stays in the log.
            if !(self.is_down() && self.rows.parked_keys.may_contain(key)) {
                self.lookahead.saw(key, *seq);
            }
        }
    }

    /// Reading ahead starts again from where the lane is.
    pub fn forget_lookahead(&mut self) {
        self.lookahead.forget();
    }

    fn keeps_a_key_out(&self) -> bool {
        self.lookahead.keys().any(|key| !self.keys.queues.contains_key(&key))
    }

    /// The next moment at which time alone gives the lane something to do.
    pub fn next_wake(&self, now: Moment) -> Moment {
        let retry = self.keys.waiting.first().map(|(due, _)| *due);
        let [turn, health] = self.seat.next_wake();
        let times = [
            retry,
            turn,
            health,
            self.outage.next_nudge.filter(|_| self.is_down()),
            self.rows.holds_due,
            self.lookahead.patience_ends(),
            self.save_due(),
            Some(self.rows.next_due),
        ];
        times.into_iter().flatten().filter(|&time| time > now).min().unwrap_or(Moment::NEVER)
    }
}
