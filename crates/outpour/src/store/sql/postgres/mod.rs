//! The PostgreSQL dialect. It keeps no session state, so it works through a pooler.

mod address;
mod grants;
mod namespace;
mod render;
mod value;

use std::{pin::pin, sync::Arc, time::Duration};

use address::Address;
use async_trait::async_trait;
use deadpool::managed::{self, Metrics, Object, Pool, PoolError, RecycleError, RecycleResult};
use futures_util::{TryStreamExt, future::join_all};
pub(crate) use grants::grant_script;
use namespace::Namespace;
use render::Rendered;
use tokio::task::JoinHandle;
use tokio_postgres::{Client, error::SqlState};

use super::{
    Sql,
    dialect::{Dialect, Synced, Transaction},
    statement::{Cells, Rows, Statement, Value, sql},
};
use crate::{Error, ErrorKind, Result, error::with_causes};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Every transaction names its level: under a default of serializable, ours could make a producer's commit fail.
/// Our tables swing between empty and huge faster than their statistics, so the planner is held to its indexes.
macro_rules! begin {
    ($level:literal $(, $more:literal)?) => {
        concat!(
            "begin isolation level ", $level, "; set local jit = off; set local enable_seqscan = off;
             set local enable_bitmapscan = off; set local max_parallel_workers_per_gather = 0;
             set local idle_in_transaction_session_timeout = '5s';" $(, $more)?
        )
    };
}

/// Returns the store, and the URL as it may be shown.
pub(crate) fn open(url: &str, schema: Option<&str>) -> Result<(Sql, String)> {
    let address = Address::parse(url)?;
    let (shown, connections) = (address.shown.clone(), address.connections);
    let pool = Pool::builder(address).max_size(connections).build().map_err(Error::invalid)?;
    Ok((Sql(Arc::new(Postgres(pool, Namespace::new(schema)?))), shown))
}

struct Postgres(Pool<Address>, Namespace);

struct Connection {
    client: Client,
    task: JoinHandle<Result<(), tokio_postgres::Error>>,
}

impl Drop for Connection {
    /// The task would otherwise wait for ever on a server that has gone silent.
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl managed::Manager for Address {
    type Type = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection> {
        let patience = self.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let connected = tokio::time::timeout(patience, self.config.connect(self.tls.clone())).await;
        let (client, connection) =
            connected.map_err(|_| Error::database("timed out connecting"))?.map_err(|error| explain(&error))?;
        Ok(Connection { client, task: tokio::spawn(connection) })
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Error> {
        if connection.client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}

pub(crate) fn explain(error: &tokio_postgres::Error) -> Error {
    // A server error's detail may quote a row, so only its message is kept.
    let Some(refusal) = error.as_db_error() else { return Error::database(with_causes(error)) };
    let hint = match *refusal.code() {
        SqlState::INSUFFICIENT_PRIVILEGE => {
            "; the database's owner can run `outpour migrate`, with `--grant ROLE` to let a role emit \
             or `--grant-relay ROLE` to let it relay"
        }
        _ => "",
    };
    // Classes 22 and 23 blame the values, so trying again won't help.
    let blames_values = matches!(refusal.code().code().get(..2), Some("22" | "23"));
    Error::new(
        if blames_values { ErrorKind::Invalid } else { ErrorKind::Database },
        format!("{}{hint}", refusal.message()),
    )
}

/// A connection in use. Unless it is handed back, as when a call is cancelled, it is closed, and its transaction with it.
struct Session(Option<Object<Address>>, Namespace);

impl Session {
    fn client(&self) -> &Client {
        &self.0.as_ref().expect("only taken when the session ends").client
    }

    fn hand_back(mut self) {
        self.0.take();
    }

    async fn execute(&self, script: &str) -> Result<()> {
        self.client().batch_execute(script).await.map_err(|error| explain(&error))
    }

    async fn fetch(&self, Rendered { sql, parameters }: Rendered<'_>, budget: Option<usize>) -> Result<Rows> {
        let sql = self.1.apply(sql);
        let mut stream = pin!(self.client().query_typed_raw(&sql, parameters).await.map_err(|error| explain(&error))?);
        let mut result = Rows::default();
        while let Some(row) = stream.try_next().await.map_err(|error| explain(&error))? {
            let mut cells = Vec::with_capacity(row.len());
            for index in 0..row.len() {
                cells.push(row.try_get(index).map_err(|error| explain(&error))?);
            }
            if let (Some(budget), Some(Value::Int(Some(total)))) = (budget, cells.last()) {
                result.cut = total.unsigned_abs() >= budget as u64;
            }
            result.rows.push(Cells(cells.into_iter()));
        }
        Ok(result)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

impl Postgres {
    async fn session(&self) -> Result<Session> {
        match self.0.get().await {
            Ok(connection) => Ok(Session(Some(connection), self.1.clone())),
            Err(PoolError::Backend(error)) => Err(error),
            Err(error) => Err(Error::database(error)),
        }
    }

    /// Sends the whole transaction before waiting for any answer: one round trip, and never idle inside it.
    async fn pipeline(&self, begin: &str, statements: Vec<(Rendered<'_>, Option<usize>)>) -> Result<Vec<Rows>> {
        let session = self.session().await?;
        let statements = join_all(statements.into_iter().map(|(rendered, budget)| session.fetch(rendered, budget)));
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

    fn migrations(&self) -> &'static [&'static str] {
        &[concat!(include_str!("1.sql"), include_str!("1-inbox.sql"))]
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

    async fn read(&self, queries: Vec<Statement>) -> Result<Vec<Rows>> {
        let queries = queries.iter().map(|query| (Rendered::query(query), query.budget)).collect();
        self.pipeline(begin!("repeatable read read only"), queries).await
    }

    async fn write(&self, guard: Statement, then: Vec<Statement>, sync: Synced) -> Result<Rows> {
        let rendered = Rendered::write(&guard, &then);
        if sync == Synced::Later {
            let begin = begin!("read committed", " set local synchronous_commit = off");
            return Ok(self.pipeline(begin, vec![(rendered, None)]).await?.pop().unwrap_or_default());
        }
        // The commit isn't sent ahead. If the caller gives up on an insert that is stuck, it must not land after later ones.
        let session = self.session().await?;
        let (begun, rows) =
            tokio::join!(biased; session.execute(begin!("read committed")), session.fetch(rendered, None));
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
        self.script("select pg_advisory_xact_lock(hashtextextended('outpour', 0))".into()).await
    }

    async fn script(&mut self, sql: String) -> Result<()> {
        self.session.execute(&sql).await.inspect_err(|_| self.failed = true)
    }

    async fn run(&mut self, statement: Statement) -> Result<Rows> {
        self.session.fetch(Rendered::write(&statement, &[]), None).await.inspect_err(|_| self.failed = true)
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
