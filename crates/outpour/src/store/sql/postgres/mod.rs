//! The PostgreSQL dialect. It keeps no session state, so it works through a pooler.

mod address;
mod checks;
mod grants;
mod namespace;
mod render;
mod session;
mod value;

use std::{sync::Arc, time::Duration};

use address::Address;
use async_trait::async_trait;
use deadpool::managed::Pool;
use futures_util::future::join_all;
pub(crate) use grants::grant_script;
use namespace::Namespace;
use render::Rendered;
use session::Session;
#[cfg(feature = "tokio-postgres")]
pub(crate) use session::explain;

use super::{
    Sql,
    dialect::{Dialect, Synced, Transaction},
    statement::{Rows, Statement, sql},
};
use crate::{Error, ErrorKind, Result};

/// Our tables swing between empty and huge faster than their statistics, so the planner is held to its indexes.
macro_rules! settings {
    () => {
        "set local jit = off; set local enable_seqscan = off; set local enable_bitmapscan = off;
         set local max_parallel_workers_per_gather = 0; set local idle_in_transaction_session_timeout = '5s';"
    };
}

/// Every transaction names its level: under a default of serializable, ours could make a producer's commit fail.
macro_rules! begin {
    ($level:literal $(, $more:literal)?) => {
        concat!("begin isolation level ", $level, "; ", settings!() $(, $more)?)
    };
}

/// Returns the store, and the URL as it may be shown.
pub(crate) fn open(url: &str) -> Result<(Sql, String)> {
    let address = Address::parse(url)?;
    let shown = address.shown.clone();
    Ok((Sql::new(Postgres(session::pool(address)?, Namespace::new(None)?)), shown))
}

struct Postgres(Pool<Address>, Namespace);

impl Postgres {
    async fn session(&self) -> Result<Session> {
        Session::start(&self.0, &self.1).await
    }

    /// Sends the whole transaction before waiting for any answer: one round trip, and never idle inside it.
    async fn pipeline(&self, begin: &str, statements: Vec<Rendered<'_>>) -> Result<Vec<Rows>> {
        let session = self.session().await?;
        let statements = join_all(statements.into_iter().map(|rendered| session.fetch(rendered)));
        let (begun, results, committed) =
            tokio::join!(biased; session.execute(begin), statements, session.execute("commit"));
        if committed.is_ok() {
            session.hand_back();
        }
        begun?;
        let results = results.into_iter().collect::<Result<_>>()?;
        committed.map(|()| results)
    }
}

#[async_trait]
impl Dialect for Postgres {
    fn save_every(&self) -> Duration {
        Duration::from_millis(100)
    }

    fn checks(&self) -> &'static [super::checks::Check] {
        checks::CHECKS
    }

    fn migrations(&self) -> &'static [&'static str] {
        &[
            concat!(include_str!("1.sql"), include_str!("1-inbox.sql")),
            include_str!("2.sql"),
            include_str!("3.sql"),
            include_str!("4.sql"),
        ]
    }

    fn schedule_sql(&self) -> &'static super::schedule::ScheduleSql {
        &super::schedule::POSTGRES
    }

    /// Not `to_regclass`, whose cache may not know yet what another process has just created.
    fn installed_query(&self) -> &'static str {
        "select 1 from pg_catalog.pg_tables where schemaname = 'outpour' and tablename = 'meta'"
    }

    /// In another encoding, an event or a receiver's answer might be impossible to store, which would stop its lane.
    async fn prepare(&self) -> Result<()> {
        let encoding: String =
            (self as &dyn Dialect).query(sql("select current_setting('server_encoding')")).await?.first().required()?;
        match encoding.as_str() {
            "UTF8" | "SQL_ASCII" => Ok(()),
            _ => Err(Error::new(ErrorKind::Schema, format!("its encoding is {encoding}, and an outbox needs UTF8"))),
        }
    }

    fn in_schema(&self, sql: &str) -> String {
        self.1.apply(sql.into())
    }

    fn beside(&self, schema: &str) -> Result<Arc<dyn Dialect>> {
        Ok(Arc::new(Self(self.0.clone(), Namespace::new(Some(schema))?)))
    }

    async fn schemas(&self) -> Result<Vec<String>> {
        let query = sql(
            "select nspname::text from pg_catalog.pg_class c join pg_catalog.pg_namespace n on n.oid = relnamespace
                         where relname = 'parked_keys' and relkind = 'r' order by 1",
        );
        (self as &dyn Dialect).query(query).await?.map(|cells| cells.required())
    }

    async fn read(&self, queries: Vec<Statement>) -> Result<Vec<Rows>> {
        let queries = queries.iter().map(Rendered::query).collect();
        // Waiting for a locked schema would use up the connections that other schemas share.
        self.pipeline(begin!("repeatable read read only", " set local lock_timeout = '200ms'"), queries).await
    }

    async fn write(&self, guard: Statement, then: Vec<Statement>, sync: Synced) -> Result<Rows> {
        let rendered = Rendered::write(&guard, &then);
        if sync == Synced::Later {
            let begin = begin!("read committed", " set local synchronous_commit = off; set local lock_timeout = '2s'");
            return Ok(self.pipeline(begin, vec![rendered]).await?.pop().unwrap_or_default());
        }
        // The commit isn't sent ahead. If the caller gives up on an insert that is stuck, it must not land after later ones.
        let session = self.session().await?;
        let (begun, rows) = tokio::join!(biased; session.execute(begin!("read committed")), session.fetch(rendered));
        let rows = begun.and(rows)?;
        session.execute("commit").await?;
        session.hand_back();
        Ok(rows)
    }

    async fn begin(&self) -> Result<Box<dyn Transaction>> {
        let session = self.session().await?;
        session.execute("begin isolation level read committed").await?;
        Ok(Box::new(Open { session, failed: false }))
    }
}

struct Open {
    session: Session,
    /// After an error PostgreSQL answers a commit with a rollback, and calls that success.
    failed: bool,
}

#[async_trait]
impl Transaction for Open {
    async fn lock_schema(&mut self) -> Result<()> {
        let lock = "select pg_advisory_xact_lock(hashtextextended('outpour', 0))";
        self.script(format!("set local idle_in_transaction_session_timeout = '5s'; {lock}")).await
    }

    async fn be_brief(&mut self) -> Result<()> {
        self.script(concat!(settings!(), " set local lock_timeout = '6s'").into()).await
    }

    async fn script(&mut self, sql: String) -> Result<()> {
        self.session.execute(&sql).await.inspect_err(|_| self.failed = true)
    }

    async fn run(&mut self, statement: Statement) -> Result<Rows> {
        self.session.fetch(Rendered::write(&statement, &[])).await.inspect_err(|_| self.failed = true)
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        if self.failed {
            return Err(Error::database("the transaction has been rolled back"));
        }
        self.session.execute("commit").await?;
        self.session.hand_back();
        Ok(())
    }
}
