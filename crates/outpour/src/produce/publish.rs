//! The durable publish, and the single direct send that it falls back on.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use futures_util::future::join_all;
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, timeout_at},
};
use uuid::Uuid;

use super::writer::Awaited;
use crate::{
    Destination, Error, ErrorKind, Event, Message, Outbox, Outcome, Result,
    engine::{KeyHash, Seq},
    message::Route,
};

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

    fn reached_anyone(&self) -> bool {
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
    cause: Error,
    events: Vec<Event>,
    receipts: Vec<Receipt>,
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
        let under_way = UnderWay::new(&self.writer.publishing, events.len());
        let job = Awaited { events, deadline: Instant::now() + self.writer.timeout, reply, under_way };
        self.writer.awaited.send(job).map_err(|unsent| PublishError::new(Error::closed(), unsent.0.events))
    }
}

/// Counts a job's events until it is over, so that shutdown can wait for them even if their caller doesn't.
pub(super) struct UnderWay(watch::Sender<u64>, u64);

impl UnderWay {
    fn new(total: &watch::Sender<u64>, events: usize) -> Self {
        total.send_modify(|total| *total += events as u64);
        Self(total.clone(), events as u64)
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.0.send_modify(|total| *total -= self.1);
    }
}

/// The destinations that this process knows.
pub(crate) struct Fallback {
    enabled: bool,
    known: RwLock<BTreeMap<String, Known>>,
    /// As last heard from the database.
    paused: RwLock<BTreeSet<String>>,
}

type Known = (Arc<Destination>, Arc<Route>);

impl Fallback {
    pub fn new(enabled: bool) -> Self {
        Self { enabled, known: RwLock::default(), paused: RwLock::default() }
    }

    pub fn learn(&self, destination: &Destination, source: &str) {
        let known = (
            Arc::new(destination.clone()),
            Route { source: source.into(), destination: destination.name.clone() }.into(),
        );
        self.known.write().unwrap_or_else(PoisonError::into_inner).insert(destination.name.clone(), known);
    }

    /// If it is known.
    pub fn update(&self, destination: &Destination) {
        if let Some((known, _)) = self.known.write().unwrap_or_else(PoisonError::into_inner).get_mut(&destination.name)
        {
            *known = destination.clone().into();
        }
    }

    pub fn forget(&self, destination: &str) {
        self.known.write().unwrap_or_else(PoisonError::into_inner).remove(destination);
    }

    pub fn set_paused(&self, destination: &str, is_paused: bool) {
        let mut paused = self.paused.write().unwrap_or_else(PoisonError::into_inner);
        if is_paused {
            paused.insert(destination.into())
        } else {
            paused.remove(destination)
        };
    }

    fn wanting(&self, event: &Event) -> Vec<Known> {
        let known = self.known.read().unwrap_or_else(PoisonError::into_inner);
        known.values().filter(|(destination, _)| destination.filter.wants_event(event)).cloned().collect()
    }

    /// Answers a job whose recording is over.
    pub(super) fn conclude(
        self: &Arc<Self>,
        Awaited { events, reply, under_way, .. }: Awaited,
        recorded: Result<Vec<Uuid>>,
    ) {
        let reply = match reply {
            Reply::Receipts(reply) => reply,
            Reply::Recorded(reply) => return drop(reply.send(recorded)),
        };
        // If the caller has gone, only the log can say that events are lost.
        let answer = move |published| {
            let _under_way = under_way;
            if let Err(Err(PublishError { cause, events, .. })) = reply.send(published) {
                tracing::error!(count = events.len(), "events were lost after their caller was cancelled: {cause}");
            }
        };
        match recorded {
            Ok(ids) => answer(Ok(events.iter().zip(ids).map(|(event, id)| self.recorded(event, id)).collect())),
            // Only the store can tell whether an event is due, or a repeat. Its companions stay with it, to keep their order.
            Err(cause)
                if self.enabled && cause.kind() != ErrorKind::Invalid && events.iter().all(Event::is_unconditional) =>
            {
                let this = self.clone();
                tokio::spawn(async move { answer(this.send_directly(events, cause).await) });
            }
            Err(cause) => answer(Err(PublishError::new(cause, events))),
        }
    }

    fn recorded(&self, event: &Event, id: Uuid) -> Receipt {
        let destinations =
            self.wanting(event).into_iter().map(|(destination, _)| (destination.name.clone(), Fate::Recorded));
        Receipt { id, record_error: None, destinations: destinations.collect() }
    }

    async fn send_directly(&self, events: Vec<Event>, cause: Error) -> Published {
        let events: Vec<_> = events.into_iter().map(Arc::new).collect();
        let known: Vec<_> = self.known.read().unwrap_or_else(PoisonError::into_inner).values().cloned().collect();
        let paused = self.paused.read().unwrap_or_else(PoisonError::into_inner).clone();
        let fates = join_all(known.iter().map(|known| send_once(known, paused.contains(&known.0.name), &events))).await;

        let mut error = PublishError::new(cause, Vec::new());
        for (nth, event) in events.into_iter().enumerate() {
            let named = |((destination, _), fates): (&Known, &Vec<Option<Fate>>)| {
                Some((destination.name.clone(), fates[nth].clone()?))
            };
            let destinations = known.iter().zip(&fates).filter_map(named).collect();
            let receipt = Receipt { id: event.id, record_error: Some(error.cause.clone()), destinations };
            tracing::warn!(id = %event.id, outcomes = ?receipt.destinations, "couldn't record an event, so tried to send it: {}", error.cause);
            if !receipt.reached_anyone() {
                error.events.push(Arc::unwrap_or_clone(event));
            }
            error.receipts.push(receipt);
        }
        if error.events.is_empty() { Ok(error.receipts) } else { Err(error) }
    }
}

/// Sends the events that a destination wants, in order and all within its time-out. A key stops at its first failure.
async fn send_once((destination, route): &Known, is_paused: bool, events: &[Arc<Event>]) -> Vec<Option<Fate>> {
    let deadline = Instant::now() + destination.timeout.min(Duration::from_hours(1));
    let (mut fates, mut failed_keys) = (Vec::new(), BTreeSet::new());
    for event in events {
        let (key, batch) = (
            KeyHash::of(event),
            [Message { event: event.clone(), route: route.clone(), epoch: 0, seq: Seq::UNRECORDED, replay: 0 }],
        );
        let fate = if !destination.filter.wants_event(event) {
            None
        } else if is_paused {
            Some(Fate::Failed("not sent, because the destination is paused".into()))
        } else if failed_keys.contains(&key) {
            Some(Fate::Failed("not sent, because an earlier event of its key failed".into()))
        } else if Instant::now() >= deadline {
            Some(Fate::Failed("not sent, because earlier events used up the time-out".into()))
        } else {
            Some(
                match timeout_at(deadline, destination.send(&batch)).await.ok().and_then(|mut outcomes| outcomes.pop())
                {
                    Some(Outcome::Delivered) => Fate::Sent,
                    Some(
                        Outcome::Retry(reason)
                        | Outcome::NotYet(reason)
                        | Outcome::Reject(reason)
                        | Outcome::Status { reason, .. },
                    ) => Fate::Failed(reason),
                    None => Fate::Failed("timed out".into()),
                },
            )
        };
        failed_keys.extend(matches!(fate, Some(Fate::Failed(_))).then_some(key));
        fates.push(fate);
    }
    fates
}
