//! Which events go out next, and what each answer means.

use std::time::Duration;

use super::Lane;
use crate::{
    Message, Outcome,
    engine::{
        Death, Failure, KeyHash, Moment, RowState, Wait,
        keys::{Home, Item, Phase},
        retry::MAX_RETRY_AFTER,
    },
};

const MAX_REASON_CHARS: usize = 500;

/// One call to a sink, with at most one event of any key.
pub(crate) struct Call {
    pub messages: Vec<Message>,
    started: Moment,
    is_retry: bool,
}

#[derive(Default)]
pub(super) struct Slots {
    /// Events in flight, and the retries among them.
    events: usize,
    retries: usize,
    /// Flips with every call, for choices that should take turns.
    odd: bool,
}

impl Lane {
    /// The next call to make. Ask until there is none, whenever anything has happened.
    pub fn next_call(&mut self, now: Moment) -> Option<Call> {
        self.keys.wake_due(now);
        let is_busy = !self.keys.queues.is_empty() || self.rows.parked_keys.count() > 0;
        if self.health.tick(now, is_busy) {
            self.save_soon(now);
        }
        let has_slot = self.slots.events < if self.settings.in_log_order { 1 } else { self.settings.concurrency }
            && !self.is_behind_with_deaths();
        let call = match has_slot {
            true if self.is_down() => self.probe(now),
            true => self.ordinary_call(now),
            false => None,
        };
        if let Some(call) = &call {
            self.slots.events += call.messages.len();
            self.slots.retries += usize::from(call.is_retry);
            self.slots.odd = !self.slots.odd;
        } else {
            self.lookahead.set_stalled(has_slot && self.keys.untried.is_empty() && !self.has_room(), now);
        }
        call
    }

    fn ordinary_call(&mut self, now: Moment) -> Option<Call> {
        let slots = self.settings.concurrency;
        let retry_slots = match slots {
            // A few stay free, or retries that hang would make the next fresh event wait for a time-out.
            _ if self.keys.untried.is_empty() => slots - slots / 8,
            1 => usize::from(self.slots.odd),
            _ => slots / 2,
        };
        if self.slots.retries < retry_slots
            && let Some(key) = self.keys.retries.pop_front()
        {
            return self.call_for(key, now);
        }

        let (_, key) = self.keys.untried.pop_first()?;
        let mut call = self.call_for(key, now)?;
        let (mut last, mut before) = (key, i64::MAX);
        while call.messages.len() < self.settings.batch.min(slots - self.slots.events) {
            if self.settings.in_log_order {
                // The batch ends where one of its keys comes up again.
                before = before.min(self.keys.get(last).second().map_or(i64::MAX, |item| item.message.seq.0));
            }
            let Some(&(_, key)) = self.keys.untried.first().filter(|(turn, _)| *turn < before) else { break };
            self.keys.untried.pop_first();
            call.messages.extend(self.start(key).map(|item| item.message.clone()));
            last = key;
        }
        Some(call)
    }

    fn start(&mut self, key: KeyHash) -> Option<&Item> {
        let queue = self.keys.get(key);
        queue.phase = Phase::Sending;
        self.held.rows_in_flight += queue.parked.front().map_or(0, |item| item.weight);
        queue.first()
    }

    fn call_for(&mut self, key: KeyHash, now: Moment) -> Option<Call> {
        let item = self.start(key)?;
        Some(Call { messages: vec![item.message.clone()], started: now, is_retry: item.failure.is_some() })
    }

    fn probe(&mut self, now: Moment) -> Option<Call> {
        if !self.health.may_probe(now) {
            return None;
        }
        // From both ends: if a run of bad keys only looks like an outage, a good one is soonest found behind it.
        let untried = if self.slots.odd { self.keys.untried.pop_last() } else { self.keys.untried.pop_first() };
        if untried.is_none() && self.keys.retries.is_empty() && self.keys.loading.is_empty() {
            self.bring_a_retry_forward(now);
        }
        let key = untried.map(|(_, key)| key).or_else(|| self.keys.retries.pop_front())?;
        self.health.probed(now, self.slots.events > self.settings.concurrency / 8);
        self.call_for(key, now)
    }

