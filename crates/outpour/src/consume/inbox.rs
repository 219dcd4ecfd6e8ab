//! Remembers, in the consumer's own transaction, which events it has handled.

use std::time::Duration;

use serde::Serialize;
use uuid::Uuid;

use super::Version;
use crate::{
    Outbox, Result, Transaction,
    produce::emit::{Backend, Bound, Sql, past_the_snapshot},
};

const CALLS_PER_EXPIRY: u8 = 100;

// Each affects a row exactly when the answer is yes. The second parameter is the consumer's name.
const FIRST_TIME: Sql = Sql {
    mysql: concat!(
        past_the_snapshot!(),
        "insert ignore into outpour_inbox (event_id, consumer) values (json_unquote(convert(? using utf8mb4)), ?)"
    ),
    postgres: "select where outpour.first_time(convert_from($2, 'UTF8'), ($1::text::json #>> '{}')::uuid)",
    sqlite: "insert into outpour_inbox (consumer, event_id) values (cast(?2 as text), ?1 ->> '$') on conflict do nothing",
};
/// The parameters as a table, in MySQL.
macro_rules! version {
    () => {
        "(select json_unquote(json_extract(v, '$.key')) as k, json_unquote(json_extract(v, '$.sequence')) as n, c,
                 coalesce(json_value(v, '$.source'), '') as s, coalesce(json_value(v, '$.tenant'), '') as t
          from (select convert(? using utf8mb4) as v, cast(? as binary) as c) given) version"
    };
}
const IS_NEWER: Sql = Sql {
    // An upsert's count doesn't tell a new row from one left as it was. So the first makes and locks the row, and the second decides.
    mysql: concat!(
        past_the_snapshot!(),
        "insert into outpour_inbox_latest (consumer, source, tenant, `key`, sequence) select c, s, t, k, '' from ",
        version!(),
        " on duplicate key update sequence = sequence;",
        past_the_snapshot!(),
        "update ",
        version!(),
        " straight_join outpour_inbox_latest force index (primary)
            on consumer = c and source = cast(s as binary) and tenant = cast(t as binary) and `key` = cast(k as binary)
          set sequence = n, seen_at = default where sequence < cast(n as binary)"
    ),
    postgres: "select from json_to_record($1::text::json) v(source text, tenant text, key text, sequence text)
               where outpour.is_newer(convert_from($2, 'UTF8'), v.key, v.sequence, v.source, v.tenant)",
    sqlite: "insert into outpour_inbox_latest (consumer, source, tenant, key, sequence)
             values (cast(?2 as text), coalesce(?1 ->> 'source', ''), coalesce(?1 ->> 'tenant', ''), ?1 ->> 'key', ?1 ->> 'sequence')
             on conflict do update set sequence = excluded.sequence, seen_at = excluded.seen_at where sequence < excluded.sequence",
};

/// One consumer's memory of what it has handled. Delivery is at least once; asking here makes the effect happen once.
///
/// Ask inside the transaction that makes the effect. If that rolls back, so does the memory. When two copies race, the second
/// waits for the first's transaction. Entries are kept for 30 days, or [as long as you set](crate::Database::set_inbox_retention).
///
#[cfg_attr(feature = "sqlx-postgres", doc = "```")]
#[cfg_attr(not(feature = "sqlx-postgres"), doc = "```text")]
/// async fn charge(outbox: &outpour::Outbox, pool: &sqlx::PgPool, event: &outpour::Event) -> Result<(), Box<dyn std::error::Error>> {
///     let mut tx = pool.begin().await?;
///     if outbox.inbox("billing").first_time(&mut tx, event.id).await? {
///         sqlx::query("update accounts set balance = balance - 1").execute(&mut *tx).await?;
///     }
///     Ok(tx.commit().await?)
/// }
/// ```
#[derive(Clone, Copy)]
pub struct Inbox<'a> {
    outbox: &'a Outbox,
    consumer: &'a str,
}

impl Outbox {
    /// The inbox of the consumer with this name, in this database. A consumer needs no relay.
    pub fn inbox<'a>(&'a self, consumer: &'a str) -> Inbox<'a> {
        Inbox { outbox: self, consumer }
    }
}

impl Inbox<'_> {
    /// True once for each event id.
    pub async fn first_time(self, transaction: impl Transaction, event_id: Uuid) -> Result<bool> {
        Ok(transaction.run(self.bind(&FIRST_TIME, &event_id)?).await? > 0)
    }

    /// For a consumer that keeps only the latest state: true unless it has had this or a later event of the same source, tenant
    /// and key. An event without a key or a sequence can't be compared, and counts as newer.
    pub async fn is_newer(self, transaction: impl Transaction, version: Version<'_>) -> Result<bool> {
        Ok(!version.is_comparable() || transaction.run(self.bind(&IS_NEWER, &version)?).await? > 0)
    }

    /// [`Inbox::first_time`] for `rusqlite`.
    #[cfg(feature = "rusqlite")]
    pub fn first_time_blocking(self, transaction: &rusqlite::Connection, event_id: Uuid) -> Result<bool> {
        Ok(crate::produce::emit::run_on_rusqlite(transaction, self.bind(&FIRST_TIME, &event_id)?)? > 0)
    }

    /// [`Inbox::is_newer`] for `rusqlite`.
    #[cfg(feature = "rusqlite")]
    pub fn is_newer_blocking(self, transaction: &rusqlite::Connection, version: Version<'_>) -> Result<bool> {
        Ok(!version.is_comparable()
            || crate::produce::emit::run_on_rusqlite(transaction, self.bind(&IS_NEWER, &version)?)? > 0)
    }

    fn bind(self, sql: &Sql, argument: &impl Serialize) -> Result<Bound> {
        crate::event::label("consumer", self.consumer)?;
        let target = self.outbox.target()?;
        // MySQL's tables can't clear up by themselves, and in the caller's transaction it would lock gaps.
        if target.backend == Backend::Mysql
            && fastrand::u8(..CALLS_PER_EXPIRY) == 0
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let store = target.store.clone();
            runtime.spawn(tokio::time::timeout(Duration::from_secs(10), async move { store.expire_inbox().await }));
        }
        target.bind(sql, argument, self.consumer.into())
    }
}

impl Version<'_> {
    fn is_comparable(&self) -> bool {
        self.key.is_some() && self.sequence.is_some()
    }
}
