//! Statements on scheduled events and idempotency keys. Recording is what puts them in their tables.

use std::time::Duration;

use async_trait::async_trait;
use uuid::Uuid;

use super::{
    Sql,
    dialect::Synced,
    inspection::picks,
    statement::{Statement, sql},
};
use crate::{
    Result,
    admin::EventFilter,
    engine::Moment,
    store::{Head, Schedule, schedule::BATCH},
};

/// A batch ends with the payload that reaches this. Payloads never leave the database, but copying them takes time.
const BATCH_BYTES: usize = 8 << 20;

/// The statements that each database words in its own way.
pub(super) struct ScheduleSql {
    /// Returns a row unless another transaction has the turn to fire, and keeps the turn until this one ends.
    pub take_turn: &'static str,
    /// Locks and returns a batch, without rows that another transaction has locked.
    pub due_batch: &'static str,
    /// Its limits, of which the next is tried only while the batch has room.
    pub limits: &'static [usize],
    /// Returns a row if it has cancelled `:id`. A role that may only emit must be able to run it.
    pub cancel: &'static str,
    /// Makes the transaction give up at once on an idempotency key that another one holds.
    pub be_impatient: Option<&'static str>,
    /// Makes it wait for such a key, where it otherwise wouldn't.
    pub be_patient: Option<&'static str>,
    /// The id of the first event with each given `@tenant` and `@idempotency_key`.
    pub first_ids: &'static str,
}

#[cfg(any(feature = "postgres", feature = "sqlite"))]
macro_rules! due_batch {
    ($locking:literal) => {
        concat!(
            "select due, number, coalesce(octet_length(data), octet_length(data_bytes), 0) from outpour.scheduled
             where due <= (select {now}) order by due, number limit :batch ",
            $locking
        )
    };
}

#[cfg(feature = "postgres")]
pub(super) const POSTGRES: ScheduleSql = ScheduleSql {
    take_turn: "select 1 from outpour.meta for update skip locked",
    due_batch: due_batch!("for update skip locked"),
    limits: &[BATCH],
    cancel: "select 1 where outpour.cancel(:id)",
    be_impatient: Some("set local lock_timeout = '20ms'; set local idle_in_transaction_session_timeout = '5s'"),
    be_patient: None,
    first_ids: "select outpour.id_for_key(@tenant, @idempotency_key) from {given}",
};

#[cfg(feature = "mysql")]
pub(super) const MYSQL: ScheduleSql = ScheduleSql {
    take_turn: "select 1 from outpour.meta for update skip locked",
    // It locks every row that it reads, so it mustn't sort.
    due_batch: "select due, number, size from outpour.scheduled force index (by_due)
                where due <= {now} order by due, number limit :batch for update skip locked",
    // To tell a row's size, MariaDB reads its payload.
    limits: &[8, 100, BATCH],
    cancel: concat!(crate::produce::emit::cancel_on_mysql!(":id"), "; select 1 from dual where row_count() > 0"),
    // MySQL can't wait less than a second.
    be_impatient: Some("set wait_timeout = 5, innodb_lock_wait_timeout = 1 /*M! , innodb_lock_wait_timeout = 0 */"),
    be_patient: Some("set innodb_lock_wait_timeout = 86400"),
    first_ids: "select id from outpour.idempotency_keys
                where tenant = coalesce(@tenant, '') and idempotency_key = @idempotency_key",
};

/// A transaction that writes is the only one.
#[cfg(feature = "sqlite")]
pub(super) const SQLITE: ScheduleSql = ScheduleSql {
    take_turn: "select 1",
    due_batch: due_batch!(""),
    limits: &[BATCH],
    cancel: "delete from outpour.scheduled where id = :id returning 1",
    be_impatient: None,
    be_patient: None,
    first_ids: "select id from outpour.idempotency_keys
                where tenant = coalesce(@tenant, '') and idempotency_key = @idempotency_key",
};

