//! Answers a publish, after one direct send if its events couldn't be recorded.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::{
    publish::{Fate, PublishError, Published, Receipt, Reply},
    writer::Awaited,
};
use crate::{
    Destination, Error, ErrorKind, Event, Message, Outcome, Result,
    engine::{KeyHash, Seq},
    message::Route,
};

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
