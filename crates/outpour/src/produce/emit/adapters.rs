//! One adapter for each driver. It only binds and runs the statement, and returns how many rows that affected or, for
//! `fetch`, the text in each row's one column, `id`.

#![allow(unused, reason = "what is used depends on the features")]

use std::convert::identity;

use super::{
    Transaction,
    bound::{Backend, Bound},
};
use crate::{Error, Result};

/// Keeps the driver's error as the source, so that a caller can tell a serialization failure and retry.
fn outcome<T, U, E: std::error::Error + Send + Sync + 'static>(result: Result<T, E>, rows: fn(T) -> U) -> Result<U> {
    result.map(rows).map_err(|error| Error::database(&error).caused_by(error))
}

macro_rules! sqlx_query {
    ($make:ident, $bound:ident, $statement:ident) => {{
        let query = sqlx::$make(sqlx::AssertSqlSafe($statement.0));
        match $statement.1 {
            0 => query,
            1 => query.bind(&$bound.json),
            _ => query.bind(&$bound.json).bind(&$bound.bytes),
        }
    }};
}

macro_rules! sqlx_adapter {
    ($backend:ident, $database:ident, $connection:ident) => {
        impl Transaction for &mut sqlx::$connection {
            async fn run(self, bound: Bound) -> Result<u64> {
                bound.suits(Backend::$backend, sqlx::Connection::is_in_transaction(self))?;
                let mut rows = 0;
                for statement in bound.statements() {
                    let query = sqlx_query!(query, bound, statement);
                    rows = outcome(query.execute(&mut *self).await, |done| done.rows_affected())?;
                }
                Ok(rows)
            }

            async fn fetch(self, bound: Bound) -> Result<Vec<String>> {
                bound.suits(Backend::$backend, sqlx::Connection::is_in_transaction(self))?;
                let mut rows = Vec::new();
                for statement in bound.statements() {
                    rows = outcome(sqlx_query!(query_scalar, bound, statement).fetch_all(&mut *self).await, identity)?;
                }
                Ok(rows)
            }
        }

        impl Transaction for &mut sqlx::Transaction<'_, sqlx::$database> {
            fn run(self, bound: Bound) -> impl Future<Output = Result<u64>> + Send {
                (&mut **self).run(bound)
            }

            fn fetch(self, bound: Bound) -> impl Future<Output = Result<Vec<String>>> + Send {
                Transaction::fetch(&mut **self, bound)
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

            fn fetch(self, bound: Bound) -> impl Future<Output = Result<Vec<String>>> + Send {
                (&*self).fetch(bound)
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
        result.map_err(explained)
    }

    async fn fetch(self, bound: Bound) -> Result<Vec<String>> {
        use tokio_postgres::types::Type;
        bound.suits(Backend::Postgres, true)?;
        let result = self.query_typed(&bound.sql, &[(&bound.json, Type::TEXT), (&bound.bytes, Type::BYTEA)]).await;
        result.and_then(|rows| rows.iter().map(|row| row.try_get(0)).collect()).map_err(explained)
    }
}

/// This driver's own message is only "db error".
#[cfg(feature = "tokio-postgres")]
fn explained(error: tokio_postgres::Error) -> Error {
    crate::store::sql::postgres::explain(&error).caused_by(error)
}
#[cfg(feature = "tokio-postgres")]
also_mutable!(tokio_postgres::Transaction<'_>);

#[cfg(feature = "diesel-async")]
mod with_diesel {
    use diesel::{
        QueryableByName,
        pg::Pg,
        query_builder::{BoxedSqlQuery, SqlQuery},
        row::NamedRow,
        sql_types::{Binary, Text},
    };
    use diesel_async::{AnsiTransactionManager, AsyncPgConnection, RunQueryDsl, TransactionManager};

    use super::{Backend, Bound, Result, Transaction, outcome};

    struct Id(String);

    impl QueryableByName<Pg> for Id {
        fn build<'a>(row: &impl NamedRow<'a, Pg>) -> diesel::deserialize::Result<Self> {
            NamedRow::get::<Text, _>(row, "id").map(Self)
        }
    }

    fn query(connection: &mut AsyncPgConnection, bound: Bound) -> Result<BoxedSqlQuery<'static, Pg, SqlQuery>> {
        let depth = AnsiTransactionManager::transaction_manager_status_mut(connection).transaction_depth();
        bound.suits(Backend::Postgres, !matches!(depth, Ok(None)))?;
        Ok(diesel::sql_query(bound.sql).into_boxed().bind::<Text, _>(bound.json).bind::<Binary, _>(bound.bytes))
    }

    impl Transaction for &mut AsyncPgConnection {
        async fn run(self, bound: Bound) -> Result<u64> {
            outcome(query(self, bound)?.execute(self).await, |rows| rows as u64)
        }

        async fn fetch(self, bound: Bound) -> Result<Vec<String>> {
            outcome(query(self, bound)?.load(self).await, |rows| rows.into_iter().map(|Id(id)| id).collect())
        }
    }
}

#[cfg(feature = "sea-orm")]
fn for_sea_orm(
    transaction: &sea_orm::DatabaseTransaction,
    bound: &Bound,
    (sql, parameters): (&str, usize),
) -> Result<sea_orm::Statement> {
    use sea_orm::{ConnectionTrait, DbBackend, Statement};
    let theirs = transaction.get_database_backend();
    match theirs {
        DbBackend::MySql => bound.suits(Backend::Mysql, true)?,
        DbBackend::Postgres => bound.suits(Backend::Postgres, true)?,
        DbBackend::Sqlite => bound.suits(Backend::Sqlite, true)?,
        other => return Err(Error::invalid(format!("an outbox can't be in {other:?}"))),
    }
    let values = (0..parameters).map(|nth| if nth == 0 { (&bound.json).into() } else { (&*bound.bytes).into() });
    Ok(Statement::from_sql_and_values(theirs, sql, values))
}

#[cfg(feature = "sea-orm")]
impl Transaction for &sea_orm::DatabaseTransaction {
    async fn run(self, bound: Bound) -> Result<u64> {
        use sea_orm::ConnectionTrait;
        let mut rows = 0;
        for sql in bound.statements() {
            rows = outcome(self.execute_raw(for_sea_orm(self, &bound, sql)?).await, |done| done.rows_affected())?;
        }
        Ok(rows)
    }

    async fn fetch(self, bound: Bound) -> Result<Vec<String>> {
        use sea_orm::ConnectionTrait;
        let mut rows = Vec::new();
        for sql in bound.statements() {
            rows = outcome(self.query_all_raw(for_sea_orm(self, &bound, sql)?).await, identity)?;
        }
        outcome(rows.iter().map(|row| row.try_get_by_index(0)).collect(), identity)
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

#[cfg(feature = "rusqlite")]
pub(super) fn fetch_on_rusqlite(connection: &rusqlite::Connection, bound: Bound) -> Result<Vec<String>> {
    bound.suits(Backend::Sqlite, !connection.is_autocommit())?;
    let prepared = connection.prepare_cached(&bound.sql);
    outcome(prepared.and_then(|mut it| it.query_map((bound.json, bound.bytes), |row| row.get(0))?.collect()), identity)
}
