//! Which database holds the outbox, and getting its tables ready.

use std::{
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;

use crate::{
    Error, Options, Outbox, Result,
    produce::emit::{Backend, Target},
    store::{
        Store,
        sql::{self, Sql},
    },
};

/// A database that may hold an outbox. Making one doesn't connect, and showing one shows no password.
///
/// ```no_run
/// # async fn example() -> outpour::Result<()> {
/// use outpour::{Database, Outbox};
///
/// let database = Database::new("postgres://app@localhost/app")?.schema("acme_outpour")?;
/// let outbox = Outbox::options().connect(&database).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Database {
    store: Sql,
    shown: String,
    schema: Option<String>,
    file: Option<PathBuf>,
    backend: Backend,
    /// A server's URL, with its password.
    url: Option<SecretString>,
}

/// What a role or user of a database server is allowed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// To record events and use the inbox, and not to read or change any event.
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
    /// Takes a `postgres://`, `mysql://` or `mariadb://` URL, or the path of a SQLite file with or without `sqlite:` in front.
    pub fn new(address: &str) -> Result<Self> {
        Self::relative_to(address, Path::new(""))
    }

    /// Like [`Database::new`], with a relative path starting from `directory`.
    #[doc(hidden)]
    pub fn relative_to(address: &str, directory: &Path) -> Result<Self> {
        let unknown =
            || Error::invalid("the database must be a postgres:// URL, a mysql:// URL or the path of a SQLite file");
        let path = match address.split_once(':') {
            Some(("postgres" | "postgresql", rest)) if rest.starts_with("//") => return Self::postgres(address),
            Some(("mysql" | "mariadb", rest)) if rest.starts_with("//") => return Self::mysql(address),
            Some(("sqlite", path)) => path.strip_prefix("//").unwrap_or(path),
            // Most likely a mistyped URL. Taken for a file's name, it would be shown with its password.
            Some((scheme, rest)) if scheme.len() > 1 && (rest.contains("//") || rest.contains('@')) => {
                return Err(unknown());
            }
            _ if address.to_lowercase().contains("password=") || address.contains("host=") => return Err(unknown()),
            _ => address,
        };
        if address.is_empty() {
            return Err(Error::invalid("the database's address is empty; give a URL, or the path of a SQLite file"));
        }
        if matches!(path, "" | ":memory:") || path.contains('?') {
            return Err(Error::invalid("a SQLite database must be the path of a file, with no parameters"));
        }
        Self::sqlite(directory.join(path))
    }

    fn postgres(_url: &str) -> Result<Self> {
        #[cfg(feature = "postgres")]
        return sql::postgres::open(_url).map(|opened| Self::on_server(Backend::Postgres, _url, opened));
        #[cfg(not(feature = "postgres"))]
        Err(Error::invalid("PostgreSQL needs outpour's `postgres` feature"))
    }

    fn mysql(_url: &str) -> Result<Self> {
        #[cfg(feature = "mysql")]
        return sql::mysql::open(_url).map(|opened| Self::on_server(Backend::Mysql, _url, opened));
        #[cfg(not(feature = "mysql"))]
        Err(Error::invalid("MySQL and MariaDB need outpour's `mysql` feature"))
    }

    #[cfg(any(feature = "mysql", feature = "postgres"))]
    fn on_server(backend: Backend, url: &str, (store, shown): (Sql, String)) -> Self {
        Self { store, shown, schema: None, file: None, backend, url: Some(url.into()) }
    }

    fn sqlite(_path: PathBuf) -> Result<Self> {
        #[cfg(feature = "sqlite")]
        return Ok(Self {
            store: sql::sqlite::open(&_path),
            shown: _path.display().to_string(),
            schema: None,
            file: Some(_path),
            backend: Backend::Sqlite,
            url: None,
        });
        #[cfg(not(feature = "sqlite"))]
        Err(Error::invalid("SQLite needs outpour's `sqlite` feature"))
    }

    /// An outbox in another PostgreSQL schema than `outpour`, so that one database can hold one for each tenant.
    /// Those that are made from one `Database` share its connections.
    pub fn schema(self, schema: &str) -> Result<Self> {
        Ok(Self { store: self.store.beside(schema)?, schema: Some(schema.into()), ..self })
    }

    /// The tenant whose [source](crate::Source) this is.
    pub fn tenant(&self) -> Option<&str> {
        self.store.tenant()
    }

    pub(crate) fn of_tenant(&self, tenant: &str) -> Self {
        Self { store: self.store.of_tenant(tenant), ..self.clone() }
    }

    pub(crate) async fn schemas(&self) -> Result<Vec<String>> {
        self.store.schemas().await.map_err(|error| self.named(error))
    }

    /// The file, if this is SQLite.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// Fails unless the tables are up to date, or `migrate` lets it make them so.
    pub(crate) async fn ready(&self, migrate: bool) -> Result<()> {
        if migrate {
            self.migrate().await?;
        }
        if self.file().is_some_and(|file| !file.exists()) {
            return Err(self.named(Error::database("there is no such file; `outpour migrate` creates it")));
        }
        self.store.open().await.map_err(|error| self.named(error))
    }

    pub(crate) async fn checks(&self) -> Result<Vec<crate::admin::Finding>> {
        self.store.checks().await.map_err(|error| self.named(error))
    }

    fn target(&self) -> Target {
        Target { backend: self.backend, store: self.store.clone() }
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

    /// Gives a role its rights. On MySQL it may be a user, or `user@host`.
    pub async fn grant(&self, role: &str, access: Access) -> Result<()> {
        self.store.alter(self.grant_sql(role, access)?).await.map_err(|error| self.named(error))
    }

    /// The SQL that [`Database::grant`] runs.
    pub fn grant_sql(&self, role: &str, access: Access) -> Result<String> {
        match (self.backend, access) {
            #[cfg(feature = "mysql")]
            (Backend::Mysql, access) => Ok(sql::mysql::grant_script(role, access)),
            #[cfg(feature = "postgres")]
            (Backend::Postgres, access) => Ok(sql::postgres::grant_script(&self.store, role, access)),
            _ => Err(Error::invalid(format!("can't grant anything to {role:?}: SQLite has no roles"))),
        }
    }

    /// How many entries [`Database::reset_inbox`] would take.
    pub async fn count_inbox(&self, consumer: &str, since: Timestamp) -> Result<u64> {
        self.store.count_inbox(consumer, since.into()).await.map_err(|error| self.named(error))
    }

    /// Makes a consumer forget what it has handled since then, so that a replay takes effect. Returns how many entries that was.
    pub async fn reset_inbox(&self, consumer: &str, since: Timestamp) -> Result<u64> {
        self.store.reset_inbox(consumer, since.into()).await.map_err(|error| self.named(error))
    }

    /// How long inboxes remember an event; 30 days at first. It should be longer than an event can be retried or replayed.
    pub async fn set_inbox_retention(&self, retention: Duration) -> Result<()> {
        if retention.is_zero() {
            return Err(Error::invalid("the inbox's retention must be more than zero"));
        }
        self.store.set_inbox_retention(retention).await.map_err(|error| self.named(error))
    }

    pub(crate) fn backend(&self) -> Backend {
        self.backend
    }

    pub(crate) fn store(&self) -> &Sql {
        &self.store
    }

    pub(crate) fn named(&self, error: Error) -> Error {
        let message = error.to_string();
        Error::new(error.kind(), format!("database {self}: {message}{}", advice_on_connecting(&message)))
    }
}

