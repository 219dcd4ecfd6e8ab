//! What a database supplies so that the shared SQL can run on it.

use std::{fs::File, time::Duration};

use async_trait::async_trait;

use super::statement::{Rows, Statement};
use crate::{Result, store::LaneId};

#[async_trait]
pub(super) trait Dialect: Send + Sync + 'static {
    fn save_every(&self) -> Duration;

    /// The SQL that takes the schema to each version, from 1.
    fn migrations(&self) -> &'static [&'static str];

    /// A query that returns a row if `outpour.meta` exists.
    fn installed_query(&self) -> &'static str;

    /// Puts the name of the outbox's own schema into a script that is written for `outpour`.
    fn in_schema(&self, sql: &str) -> String {
        sql.into()
    }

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

    /// Where leases are file locks, tries to take the lane's. `None` where they are timed.
    fn lock(&self, _: LaneId) -> Result<Option<Lock>> {
        Ok(None)
    }

    /// Where leases are file locks, whether someone holds the lane's.
    fn is_locked(&self, _: LaneId) -> Option<bool> {
        None
    }
}

/// Whether a write waits for the disk. A lost save costs only duplicates, so most don't.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Synced {
    Now,
    Later,
}

#[cfg_attr(not(feature = "sqlite"), expect(dead_code))]
pub(super) enum Lock {
    Taken(File),
    Busy,
}

/// Rolls back when dropped.
#[async_trait]
pub(super) trait Transaction: Send {
    /// Waits until no other process is changing the schema, and keeps it so.
    async fn lock_schema(&mut self) -> Result<()>;

    async fn script(&mut self, sql: String) -> Result<()>;

    async fn run(&mut self, statement: Statement) -> Result<Rows>;

    async fn commit(self: Box<Self>) -> Result<()>;
}