    fn bring_a_retry_forward(&mut self, now: Moment) {
        if !self.settings.retry.allows_early_probes() || self.rows.is_busy() {
            return;
        }
        let candidates = self.keys.waiting.iter().filter_map(|&(_, key)| {
            let queue = self.keys.queues.get(&key)?;
            // An event that failed while others got through says little about the receiver.
            let failure = queue.first().and_then(|item| item.failure.as_deref());
            let suspect = failure.is_some_and(|failure| self.health.has_succeeded_since(failure.first_at));
            (queue.wait?.not_before <= now).then_some((suspect, key))
        });
        match candidates.min_by_key(|(suspect, _)| *suspect) {
            Some((_, key)) => self.keys.reschedule(key, now, |wait| wait.due = now),
            None => {
                self.rows.want_a_probe();
                self.health.probed(now, true);
            }
        }
    }

    /// Takes the answers to a call, one for each of its messages.
    pub fn finish(&mut self, call: Call, outcomes: Vec<Outcome>, now: Moment) {
        self.slots.events -= call.messages.len();
        self.slots.retries -= usize::from(call.is_retry);
        for (message, outcome) in call.messages.iter().zip(outcomes) {
            let key = KeyHash::of(&message.event);
            self.held.rows_in_flight -= self.keys.get(key).parked.front().map_or(0, |item| item.weight);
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
            let first_failed = self.failed(key, &reason, retry_after, call.started, now);
            if is_trouble {
                self.health.failed(first_failed, call.started, now);
            } else {
                self.answered(now);
            }
        }
        self.save_soon(now);
    }

    fn delivered(&mut self, key: KeyHash, started: Moment, now: Moment) {
        match self.settle(key, now).map(|item| item.home) {
            Some(Home::Parked(position) | Home::Replay(position)) => self.unsaved.save.delete.push(position),
            Some(Home::Log) | None => {}
        }
        self.keys.schedule(key, now);
        self.report.delivered += 1;
        self.health.succeeded(started);
        self.answered(now);
    }

    /// The receiver has answered for the event itself, so it is there.
    fn answered(&mut self, now: Moment) {
        if let Some(since) = self.health.answered(now) {
            self.rows.end_outage(since);
            for (_, key) in self.keys.waiting.clone() {
                self.keys.reschedule(key, now, |wait| wait.end_outage(since));
                self.touch(key, now);
            }
        }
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
        let up = self.health.has_been_up_since(failure.last_at.min(started));
        let others_succeed = up && self.health.has_succeeded_since(failure.last_at);
        if up && self.health.has_succeeded_since(failure.first_at) {
            // Only the planned wait and the call count, not time for which no relay ran.
            failure.counted += due.min(started).since(failure.last_at) + now.since(started);
        }
        failure.attempts = failure.attempts.saturating_add(1);
        failure.last_at = now;
        failure.reason = reason.chars().take(MAX_REASON_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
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
        self.unsaved.store(&item, key, RowState::Dead);
        self.unsaved.death_weight += item.weight;
        self.unsaved
            .save
            .deaths
            .extend(item.failure.map(|failure| Death { event: item.message.event, failure: *failure }));
        self.report.dead += 1;

        // Were the key to go on now, a crash before the save could deliver this event after its successor.
        let queue = self.keys.get(key);
        queue.phase = Phase::Burying;
        if queue.has_rows() || !queue.fresh.is_empty() || self.is_behind_with_deaths() {
            self.unsaved.due = Some(now);
        }
        self.unsaved.burying.push(key);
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
        *self.held.at(item.home) -= item.weight;
        if item.home == Home::Log {
            self.progress.close(item.message.seq);
        }
        Some(item)
    }
}
