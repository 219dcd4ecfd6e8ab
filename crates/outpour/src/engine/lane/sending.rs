//! Which events go out next, and what each answer means.

use std::{mem, num::NonZero, ops::Range, sync::Arc, time::Duration};

use tokio::sync::Notify;

use super::Lane;
use crate::{
    Message, OnDead, Outcome,
    engine::{
        Death, Failure, KeyHash, Moment, Position, RowState, Seat, Seq, Wait,
        gate::{Line, Turn},
        health::{QUICKEST_PROBE, SLOWEST_PROBE},
        keys::{Home, Item, Phase},
        retry::MAX_RETRY_AFTER,
    },
    sink::Manner,
};

/// The concurrency counts events, so batches that are nearly empty could each take a connection.
const MOST_BATCHES: usize = 64;
const MAX_REASON_CHARS: usize = 500;

/// One call to a sink, with at most one event of any key.
pub(crate) struct Call {
    pub messages: Vec<Message>,
    started: Moment,
    /// The messages' keys. The first stands apart, so that a call with one needs no second list.
    keys: (KeyHash, Vec<KeyHash>),
    pub is_retry: bool,
    all_or_none: bool,
}

/// The lane's own part in the destination's outages.
pub(super) struct Outage {
    /// The latest that it knows to be over.
    seen: Option<Range<Moment>>,
    /// When it may next bring a retry forward, to have something to probe with.
    pub next_nudge: Option<Moment>,
}

impl Outage {
    pub fn seen_from(seat: &Seat) -> Self {
        Self { seen: seat.shared().health.last_outage(), next_nudge: None }
    }
}

