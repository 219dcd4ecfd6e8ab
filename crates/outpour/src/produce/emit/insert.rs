//! The statement behind `emit`, for any number of events: their fields go as a JSON array, and their payloads end to end.

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::bound::{Bound, Sql, Target, past_the_snapshot};
use crate::{Error, Event, Result};

/// The events as a table on MySQL, with further columns.
macro_rules! mysql_events {
    ($($more:literal)?) => {
        concat!(
            " json_table(convert(? using utf8mb4), '$[*]' columns (
              id char(36) character set ascii path '$.id', time varchar(64) path '$.time',
              type text character set utf8mb4 path '$.type', `key` text character set utf8mb4 path '$.key',
              tenant text character set utf8mb4 path '$.tenant', headers text character set utf8mb4 path '$.headers',
              content_type text character set utf8mb4 path '$.content_type',
              start int path '$.start', text int path '$.text', bytes int path '$.bytes'",
            $($more,)?
            ")) given "
        )
    };
    (with conditions) => {
        mysql_events!(", due bigint path '$.due', idempotency_key text character set utf8mb4 path '$.idempotency_key'")
    };
}

/// A parameter can be used only once there, and a subquery would cut it to 64 KiB. So every payload goes as bytes.
macro_rules! mysql_insert {
    ($table:literal, $more:literal, $events:expr) => {
        concat!(
            "insert into ",
            $table,
            " (id, time, type, `key`, tenant, headers, content_type, data_bytes, json_checked",
            $more,
            ")
             with event as (select * from",
            $events,
            ")
             select id, time, type, `key`, tenant, headers, content_type,
                    substr(cast(? as binary), start, coalesce(text, bytes)), true",
            $more,
            " from event "
        )
    };
}

/// The id that an event ends up with. A locking read, since the first event may be newer than the caller's snapshot.
macro_rules! mysql_first_id {
    () => {
        " if(event.idempotency_key is null, event.id, (
            select k.id from outpour_idempotency_keys k force index (primary)
            where k.tenant = cast(coalesce(event.tenant, '') as binary)
              and k.idempotency_key = cast(event.idempotency_key as binary) lock in share mode)) "
    };
}

