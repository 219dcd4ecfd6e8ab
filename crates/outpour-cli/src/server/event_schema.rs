//! What `Event::from_json` reads, as the OpenAPI description shows it.

#![expect(dead_code, reason = "these types are only described")]

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

/// One event, or several in order.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum NewEvents {
    One(Box<NewEvent>),
    Many(Vec<NewEvent>),
}

/// An event to record.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewEvent {
    /// What happened.
    #[schema(example = "ticket.created", max_length = 255)]
    r#type: String,
    /// The payload, kept as it is written. A string, if `content_type` isn't JSON.
    #[schema(value_type = Option<Value>)]
    data: Option<()>,
    /// A binary payload, in place of `data`.
    data_base64: Option<String>,
    /// Events with the same tenant and key arrive in order.
    key: Option<Name>,
    /// Who it belongs to.
    tenant: Option<Name>,
    /// Passed on to destinations.
    headers: Option<BTreeMap<String, String>>,
    /// By default `application/json`.
    content_type: Option<String>,
    /// By default a new UUIDv7.
    id: Option<Uuid>,
    /// By default now.
    #[schema(format = DateTime)]
    time: Option<String>,
    /// It isn't delivered before this time.
    #[schema(format = DateTime)]
    deliver_at: Option<String>,
    /// A repeat within the retention period records nothing, and is answered with the first event's id. Not with `id`.
    idempotency_key: Option<Name>,
}

/// Text, or a number that stands for its digits.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Name {
    Text(String),
    Number(f64),
}
