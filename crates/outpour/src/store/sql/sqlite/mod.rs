//! The SQLite dialect: a second, brief writer in the application's own file.

mod checks;
mod execute;

use std::{
    fs::{File, TryLockError},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use execute::execute;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use tokio_util::sync::CancellationToken;

use super::{
    Sql,
    dialect::{Dialect, Lockable, Synced, Taken, Transaction},
    statement::{Rows, Statement},
};
use crate::{Error, ErrorKind, Result};

/// How long to wait for the application's write lock. A relay tries again afterwards.
const RELAY_PATIENCE: Duration = Duration::from_secs(10);
const WRITER_PATIENCE: Duration = Duration::from_secs(60);
const IDLE_CONNECTIONS: usize = 4;

pub(crate) fn open(path: &Path) -> Sql {
    Sql::new(Sqlite(Arc::new(Shared { path: path.into(), idle: Mutex::default(), writing: Arc::default() })))
}

#[derive(Clone)]
struct Sqlite(Arc<Shared>);

struct Shared {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
    /// SQLite makes writers wait by sleeping, so this process's own queue up here instead.
    writing: Arc<tokio::sync::Mutex<()>>,
}

impl Shared {
    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self) -> rusqlite::Result<Connection> {
        if let Some(connection) = self.idle().pop() {
            return Ok(connection);
        }
        // A path is only ever a path, not one of SQLite's `file:` URIs.
        let connection = Connection::open_with_flags(&self.path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI)?;
        connection.busy_timeout(RELAY_PATIENCE)?;
        connection.set_prepared_statement_cache_capacity(64);
        connection.execute_batch("pragma case_sensitive_like = on")?;
        Ok(connection)
    }

    fn put_back(&self, connection: Connection) {
        let mut idle = self.idle();
        if connection.is_autocommit() && idle.len() < IDLE_CONNECTIONS {
            idle.push(connection);
        }
    }

    /// Beside the real file, so that every path to one database leads to one lock.
    fn lock_path(&self, what: Lockable) -> std::io::Result<PathBuf> {
        let mut path = self.path.canonicalize()?.into_os_string();
        path.push(match what {
            Lockable::Lane(lane) => format!("-lane-{:016x}", lane.0),
            Lockable::Member(member) => format!("-relay-{:016x}", member.0),
        });
        Ok(path.into())
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> rusqlite::Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::database)?.map_err(|error| match error.sqlite_error_code() {
        Some(ErrorCode::ConstraintViolation | ErrorCode::TooBig) => Error::invalid(error),
        Some(ErrorCode::CannotOpen) => Error::database(
            "unable to open it as a SQLite file; check that its directory exists, and that this user may write there",
        ),
        Some(ErrorCode::NotADatabase) => {
            Error::database("file is not a database; give the path of a SQLite file, or a URL")
        }
        Some(ErrorCode::ReadOnly) => {
            Error::database(format_args!("{error}; run as a user who may write the file and its directory"))
        }
        _ if error.to_string().starts_with("no such") => {
            Error::new(ErrorKind::Schema, error.to_string().lines().next().unwrap_or_default())
        }
        _ => Error::database(error),
    })
}

impl Sqlite {
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.0.clone();
        blocking(move || {
            let mut connection = shared.take()?;
            let result = work(&mut connection);
            shared.put_back(connection);
            result
        })
        .await
    }
}

#[async_trait]
impl Dialect for Sqlite {
    /// Seldom, because each save can upset an application that reads and then writes in a deferred transaction.
    fn save_every(&self) -> Duration {
        Duration::from_millis(250)
    }

