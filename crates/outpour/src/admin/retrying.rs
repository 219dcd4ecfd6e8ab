//! Listing the events that wait for a retry.

use serde::Serialize;
use uuid::Uuid;

use super::{Console, EventFilter, Standing, every_destination, having};
use crate::{
    Result,
    store::{CopyQuery, Head},
};

/// An event that waits for its next attempt.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Retrying {
    /// The event's id.
    pub id: Uuid,
    /// The event's type.
    #[serde(rename = "type")]
    pub event_type: String,
    /// The event's key.
    pub key: Option<String>,
    /// The event's tenant.
    pub tenant: Option<String>,
    /// The source that it is in, if there are several.
    pub source: Option<String>,
    /// Why, and until when.
    #[serde(flatten)]
    pub standing: Standing,
}

impl Console {
    /// Up to `limit` of the events that wait for a retry, at one destination or at all, the soonest first.
    pub async fn retrying(&self, destination: Option<&str>, limit: usize) -> Result<Vec<Retrying>> {
        let destinations = match destination {
            Some(name) => having(&self.outboxes, name).await?,
            None => every_destination(&self.outboxes).await?,
        };
        let mut all = Vec::new();
        for (outbox, it) in &destinations {
            let filter = EventFilter::default().seen_by(outbox);
            for lane in &it.lanes {
                let copies = outbox.store.copies(&CopyQuery::Retrying { lane: lane.id, limit }).await?;
                for copy in copies.into_iter().filter(|copy| copy.row.failure.is_some() && filter.picks(&copy.head)) {
                    let (standing, source) = (Standing::of_copy(&it.name, &copy), outbox.source().map(Into::into));
                    let Head { id, event_type, key, tenant, .. } = copy.head;
                    all.push(Retrying { id, event_type, key, tenant, source, standing });
                }
            }
            all.sort_by_key(|it| it.standing.next_attempt);
            all.truncate(limit);
        }
        Ok(all)
    }
}