fn as_reason(text: &str) -> String {
    text.chars().take(MAX_REASON_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

impl Lane {
    /// Rung when another lane of the destination has changed what this one may do.
    pub fn bell(&self) -> Arc<Notify> {
        self.seat.bell.clone()
    }

    /// Takes the place of [`Lane::next_call`] while the lane may not send.
    pub fn step_aside(&mut self) {
        self.seat.step_aside();
    }

    /// The next call to make. Ask until there is none, whenever anything has happened.
    pub fn next_call(&mut self, now: Moment) -> Option<Call> {
        self.keys.wake_due(now);
        let is_busy = !self.keys.queues.is_empty() || self.rows.parked_keys.count() > 0;
        self.seat.tick(is_busy, now);
        self.follow_health(now);
        if self.is_down() && is_busy {
            self.bring_a_retry_forward(now);
        }

        let manner = self.settings.manner;
        let most_calls = match manner {
            Manner { in_log_order: true, .. } => 1,
            Manner { all_or_none: true, .. } => MOST_BATCHES,
            _ => usize::MAX,
        };
        let may_send = self.calls < most_calls && !self.is_behind_with_deaths();
        let most = if may_send { manner.batch } else { 0 };
        let retries = self.keys.retries.len().min(if manner.all_or_none { most } else { most.min(1) });
        let Some(turn) = self.seat.take(self.keys.untried.len().min(most), retries, manner.all_or_none, now) else {
            let is_stalled = may_send && self.keys.untried.is_empty() && !self.has_room() && self.seat.has_a_slot();
            self.lookahead.set_stalled(is_stalled, now);
            return None;
        };
        let call = self.fill(&turn, now);
        self.calls += usize::from(call.is_some());
        match call.as_ref().map_or(0, |call| call.messages.len()) {
            used if used == turn.events => {}
            used => self.seat.give_back(turn.events - used, turn.line == Line::Retry),
        }
        call
    }

    fn fill(&mut self, turn: &Turn, now: Moment) -> Option<Call> {
        let first = match turn.line {
            Line::Retry => self.keys.retries.pop_front()?,
            // From both ends: if a run of bad keys only looks like an outage, a good one is soonest found behind it.
            Line::Fresh if self.is_down() && turn.is_odd => self.keys.take_newest_untried()?,
            Line::Fresh => self.keys.untried.pop_first()?.2,
        };
        let (manner, is_retry) = (self.settings.manner, turn.line == Line::Retry);
        let item = self.start(first)?;
        let (batch, messages) = (item.batch, vec![item.message.clone()]);
        let mut call =
            Call { messages, started: now, keys: (first, Vec::new()), is_retry, all_or_none: manner.all_or_none };

        let (mut last, mut before) = (first, Seq::END);
        while call.messages.len() < batch.map_or(turn.events, |most| turn.events.min(most.get() as usize)) {
            if manner.in_log_order {
                // The batch ends where one of its keys comes up again.
                before = before.min(self.keys.get(last).second().map_or(Seq::END, |item| item.message.seq));
            }
            let untried = || self.keys.untried.first().filter(|(_, seq, _)| *seq < before).map(|(.., key)| key);
            let Some(&key) = (if is_retry { self.keys.retries.front() } else { untried() }) else { break };
            // The halves of a failed batch aren't mixed with other events.
            if manner.all_or_none && self.keys.get(key).first().is_some_and(|item| item.batch != batch) {
                break;
            }
            _ = if is_retry {
                self.keys.retries.pop_front()
            } else {
                self.keys.untried.pop_first().map(|(.., key)| key)
            };
            if let Some(item) = self.start(key) {
                call.messages.push(item.message.clone());
                call.keys.1.push(key);
            }
            last = key;
        }
        Some(call)
    }

    fn start(&mut self, key: KeyHash) -> Option<&Item> {
        self.keys.turn += 1;
        let queue = self.keys.get(key);
        queue.phase = Phase::Sending;
        self.held.rows_in_flight += queue.parked.front().map_or(0, |item| item.weight);
        queue.first()
    }

    /// Catches up with outages that any lane of the destination has seen begin or end.
    fn follow_health(&mut self, now: Moment) {
        let (down_since, last_outage) = {
            let health = &self.seat.shared().health;
            (health.down_since(), health.last_outage())
        };
        if (down_since, &last_outage) == (self.report.down_since, &self.outage.seen) {
            return;
        }
        let own = mem::replace(&mut self.report.down_since, down_since).filter(|_| down_since.is_none());
        let shared = last_outage.clone().filter(|outage| self.outage.seen.as_ref() != Some(outage));
        self.outage.seen = last_outage;
        if let Some(since) = own.into_iter().chain(shared.map(|outage| outage.start)).min() {
            self.rows.end_outage(since);
            for (_, key) in self.keys.waiting.clone() {
                self.keys.reschedule(key, now, |wait| wait.end_outage(since));
                self.touch(key, now);
            }
        }
        self.save_soon(now);
    }

    fn bring_a_retry_forward(&mut self, now: Moment) {
        let has_a_probe =
            !(self.keys.untried.is_empty() && self.keys.retries.is_empty() && self.keys.loading.is_empty());
        let is_early = self.outage.next_nudge.is_some_and(|next| now < next);
        if has_a_probe || is_early || !self.settings.retry.allows_early_probes() || self.rows.is_busy() {
            return;
        }
        let last_success = self.seat.shared().health.last_success();
        let candidates = self.keys.waiting.iter().filter_map(|&(_, key)| {
            let queue = self.keys.queues.get(&key)?;
            // An event that failed while others got through says little about the receiver.
            let failure = queue.first().and_then(|item| item.failure.as_deref());
            let suspect = failure.is_some_and(|failure| last_success > Some(failure.first_at));
            (queue.wait?.not_before <= now).then_some((suspect, key))
        });
        let candidate = candidates.min_by_key(|(suspect, _)| *suspect);
        match candidate {
            Some((_, key)) => self.keys.reschedule(key, now, |wait| wait.due = now),
            None => self.rows.want_a_probe(),
        }
        self.outage.next_nudge = Some(now + if candidate.is_some() { QUICKEST_PROBE } else { SLOWEST_PROBE });
    }

    /// Takes the answers to a call, one for each of its messages.
    pub fn finish(&mut self, call: Call, outcomes: Vec<Outcome>, now: Moment) {
        let size = call.messages.len();
        self.calls -= 1;
        let is_whole = call.all_or_none && size > 1;
        self.seat.give_back(size, call.is_retry);
        // Events that wait together get the same jitter, so that they go together again.
        let jitter = is_whole.then(|| self.random.fork());
        for (nth, (key, outcome)) in [call.keys.0].into_iter().chain(call.keys.1).zip(outcomes).enumerate() {
            self.held.rows_in_flight -= self.keys.get(key).parked.front().map_or(0, |item| item.weight);
            // A receiver that asks to be left alone would only get more calls from splitting.
            let splits = is_whole
                && !matches!(outcome, Outcome::Status { code: 429, .. } | Outcome::Status { retry_after: Some(_), .. });
            // The last says whether the receiver is in trouble, rather than the event.
            let (reason, retry_after, is_trouble) = match outcome {
                Outcome::Delivered => {
                    self.delivered(key, call.started, now);
                    continue;
                }
                Outcome::Retry(reason) => (reason, Some(Duration::ZERO), true),
                Outcome::NotYet(reason) => (reason, Some(Duration::ZERO), false),
                Outcome::Status { code, reason, retry_after } if self.settings.retry.retries_status(code) => {
                    (reason, Some(retry_after.unwrap_or_default()), true)
                }
                Outcome::Reject(reason) | Outcome::Status { reason, .. } => (reason, None, false),
            };
            jitter.iter().for_each(|same| self.random = same.clone());
            let first_failed = match splits {
                true => self.split(key, &reason, size, now),
                false => self.failed(key, &reason, retry_after, call.started, now),
            };
            if !is_trouble {
                self.answered(None, now);
            } else if nth == 0 || !is_whole {
                self.seat.shared().health.failed(first_failed, call.started, now);
            }
            self.save_soon(now);
        }
    }

    fn delivered(&mut self, key: KeyHash, started: Moment, now: Moment) {
        match self.settle(key, now).map(|item| item.home) {
            Some(Home::Parked(position) | Home::Replay(position)) => {
                self.unsaved.save.delete.push(position);
                self.save_soon(now);
            }
            Some(Home::Log) | None => self.moved(now),
        }
        self.keys.schedule(key, now);
        self.report.delivered += 1;
        self.answered(Some(started), now);
    }

    /// The receiver has answered for the event itself, so it is there. `accepted` is when the call began, if it succeeded.
    fn answered(&mut self, accepted: Option<Moment>, now: Moment) {
        let mut shared = self.seat.shared();
        accepted.into_iter().for_each(|started| shared.health.succeeded(started));
        if shared.health.answered(now) {
            shared.ring_all();
            drop(shared);
            self.follow_health(now);
        }
    }

    /// The event may not be the one at fault, so it goes again at once in a batch of half the size, and no attempt counts.
    fn split(&mut self, key: KeyHash, reason: &str, size: usize, now: Moment) -> Moment {
        if let Some(item) = self.keys.get(key).sent().front_mut() {
            item.batch = NonZero::new(size.div_ceil(2) as u32);
        }
        self.report.last_error = Some(as_reason(reason));
        self.keys.schedule(key, now);
        now
    }

    /// `retry_after` is `None` for a failure that is final. Returns when the event first failed.
    fn failed(
        &mut self,
        key: KeyHash,
        reason: &str,
        retry_after: Option<Duration>,
        started: Moment,
        now: Moment,
    ) -> Moment {
        let queue = self.keys.get(key);
        let due = queue.wait.map_or(started, |wait| wait.due);
        let Some(item) = queue.sent().front_mut() else { return now };
        let failure = item.failure.get_or_insert_with(|| {
            Box::new(Failure {
                attempts: 0,
                first_at: now,
                last_at: now,
                counted: Duration::ZERO,
                reason: String::new(),
            })
        });
        let shared = self.seat.shared();
        let up = shared.health.has_been_up_since(failure.last_at.min(started));
        let others_succeed = up && shared.health.has_succeeded_since(failure.last_at);
        if up && shared.health.has_succeeded_since(failure.first_at) {
            // Only the planned wait and the call count, not time for which no relay ran.
            failure.counted += due.min(started).since(failure.last_at) + now.since(started);
        }
        drop(shared);
        failure.attempts = failure.attempts.saturating_add(1);
        failure.last_at = now;
        failure.reason = as_reason(reason);
        self.report.last_error = Some(failure.reason.clone());
        let first_failed = failure.first_at;

        match retry_after.filter(|_| !self.settings.retry.gives_up(failure, others_succeed)) {
            Some(retry_after) => {
                let not_before = now + retry_after.min(MAX_RETRY_AFTER);
                let due = not_before.max(now + self.settings.retry.backoff(failure.attempts, &mut self.random));
                queue.wait = Some(Wait { failed_at: now, not_before, due });
                self.keys.schedule(key, now);
                self.touch(key, now);
            }
            None => self.died(key, now),
        }
        first_failed
    }

    fn died(&mut self, key: KeyHash, now: Moment) {
        let Some(item) = self.settle(key, now) else { return };
        let holds = self.settings.on_dead == OnDead::Hold && item.message.event.key.is_some();
        self.unsaved.store(&item, key, if holds { RowState::Holding } else { RowState::Dead });
        self.unsaved.death_weight += item.weight;
        self.unsaved
            .save
            .deaths
            .extend(item.failure.map(|failure| Death { event: item.message.event, failure: *failure }));
        self.report.dead += 1;

        // Were the key to go on now, a crash before the save could deliver this event after its successor.
        let queue = self.keys.get(key);
        queue.phase = Phase::Burying;
        if holds {
            queue.wait = Some(Wait::HELD);
            // So that the key has a row of its own, even if none of its events is parked.
            if !queue.has_rows() {
                queue.unloaded_after = Some(Position(0));
            }
        }
        if queue.has_rows() || !queue.fresh.is_empty() || self.is_behind_with_deaths() {
            self.unsaved.due = Some(now);
        }
        self.unsaved.burying.push(key);
        if holds {
            self.touch(key, now);
        }
    }

    /// Dead letters stay in memory until they are stored, so sending pauses when they pile up.
    fn is_behind_with_deaths(&self) -> bool {
        self.unsaved.death_weight >= self.row_budget()
    }

    /// Takes the event that was being sent out of memory and out of the cursor.
    fn settle(&mut self, key: KeyHash, now: Moment) -> Option<Item> {
        let queue = self.keys.get(key);
        let item = queue.sent().pop_front()?;
        let had_failed = queue.wait.take().is_some();
        if queue.listed && (had_failed || !queue.has_rows()) {
            self.touch(key, now);
        }
        self.held.remove(&item, &mut self.progress);
        Some(item)
    }
}
