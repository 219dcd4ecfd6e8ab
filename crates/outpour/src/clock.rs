//! A store's time, carried forward by this process's monotonic clock.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::engine::{Moment, micros};

/// Far enough to mean "never" to a timer, and near enough not to overflow an `Instant`.
const FAR: Duration = Duration::from_hours(24 * 365 * 30);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Clock {
    start: Moment,
    started: Instant,
}

impl Clock {
    pub fn starting_at(start: Moment) -> Self {
        Self { start, started: Instant::now() }
    }

    pub fn now(&self) -> Moment {
        self.start + self.started.elapsed()
    }

    pub fn moment(&self, instant: Instant) -> Moment {
        Moment(self.start.0 - micros(self.started.duration_since(instant))) + instant.duration_since(self.started)
    }

    pub fn instant(&self, moment: Moment) -> Instant {
        self.started + moment.since(self.start).min(FAR)
    }
}

impl From<Timestamp> for Moment {
    fn from(time: Timestamp) -> Self {
        Self(time.as_microsecond())
    }
}

impl From<Moment> for Timestamp {
    fn from(moment: Moment) -> Self {
        Self::from_microsecond(moment.0).unwrap_or(Self::MAX)
    }
}
