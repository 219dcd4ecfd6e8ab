//! Finding and cancelling the events that wait for their time.

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::{Console, EventFilter, on_each};
use crate::{Outbox, Result, engine::Moment, store::Head};

/// An event that waits for its time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ScheduledEvent {
    /// With which it can be cancelled.
    pub id: Uuid,
    /// What happened.
    #[serde(rename = "type")]
    pub event_type: String,
    /// Its key.
    pub key: Option<String>,
    /// Who it belongs to.
    pub tenant: Option<String>,
    /// When it was scheduled.
    #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
    pub recorded_at: Timestamp,
    /// When it is due.
    #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
    pub deliver_at: Timestamp,
}

impl ScheduledEvent {
    fn new((due, Head { id, event_type, key, tenant, recorded_at, .. }): (Moment, Head)) -> Self {
        Self { id, event_type, key, tenant, recorded_at: recorded_at.into(), deliver_at: due.into() }
    }
}

impl Console {
    /// Up to `limit` of the events that wait for their time, the soonest first. Only an id is found without a search.
    pub async fn scheduled(&self, filter: &EventFilter, limit: usize) -> Result<Vec<ScheduledEvent>> {
        let find = |outbox| async move { Outbox::scheduled(outbox, filter, limit).await };
        let mut found: Vec<_> =
            on_each(&self.outboxes, find).await?.into_iter().flatten().map(ScheduledEvent::new).collect();
        found.sort_by_key(|event| event.deliver_at);
        found.truncate(limit);
        Ok(found)
    }

    /// [`Outbox::cancel`], in whichever source has the event.
    pub async fn cancel(&self, id: Uuid) -> Result<bool> {
        Ok(on_each(&self.outboxes, |outbox| outbox.cancel(id)).await?.contains(&true))
    }
}

impl Outbox {
    /// Drops an event that waits for its [time](crate::Event::deliver_at). True if it now will never be sent. False if no such
    /// event was waiting: it has gone to the log, was cancelled before, or hasn't committed.
    ///
    /// The id is all that it takes, whichever tenant's handle this is.
    pub async fn cancel(&self, id: Uuid) -> Result<bool> {
        self.store.cancel(id).await
    }

    async fn scheduled(&self, filter: &EventFilter, limit: usize) -> Result<Vec<(Moment, Head)>> {
        self.store.scheduled(&filter.seen_by(self), limit).await
    }

    /// Whether a scheduled event is due, but not in the log yet. Ask this before asking the lanes, or one could slip between.
    pub(crate) async fn has_due_events(&self) -> Result<bool> {
        Ok(self.store.until_due().await?.is_some_and(|wait| wait.is_zero()))
    }
}
