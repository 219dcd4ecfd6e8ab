//! The tasks that drive the engine: one for each lane, and one for retention.

mod acquire;
mod journal;

mod reading;
mod register;
mod retention;
mod shutdown;
mod tenure;
#[cfg(test)]
pub(crate) mod tests;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::task::JoinSet;

pub(crate) use self::shutdown::GRACE;
use self::shutdown::Stop;
pub use self::shutdown::{Left, Relay};
use crate::{DeadLetter, Destination, Error, Outbox, Result};

type Hook = Arc<dyn Fn(&DeadLetter) + Send + Sync>;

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
    hooks: Vec<Hook>,
    window: usize,
    seed: u64,
}

impl RelayBuilder {
    pub(crate) fn new(outbox: Outbox) -> Self {
        // In memory an event goes as soon as it is settled.
        let retention = outbox.store.is_durable().then_some(Duration::from_hours(72));
        Self {
            outbox,
            destinations: Vec::new(),
            retention,
            hooks: Vec::new(),
            window: LANE_WINDOW,
            seed: fastrand::u64(..),
        }
    }

    /// Adds a destination.
    pub fn destination(mut self, destination: Destination) -> Self {
        self.destinations.push(destination);
        self
    }

    /// Has `hook` told of each dead letter that this relay makes, once it is stored. It should return quickly; a panic in it is
    /// logged and does no harm.
    pub fn on_dead_letter(mut self, hook: impl Fn(&DeadLetter) + Send + Sync + 'static) -> Self {
        self.hooks.push(Arc::new(hook));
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

        let (stop, mut tasks) = (Stop::default(), JoinSet::new());
        let window = (RELAY_WINDOW / names.len().max(1)).max(SMALLEST_WINDOW).min(self.window);
        for (destination, nth) in self.destinations.into_iter().zip(0..) {
            let post = acquire::Post {
                outbox: self.outbox.clone(),
                destination,
                hooks: self.hooks.clone(),
                window,
                seed: self.seed ^ nth,
                stop: stop.clone(),
            };
            tasks.spawn(post.keep());
        }
        if let Some(retention) = self.retention {
            let trimming =
                stop.signal.clone().run_until_cancelled_owned(retention::enforce(self.outbox.store.clone(), retention));
            tasks.spawn(async { trimming.await.unwrap_or_default() });
        }
        Ok(Relay::new(self.outbox, stop, tasks))
    }
}
