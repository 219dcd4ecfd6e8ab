//! One adapter for each driver. It only binds and runs the statement.

#![allow(unused, reason = "what is used depends on the features")]

use super::{
    Transaction,
    insert::{Backend, Insert},
};
use crate::{Error, Result};

/// Keeps the driver's error as the source, so that a caller can tell a serialization failure and retry.
fn outcome<T, E: std::error::Error + Send + Sync + 'static>(result: Result<T, E>) -> Result<()> {
    result.map(drop).map_err(|error| Error::database(format!("can't emit: {error}")).caused_by(error))
}

macro_rules! sqlx_adapter {
    ($backend:ident, $connection:ident) => {
        impl Transaction for &mut sqlx::$connection {
            async fn run(self, insert: Insert) -> Result<()> {
                insert.suits(Backend::$backend, sqlx::Connection::is_in_transaction(self))?;
                let query = sqlx::query(sqlx::AssertSqlSafe(insert.sql)).bind(insert.fields).bind(insert.payloads);
                outcome(query.execute(self).await)
            }
        }

        impl Transaction for &mut sqlx::Transaction<'_, sqlx::$backend> {
            fn run(self, insert: Insert) -> impl Future<Output = Result<()>> + Send {
                (&mut **self).run(insert)
            }
        }
    };
}

#[cfg(feature = "sqlx-postgres")]
sqlx_adapter!(Postgres, PgConnection);
#[cfg(feature = "sqlx-sqlite")]
sqlx_adapter!(Sqlite, SqliteConnection);

/// For drivers that need only `&tx`, so that `&mut tx` works with all.
macro_rules! also_mutable {
    ($transaction:ty) => {
        impl Transaction for &mut $transaction {
            fn run(self, insert: Insert) -> impl Future<Output = Result<()>> + Send {
                (&*self).run(insert)
            }
        }
    };
}

#[cfg(feature = "tokio-postgres")]
impl Transaction for &tokio_postgres::Transaction<'_> {
    async fn run(self, insert: Insert) -> Result<()> {
        use tokio_postgres::types::Type;
        insert.suits(Backend::Postgres, true)?;
        let result =
            self.execute_typed(&insert.sql, &[(&insert.fields, Type::TEXT), (&insert.payloads, Type::BYTEA)]).await;
        // This driver's own message is only "db error".
        result.map(drop).map_err(|error| crate::store::sql::postgres::explain(&error).caused_by(error))
    }
}
#[cfg(feature = "tokio-postgres")]
also_mutable!(tokio_postgres::Transaction<'_>);

#[cfg(feature = "diesel-async")]
impl Transaction for &mut diesel_async::AsyncPgConnection {
    async fn run(self, insert: Insert) -> Result<()> {
        use diesel::sql_types::{Binary, Text};
        use diesel_async::{AnsiTransactionManager, RunQueryDsl, TransactionManager};
        let depth = AnsiTransactionManager::transaction_manager_status_mut(self).transaction_depth();
        insert.suits(Backend::Postgres, !matches!(depth, Ok(None)))?;
        let query = diesel::sql_query(&*insert.sql).bind::<Text, _>(insert.fields).bind::<Binary, _>(insert.payloads);
        outcome(query.execute(self).await)
    }
}

#[cfg(feature = "sea-orm")]
impl Transaction for &sea_orm::DatabaseTransaction {
    async fn run(self, insert: Insert) -> Result<()> {
        use sea_orm::{ConnectionTrait, DbBackend, Statement};
        let theirs = self.get_database_backend();
        match theirs {
            DbBackend::Postgres => insert.suits(Backend::Postgres, true)?,
            DbBackend::Sqlite => insert.suits(Backend::Sqlite, true)?,
            other => return Err(Error::invalid(format!("an outbox can't be in {other:?}"))),
        }
        let statement =
            Statement::from_sql_and_values(theirs, &*insert.sql, [insert.fields.into(), insert.payloads.into()]);
        outcome(self.execute_raw(statement).await)
    }
}
#[cfg(feature = "sea-orm")]
also_mutable!(sea_orm::DatabaseTransaction);

#[cfg(feature = "rusqlite")]
pub(super) fn run_on_rusqlite(connection: &rusqlite::Connection, insert: Insert) -> Result<()> {
    insert.suits(Backend::Sqlite, !connection.is_autocommit())?;
    outcome(
        connection
            .prepare_cached(&insert.sql)
            .and_then(|mut prepared| prepared.execute((insert.fields, insert.payloads))),
    )
}
