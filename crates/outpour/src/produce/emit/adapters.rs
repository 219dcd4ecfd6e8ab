//! One adapter for each driver. It only binds and runs the statement, and returns how many rows that affected.

#![allow(unused, reason = "what is used depends on the features")]

use super::{
    Transaction,
    bound::{Backend, Bound},
};
use crate::{Error, Result};

/// Keeps the driver's error as the source, so that a caller can tell a serialization failure and retry.
fn outcome<T, E: std::error::Error + Send + Sync + 'static>(result: Result<T, E>, rows: fn(T) -> u64) -> Result<u64> {
    result.map(rows).map_err(|error| Error::database(&error).caused_by(error))
}

macro_rules! sqlx_adapter {
    ($backend:ident, $database:ident, $connection:ident) => {
        impl Transaction for &mut sqlx::$connection {
            async fn run(self, bound: Bound) -> Result<u64> {
                bound.suits(Backend::$backend, sqlx::Connection::is_in_transaction(self))?;
                let mut rows = 0;
                for sql in bound.statements() {
                    let query = sqlx::query(sqlx::AssertSqlSafe(sql)).bind(&bound.json).bind(&bound.bytes);
                    rows = outcome(query.execute(&mut *self).await, |done| done.rows_affected())?;
                }
                Ok(rows)
            }
        }

        impl Transaction for &mut sqlx::Transaction<'_, sqlx::$database> {
            fn run(self, bound: Bound) -> impl Future<Output = Result<u64>> + Send {
                (&mut **self).run(bound)
            }
        }
    };
}

#[cfg(feature = "sqlx-mysql")]
sqlx_adapter!(Mysql, MySql, MySqlConnection);
#[cfg(feature = "sqlx-postgres")]
sqlx_adapter!(Postgres, Postgres, PgConnection);
#[cfg(feature = "sqlx-sqlite")]
sqlx_adapter!(Sqlite, Sqlite, SqliteConnection);

/// For drivers that need only `&tx`, so that `&mut tx` works with all.
macro_rules! also_mutable {
    ($transaction:ty) => {
        impl Transaction for &mut $transaction {
            fn run(self, bound: Bound) -> impl Future<Output = Result<u64>> + Send {
                (&*self).run(bound)
            }
        }
    };
}

#[cfg(feature = "tokio-postgres")]
impl Transaction for &tokio_postgres::Transaction<'_> {
    async fn run(self, bound: Bound) -> Result<u64> {
        use tokio_postgres::types::Type;
        bound.suits(Backend::Postgres, true)?;
        let result = self.execute_typed(&bound.sql, &[(&bound.json, Type::TEXT), (&bound.bytes, Type::BYTEA)]).await;
        // This driver's own message is only "db error".
        result.map_err(|error| crate::store::sql::postgres::explain(&error).caused_by(error))
    }
}
#[cfg(feature = "tokio-postgres")]
also_mutable!(tokio_postgres::Transaction<'_>);

#[cfg(feature = "diesel-async")]
impl Transaction for &mut diesel_async::AsyncPgConnection {
    async fn run(self, bound: Bound) -> Result<u64> {
        use diesel::sql_types::{Binary, Text};
        use diesel_async::{AnsiTransactionManager, RunQueryDsl, TransactionManager};
        let depth = AnsiTransactionManager::transaction_manager_status_mut(self).transaction_depth();
        bound.suits(Backend::Postgres, !matches!(depth, Ok(None)))?;
        let query = diesel::sql_query(&*bound.sql).bind::<Text, _>(bound.json).bind::<Binary, _>(bound.bytes);
        outcome(query.execute(self).await, |rows| rows as u64)
    }
}

#[cfg(feature = "sea-orm")]
impl Transaction for &sea_orm::DatabaseTransaction {
    async fn run(self, bound: Bound) -> Result<u64> {
        use sea_orm::{ConnectionTrait, DbBackend, Statement};
        let theirs = self.get_database_backend();
        match theirs {
            DbBackend::MySql => bound.suits(Backend::Mysql, true)?,
            DbBackend::Postgres => bound.suits(Backend::Postgres, true)?,
            DbBackend::Sqlite => bound.suits(Backend::Sqlite, true)?,
            other => return Err(Error::invalid(format!("an outbox can't be in {other:?}"))),
        }
        let mut rows = 0;
        for sql in bound.statements() {
            let statement = Statement::from_sql_and_values(theirs, sql, [(&bound.json).into(), (&*bound.bytes).into()]);
            rows = outcome(self.execute_raw(statement).await, |done| done.rows_affected())?;
        }
        Ok(rows)
    }
}
#[cfg(feature = "sea-orm")]
also_mutable!(sea_orm::DatabaseTransaction);

#[cfg(feature = "rusqlite")]
pub(crate) fn run_on_rusqlite(connection: &rusqlite::Connection, bound: Bound) -> Result<u64> {
    bound.suits(Backend::Sqlite, !connection.is_autocommit())?;
    outcome(
        connection.prepare_cached(&bound.sql).and_then(|mut prepared| prepared.execute((bound.json, bound.bytes))),
        |rows| rows as u64,
    )
}