    fn checks(&self) -> &'static [super::checks::Check] {
        checks::CHECKS
    }

    fn migrations(&self) -> &'static [&'static str] {
        &[concat!(include_str!("1.sql"), include_str!("1-inbox.sql")), include_str!("2.sql"), include_str!("3.sql")]
    }

    fn schedule_sql(&self) -> &'static super::schedule::ScheduleSql {
        &super::schedule::SQLITE
    }

    fn installed_query(&self) -> &'static str {
        "select 1 from sqlite_master where name = 'outpour_meta'"
    }

    /// In any other journal mode, the relay's reads would keep the application from committing.
    async fn prepare(&self) -> Result<()> {
        self.with(|connection| {
            let started = std::time::Instant::now();
            loop {
                // When two connections switch at once, SQLite refuses one instead of making it wait.
                match connection.pragma_update(None, "journal_mode", "wal") {
                    Err(error)
                        if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                            && started.elapsed() < RELAY_PATIENCE =>
                    {
                        std::thread::sleep(Duration::from_millis(fastrand::u64(1..20)));
                    }
                    result => return result,
                }
            }
        })
        .await
    }

    async fn read(&self, queries: Vec<Statement>) -> Result<Vec<Rows>> {
        self.with(move |connection| {
            let snapshot = connection.transaction()?;
            queries.iter().map(|query| execute(&snapshot, query)).collect()
        })
        .await
    }

    async fn write(&self, guard: Statement, then: Vec<Statement>, sync: Synced) -> Result<Rows> {
        let turn = self.0.writing.clone().lock_owned().await;
        // The thread can't be cancelled. If its caller gives up, it rolls back, or at least ends before the next write starts.
        let abandoned = CancellationToken::new();
        let _on_drop = abandoned.clone().drop_guard();
        self.with(move |connection| {
            let _turn = turn;
            connection.pragma_update(None, "synchronous", if sync == Synced::Now { "full" } else { "normal" })?;
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let rows = execute(&transaction, &guard)?;
            for statement in then.iter().filter(|_| !rows.rows.is_empty()) {
                execute(&transaction, statement)?;
            }
            if abandoned.is_cancelled() { transaction.rollback() } else { transaction.commit() }.map(|()| rows)
        })
        .await
    }

    async fn begin(&self) -> Result<Box<dyn Transaction>> {
        let shared = self.0.clone();
        let connection = blocking(move || {
            let connection = shared.take()?;
            connection.busy_timeout(WRITER_PATIENCE)?;
            connection.execute_batch("pragma synchronous = full; begin immediate")?;
            connection.busy_timeout(RELAY_PATIENCE).map(|()| connection)
        });
        Ok(Box::new(Open { connection: Some(connection.await?), shared: self.0.clone() }))
    }

    fn lock(&self, what: Lockable) -> Result<Option<Taken>> {
        let failed =
            |error: &dyn std::fmt::Display| Error::database(format!("can't lock a file beside the database: {error}"));
        let file = self.0.lock_path(what).and_then(|path| File::options().append(true).create(true).open(path));
        let file = file.map_err(|error| failed(&error))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Taken::Ours(Arc::new(file)))),
            Err(TryLockError::WouldBlock) => Ok(Some(Taken::Busy)),
            Err(error) => Err(failed(&error)),
        }
    }

    fn remove_lock(&self, what: Lockable) {
        // An empty file that stays does no harm.
        let _ = self.0.lock_path(what).and_then(std::fs::remove_file);
    }

    fn is_locked(&self, what: Lockable) -> Option<bool> {
        Some(self.0.lock_path(what).and_then(File::open).is_ok_and(|file| file.try_lock_shared().is_err()))
    }
}

/// Closing the connection is what rolls it back.
struct Open {
    connection: Option<Connection>,
    shared: Arc<Shared>,
}

impl Open {
    async fn with<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection =
            self.connection.take().ok_or_else(|| Error::database("the transaction has been rolled back"))?;
        let (result, connection) = blocking(move || Ok((work(&connection)?, connection))).await?;
        self.connection = Some(connection);
        Ok(result)
    }
}

#[async_trait]
impl Transaction for Open {
    /// The write lock is held already.
    async fn lock_schema(&mut self) -> Result<()> {
        Ok(())
    }

    async fn script(&mut self, sql: String) -> Result<()> {
        self.with(move |connection| connection.execute_batch(&sql)).await
    }

    async fn run(&mut self, statement: Statement) -> Result<Rows> {
        self.with(move |connection| execute(connection, &statement)).await
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        self.script("commit".into()).await?;
        self.connection.take().into_iter().for_each(|connection| self.shared.put_back(connection));
        Ok(())
    }
}