/// By their words, since the drivers share no codes, and TLS and the network have none.
fn advice_on_connecting(message: &str) -> &'static str {
    let says = |parts: &[&str]| parts.iter().any(|part| message.contains(part));
    if says(&["Connection refused", "Connection reset", "timed out connecting", "failed to lookup address"]) {
        "; check that the server is running, and the URL's scheme, host and port"
    } else if says(&["password missing"]) {
        "; put it in the URL, as user:password@host, or in PGPASSWORD"
    } else if says(&["authentication failed", "(using password"]) {
        "; check the URL's user and password"
    } else if says(&["pg_hba.conf"]) {
        "; check the URL's user and sslmode, or allow this client in the server's pg_hba.conf"
    } else if says(&["UnknownIssuer"]) {
        "; name the file of the server's CA in the URL, with sslrootcert= or, for MySQL, ssl-ca="
    } else if says(&["not valid for name"]) {
        "; the URL's host must be a name that the certificate has"
    } else if ["database \"", "role \"", "Unknown database"].iter().any(|start| message.starts_with(start))
        && says(&["does not exist", "Unknown"])
    {
        "; create it first, or correct its name"
    } else {
        ""
    }
}

/// The same outbox, reached in the same way.
impl PartialEq for Database {
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other]
            .map(|it| (it.url.as_ref().map(ExposeSecret::expose_secret), &it.file, &it.schema, it.tenant()));
        ours == theirs
    }
}

impl Options {
    /// Touches no database.
    pub(crate) fn unopened(&self, database: &Database) -> Outbox {
        let target = database.target();
        Outbox {
            target: Some(target.clone()),
            tenant: database.tenant().map(Into::into),
            ..Outbox::on(target.store, self)
        }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.shown)?;
        self.schema.iter().try_for_each(|schema| write!(formatter, " (schema {schema})"))
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Database").field(&self.to_string()).finish()
    }
}
