//! The handle through which an application records events and starts a relay.

use std::sync::Arc;

use tokio::sync::watch;

use crate::{
    Event, RelayBuilder, Result,
    store::{Append, Memory, Store},
};

/// An outbox whose tables are ready. Cheap to clone.
#[derive(Clone)]
pub struct Outbox {
    pub(crate) store: Arc<dyn Store>,
    /// Tells this process's relays that something was committed, so that they needn't wait for their next poll.
    pub(crate) committed: watch::Sender<()>,
}

impl Outbox {
    /// Opens the outbox in a database, creating or upgrading its tables. See [`Database`](crate::Database) for more control.
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub async fn connect(address: &str) -> Result<Self> {
        let database = crate::Database::new(address)?;
        database.migrate().await?;
        database.open().await
    }

    /// An outbox that is lost with the process.
    pub fn in_memory() -> Self {
        Self::on(Memory::new())
    }

    pub(crate) fn on(store: impl Store) -> Self {
        Self { store: Arc::new(store), committed: watch::Sender::new(()) }
    }

    /// Records the events in a transaction of their own, all or none.
    pub async fn record(&self, events: impl IntoIterator<Item = Event>) -> Result<()> {
        let mut recording = self.begin().await?;
        recording.add(events.into_iter().collect()).await?;
        recording.commit().await
    }

    /// Starts a transaction for more events than fit in memory. On SQLite it holds the write lock until it ends.
    pub async fn begin(&self) -> Result<Recording> {
        Ok(Recording { append: self.store.append().await?, committed: self.committed.clone() })
    }

    /// Sets up a relay for this outbox.
    pub fn relay(&self) -> RelayBuilder {
        RelayBuilder::new(self.clone())
    }
}

/// Events that are recorded all or none. Dropping it records none.
#[must_use]
pub struct Recording {
    append: Box<dyn Append>,
    committed: watch::Sender<()>,
}

impl Recording {
    /// Adds the events, in order. If one is past a limit, none of them is added.
    pub async fn add(&mut self, events: Vec<Event>) -> Result<()> {
        events.iter().try_for_each(Event::validate)?;
        self.append.add(events).await
    }

    /// Returns once the events are on disk.
    pub async fn commit(self) -> Result<()> {
        self.append.commit().await?;
        self.committed.send_replace(());
        Ok(())
    }
}
