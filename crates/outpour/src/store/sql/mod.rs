//! The store on a SQL database. The statements stand once, by subject, and a dialect runs them.

mod append;
mod catalog;
mod checks;
mod dead;
mod destinations;
mod dialect;
mod forecast;
mod inbox;
mod inspection;
mod lanes;
mod log;
#[cfg(feature = "mysql")]
pub(crate) mod mysql;
mod parked;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod pool;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod registry;
mod schedule;
mod schema;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
mod statement;

use std::{sync::Arc, time::Duration};

use dialect::Dialect;
use forecast::Forecast;
use statement::{Rows, Statement};

use super::Store;
use crate::Result;

#[derive(Clone)]
pub(crate) struct Sql {
    db: Arc<dyn Dialect>,
    tenant: Option<Arc<str>>,
    forecast: Arc<Forecast>,
}

impl dyn Dialect {
    async fn read_all<const N: usize>(&self, queries: [Statement; N]) -> Result<[Rows; N]> {
        let mut results = self.read(queries.into()).await?.into_iter();
        Ok(std::array::from_fn(|_| results.next().unwrap_or_default()))
    }

    async fn query(&self, query: Statement) -> Result<Rows> {
        self.read_all([query]).await.map(|[rows]| rows)
    }
}

impl Sql {
    fn new(dialect: impl Dialect) -> Self {
        Self { db: Arc::new(dialect), tenant: None, forecast: Arc::default() }
    }

    /// See [`Store::tenant`].
    pub fn of_tenant(&self, tenant: &str) -> Self {
        Self { tenant: Some(tenant.into()), ..self.clone() }
    }

    /// The tenant of an event that was recorded with this one.
    fn owner(&self, recorded: Option<String>) -> Option<String> {
        self.tenant.as_deref().map(String::from).or(recorded)
    }

    /// Another outbox in the same database, on the same connections.
    pub fn beside(&self, schema: &str) -> Result<Self> {
        Ok(Self { db: self.db.beside(schema)?, tenant: self.tenant.clone(), forecast: Arc::default() })
    }

    /// The schemas of this database that hold an outbox.
    pub async fn schemas(&self) -> Result<Vec<String>> {
        self.db.schemas().await
    }

    pub async fn open(&self) -> Result<()> {
        schema::check(&*self.db).await?;
        self.db.prepare().await
    }

    pub async fn migrate(&self) -> Result<(usize, usize)> {
        schema::migrate(&*self.db).await
    }

    pub fn migration_script(&self, from: usize) -> String {
        schema::script(&*self.db, from)
    }

    pub fn in_schema(&self, sql: &str) -> String {
        self.db.in_schema(sql)
    }

    /// Runs statements that change the schema, such as grants, all or none.
    pub async fn alter(&self, script: String) -> Result<()> {
        let mut transaction = self.db.begin().await?;
        transaction.lock_schema().await?;
        transaction.script(script).await?;
        transaction.commit().await
    }
}

impl Store for Sql {
    fn save_every(&self) -> Duration {
        self.db.save_every()
    }

    fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }
}
