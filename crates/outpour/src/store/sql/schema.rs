//! Checks the version of the outbox's tables, and upgrades them.

use super::{
    dialect::Dialect,
    statement::{Cells, Rows, sql},
};
use crate::{Error, ErrorKind, Result};

/// `needs` is the lowest schema version that a build must know to work with these tables.
const VERSION: &str = "select version, needs from outpour.meta";

/// The SQL that takes tables at version `from` to the latest. Each migration records its own version.
pub(super) fn script(dialect: &dyn Dialect, from: usize) -> String {
    dialect.in_schema(&dialect.migrations().get(from..).unwrap_or_default().join("\n"))
}

pub(super) fn version(dialect: &dyn Dialect, row: &mut Cells) -> Result<usize> {
    let (version, needs): (usize, usize) = (row.required()?, row.required()?);
    let known = dialect.migrations().len();
    if needs > known {
        let message = format!(
            "the outbox's tables are at version {version} and need a newer outpour: this one knows up to version {known}. \
             Upgrade outpour"
        );
        return Err(Error::new(ErrorKind::Schema, message));
    }
    Ok(version)
}

/// Where changes of the schema can't be rolled back, a first migration that died may have left the table without its row.
fn version_in(dialect: &dyn Dialect, meta: Rows) -> Result<usize> {
    if meta.rows.is_empty() { Ok(0) } else { version(dialect, &mut meta.first()) }
}

async fn installed_version(dialect: &dyn Dialect) -> Result<usize> {
    if dialect.query(sql(dialect.installed_query())).await?.rows.is_empty() {
        return Ok(0);
    }
    version_in(dialect, dialect.query(sql(VERSION)).await?)
}

/// Fails unless this build can work with the tables as they are.
pub(super) async fn check(dialect: &dyn Dialect) -> Result<()> {
    let problem = match installed_version(dialect).await? {
        0 => "the outbox's tables don't exist yet".into(),
        old if old < dialect.migrations().len() => format!("the outbox's tables are at the old version {old}"),
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::Schema, format!("{problem}; run `outpour migrate`")))
}

/// Returns the versions before and after. Tables that are up to date need no lock, and no right to change them.
pub(super) async fn migrate(dialect: &dyn Dialect) -> Result<(usize, usize)> {
    let latest = dialect.migrations().len();
    let mut from = installed_version(dialect).await?;
    dialect.prepare().await?;
    if from < latest {
        from = upgrade(dialect).await.map_err(|error| match error.kind() {
            ErrorKind::Database if from > 0 => Error::database(format!(
                "the outbox's tables are at the old version {from}, and their owner must run `outpour migrate`. \
                 This attempt failed: {error}"
            )),
            _ => error,
        })?;
    }
    Ok((from, from.max(latest)))
}

/// Returns the version that it found, since another process may have got here first.
async fn upgrade(dialect: &dyn Dialect) -> Result<usize> {
    let (mut transaction, mut from) = (dialect.begin().await?, 0);
    transaction.lock_schema().await?;
    if !transaction.run(sql(dialect.installed_query())).await?.rows.is_empty() {
        from = version_in(dialect, transaction.run(sql(VERSION)).await?)?;
    }
    transaction.script(script(dialect, from)).await?;
    transaction.commit().await.map(|()| from)
}