const INSERT: Sql = Sql {
mysql: mysql_insert!("outpour_events", "", mysql_events!()),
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

/// For events with a time or an idempotency key. It returns each one's id as text.
const INSERT_RETURNING: Sql = Sql {
// The clock is read once, so that each event goes to exactly one table. Keys are claimed in order, against deadlocks.
mysql: concat!(
    "set @outpour_now = timestampdiff(microsecond, '1970-01-01', utc_timestamp(6));",
    past_the_snapshot!(),
    "insert ignore into outpour_idempotency_keys (tenant, idempotency_key, id, kept_from)
     select coalesce(tenant, ''), idempotency_key, id, greatest(coalesce(due, 0), @outpour_now)
     from", mysql_events!(with conditions), "where idempotency_key is not null
     order by cast(coalesce(tenant, '') as binary), cast(idempotency_key as binary), id;",
    past_the_snapshot!(), mysql_insert!("outpour_events", "", mysql_events!(with conditions)),
    "where coalesce(due, 0) <= @outpour_now and id =", mysql_first_id!(), ";",
    past_the_snapshot!(), mysql_insert!("outpour_scheduled", ", due", mysql_events!(with conditions)),
    "where due > @outpour_now and id =", mysql_first_id!(), ";",
    past_the_snapshot!(), "with event as (select * from", mysql_events!(with conditions), ")
     select convert(", mysql_first_id!(), "using utf8mb4) as id from event"
),
postgres: "
    with event as (
      select * from json_to_recordset($1::text::json) event(id uuid, time timestamptz, type text, key text, tenant text,
        headers text, content_type text, start int, text int, bytes int, deliver_at timestamptz, idempotency_key text)
    ), recorded as (
      insert into outpour.events (id, time, type, key, tenant, headers, content_type, data, data_bytes, deliver_at, idempotency_key)
      select id, time, type, key, tenant, headers, content_type,
             convert_from(substr($2, start, text), 'UTF8'), substr($2, start, bytes), deliver_at, idempotency_key
      from event
    )
    select coalesce(id, outpour.id_for_key(tenant, idempotency_key))::text as id from event",
sqlite: "
    insert into outpour_events (id, time, type, key, tenant, headers, content_type, data, data_bytes, deliver_at, idempotency_key)
    select value ->> 'id', value ->> 'time', value ->> 'type', value ->> 'key', value ->> 'tenant', value ->> 'headers',
           value ->> 'content_type',
           cast(substr(?2, value ->> 'start', value ->> 'text') as text), substr(?2, value ->> 'start', value ->> 'bytes'),
           value ->> 'deliver_at', value ->> 'idempotency_key'
    from json_each(?1)
    returning coalesce((select k.id from outpour_idempotency_keys k
                        where k.tenant = coalesce(outpour_events.tenant, '') and k.idempotency_key = outpour_events.idempotency_key),
                       id) as id",
};

pub(super) enum Insert {
    /// With the events' ids.
    Plain(Bound, Vec<Uuid>),
    /// With the number of events. Its rows go to [`ids`].
    Returning(Bound, usize),
}

/// Both databases refuse a larger parameter.
const MAX_BYTES: usize = 512 << 20;

#[derive(Serialize)]
struct Fields<'a> {
    id: Option<Uuid>,
    time: Timestamp,
    r#type: &'a str,
    key: Option<&'a str>,
    tenant: Option<&'a str>,
    headers: Option<String>,
    content_type: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deliver_at: Option<Timestamp>,
    /// The same in microseconds, for MySQL.
    #[serde(skip_serializing_if = "Option::is_none")]
    due: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    idempotency_key: Option<&'a str>,
    /// Where the payload is, counting from 1, and its length under the name of its column's kind.
    start: usize,
    text: Option<usize>,
    bytes: Option<usize>,
}

pub(super) fn insert(target: &Target, events: &[Event]) -> Result<Insert> {
    let size: usize = events.iter().map(Event::size).sum();
    if size > MAX_BYTES {
        return Err(Error::invalid("one call may emit at most 512 MiB; split it"));
    }
    // Never empty, because SQLite takes an empty blob for null.
    let mut payloads = Vec::with_capacity(size + 1);
    payloads.push(0);
    let on_mysql = target.backend == super::Backend::Mysql;
    let fields = events.iter().map(|event| {
        let (start, text) = (payloads.len() + 1, event.data_as_text().map(str::len));
        payloads.extend_from_slice(event.data.as_deref().unwrap_or_default());
        Fields {
            // There, finding this new id under the key is what tells the first event from a repeat.
            id: event.own_id().or_else(|| on_mysql.then(Uuid::now_v7)),
            time: event.time,
            r#type: &event.event_type,
            key: event.key.as_deref(),
            tenant: event.tenant.as_deref(),
            headers: event.headers_json(),
            content_type: event.content_type.as_deref(),
            deliver_at: event.deliver_at,
            due: event.deliver_at.filter(|_| on_mysql).map(Timestamp::as_microsecond),
            idempotency_key: event.idempotency_key.as_deref(),
            start,
            text,
            bytes: event.data.as_ref().filter(|_| text.is_none()).map(|data| data.len()),
        }
    });
    let fields: Vec<_> = fields.collect();
    Ok(if events.iter().all(Event::is_unconditional) {
        Insert::Plain(target.bind(&INSERT, &fields, payloads)?, events.iter().map(|event| event.id).collect())
    } else {
        Insert::Returning(target.bind(&INSERT_RETURNING, &fields, payloads)?, events.len())
    })
}

pub(super) fn ids(rows: &[String], count: usize) -> Result<Vec<Uuid>> {
    let ids = rows.iter().map(|id| id.parse().ok()).collect::<Option<Vec<_>>>().filter(|ids| ids.len() == count);
    ids.ok_or_else(|| {
        Error::database("the outbox didn't return an id for each event; were its tables changed by hand?")
    })
}
