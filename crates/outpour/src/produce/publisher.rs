//! Publishing that never makes the caller wait.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use serde::Serialize;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};
use uuid::Uuid;

use super::{PublishError, writer::Background};
use crate::{Error, Event, Left, Outbox, relay::GRACE};

const WARN_EVERY: Duration = Duration::from_secs(10);

/// Publishes activity that must never slow a request. **When its queue is full, the new event is dropped**: you get it back in
/// the error, [`Stats::dropped`] rises, and a warning is logged at most every ten seconds.
///
/// It never blocks, and works from any thread, with or without a runtime. Behind it a worker commits in groups and keeps trying
/// through an outage of the database. An event survives a restart once it is written, which [`flush`](Publisher::flush) waits
/// for. All publishers of an outbox share one queue, of [`Options::capacity`](crate::Options::capacity).
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> outpour::Result<()> {
/// # let outbox = outpour::Outbox::in_memory();
/// let publisher = outbox.publisher();
/// publisher.activity("page.viewed", "user-7", serde_json::json!({"path": "/pricing"}))?;
/// publisher.audit("login", "user-7", "account-3")?;
/// publisher.flush().await;
/// assert_eq!(outbox.stats().recorded, 2);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Publisher(Outbox);

/// What this process's [`Publisher`]s and [`Deferred`](crate::Deferred)s have done with an outbox.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Events that a publisher has accepted, and that aren't written yet.
    pub queued: u64,
    /// Events that a publisher has accepted and written.
    pub recorded: u64,
    /// Events dropped because the queue was full or closed, or that the database refused.
    pub dropped: u64,
    /// Events in a `Deferred` that was dropped.
    pub abandoned: u64,
}

#[derive(Default)]
pub(super) struct Counters {
    queued: AtomicU64,
    recorded: AtomicU64,
    dropped: AtomicU64,
    abandoned: AtomicU64,
    closed: AtomicBool,
    warned: Mutex<Option<Instant>>,
}

impl Counters {
    pub fn recorded(&self, count: usize) {
        self.recorded.fetch_add(count as u64, Relaxed);
        self.queued.fetch_sub(count as u64, Relaxed);
    }

    pub fn refused(&self, event: &Event, why: &Error) {
        self.queued.fetch_sub(1, Relaxed);
        self.dropped(event, why);
    }

    pub fn abandoned(&self, count: usize) {
        self.abandoned.fetch_add(count as u64, Relaxed);
    }

    fn dropped(&self, event: &Event, why: &Error) {
        let so_far = self.dropped.fetch_add(1, Relaxed) + 1;
        // If another thread has the lock, it is about to warn if anyone should.
        if let Ok(mut warned) = self.warned.try_lock()
            && warned.is_none_or(|at| at.elapsed() >= WARN_EVERY)
        {
            *warned = Some(Instant::now());
            tracing::warn!(id = %event.id, r#type = event.event_type.as_str(), so_far, "the publisher dropped an event: {why}");
        }
    }
}

impl Outbox {
    /// A handle for publishing without waiting. Cheap to make and to clone.
    pub fn publisher(&self) -> Publisher {
        self.writer.start();
        Publisher(self.clone())
    }

    /// Counts of what was queued, written and lost in this process.
    pub fn stats(&self) -> Stats {
        let Counters { queued, recorded, dropped, abandoned, .. } = &self.writer.shared.counters;
        let [queued, recorded, dropped, abandoned] =
            [queued, recorded, dropped, abandoned].map(|count| count.load(Relaxed));
        Stats { queued, recorded, dropped, abandoned }
    }
}

impl Publisher {
    /// Queues an event and returns its id, or gives it back if it breaks a limit or the queue is full or closed.
    ///
    /// An event with an idempotency key gets its id only when it is written, so for that one this returns the nil UUID.
    pub fn publish(&self, mut event: Event) -> Result<Uuid, PublishError> {
        if let Err(error) = self.0.admit(&mut event) {
            return Err(PublishError::new(error, vec![event]));
        }
        let (writer, id) = (&self.0.writer, event.own_id().unwrap_or_default());
        let counters = &writer.shared.counters;
        let dropped = |why: Error, event: Event| {
            counters.dropped(&event, &why);
            Err(PublishError::new(why, vec![event]))
        };
        if self.is_closed() {
            return dropped(Error::closed(), event);
        }
        let Some(place) = writer.shared.room.try_take(&event) else { return dropped(Error::full(), event) };
        counters.queued.fetch_add(1, Relaxed);
        match writer.background.send(Background::Event(event, place)).map_err(|unsent| unsent.0) {
            Err(Background::Event(event, _)) => {
                counters.queued.fetch_sub(1, Relaxed);
                dropped(Error::closed(), event)
            }
            _ => Ok(id),
        }
    }

    /// Publishes [`Event::activity`].
    pub fn activity(
        &self,
        event_type: &str,
        entity_id: impl ToString,
        metadata: impl Serialize,
    ) -> Result<Uuid, PublishError> {
        self.publish_made(Event::activity(event_type, entity_id, metadata))
    }

    /// Publishes [`Event::audit`]. For a trail that must not drop anything, `emit` or `publish` that event instead.
    pub fn audit(
        &self,
        action: &str,
        actor_id: impl ToString,
        resource_id: impl ToString,
    ) -> Result<Uuid, PublishError> {
        self.publish_made(Event::audit(action, actor_id, resource_id))
    }

    fn publish_made(&self, event: crate::Result<Event>) -> Result<Uuid, PublishError> {
        self.publish(event.map_err(|error| PublishError::new(error, Vec::new()))?)
    }

    /// Waits until every event accepted so far is written, however long the database is away.
    pub async fn flush(&self) {
        self.0.writer.start();
        let (done, flushed) = oneshot::channel();
        let _ = self.0.writer.background.send(Background::Flush(done));
        let _ = flushed.await;
    }

    /// For a process without a relay: refuses new events, and gives the queue 5 s to be written.
    /// [`Relay::shutdown`](crate::Relay::shutdown) does this too.
    pub async fn shutdown(&self) -> Left {
        self.set_closed(true);
        let _ = timeout_at(Instant::now() + GRACE, self.drain()).await;
        self.0.left().await
    }

    /// Waits for the queue, and for every `publish` and `record_all` that has been started.
    pub(crate) async fn drain(&self) {
        self.flush().await;
        let _ = self.0.writer.unfinished.subscribe().wait_for(|unfinished| unfinished.jobs == 0).await;
    }

    pub(super) fn is_closed(&self) -> bool {
        self.0.writer.shared.counters.closed.load(Relaxed)
    }

    pub(crate) fn set_closed(&self, closed: bool) {
        self.0.writer.shared.counters.closed.store(closed, Relaxed);
    }
}
