//! The settings of an outbox, and their defaults.

use std::time::Duration;

#[cfg(feature = "sql")]
use crate::Database;
use crate::{DeadLetterWindow, Error, Outbox, Result, store::Memory};

/// Opens an [`Outbox`] with other settings than the defaults.
///
/// ```
/// use outpour::{DeadLetterWindow, Outbox};
///
/// let outbox = Outbox::options().capacity(10_000).in_memory(DeadLetterWindow::new(50)?)?;
/// # Ok::<(), outpour::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Options {
    pub(crate) capacity: usize,
    pub(crate) capacity_bytes: usize,
    pub(crate) publish_timeout: Duration,
    pub(crate) fallback: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { capacity: 1000, capacity_bytes: 32 << 20, publish_timeout: Duration::from_secs(5), fallback: true }
    }
}

impl Options {
    /// The most events that a [`Publisher`](crate::Publisher) holds until they are written; 1,000 by default.
    /// For an outbox in memory it bounds all that waits to be delivered.
    pub fn capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    /// The same bound in bytes; 32 MiB by default. A larger event is taken only when nothing else waits.
    pub fn capacity_bytes(self, capacity_bytes: usize) -> Self {
        Self { capacity_bytes, ..self }
    }

    /// How long [`Outbox::publish`] tries to record; 5 s by default.
    pub fn publish_timeout(self, publish_timeout: Duration) -> Self {
        Self { publish_timeout, ..self }
    }

    /// Whether [`Outbox::publish`] sends directly what it can't record, as it does by default. If not, that is an error.
    pub fn fallback(self, fallback: bool) -> Self {
        Self { fallback, ..self }
    }

    /// Like [`Outbox::connect`].
    #[cfg(feature = "sql")]
    pub async fn connect(self, database: &Database) -> Result<Outbox> {
        self.validate()?;
        database.migrate().await?;
        self.open(database).await
    }

    /// Opens an outbox whose tables must be up to date already. A SQLite file is put in WAL mode.
    #[cfg(feature = "sql")]
    pub async fn open(self, database: &Database) -> Result<Outbox> {
        self.validate()?;
        database.ready(false).await.map(|()| self.unopened(database))
    }

    /// Like [`Outbox::in_memory`], with its dead letters in this window. Keep a clone to look into it.
    pub fn in_memory(self, dead_letters: DeadLetterWindow) -> Result<Outbox> {
        self.validate().map(|()| Outbox::on(Memory::new(dead_letters), &self))
    }

    fn validate(&self) -> Result<()> {
        if self.capacity == 0 || self.capacity_bytes == 0 {
            return Err(Error::invalid("the capacity must be more than zero"));
        }
        if self.publish_timeout.is_zero() || self.publish_timeout > Duration::from_hours(24) {
            return Err(Error::invalid("publish_timeout must be more than zero, and at most a day"));
        }
        Ok(())
    }
}
