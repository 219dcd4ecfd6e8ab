//! What the run needs of a database. The application has two tables: `accounts`, a row for each key, and `receipts`, a row for
//! each transaction.

mod mysql;
mod postgres;
mod sqlite;

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use clap::ValueEnum;

use crate::{
    event::{Event, Key},
    fault::Fault,
    ledger::Outcome,
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Engine {
    Postgres,
    /// MariaDB, or MySQL with OUTPOUR_TEST_MYSQL=mysql
    Mysql,
    Sqlite,
}

impl Engine {
    /// With the application's tables, and none of Outpour's. Its logs go in `directory`.
    pub async fn create(self, directory: &Path) -> Result<Arc<dyn Database>> {
        Ok(match self {
            Self::Postgres => Arc::new(postgres::Postgres::create(directory).await?),
            Self::Mysql => Arc::new(mysql::Mysql::create(directory).await?),
            Self::Sqlite => Arc::new(sqlite::Sqlite::create(directory)?),
        })
    }
}

#[async_trait]
pub trait Database: Send + Sync {
    /// For the relays. It stays the same through every fault.
    fn url(&self) -> String;

    /// How long a producer may keep a transaction open without stopping the others.
    fn longest_transaction(&self) -> Duration;

    async fn connect(&self) -> Result<Box<dyn Session>>;

    /// Takes the faults that [`Fault::applies_to`] gives to its engine. Returns once the application can write again.
    async fn inflict(&self, fault: Fault, random: &mut fastrand::Rng) -> Result<()>;

    /// The transactions in `receipts`. Called once the producers have stopped.
    async fn receipts(&self) -> Result<Vec<u32>>;
}

/// How one transaction goes. A database ignores what it doesn't have.
#[derive(Clone, Copy)]
pub struct Style {
    /// After emitting, or after preparing.
    pub stays_open: Duration,
    pub commits: bool,
    pub prepared: bool,
    pub serializable: bool,
    /// In place of `emit`.
    pub plain_insert: bool,
}

#[async_trait]
pub trait Session: Send {
    /// Begins, and writes these keys' rows, so that it holds their locks.
    async fn begin(&mut self, style: Style, keys: &[Key]) -> Result<()>;

    /// Writes the receipt, and records the events in this order.
    async fn emit(&mut self, style: Style, transaction: u32, events: &[Event]) -> Result<()>;

    async fn end(&mut self, style: Style, transaction: u32) -> Outcome;

    /// After an error. If this fails too, the session is of no more use.
    async fn roll_back(&mut self) -> Result<()>;
}
