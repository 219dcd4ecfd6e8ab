//! What a lane tells operators: metrics, and in the log changes of health, a summary of failures and each dead letter.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use metrics::{Counter, Histogram, counter, histogram};

use super::resume::Orders;
use crate::{
    DeadLetter, Outcome,
    engine::{Call, Death, Lane, Moment},
};

const DEAD: &str = "outpour_dead_total";
const SUMMARY_EVERY: Duration = Duration::from_secs(30);

pub(super) struct Journal {
    was_down: bool,
    failures: usize,
    next_summary: Moment,
    delivered: Counter,
    failed: Counter,
    retried: Counter,
    latency: Histogram,
}

impl Journal {
    pub fn new(destination: &str) -> Self {
        let labels = [("destination", destination.to_owned())];
        // So that it is there before the first, and a rise from nothing shows.
        counter!(DEAD, &labels).increment(0);
        Self {
            was_down: false,
            failures: 0,
            next_summary: Moment::default(),
            delivered: counter!("outpour_delivered_total", &labels),
            failed: counter!("outpour_failed_total", &labels),
            retried: counter!("outpour_retried_total", &labels),
            latency: histogram!("outpour_latency_seconds", &labels),
        }
    }

    pub fn count(&mut self, call: &Call, outcomes: &[Outcome], now: Moment) {
        let mut delivered = 0;
        for (message, _) in call.messages.iter().zip(outcomes).filter(|(_, it)| matches!(it, Outcome::Delivered)) {
            delivered += 1;
            if message.replay == 0 {
                self.latency.record(now.since(message.event.time.into()));
            }
        }
        self.delivered.increment(delivered as u64);
        if delivered < outcomes.len() {
            self.failures += outcomes.len() - delivered;
            self.failed.increment((outcomes.len() - delivered) as u64);
        }
        if call.is_retry {
            self.retried.increment(outcomes.len() as u64);
        }
    }

    /// Returns true if an outage has just ended.
    pub fn update(&mut self, lane: &Lane, now: Moment) -> bool {
        if self.failures > 0 && now >= self.next_summary {
            tracing::warn!(count = self.failures, last_error = lane.last_error(), "attempts failed");
            (self.failures, self.next_summary) = (0, now + SUMMARY_EVERY);
        }
        let was_down = std::mem::replace(&mut self.was_down, lane.is_down());
        match (was_down, lane.is_down()) {
            (false, true) => tracing::warn!(
                last_error = lane.last_error(),
                "the destination is down; its events are safe and wait for it"
            ),
            (true, false) => tracing::info!("the destination is up again"),
            _ => {}
        }
        was_down && !lane.is_down()
    }
}

pub(super) fn dead_letter(Death { event, failure }: &Death, what: &str) {
    let (attempts, reason) = (failure.attempts, failure.reason.as_str());
    let (key, tenant) = (event.key.as_deref(), event.tenant.as_deref());
    tracing::error!(id = %event.id, r#type = event.event_type.as_str(), key, tenant, attempts, reason, "{what}");
}

/// Logs dead letters that have been stored, and tells the hooks.
pub(super) fn announce(orders: &Orders, deaths: &[Death]) {
    let destination = &orders.post.destination.name;
    counter!(DEAD, "destination" => destination.clone()).increment(deaths.len() as u64);
    for death in deaths {
        dead_letter(death, "dead letter");
        for hook in &orders.plan.hooks {
            let letter = DeadLetter {
                destination: destination.clone(),
                event: (*death.event).clone(),
                attempts: death.failure.attempts,
                reason: death.failure.reason.clone(),
                failed_at: death.failure.last_at.into(),
            };
            if catch_unwind(AssertUnwindSafe(|| hook(&letter))).is_err() {
                tracing::error!(id = %letter.event.id, "a dead-letter hook panicked");
            }
        }
    }
}
