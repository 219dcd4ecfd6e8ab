//! The one statement behind `emit`, for any number of events: their fields go as a JSON array, and their payloads end to end.

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::bound::{Bound, Sql, Target};
use crate::{Error, Event, Result};

const INSERT: Sql = Sql {
// A parameter can be used only once there, and a subquery would cut it to 64 KiB. So every payload goes as bytes.
mysql: "
    insert into outpour_events (id, time, type, `key`, tenant, headers, content_type, data_bytes, json_checked)
    with event as (select * from json_table(convert(? using utf8mb4), '$[*]' columns (
      id char(36) path '$.id', time varchar(64) path '$.time', type text character set utf8mb4 path '$.type',
      `key` text character set utf8mb4 path '$.key', tenant text character set utf8mb4 path '$.tenant',
      headers text character set utf8mb4 path '$.headers', content_type text character set utf8mb4 path '$.content_type',
      start int path '$.start', text int path '$.text', bytes int path '$.bytes')) given)
    select id, time, type, `key`, tenant, headers, content_type, substr(cast(? as binary), start, coalesce(text, bytes)), true
    from event",
postgres: "
    insert into outpour.events (id, time, type, key, tenant, headers, content_type, data, data_bytes)
    select id, time, type, key, tenant, headers, content_type,
           convert_from(substr($2, start, text), 'UTF8'), substr($2, start, bytes)
    from json_to_recordset($1::text::json) event(id uuid, time timestamptz, type text, key text, tenant text, headers text,
                                                 content_type text, start int, text int, bytes int)",
sqlite: "
    insert into outpour_events (id, time, type, key, tenant, headers, content_type, data, data_bytes)
    select value ->> 'id', value ->> 'time', value ->> 'type', value ->> 'key', value ->> 'tenant', value ->> 'headers',
           value ->> 'content_type',
           cast(substr(?2, value ->> 'start', value ->> 'text') as text), substr(?2, value ->> 'start', value ->> 'bytes')
    from json_each(?1)",
};

/// Both databases refuse a larger parameter.
const MAX_BYTES: usize = 512 << 20;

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

pub(super) fn insert(target: &Target, events: &[Event]) -> Result<Bound> {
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
    let fields: Vec<_> = fields.collect();
    target.bind(&INSERT, &fields, payloads)
}
