//! Triggers that record events for an application which emits none itself.
//!
//! A [`Capture`] emits a table's changes, and an [`Adoption`] the rows that are inserted into an outbox table of the
//! application's own. Both record in the writer's transaction.
//!
//! ```no_run
//! # async fn example(database: outpour::Database) -> outpour::Result<()> {
//! use outpour::capture::Capture;
//!
//! database.add_capture(&Capture::new("tickets").columns(["id", "title", "status"])).await?;
//! for capture in database.captures().await? {
//!     capture.drift.iter().for_each(|drift| println!("{}: {drift}", capture.table));
//! }
//! # Ok(())
//! # }
//! ```

mod backfill;
mod definition;
mod dialect;
mod drift;
mod events;
mod install;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod report;
mod request;
#[cfg(feature = "sqlite")]
mod sqlite;
pub(crate) mod watch;

pub use report::{Drift, Installed, Kind};
pub use request::{Adoption, Capture};

use self::{install::Installer, request::Request};
use crate::{Database, Error, Result};

impl Database {
    /// Installs a capture. One that the table has already is replaced in the same transaction, so no change is missed.
    pub async fn add_capture(&self, capture: &Capture) -> Result<Installed> {
        self.installer()?.add(Request::Capture(capture)).await.map_err(|error| self.named(error))
    }

    /// The SQL with which [`Database::add_capture`] would install the triggers. It is to run in one transaction.
    pub async fn capture_sql(&self, capture: &Capture) -> Result<String> {
        self.installer()?.script(Request::Capture(capture)).await.map_err(|error| self.named(error))
    }

    /// Drops a table's capture. Its events stay.
    pub async fn remove_capture(&self, table: &str) -> Result<()> {
        self.installer()?.remove(Kind::Capture, table).await.map_err(|error| self.named(error))
    }

    /// The SQL that [`Database::remove_capture`] would run, now or once the table is captured. It is to run in one transaction.
    pub async fn capture_removal_sql(&self, table: &str) -> Result<String> {
        self.installer()?.removal_script(Kind::Capture, table).await.map_err(|error| self.named(error))
    }

    /// From now on, emits each row that is inserted into the application's outbox table.
    pub async fn adopt(&self, adoption: &Adoption) -> Result<Installed> {
        self.installer()?.add(Request::Adoption(adoption)).await.map_err(|error| self.named(error))
    }

    /// The SQL that [`Database::adopt`] would run. It is to run in one transaction.
    pub async fn adoption_sql(&self, adoption: &Adoption) -> Result<String> {
        self.installer()?.script(Request::Adoption(adoption)).await.map_err(|error| self.named(error))
    }

    /// Undoes [`Database::adopt`].
    pub async fn remove_adoption(&self, table: &str) -> Result<()> {
        self.installer()?.remove(Kind::Adoption, table).await.map_err(|error| self.named(error))
    }

    /// As [`Database::capture_removal_sql`], for [`Database::remove_adoption`].
    pub async fn adoption_removal_sql(&self, table: &str) -> Result<String> {
        self.installer()?.removal_script(Kind::Adoption, table).await.map_err(|error| self.named(error))
    }

    /// Every capture and adoption, with how each has drifted from its table. It only reads the catalog.
    pub async fn captures(&self) -> Result<Vec<Installed>> {
        self.installer()?.list().await.map_err(|error| self.named(error))
    }

    fn installer(&self) -> Result<Installer<'_>> {
        Installer::new(self.store(), self.backend())
    }
}

fn no_such_table(name: &str) -> Error {
    Error::invalid(format!(
        "there is no table {name:?}; give its exact name, and on PostgreSQL its schema as SCHEMA.TABLE if it has one"
    ))
}
