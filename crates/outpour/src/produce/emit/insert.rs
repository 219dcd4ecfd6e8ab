//! The one statement behind `emit`. Whatever the number of events, it has two parameters of types that every driver knows:
//! their fields as a JSON array, and their payloads end to end.

#![allow(dead_code, reason = "only the adapters, each behind a feature, read an `Insert`")]

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use crate::{Error, Event, Result};

const POSTGRES: &str = "
    insert into outpour.events (id, time, type, key, tenant, headers, content_type, data, data_bytes)
    select id, time, type, key, tenant, headers, content_type,
           convert_from(substr($2, start, text), 'UTF8'), substr($2, start, bytes)
    from json_to_recordset($1::text::json) event(id uuid, time timestamptz, type text, key text, tenant text, headers text,
                                                 content_type text, start int, text int, bytes int)";

const SQLITE: &str = "
    insert into outpour_events (id, time, type, key, tenant, headers, content_type, data, data_bytes)
    select value ->> 'id', value ->> 'time', value ->> 'type', value ->> 'key', value ->> 'tenant', value ->> 'headers',
           value ->> 'content_type',
           cast(substr(?2, value ->> 'start', value ->> 'text') as text), substr(?2, value ->> 'start', value ->> 'bytes')
    from json_each(?1)";

/// Both databases refuse a larger parameter.
const MAX_BYTES: usize = 512 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Backend {
    Postgres,
    Sqlite,
}

/// The table that an outbox's events go into.
#[derive(Clone)]
pub(crate) struct Target {
    backend: Backend,
    sql: Arc<str>,
}

/// `pub` only so that the trait can name it. Nobody outside can, which seals the trait.
pub struct Insert {
    backend: Backend,
    pub(super) sql: Arc<str>,
    pub(super) fields: String,
    pub(super) payloads: Vec<u8>,
}

#[derive(Serialize)]
struct Fields<'a> {
    id: Uuid,
    time: Timestamp,
    r#type: &'a str,
    key: Option<&'a str>,
    tenant: Option<&'a str>,
    headers: Option<String>,
    content_type: Option<&'a str>,
    /// Where the payload is, counting from 1, and its length under the name of its column's kind.
    start: usize,
    text: Option<usize>,
    bytes: Option<usize>,
}

impl Target {
    /// `in_schema` puts the outbox's own schema into a statement.
    pub fn new(backend: Backend, in_schema: impl Fn(&str) -> String) -> Self {
        Self { backend, sql: in_schema(if backend == Backend::Postgres { POSTGRES } else { SQLITE }).into() }
    }

    pub(super) fn insert(&self, events: &[Event]) -> Result<Insert> {
        let size: usize = events.iter().map(Event::size).sum();
        if size > MAX_BYTES {
            return Err(Error::invalid("one call may emit at most 512 MiB; split it"));
        }
        // Never empty, because SQLite takes an empty blob for null.
        let mut payloads = Vec::with_capacity(size + 1);
        payloads.push(0);
        let fields = events.iter().map(|event| {
            let (start, text) = (payloads.len() + 1, event.data_as_text().map(str::len));
            payloads.extend_from_slice(event.data.as_deref().unwrap_or_default());
            Fields {
                id: event.id,
                time: event.time,
                r#type: &event.event_type,
                key: event.key.as_deref(),
                tenant: event.tenant.as_deref(),
                headers: event.headers_json(),
                content_type: event.content_type.as_deref(),
                start,
                text,
                bytes: event.data.as_ref().filter(|_| text.is_none()).map(|data| data.len()),
            }
        });
        let fields = serde_json::to_string(&fields.collect::<Vec<_>>()).map_err(Error::invalid)?;
        Ok(Insert { backend: self.backend, sql: self.sql.clone(), fields, payloads })
    }
}

impl Insert {
    /// Checks what an adapter can tell about the connection that it was given.
    pub(super) fn suits(&self, backend: Backend, in_transaction: bool) -> Result<()> {
        if backend != self.backend {
            return Err(Error::invalid(format!(
                "the outbox is in {:?}, but the transaction is on {backend:?}",
                self.backend
            )));
        }
        if !in_transaction {
            return Err(Error::invalid(
                "`emit` was given a connection that isn't in a transaction; begin one, or use `publish`",
            ));
        }
        Ok(())
    }
}
