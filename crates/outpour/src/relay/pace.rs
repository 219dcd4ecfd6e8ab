//! How often a lane asks for news: quickly while events flow, and less as the log stays quiet.

use std::time::Duration;

use super::budget::Budget;
use crate::engine::{Moment, Page};

/// A timer rounds this up to its next millisecond.
const QUICKEST_GLANCE: Duration = Duration::from_micros(100);
const QUICKEST_READ: Duration = Duration::from_millis(1);
const SLOWEST: Duration = Duration::from_millis(100);
/// Events this far apart leave most polls empty, so a poll begins with a glance.
const SPARSE: Duration = Duration::from_millis(2);
/// Only a read tells of changed destinations, scheduled events and rewinds.
const READ_EVERY: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Pace {
    pub next: Moment,
    /// Until when a glance will do.
    pub glances_until: Moment,
    last_news: Moment,
    /// The recent time from one event to the next.
    spacing: Duration,
}

impl Pace {
    pub fn hurry(&mut self, now: Moment) {
        (self.next, self.glances_until, self.last_news) = (now, now, now);
    }

    /// `at` is when the page was read, which for a shared read brings the lanes into step.
    pub fn after_read(&mut self, page: &Page, at: Moment, budget: &Budget) {
        if let Some(spacing) = at.since(self.last_news).min(4 * SPARSE).checked_div(page.events.len() as u32) {
            (self.spacing, self.last_news) = ((7 * self.spacing + spacing) / 8, at);
        }
        let is_sparse = !page.more && self.spacing.max(at.since(self.last_news)) >= SPARSE;
        self.glances_until = if is_sparse { at + READ_EVERY } else { at };
        self.after_glance(at, budget);
        if page.more {
            self.next = at;
        }
    }

    pub fn after_glance(&mut self, at: Moment, budget: &Budget) {
        let is_cheap = at < self.glances_until && !budget.has_many_sources();
        let quickest = if is_cheap { QUICKEST_GLANCE } else { QUICKEST_READ };
        self.next = at + budget.stretch((at.since(self.last_news) / 50).clamp(quickest, SLOWEST));
    }
}
