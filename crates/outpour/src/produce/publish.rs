//! The durable publish, and what it answers.

use std::{collections::BTreeMap, fmt};

use tokio::{
    sync::{oneshot, watch},
    time::Instant,
};
use uuid::Uuid;

use super::writer::Awaited;
use crate::{Error, ErrorKind, Event, Outbox, Result};

pub(super) type Published = Result<Vec<Receipt>, PublishError>;

/// What the caller of a job waits for.
pub(super) enum Reply {
    /// With the fallback, if that is on.
    Receipts(oneshot::Sender<Published>),
    Recorded(oneshot::Sender<Result<Vec<Uuid>>>),
}

/// What [`Outbox::publish`] did with an event.
#[derive(Debug, Clone)]
#[must_use = "the event may not have been recorded; see `is_recorded`"]
#[non_exhaustive]
pub struct Receipt {
    /// The event's id; for a repeated idempotency key, the first event's.
    pub id: Uuid,
    /// Why the event couldn't be recorded, if it couldn't. It was then sent once, and won't be tried again.
    pub record_error: Option<Error>,
    /// By name, the destinations that this process knows and that want the event. If it was recorded, others get it too.
    pub destinations: BTreeMap<String, Fate>,
}

impl Receipt {
    /// Whether the event is safe in the outbox.
    pub fn is_recorded(&self) -> bool {
        self.record_error.is_none()
    }

    pub(super) fn reached_anyone(&self) -> bool {
        self.destinations.values().any(|fate| *fate == Fate::Sent)
    }
}

/// What became of a published event at one destination.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// It is in the outbox: a relay sends it at once, and retries what is refused.
    Recorded,
    /// It couldn't be recorded, but was sent directly and accepted.
    Sent,
    /// It couldn't be recorded, and the direct send failed for this reason.
    Failed(String),
}

/// Events that were neither recorded nor accepted by anyone. They are yours again.
#[derive(Clone, thiserror::Error)]
#[error("{cause}")]
pub struct PublishError {
    pub(super) cause: Error,
    pub(super) events: Vec<Event>,
    pub(super) receipts: Vec<Receipt>,
}

impl PublishError {
    pub(super) fn new(cause: Error, events: Vec<Event>) -> Self {
        Self { cause, events, receipts: Vec::new() }
    }

    /// Why they weren't recorded.
    pub fn kind(&self) -> ErrorKind {
        self.cause.kind()
    }

    /// One for each event that was sent directly, in order, whether or not that worked.
    pub fn receipts(&self) -> &[Receipt] {
        &self.receipts
    }

    /// The event; for a [`Deferred`](crate::Deferred), the first. `None` if it couldn't even be made, as from an empty type.
    pub fn into_event(self) -> Option<Event> {
        self.events.into_iter().next()
    }

    /// The events, in order.
    pub fn into_events(self) -> Vec<Event> {
        self.events
    }
}

/// Without the payloads, since errors get logged.
impl fmt::Debug for PublishError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ids: Vec<_> = self.events.iter().map(|event| event.id).collect();
        formatter.debug_struct("PublishError").field("cause", &self.cause).field("events", &ids).finish()
    }
}

impl From<PublishError> for Error {
    fn from(error: PublishError) -> Self {
        error.cause
    }
}

impl Outbox {
    /// Records an event in a short transaction of its own, and wakes this process's relay to send it at once.
    ///
    /// It is for announcements that belong to no single write. Concurrent calls share commits, and use the outbox's own
    /// connections, not the application's. Once started, it finishes even if the caller is cancelled.
    ///
    /// If recording fails, or outlasts [`Options::publish_timeout`](crate::Options::publish_timeout), your work has committed
    /// all the same, and one attempt beats none. So the event is sent once to each destination that this process has
    /// [registered](Outbox::register) and that wants it, out of its key's order and with no retry. The [`Receipt`] says so.
    /// If it was the commit itself that timed out, that may still land, and then the event arrives twice, with the same id.
    /// An event with a `deliver_at` or an idempotency key is never sent that way: the error gives it back.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> outpour::Result<()> {
    /// # let outbox = outpour::Outbox::in_memory();
    /// let receipt = outbox.publish(outpour::Event::new("import.finished")).await?;
    /// assert!(receipt.is_recorded());
    /// # Ok(())
    /// # }
    /// ```
    pub async fn publish(&self, event: Event) -> Result<Receipt, PublishError> {
        self.publish_all(vec![event]).await.map(|mut receipts| receipts.remove(0))
    }

    /// All or none, in order.
    pub(super) async fn publish_all(&self, mut events: Vec<Event>) -> Published {
        if let Err(error) = events.iter_mut().try_for_each(|event| self.admit(event)) {
            return Err(PublishError::new(error, events));
        }
        let (reply, published) = oneshot::channel();
        self.queue(events, Reply::Receipts(reply))?;
        published.await.unwrap_or_else(|_| Err(PublishError::new(Error::closed(), Vec::new())))
    }

    /// Records events in order, all or none, for a caller who can try again: it shares commits as [`Outbox::publish`] does, but
    /// never sends directly. If the commit itself timed out, it may still land.
    ///
    /// The call checks and queues the events, so make it on a blocking thread if they are large. The future only waits.
    pub fn record_all(&self, mut events: Vec<Event>) -> impl Future<Output = Result<Vec<Uuid>>> + Send + use<> {
        let (reply, recorded) = oneshot::channel();
        let admitted = events.iter_mut().zip(1..).try_for_each(|(event, nth): (_, usize)| {
            self.admit(event).map_err(|error| Error::invalid(format!("event {nth}: {error}")))
        });
        let queued = admitted.and_then(|()| match events.is_empty() {
            true => Ok(_ = reply.send(Ok(Vec::new()))),
            false => self.queue(events, Reply::Recorded(reply)).map_err(Error::from),
        });
        async {
            queued?;
            recorded.await.map_err(|_| Error::closed())?
        }
    }

    fn queue(&self, events: Vec<Event>, reply: Reply) -> Result<(), PublishError> {
        if !self.store.is_durable() && self.publisher().is_closed() {
            return Err(PublishError::new(Error::closed(), events));
        }
        self.writer.start();
        // The caller of `record_all` tries again unless it hears of a commit, so its events can't be lost here.
        let at_risk = if matches!(reply, Reply::Receipts(_)) { events.len() as u64 } else { 0 };
        let under_way = UnderWay::new(&self.writer.unfinished, at_risk);
        let job = Awaited { events, deadline: Instant::now() + self.writer.timeout, reply, under_way };
        self.writer.awaited.send(job).map_err(|unsent| PublishError::new(Error::closed(), unsent.0.events))
    }
}

/// The jobs that are neither recorded nor answered for yet.
#[derive(Default)]
pub(crate) struct Unfinished {
    pub jobs: u64,
    /// Their events that are lost if the process ends now.
    pub at_risk: u64,
}

/// Counts a job until it is over, so that shutdown can wait for it even if its caller doesn't.
pub(super) struct UnderWay {
    total: watch::Sender<Unfinished>,
    at_risk: u64,
}

impl UnderWay {
    fn new(total: &watch::Sender<Unfinished>, at_risk: u64) -> Self {
        total.send_modify(|total| (total.jobs, total.at_risk) = (total.jobs + 1, total.at_risk + at_risk));
        Self { total: total.clone(), at_risk }
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.total.send_modify(|total| (total.jobs, total.at_risk) = (total.jobs - 1, total.at_risk - self.at_risk));
    }
}