/// Copies the given events to where events are recorded, and then deletes them.
fn moves() -> [Statement; 2] {
    // Each `limit 1` keeps its subquery a probe for one given row, and so keeps their order.
    let copy = sql("insert into outpour.events (id, time, type, key, tenant, headers, content_type, data, data_bytes)
                    select fired.* from {each} (select id, time, type, key, tenant, headers, content_type, data, data_bytes
                                                from outpour.scheduled where due = @due and number = @number limit 1) fired")
    .on_mysql(
        "insert into outpour_events (id, time, type, key, tenant, headers, content_type, data, data_bytes, json_checked)
         select id, coalesce(time, timestampadd(microsecond, recorded_at, '1970-01-01 00:00:00')),
                type, key, tenant, headers, content_type, data, data_bytes, true
         from {given} straight_join outpour.scheduled force index (primary) on number = @number",
    );
    let delete = sql("delete from outpour.scheduled where {rowid} {is} (
                        select place from {each} (select {rowid} as place from outpour.scheduled
                                                  where due = @due and number = @number limit 1) fired)")
    .on_mysql(
        "delete fired from {given} straight_join outpour.scheduled fired force index (primary) on number = @number",
    );
    [copy, delete]
}

#[async_trait]
impl Schedule for Sql {
    async fn until_due(&self) -> Result<Option<Duration>> {
        let mut first =
            self.db.query(sql("select due, {now} from outpour.scheduled order by due limit 1")).await?.first();
        Ok(first.optional().zip(first.optional()).map(|(due, now): (Moment, Moment)| due.since(now)))
    }

    async fn fire(&self) -> Result<usize> {
        let (own, mut transaction) = (self.db.schedule_sql(), self.db.begin().await?);
        transaction.be_brief().await?;
        let mut batch: Vec<(Moment, i64, usize)> = Vec::new();
        // One at a time, or a later batch could reach the log first.
        if !transaction.run(sql(own.take_turn)).await?.rows.is_empty() {
            for &limit in own.limits {
                let due = transaction.run(sql(own.due_batch).bind(":batch", limit)).await?;
                batch = due.map(|cells| Ok((cells.required()?, cells.required()?, cells.required()?)))?;
                if batch.len() < limit || batch.iter().map(|(.., size)| size).sum::<usize>() >= BATCH_BYTES {
                    break;
                }
            }
        }
        let mut bytes = 0;
        batch.retain(|(.., size)| {
            bytes += size;
            bytes - size < BATCH_BYTES
        });
        for step in moves().into_iter().filter(|_| !batch.is_empty()) {
            transaction.run(step.given("@due", &batch, |row| row.0).given("@number", &batch, |row| row.1)).await?;
        }
        transaction.commit().await.map(|()| batch.len())
    }

    async fn cancel(&self, id: Uuid) -> Result<bool> {
        let cancel = sql(self.db.schedule_sql().cancel).bind(":id", id);
        Ok(!self.db.write(cancel, Vec::new(), Synced::Now).await?.rows.is_empty())
    }

    async fn count_scheduled(&self, limit: usize) -> Result<u64> {
        let count = sql("select count(*) from (select 1 from outpour.scheduled order by due limit :limit) found");
        self.db.query(count.bind(":limit", limit)).await?.first().required()
    }

    async fn scheduled(&self, filter: &EventFilter, limit: usize) -> Result<Vec<(Moment, Head)>> {
        macro_rules! find {
            ($first:literal) => {
                sql(concat!(
                    "select due, number, recorded_at, id, type, key, tenant from outpour.scheduled where ",
                    $first,
                    picks!(),
                    "and (:since is null or recorded_at >= :since) and (:until is null or recorded_at < :until)
                     order by due, number limit :limit"
                ))
            };
        }
        // SQLite uses the index only for a condition that stands alone.
        let query = if filter.id.is_some() { find!("id = :id and") } else { find!("") };
        let rows = self.db.query(self.picking_in_time(query, filter).bind(":limit", limit)).await?;
        rows.map(|cells| Ok((cells.required()?, self.head_from(cells)?)))
    }

    async fn expire_keys(&self, cutoff: Moment) -> Result<bool> {
        // Looking first keeps an idle relay from taking SQLite's write lock.
        let oldest = sql(
            "select (select min(kept_from) from outpour.idempotency_keys), (select min(due) from outpour.scheduled)",
        );
        let mut oldest = self.db.query(oldest).await?.first();
        let (key, due) = (oldest.optional::<Moment>(), oldest.optional::<Moment>());
        // A key is never kept from before its event is due.
        let cutoff = cutoff.min(due.unwrap_or(Moment::NEVER));
        if key.is_none_or(|kept_from| kept_from >= cutoff) {
            return Ok(false);
        }
        let delete = sql("delete from outpour.idempotency_keys where {rowid} in (
                            select {rowid} from outpour.idempotency_keys where kept_from < :cutoff order by kept_from limit :batch)
                          returning 1")
        // Waiting for a key that a repeat has locked could deadlock with the application.
        .on_mysql(
            "delete gone from (select tenant, idempotency_key from outpour.idempotency_keys force index (by_age)
                               where kept_from < :cutoff order by kept_from limit :batch for update skip locked) expired
             straight_join outpour.idempotency_keys gone force index (primary)
               on gone.tenant = expired.tenant and gone.idempotency_key = expired.idempotency_key returning 1",
        );
        let delete = delete.bind(":cutoff", cutoff).bind(":batch", BATCH);
        Ok(!self.db.write(delete, Vec::new(), Synced::Later).await?.rows.is_empty())
    }
}
