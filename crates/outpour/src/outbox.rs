//! The handle through which an application records events and starts a relay.

use std::sync::{Arc, atomic::AtomicUsize};

use tokio::sync::watch;

use crate::{
    DeadLetterWindow, Event, Options, RelayBuilder, Result,
    event::broken,
    produce::{Fallback, Writer},
    store::{Append, Memory, Store},
};

/// An outbox whose tables are ready. Cheap to clone.
#[derive(Clone)]
pub struct Outbox {
    pub(crate) store: Arc<dyn Store>,
    /// Tells this process's relays to look at the log now, rather than at their next poll.
    pub(crate) committed: watch::Sender<()>,
    pub(crate) writer: Arc<Writer>,
    pub(crate) fallback: Arc<Fallback>,
    /// How many relays have been started and not shut down.
    pub(crate) relays: Arc<AtomicUsize>,
    pub(crate) tenant: Option<Arc<str>>,
    #[cfg(feature = "sql")]
    pub(crate) target: Option<crate::produce::emit::Target>,
    #[cfg(feature = "sql")]
    pub(crate) captures: Arc<crate::capture::watch::Latest>,
}

impl Outbox {
    /// Opens the outbox at a `postgres://` or `mysql://` URL or in a SQLite file, creating or upgrading its tables.
    ///
    /// It has connections of its own. See [`Options`] and [`Database`](crate::Database) for more control.
    #[cfg(feature = "sql")]
    pub async fn connect(address: &str) -> Result<Self> {
        Options::default().connect(&crate::Database::new(address)?).await
    }

    /// The best-effort form: **events are lost with the process**.
    ///
    /// [`Options::capacity`] bounds all that waits, destinations default to [`Retry::best_effort`](crate::Retry::best_effort),
    /// and the latest 1,000 dead letters are kept. An event is gone once every destination has settled it.
    pub fn in_memory() -> Self {
        Self::on(Memory::new(DeadLetterWindow::default()), &Options::default())
    }

    /// The default settings, to change before opening.
    pub fn options() -> Options {
        Options::default()
    }

    pub(crate) fn on(store: impl Store, options: &Options) -> Self {
        let (store, committed) = (Arc::new(store), watch::Sender::new(()));
        let fallback = Arc::new(Fallback::new(options.fallback));
        Self {
            writer: Arc::new(Writer::new(store.clone(), committed.clone(), fallback.clone(), options)),
            store,
            committed,
            fallback,
            relays: Arc::default(),
            tenant: None,
            #[cfg(feature = "sql")]
            target: None,
            #[cfg(feature = "sql")]
            captures: Arc::default(),
        }
    }

    /// The same outbox, for one tenant: every event that goes through the new handle is stamped with it, one that names another
    /// tenant is refused, and [`Outbox::dead_letters`] finds only this tenant's.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> outpour::Result<()> {
    /// # use outpour::{Destination, Event, Outbox, testing::{self, Recorder}};
    /// let (outbox, hooks) = (Outbox::in_memory(), Recorder::new());
    /// let relay = outbox.relay().destination(Destination::new("acme-hooks", hooks.clone()).tenants(["acme"])).start().await?;
    /// outbox.tenant("acme").publisher().publish(Event::new("invoice.sent"))?;
    /// outbox.tenant("other").publisher().publish(Event::new("invoice.sent"))?;
    /// testing::until_idle(&outbox).await?;
    /// assert_eq!(hooks.delivered().len(), 1);
    /// # Ok(())
    /// # }
    /// ```
    #[must_use]
    pub fn tenant(&self, tenant: impl ToString) -> Self {
        Self { tenant: Some(tenant.to_string().into()), ..self.clone() }
    }

    /// Stamps an event and checks its limits. Every way in passes through here.
    pub(crate) fn admit(&self, event: &mut Event) -> Result<()> {
        if let Some(ours) = &self.tenant
            && **event.tenant.get_or_insert_with(|| ours.to_string()) != **ours
        {
            return Err(broken("tenant", format!("is another than {ours:?}, whose handle this is")));
        }
        event.join_current_trace();
        event.validate()
    }

    /// Succeeds if the outbox's log can be read now. It has no time limit of its own.
    pub async fn ping(&self) -> Result<()> {
        self.store.recorded().await.map(drop)
    }

    /// Starts a transaction for importing more events than fit in memory. On SQLite it holds the write lock until it ends.
    pub async fn begin(&self) -> Result<Recording> {
        Ok(Recording { append: self.store.append().await?, outbox: self.clone() })
    }

    #[cfg(test)]
    pub(crate) fn for_test() -> Self {
        Self::on(Memory::like_a_database(), &Options::default())
    }

    #[cfg(test)]
    pub(crate) async fn record(&self, events: impl IntoIterator<Item = Event>) -> Result<()> {
        let mut recording = self.begin().await?;
        recording.add(events.into_iter().collect()).await?;
        recording.commit().await
    }

    /// Sets up a relay for this outbox.
    pub fn relay(&self) -> RelayBuilder {
        RelayBuilder::new(self.clone())
    }
}

/// Events that are recorded all or none, outside any bound on capacity. Dropping it records none.
#[must_use]
pub struct Recording {
    append: Box<dyn Append>,
    outbox: Outbox,
}

impl Recording {
    /// Adds the events, in order. If one is past a limit, none of them is added.
    pub async fn add(&mut self, mut events: Vec<Event>) -> Result<()> {
        events.iter_mut().try_for_each(|event| self.outbox.admit(event))?;
        self.append.add(events).await
    }

    /// Returns once the events are on disk.
    pub async fn commit(self) -> Result<()> {
        self.append.commit().await?;
        self.outbox.committed.send_replace(());
        Ok(())
    }
}
