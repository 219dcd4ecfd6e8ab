//! What a lane writes to the log: changes of health, a summary of failures, and each dead letter.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use super::acquire::Post;

use crate::{
    DeadLetter, Outcome,
    engine::{Death, Lane, Moment},
};

const SUMMARY_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Journal {
    was_down: bool,
    failures: usize,
    next_summary: Moment,
}

impl Journal {
    pub fn count(&mut self, outcomes: &[Outcome]) {
        self.failures += outcomes.iter().filter(|outcome| !matches!(outcome, Outcome::Delivered)).count();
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

/// Logs a dead letter that has been stored, and tells the hooks.
pub(super) fn announce(post: &Post, death: &Death) {
    dead_letter(death, "dead letter");
    for hook in &post.hooks {
        let letter = DeadLetter {
            destination: post.destination.name.clone(),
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
