//! What a database supplies so that the shared SQL can run on it.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{
    checks::Check,
    statement::{Rows, Statement},
};
use crate::{
    Error, Result,
    engine::{LaneId, Seq, Token},
    store::Lock,
};

#[async_trait]
pub(super) trait Dialect: Send + Sync + 'static {
    fn save_every(&self) -> Duration;

    /// The SQL that takes the schema to each version, from 1.
    fn migrations(&self) -> &'static [&'static str];

    /// A query that returns a row if `outpour.meta` exists.
    fn installed_query(&self) -> &'static str;

    fn schedule_sql(&self) -> &'static super::schedule::ScheduleSql;

    /// Puts the name of the outbox's own schema into a script that is written for `outpour`.
    fn in_schema(&self, sql: &str) -> String {
        sql.into()
    }

    /// The outbox in another schema, on the same connections.
    fn beside(&self, _schema: &str) -> Result<Arc<dyn Dialect>> {
        Err(Error::invalid("only PostgreSQL has schemas; give each outbox a database of its own"))
    }

    /// The schemas that hold an outbox.
    async fn schemas(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn checks(&self) -> &'static [Check];

    /// Readies the database for a relay beside the application.
    async fn prepare(&self) -> Result<()> {
        Ok(())
    }

    /// Runs the queries in one snapshot.
    async fn read(&self, queries: Vec<Statement>) -> Result<Vec<Rows>>;

    /// Runs `guard` and, if it returned a row, `then`, atomically. Returns the guard's rows.
    ///
    /// The statements may not depend on each other's effects, nor change the same row.
    async fn write(&self, guard: Statement, then: Vec<Statement>, sync: Synced) -> Result<Rows>;

    async fn begin(&self) -> Result<Box<dyn Transaction>>;

    /// Where producers write to a staging table: about how many events wait there. Zero only if none does.
    async fn staged(&self) -> Result<i64> {
        Ok(0)
    }

    /// Where producers write to a staging table, moves committed events from there to the log.
    async fn unstage(&self, _: Reach) -> Result<()> {
        Ok(())
    }

    /// Where leases are file locks, tries to take one. `None` where they are timed.
    fn lock(&self, _: Lockable) -> Result<Option<Taken>> {
        Ok(None)
    }

    /// Where leases are file locks, whether someone holds it.
    fn is_locked(&self, _: Lockable) -> Option<bool> {
        None
    }

    /// For one that will never be taken again.
    fn remove_lock(&self, _: Lockable) {}
}

/// How far the log must reach.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "mysql"), expect(dead_code))]
pub(super) enum Reach {
    /// To every event that has committed by now.
    All,
    /// As far as a read of this weight, of numbers below this one, can get.
    Read { below: Seq, weight: usize },
}

/// Whether a write waits for the disk. A lost save costs only duplicates, so most don't.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Synced {
    Now,
    Later,
}

#[cfg_attr(not(feature = "sqlite"), expect(dead_code))]
pub(super) enum Taken {
    Ours(Lock),
    Busy,
}

#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "sqlite"), expect(dead_code))]
pub(super) enum Lockable {
    Lane(LaneId),
    Member(Token),
}

/// Rolls back when dropped.
#[async_trait]
pub(super) trait Transaction: Send {
    /// Waits until no other process is changing the schema, and keeps it so.
    async fn lock_schema(&mut self) -> Result<()>;

    /// Has the database end it if this process freezes, and give up on a lock soon, since relays may be waiting for it.
    async fn be_brief(&mut self) -> Result<()> {
        Ok(())
    }

    async fn script(&mut self, sql: String) -> Result<()>;

    async fn run(&mut self, statement: Statement) -> Result<Rows>;

    async fn commit(self: Box<Self>) -> Result<()>;
}
