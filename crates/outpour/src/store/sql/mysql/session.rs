//! Connections to MySQL or MariaDB, and one in use.

use std::time::{Duration, Instant};

use bytes::Bytes;
use deadpool::managed::{self, Metrics, Pool, RecycleError, RecycleResult};
use mysql_async::{Column, Conn, Row, prelude::Queryable};
use tokio::time::timeout;

use super::address::Address;
use crate::{
    Error, ErrorKind, Result,
    store::sql::{
        pool::{self, CONNECT_TIMEOUT, Loan, MAX_IDLE, SUSPICIOUS},
        statement::{Cells, Value},
    },
};

/// The driver can't tell that an idle connection was closed, so after this long it is tried before it is used.
const TRUSTED_IDLE: Duration = Duration::from_millis(500);
/// Statements are sent together up to this size.
const PACKET: usize = 1 << 20;
/// The character set of numbers and blobs.
const BINARY: u16 = 63;

/// Nothing is left to the server's defaults. Read committed takes no gap locks, which would make producers wait.
const SETTINGS: &str = "set names utf8mb4;
    set session transaction isolation level read committed;
    set sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', autocommit = 1, completion_type = 0, sql_safe_updates = 0,
        sql_auto_is_null = 0, sql_big_selects = 1, sql_select_limit = 18446744073709551615, group_concat_max_len = 1048576,
        innodb_lock_wait_timeout = 2, lock_wait_timeout = 10, wait_timeout = 60
        /*M! , sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION,NO_AUTO_CREATE_USER' */";
/// It would fail a statement that both reads and locks. Some builds don't have it.
const NO_SNAPSHOT_ISOLATION: &str = "/*M! set innodb_snapshot_isolation = off */";

pub(super) fn pool(address: Address) -> Result<Pool<Address>> {
    pool::new(address.connections, address)
}

pub(super) struct Connection {
    driver: Conn,
    max_allowed_packet: usize,
    idle_since: Instant,
}

impl managed::Manager for Address {
    type Type = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection> {
        let connecting = async {
            let mut driver = self.connect().await?;
            driver.query_drop(SETTINGS).await?;
            driver.query_drop(NO_SNAPSHOT_ISOLATION).await.ok();
            let max_allowed_packet = driver.query_first("select @@max_allowed_packet").await?.unwrap_or_default();
            Ok(Connection { driver, max_allowed_packet, idle_since: Instant::now() })
        };
        timeout(CONNECT_TIMEOUT, connecting)
            .await
            .map_err(|_| Error::database("timed out connecting"))?
            .map_err(explain)
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Error> {
        let idle = connection.idle_since.elapsed();
        if idle < TRUSTED_IDLE
            || idle < MAX_IDLE && matches!(timeout(SUSPICIOUS, connection.driver.ping()).await, Ok(Ok(())))
        {
            return Ok(());
        }
        Err(RecycleError::message("closed"))
    }
}

fn explain(error: mysql_async::Error) -> Error {
    let refusal = match error {
        mysql_async::Error::Server(refusal) => refusal,
        // Each layer of the driver's error repeats the one below.
        error => {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            return Error::database(causes.last().unwrap_or(&error));
        }
    };
    let (kind, hint) = match refusal.code {
        1044 | 1142 | 1143 => (
            ErrorKind::Database,
            "; the database's owner can run `outpour migrate`, with `--grant USER` to let a user emit \
             or `--grant-relay USER` to let it relay",
        ),
        1290 | 1792 | 1836 if refusal.message.to_lowercase().replace(['-', '_'], " ").contains("read only") => {
            return Error::new(ErrorKind::ReadOnly, "it is read-only, as a replica is until it is promoted");
        }
        1133 | 1410 => (ErrorKind::Database, "; create the user first, and name it as USER or USER@HOST"),
        1153 => (ErrorKind::Database, "; set the server's max_allowed_packet to 64M"),
        1665 => (ErrorKind::Database, "; set the server's binlog_format to ROW or MIXED"),
        1054 | 1146 => (ErrorKind::Schema, ""),
        // A broken constraint and these classes blame the values, so trying again won't help.
        code if code == 3819 || matches!(refusal.state.get(..2), Some("22" | "23")) => (ErrorKind::Invalid, ""),
        _ => (ErrorKind::Database, ""),
    };
    let mut error = Error::new(kind, format!("{}{hint}", refusal.message));
    // A lock wait that timed out, or a deadlock.
    error.is_contention = matches!(refusal.code, 1205 | 1213);
    error
}

/// What one statement gave.
#[derive(Default)]
pub(super) struct Answer {
    pub rows: Vec<Cells>,
    /// The rows that it inserted, matched or deleted.
    pub affected: u64,
}

/// It isn't handed back after an error. So after a failover, the next connection may lead to the primary.
pub(super) struct Session(Loan<Address>);

impl Session {
    pub async fn start(pool: &Pool<Address>) -> Result<Self> {
        Loan::take(pool).await.map(Self)
    }

