//! Which database holds the outbox, and getting its tables ready.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use serde::Serialize;

use crate::{
    Error, Outbox, Result,
    store::sql::{self, Sql},
};

/// A database that may hold an outbox. Making one doesn't connect, and showing one shows no password.
#[derive(Clone)]
pub struct Database {
    store: Sql,
    shown: String,
    file: Option<PathBuf>,
}

/// What a PostgreSQL role is allowed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// To record events, and not to read or change any.
    Emit,
    /// To run a relay and every command, but not to change the schema.
    Relay,
}

/// The version of the tables before and after a migration. Version 0 has no tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[expect(missing_docs)]
pub struct Migrated {
    pub from: usize,
    pub to: usize,
}

impl Database {
    /// Takes a `postgres://` URL, or the path of a SQLite file with or without `sqlite:` in front.
    pub fn new(address: &str) -> Result<Self> {
        Self::relative_to(address, Path::new(""))
    }

    /// Like [`Database::new`], with a relative path starting from `directory`.
    pub fn relative_to(address: &str, directory: &Path) -> Result<Self> {
        let unknown = || Error::invalid("the database must be a postgres:// URL or the path of a SQLite file");
        let path = match address.split_once(':') {
            Some(("postgres" | "postgresql", rest)) if rest.starts_with("//") => return Self::postgres(address),
            Some(("sqlite", path)) => path.strip_prefix("//").unwrap_or(path),
            // Most likely a mistyped URL. Taken for a file's name, it would be shown with its password.
            Some((scheme, rest)) if scheme.len() > 1 && (rest.contains("//") || rest.contains('@')) => {
                return Err(unknown());
            }
            _ if address.to_lowercase().contains("password=") || address.contains("host=") => return Err(unknown()),
            _ => address,
        };
        if matches!(path, "" | ":memory:") || path.contains('?') {
            return Err(Error::invalid("a SQLite database must be the path of a file, with no parameters"));
        }
        Self::sqlite(directory.join(path))
    }

    fn postgres(_url: &str) -> Result<Self> {
        #[cfg(feature = "postgres")]
        return sql::postgres::open(_url).map(|(store, shown)| Self { store, shown, file: None });
        #[cfg(not(feature = "postgres"))]
        Err(Error::invalid("PostgreSQL needs outpour's `postgres` feature"))
    }

    fn sqlite(_path: PathBuf) -> Result<Self> {
        #[cfg(feature = "sqlite")]
        return Ok(Self { store: sql::sqlite::open(&_path), shown: _path.display().to_string(), file: Some(_path) });
        #[cfg(not(feature = "sqlite"))]
        Err(Error::invalid("SQLite needs outpour's `sqlite` feature"))
    }

    /// The file, if this is SQLite.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// Opens an outbox whose tables are up to date. A SQLite file is put in WAL mode.
    pub async fn open(&self) -> Result<Outbox> {
        if self.file().is_some_and(|file| !file.exists()) {
            return Err(self.named(Error::database("there is no such file; `outpour migrate` creates it")));
        }
        self.store.open().await.map_err(|error| self.named(error))?;
        Ok(Outbox::on(self.store.clone()))
    }

    /// Creates or upgrades the tables. Any number of processes may do so at once.
    pub async fn migrate(&self) -> Result<Migrated> {
        let (from, to) = self.store.migrate().await.map_err(|error| self.named(error))?;
        Ok(Migrated { from, to })
    }

    /// The SQL that [`Database::migrate`] would run on tables at version `from`, for another migration tool.
    pub fn migration_sql(&self, from: usize) -> String {
        self.store.migration_script(from)
    }

    /// Gives a PostgreSQL role its rights.
    pub async fn grant(&self, role: &str, access: Access) -> Result<()> {
        self.store.alter(self.grant_sql(role, access)?).await.map_err(|error| self.named(error))
    }

    /// The SQL that [`Database::grant`] runs.
    pub fn grant_sql(&self, role: &str, access: Access) -> Result<String> {
        #[cfg(feature = "postgres")]
        if self.file.is_none() {
            return Ok(sql::postgres::grant_script(role, access));
        }
        let _ = access;
        Err(Error::invalid(format!("can't grant anything to {role:?}: SQLite has no roles")))
    }

    fn named(&self, error: Error) -> Error {
        Error::new(error.kind(), format!("database {self}: {error}"))
    }
}

impl fmt::Display for Database {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.shown)
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Database").field(&self.shown).finish()
    }
}
