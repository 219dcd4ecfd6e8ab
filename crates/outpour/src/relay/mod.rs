//! The tasks that drive the engine: one for each lane, and one for retention.

mod acquire;
mod journal;
mod persist;
mod reading;
mod register;
mod retention;
mod tenure;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, time::Duration};

use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Destination, Error, Outbox, Result};

/// How long requests in flight get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(5);
/// How long the last save gets after that.
const LAST_SAVE: Duration = Duration::from_secs(3);

/// The weight of events that one lane may hold, and that all of them share.
const LANE_WINDOW: usize = 16 << 20;
const RELAY_WINDOW: usize = 48 << 20;
const SMALLEST_WINDOW: usize = 1 << 20;

/// The settings of a [`Relay`].
#[must_use]
pub struct RelayBuilder {
    outbox: Outbox,
    destinations: Vec<Destination>,
    retention: Option<Duration>,
    window: usize,
    seed: u64,
}

impl RelayBuilder {
    pub(crate) fn new(outbox: Outbox) -> Self {
        let retention = Some(Duration::from_hours(72));
        Self { outbox, destinations: Vec::new(), retention, window: LANE_WINDOW, seed: fastrand::u64(..) }
    }

    /// Adds a destination.
    pub fn destination(mut self, destination: Destination) -> Self {
        self.destinations.push(destination);
        self
    }

    /// How long events are kept at least, from when they were recorded; 3 days by default. With `None` this relay
    /// deletes nothing. No event is deleted while a destination has yet to get it.
    pub fn retention(self, retention: impl Into<Option<Duration>>) -> Self {
        Self { retention: retention.into(), ..self }
    }

    #[cfg(test)]
    pub(crate) fn window(self, window: usize) -> Self {
        Self { window, ..self }
    }

    /// Starts the relay on the current `tokio` runtime. From here on it outlasts any failure of database or receiver.
    ///
    /// A destination that another relay is running is taken over when that one stops.
    pub async fn start(self) -> Result<Relay> {
        let mut names = BTreeSet::new();
        for destination in &self.destinations {
            let named = |problem: &dyn std::fmt::Display| {
                Error::invalid(format!("destination {:?}: {problem}", destination.name))
            };
            destination.validate().map_err(|error| named(&error))?;
            if !names.insert(&destination.name) {
                return Err(named(&"the name is used twice"));
            }
        }
        // All before any starts, so that retention can't delete what a later one wants.
        for destination in &self.destinations {
            self.outbox.register(destination).await?;
        }

        let (stop, mut tasks) = (CancellationToken::new(), JoinSet::new());
        let window = (RELAY_WINDOW / names.len().max(1)).max(SMALLEST_WINDOW).min(self.window);
        for (destination, nth) in self.destinations.into_iter().zip(0..) {
            let post = acquire::Post {
                outbox: self.outbox.clone(),
                destination,
                window,
                seed: self.seed ^ nth,
                stop: stop.clone(),
            };
            tasks.spawn(post.keep());
        }
        if let Some(retention) = self.retention {
            let trimming = stop.clone().run_until_cancelled_owned(retention::enforce(self.outbox.store, retention));
            tasks.spawn(async { trimming.await.unwrap_or_default() });
        }
        Ok(Relay { stop: stop.drop_guard(), tasks })
    }
}

/// A running relay. Dropping it stops it as a crash would: nothing is lost, but some events may be sent again.
#[must_use = "the relay stops when it is dropped"]
pub struct Relay {
    stop: DropGuard,
    tasks: JoinSet<()>,
}

impl Relay {
    /// Stops reading, gives requests in flight 5 s, saves and releases the leases. If they finish in that time, nothing is
    /// sent twice.
    pub async fn shutdown(self) {
        drop(self.stop);
        if tokio::time::timeout(GRACE + LAST_SAVE, self.tasks.join_all()).await.is_err() {
            tracing::warn!(
                "stopped without saving, since the database didn't answer; the latest events will be sent again"
            );
        }
    }
}