    pub fn max_allowed_packet(&self) -> usize {
        self.0.max_allowed_packet
    }

    pub fn hand_back(mut self) {
        self.0.idle_since = Instant::now();
        self.0.hand_back();
    }

    pub async fn execute(&mut self, script: &str) -> Result<()> {
        self.0.driver.query_drop(script).await.map_err(explain)
    }

    pub async fn execute_with(&mut self, statement: &str, values: Vec<mysql_async::Value>) -> Result<()> {
        self.0.has_carried(widest(&values));
        self.0.driver.exec_drop(statement, values).await.map_err(explain)
    }

    /// Runs single statements, in as few round trips as their size allows, up to the first that fails.
    pub async fn run(&mut self, statements: &[String]) -> Result<Vec<Answer>> {
        let mut answers = Vec::from_iter(statements.iter().map(|_| Answer::default()));
        let affected = self.stream(statements, |nth, cells| answers[nth].rows.push(cells)).await?;
        answers.iter_mut().zip(affected).for_each(|(answer, affected)| answer.affected = affected);
        Ok(answers)
    }

    /// Like [`Session::run`], but hands over each row as it comes, with its statement's index. Returns the affected rows.
    pub async fn stream(&mut self, statements: &[String], mut take: impl FnMut(usize, Cells)) -> Result<Vec<u64>> {
        let (mut affected, mut carried) = (Vec::with_capacity(statements.len()), 0);
        while let rest @ [_, ..] = &statements[affected.len()..] {
            let sizes = rest.iter().scan(0, |size, statement| Some(std::mem::replace(size, *size + statement.len())));
            let packet = &rest[..sizes.take_while(|&before| before < PACKET).count()];
            let mut results = self.0.driver.query_iter(packet.join(";")).await.map_err(explain)?;
            for _ in packet {
                let count = results.affected_rows();
                while let Some(row) = results.next().await.map_err(explain)? {
                    carried = carried.max(widest((0..row.len()).filter_map(|index| row.as_ref(index))));
                    take(affected.len(), cells(row));
                }
                affected.push(count);
            }
        }
        self.0.has_carried(carried);
        Ok(affected)
    }
}

fn widest<'a>(values: impl IntoIterator<Item = &'a mysql_async::Value>) -> usize {
    values.into_iter().map(|value| value.bin_len() as usize).max().unwrap_or(0)
}

fn cells(row: Row) -> Cells {
    let columns = row.columns();
    let values = row.unwrap_raw().into_iter().zip(columns.iter()).map(|(raw, column)| value(raw, column));
    Cells(Vec::from_iter(values).into_iter())
}

/// A query's values all come as text.
fn value(raw: Option<mysql_async::Value>, column: &Column) -> Value {
    match raw {
        Some(mysql_async::Value::Bytes(digits)) if column.column_type().is_numeric_type() => {
            Value::Int(str::from_utf8(&digits).ok().and_then(|digits| digits.parse().ok()))
        }
        Some(mysql_async::Value::Bytes(bytes)) if column.character_set() == BINARY => Bytes::from(bytes).into(),
        Some(mysql_async::Value::Bytes(bytes)) => {
            String::from_utf8(bytes).map_or_else(|error| Bytes::from(error.into_bytes()).into(), Value::from)
        }
        _ => Value::Int(None),
    }
}
