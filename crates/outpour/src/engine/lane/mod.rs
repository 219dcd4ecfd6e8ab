//! One destination's progress through one log: what to read, what to send and what to store.
//!
//! This file takes events in. `sending` hands them out and judges the answers; `saving` and `loading` use memory as a
//! cache in front of the store's parked events.

mod loading;
mod saving;
mod sending;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

pub(crate) use sending::Call;

use super::{
    Cursor, Filter, KeyHash, Mark, Moment, Page, ParkedKeys, Position, Report, Retry, Save, Seq,
    cursor::Progress,
    health::Health,
    keys::{Home, Item, Keys, Phase},
    lookahead::Lookahead,
    weight,
};
use crate::{Message, message::Route};

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub filter: Filter,
    pub retry: Retry,
    /// The most events in flight.
    pub concurrency: usize,
    /// The most events in one call.
    pub batch: usize,
    pub in_log_order: bool,
    /// The weight of events from the log to keep in memory. Parked ones get half as much again.
    pub window: usize,
    pub save_every: Duration,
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
}

impl Held {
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
    route: Arc<Route>,
    random: fastrand::Rng,
    keys: Keys,
    held: Held,
    progress: Progress,
    health: Health,
    report: Report,
    slots: sending::Slots,
    lookahead: Lookahead,
    unsaved: saving::Unsaved,
    rows: loading::Rows,
    /// Rows being replayed, so that looking for new ones doesn't take them twice.
    replaying: BTreeSet<Position>,
}

impl Lane {
    /// Takes up where the stored lane stands.
    pub fn new(
        settings: Settings,
        route: Arc<Route>,
        cursor: Cursor,
        report: Report,
        parked_keys: ParkedKeys,
        last_position: Position,
        seed: u64,
    ) -> Self {
        Self {
            route,
            random: fastrand::Rng::with_seed(seed),
            keys: Keys::new(settings.in_log_order),
            held: Held::default(),
            progress: Progress::new(cursor),
            health: Health::new(report.last_success, report.down_since),
            slots: sending::Slots::default(),
            lookahead: Lookahead::default(),
            unsaved: saving::Unsaved::new(last_position),
            rows: loading::Rows::new(parked_keys),
            replaying: BTreeSet::new(),
            report,
            settings,
        }
    }

    /// For a new lane whose log hands out numbers again: goes back to `mark`, and starts an epoch.
    pub fn rewind(&mut self, mark: Mark, now: Moment) -> Save {
        self.progress.close_range(mark.seq.next()..Seq::END);
        self.progress.mark = mark;
        // By the clock, because an earlier raise may have been lost with the rest.
        self.report.epoch = (self.report.epoch + 1).max(now.0 / 1_000_000);
        self.take_save(now)
    }

    pub fn is_down(&self) -> bool {
        self.health.is_down()
    }

    pub fn last_error(&self) -> Option<&str> {
        self.report.last_error.as_deref()
    }

    /// The weight of one read.
    pub fn page_weight(&self) -> usize {
        self.settings.window / 3
    }

    pub fn has_room(&self) -> bool {
        // The second bound is for huge events in flight, which parking can't take out of memory.
        self.held.log + self.page_weight() <= self.settings.window
            && self.held.log + self.held.rows < 4 * self.settings.window
    }

    pub fn admit(&mut self, page: Page, now: Moment) {
        self.progress.mark = page.mark;
        page.void.into_iter().for_each(|range| self.progress.close_range(range));
        for (seq, event) in page.events {
            if !self.settings.filter.wants_event(&event) {
                self.progress.close(seq);
                continue;
            }
            let (key, weight) = (KeyHash::of(&event), weight(&event));
            let message =
                Message { event: event.into(), route: self.route.clone(), epoch: self.report.epoch, seq, replay: 0 };
            self.lookahead.admitted(key, seq);
            self.enqueue(key, Item { message, weight, home: Home::Log, failure: None }, now);
        }
        if self.progress.has_moved() {
            self.save_soon(now);
        }
    }

    fn enqueue(&mut self, key: KeyHash, item: Item, now: Moment) {
        *self.held.at(item.home) += item.weight;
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
        for (seq, event) in page.events.iter().filter(|(_, event)| self.settings.filter.wants_event(event)) {
            let key = KeyHash::of(event);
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
        let times = [
            retry,
            self.health.next_tick(),
            self.lookahead.patience_ends(),
            self.unsaved.due,
            Some(self.rows.next_due),
        ];
        times.into_iter().flatten().filter(|&time| time > now).min().unwrap_or(Moment::NEVER)
    }
}
