//! Activity and audit events, which share one body.

use jiff::Timestamp;
use serde::Serialize;

use crate::{Event, Result, event::broken};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    r#type: &'a str,
    entity_id: &'a str,
    metadata: &'a serde_json::value::RawValue,
    occurred_at: Timestamp,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Audit<'a> {
    actor_id: &'a str,
    action: &'a str,
}

fn required<'a>(field: &str, value: &'a str) -> Result<&'a str> {
    if value.trim().is_empty() { Err(broken(field, "must not be empty")) } else { Ok(value) }
}

impl Event {
    /// Something that an entity did just now, keyed by the entity. The body is
    /// `{"type", "entityId", "metadata", "occurredAt"}`; for no metadata pass `()`, which gives `{}`.
    ///
    /// ```
    /// let at = "2024-05-01T14:00:00+02:00".parse()?;
    /// let event = outpour::Event::activity_at("page.viewed", "user-7", (), at)?;
    /// let body = r#"{"type":"page.viewed","entityId":"user-7","metadata":{},"occurredAt":"2024-05-01T12:00:00Z"}"#;
    /// assert_eq!(event.data.unwrap(), body);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn activity(event_type: &str, entity_id: impl ToString, metadata: impl Serialize) -> Result<Self> {
        Self::activity_at(event_type, entity_id, metadata, Timestamp::now())
    }

    /// [`Event::activity`], for something that occurred at another time.
    pub fn activity_at(
        event_type: &str,
        entity_id: impl ToString,
        metadata: impl Serialize,
        occurred_at: Timestamp,
    ) -> Result<Self> {
        let entity_id = entity_id.to_string();
        let unwritable = |error| broken("metadata", format!("can't be JSON: {error}"));
        let metadata = serde_json::value::to_raw_value(&metadata).map_err(unwritable)?;
        let metadata =
            if metadata.get() == "null" { serde_json::from_str("{}").map_err(unwritable)? } else { &*metadata };
        let event = Self::new(required("type", event_type)?).time(occurred_at);
        let body = Body {
            r#type: event_type,
            entity_id: required("entity_id", &entity_id)?,
            metadata,
            occurred_at: event.time,
        };
        Ok(Self { key: Some(entity_id.clone()), ..event.json(&body)? })
    }

    /// An actor did something to a resource just now: an activity of type `audit.<action>`, with the resource as its entity and
    /// the metadata `{"actorId", "action"}`.
    pub fn audit(action: &str, actor_id: impl ToString, resource_id: impl ToString) -> Result<Self> {
        Self::audit_at(action, actor_id, resource_id, Timestamp::now())
    }

    /// [`Event::audit`], for something that occurred at another time.
    pub fn audit_at(
        action: &str,
        actor_id: impl ToString,
        resource_id: impl ToString,
        occurred_at: Timestamp,
    ) -> Result<Self> {
        let (actor_id, resource_id) = (actor_id.to_string(), resource_id.to_string());
        let audit = Audit { action: required("action", action)?, actor_id: required("actor_id", &actor_id)? };
        Self::activity_at(&format!("audit.{action}"), required("resource_id", &resource_id)?, audit, occurred_at)
    }
}
