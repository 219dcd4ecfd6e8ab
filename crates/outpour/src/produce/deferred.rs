//! Announcements that wait for a chain of transactions to finish.

use std::mem;

use super::{PublishError, Receipt};
use crate::{Event, Outbox};

/// Events gathered during a chain of transactions, to be published when it has finished, so that consumers see all its writes.
///
/// Until then they are only in memory. End with [`publish`](Deferred::publish) or [`discard`](Deferred::discard): dropping one
/// that holds events loses them, which is logged and counted in [`Stats::abandoned`](crate::Stats::abandoned).
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> outpour::Result<()> {
/// # use outpour::Event;
/// # let outbox = outpour::Outbox::in_memory();
/// let mut later = outbox.deferred();
/// later.add(Event::new("order.placed").key(7));
/// later.add(Event::new("order.paid").key(7));
/// assert_eq!(later.publish().await?.len(), 2);
/// # Ok(())
/// # }
/// ```
#[must_use = "its events are sent only by `publish`"]
pub struct Deferred {
    outbox: Outbox,
    events: Vec<Event>,
}

impl Outbox {
    /// Starts to gather events for later.
    pub fn deferred(&self) -> Deferred {
        Deferred { outbox: self.clone(), events: Vec::new() }
    }
}

impl Deferred {
    /// Adds an event after the others. Its limits are checked by `publish`.
    pub fn add(&mut self, mut event: Event) {
        event.join_current_trace();
        self.events.push(event);
    }

    /// The events so far.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Records the events in order, all or none, as [`Outbox::publish`] does one, and with the same fallback.
    ///
    /// Once started, it finishes even if the caller is cancelled. The error gives back the events that reached nobody.
    pub async fn publish(mut self) -> Result<Vec<Receipt>, PublishError> {
        match mem::take(&mut self.events) {
            none if none.is_empty() => Ok(Vec::new()),
            events => self.outbox.publish_all(events).await,
        }
    }

    /// Sends nothing, as when the chain has failed.
    pub fn discard(mut self) {
        self.events.clear();
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        if let Some(first) = self.events.first() {
            self.outbox.writer.shared.counters.abandoned(self.events.len());
            let (count, first) = (self.events.len(), first.event_type.as_str());
            tracing::warn!(
                count,
                first,
                "deferred events were dropped without `publish` or `discard`, and are not sent"
            );
        }
    }
}
