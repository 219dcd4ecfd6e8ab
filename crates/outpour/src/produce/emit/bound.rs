//! A statement for the caller's transaction. Each has two parameters of types that every driver knows: JSON text, and bytes.

#![allow(dead_code, reason = "only the adapters, each behind a feature, read a `Bound`")]

use serde::Serialize;

use crate::{Error, Result, store};

/// Goes before a statement on MySQL that locks rows which may be newer than the caller's snapshot. With this setting, which
/// MariaDB has on by default since 11.6, that would roll the caller's transaction back.
macro_rules! past_the_snapshot {
    () => {
        "/*M!101108 set statement innodb_snapshot_isolation = off for */ "
    };
}
pub(crate) use past_the_snapshot;

/// One statement, as each database has it.
pub(crate) struct Sql {
    /// May be several, with `;` between. Each gets as many of the parameters as it has `?`, and the last one's rows count.
    pub mysql: &'static str,
    pub postgres: &'static str,
    pub sqlite: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Backend {
    Mysql,
    Postgres,
    Sqlite,
}

/// Where an outbox's tables are.
#[derive(Clone)]
pub(crate) struct Target {
    pub backend: Backend,
    pub store: store::sql::Sql,
}

/// `pub` only so that the trait can name it. Nobody outside can, which seals the trait.
pub struct Bound {
    backend: Backend,
    pub(super) sql: String,
    pub(super) json: String,
    pub(super) bytes: Vec<u8>,
}

impl Target {
    pub fn bind(&self, sql: &Sql, json: &impl Serialize, bytes: Vec<u8>) -> Result<Bound> {
        let sql = self.store.in_schema(match self.backend {
            Backend::Mysql => sql.mysql,
            Backend::Postgres => sql.postgres,
            Backend::Sqlite => sql.sqlite,
        });
        Ok(Bound { backend: self.backend, sql, json: serde_json::to_string(json).map_err(Error::invalid)?, bytes })
    }
}

impl Bound {
    /// Each with how many of the parameters it takes. Only MySQL's SQL is split: elsewhere a schema's name may have a `;`.
    pub(super) fn statements(&self) -> Vec<(&str, usize)> {
        if self.backend == Backend::Mysql {
            self.sql.split(';').map(|sql| (sql, sql.matches('?').count())).collect()
        } else {
            vec![(&self.sql, 2)]
        }
    }

    /// Checks what an adapter can tell about the connection that it was given.
    pub(super) fn suits(&self, backend: Backend, in_transaction: bool) -> Result<()> {
        if backend != self.backend {
            return Err(Error::invalid(format!(
                "the outbox is in {:?}, but the transaction is on {backend:?}",
                self.backend
            )));
        }
        if !in_transaction {
            return Err(Error::invalid("the connection isn't in a transaction; begin one first"));
        }
        Ok(())
    }
}
