//! Connections to PostgreSQL, and one in use.

use std::pin::pin;

use deadpool::managed::{self, Metrics, Pool, RecycleError, RecycleResult};
use futures_util::TryStreamExt;
use tokio::task::JoinHandle;
use tokio_postgres::{Client, error::SqlState};

use super::{address::Address, namespace::Namespace, render::Rendered};
use crate::{
    Error, ErrorKind, Result,
    error::with_causes,
    store::sql::{
        pool::{self, CONNECT_TIMEOUT, Loan},
        statement::{Cells, Rows, Value},
    },
};

pub(super) fn pool(address: Address) -> Result<Pool<Address>> {
    pool::new(address.connections, address)
}

pub(super) struct Connection {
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
    let (kind, hint) = match *refusal.code() {
        SqlState::INSUFFICIENT_PRIVILEGE => (
            ErrorKind::Database,
            "; the database's owner can run `outpour migrate`, with `--grant ROLE` to let a role emit \
             or `--grant-relay ROLE` to let it relay",
        ),
        SqlState::READ_ONLY_SQL_TRANSACTION => {
            return Error::new(ErrorKind::ReadOnly, "it is read-only, as a replica is until it is promoted");
        }
        SqlState::UNDEFINED_TABLE | SqlState::UNDEFINED_COLUMN => (ErrorKind::Schema, ""),
        // These classes blame the values, so trying again won't help.
        ref code if matches!(code.code().get(..2), Some("22" | "23")) => (ErrorKind::Invalid, ""),
        _ => (ErrorKind::Database, ""),
    };
    let mut error = Error::new(kind, format!("{}{hint}", refusal.message()));
    error.is_contention = *refusal.code() == SqlState::LOCK_NOT_AVAILABLE;
    error
}

pub(super) struct Session {
    connection: Loan<Address>,
    namespace: Namespace,
}

impl Session {
    pub async fn start(pool: &Pool<Address>, namespace: &Namespace) -> Result<Self> {
        Ok(Self { connection: Loan::take(pool).await?, namespace: namespace.clone() })
    }

    fn client(&self) -> &Client {
        &self.connection.client
    }

    pub fn hand_back(self) {
        self.connection.hand_back();
    }

    fn explain(&self, error: tokio_postgres::Error) -> Error {
        let error = explain(&error);
        // After a failover, a new connection may lead to the primary.
        if error.kind() == ErrorKind::ReadOnly {
            self.connection.spoil();
        }
        error
    }

    pub async fn execute(&self, script: &str) -> Result<()> {
        self.client().batch_execute(script).await.map_err(|error| self.explain(error))
    }

    pub async fn fetch(&self, rendered: Rendered<'_>) -> Result<Rows> {
        let Rendered { sql, parameters, budget, has_total } = rendered;
        let sql = self.namespace.apply(sql);
        let mut stream =
            pin!(self.client().query_typed_raw(&sql, parameters).await.map_err(|error| self.explain(error))?);
        let (mut result, mut total) = (Rows::default(), 0);
        while let Some(row) = stream.try_next().await.map_err(|error| self.explain(error))? {
            self.connection.has_carried(row.raw_size_bytes());
            if result.cut {
                continue;
            }
            let width = row.len() - usize::from(has_total);
            let mut cells = Vec::with_capacity(width);
            for index in 0..width {
                cells.push(row.try_get(index).map_err(|error| self.explain(error))?);
            }
            if let (Some(budget), Some(Value::Int(Some(weight)))) = (budget, cells.last()) {
                total += weight.unsigned_abs();
                result.cut = total >= budget as u64;
            }
            result.rows.push(Cells(cells.into_iter()));
        }
        Ok(result)
    }
}
