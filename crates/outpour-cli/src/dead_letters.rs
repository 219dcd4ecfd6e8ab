//! What the `dead` commands and the API's routes for dead letters both need.

use outpour::admin::{Console, DeadDetail, DeadFilter, EventFilter};
use uuid::Uuid;

pub fn filter(events: EventFilter) -> DeadFilter {
    let mut filter = DeadFilter::default();
    (filter.id, filter.event_type, filter.key) = (events.id, events.event_type, events.key);
    (filter.tenant, filter.since, filter.until) = (events.tenant, events.since, events.until);
    filter
}

/// One for each destination at which the event died.
pub async fn details(console: &Console, id: Uuid, destination: Option<String>) -> outpour::Result<Vec<DeadDetail>> {
    let (mut filter, mut details) = (DeadFilter::default(), Vec::new());
    (filter.id, filter.destination) = (Some(id), destination);
    for letter in console.dead_letters().matching(filter).await?.next_page().await? {
        details.extend(console.dead_letters().detail(letter).await?);
    }
    Ok(details)
}
