//! Adds, lists and removes triggers.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{
    Installed, Kind,
    definition::{Definition, Shape},
    dialect::{Dialect, Found, Table},
    drift, no_such_table, report,
    request::{REMOVAL_WAIT, Request},
};
use crate::{Error, Result, produce::emit::Backend, store::sql::Sql};

pub(super) struct Installer<'a> {
    pub store: &'a Sql,
    pub dialect: Box<dyn Dialect>,
}

struct Plan {
    table: Table,
    definition: Definition,
    script: String,
}

impl<'a> Installer<'a> {
    pub fn new(store: &'a Sql, backend: Backend) -> Result<Self> {
        let dialect: Box<dyn Dialect> = match backend {
            #[cfg(feature = "mysql")]
            Backend::Mysql => Box::new(super::mysql::Mysql),
            #[cfg(feature = "postgres")]
            Backend::Postgres => Box::new(super::postgres::Postgres::new(store)),
            #[cfg(feature = "sqlite")]
            Backend::Sqlite => Box::new(super::sqlite::Sqlite),
            #[cfg(not(all(feature = "mysql", feature = "postgres", feature = "sqlite")))]
            _ => return Err(Error::invalid("this kind of database has no capture")),
        };
        Ok(Self { store, dialect })
    }

    pub async fn script(&self, request: Request<'_>) -> Result<String> {
        Ok(self.dialect.printed(self.plan(request).await?.script))
    }

    pub async fn add(&self, request: Request<'_>) -> Result<Installed> {
        let Plan { table, definition, script } = self.plan(request).await?;
        if let Some(right) = table.lacks.as_ref().or(table.backfill_lacks.as_ref().filter(|_| request.backfills())) {
            return Err(Error::database(format!(
                "this role lacks {right}; grant that, or connect as the owner of {} and the outbox",
                table.name
            )));
        }
        let backfill = match &definition.shape {
            Shape::Changes(changes) if request.backfills() => {
                Some(self.check_order(changes, &table).map(|()| changes)?)
            }
            _ => None,
        };
        self.alter(&table.name, script, request.wait()).await?;
        // Only now that the triggers have committed: a change that a batch doesn't see must have its own event.
        let backfilled = match backfill {
            Some(changes) => Some(self.backfill(changes, &table, request.wait()).await?),
            None => None,
        };
        Ok(Installed { backfilled, ..report::describe(&*self.dialect, &definition, &table.name) })
    }

    pub async fn remove(&self, kind: Kind, name: &str) -> Result<()> {
        let table = self.table(name).await?;
        let name = table.as_ref().map_or(name, |table| &table.name);
        let Some(script) = self.removal(kind, name).await? else {
            let noun = kind.noun();
            return Err(Error::invalid(format!("{name} has no {noun}; `{}` shows the names", kind.list_command())));
        };
        self.alter(name, script, REMOVAL_WAIT).await
    }

    pub async fn removal_script(&self, kind: Kind, name: &str) -> Result<String> {
        let table = self.table(name).await?;
        let name = table.as_ref().map_or(name, |table| &table.name);
        let script = match (self.removal(kind, name).await?, &table) {
            (Some(script), _) => script,
            // A down migration is written before its up migration has run.
            (None, Some(table)) => self.dialect.enclose(&[name], &self.dialect.removal(kind, &self.id(kind, table))),
            (None, None) => return Err(no_such_table(name)),
        };
        Ok(self.dialect.printed(script))
    }

    /// `None` if nothing is installed.
    async fn removal(&self, kind: Kind, table: &str) -> Result<Option<String>> {
        let mut doomed = self.found_for(kind, table).await?;
        // After a rename, a new table may have the name that another's capture began with.
        if doomed.iter().any(|found| found.table() == table) {
            doomed.retain(|found| found.table() == table);
        }
        let drops: String = doomed.iter().map(|found| self.dialect.removal(kind, &found.definition.id)).collect();
        Ok((!doomed.is_empty()).then(|| self.dialect.enclose(&holders(&doomed), &drops)))
    }

    pub async fn list(&self) -> Result<Vec<Installed>> {
        let mut all = Vec::new();
        for found in self.found().await? {
            let table = self.table(found.table()).await?;
            let successor = match found.table() == found.definition.table {
                true => None,
                false => self.table(&found.definition.table).await?,
            };
            let drift = match successor.filter(|table| table.unfit.is_none()) {
                Some(successor) => vec![drift::swapped(&found, &successor)],
                None => drift::find(&*self.dialect, &found, table.as_ref()),
            };
            all.push(Installed { drift, ..report::describe(&*self.dialect, &found.definition, found.table()) });
        }
        all.sort_by(|one, other| one.table.cmp(&other.table));
        Ok(all)
    }

    async fn plan(&self, request: Request<'_>) -> Result<Plan> {
        self.store.open().await?;
        let name = request.table();
        let table = self.table(name).await?.ok_or_else(|| no_such_table(name))?;
        let definition = Definition::new(request, &table, self.id(request.kind(), &table))?;
        let replaced = self.found_for(request.kind(), &table.name).await?;
        let others = replaced.iter().map(|found| &found.definition).filter(|other| other.id != definition.id);
        // Its own name is dropped in any case, so that a printed script can run twice.
        let drops: String = others.chain([&definition]).map(|it| self.dialect.removal(it.kind(), &it.id)).collect();
        let mut tables = holders(&replaced);
        tables.retain(|name| *name != table.name);
        tables.push(&table.name);
        let script = self.dialect.enclose(&tables, &(drops + &self.dialect.create(&definition, &table)));
        Ok(Plan { table, definition, script })
    }

    /// With the outbox's schema in it, since several may capture one table.
    fn id(&self, kind: Kind, table: &Table) -> String {
        let hash = xxhash_rust::xxh3::xxh3_64((self.store.in_schema("outpour.") + &table.name).as_bytes());
        format!("{}_{:012x}", kind.noun(), hash >> 16)
    }

    async fn table(&self, name: &str) -> Result<Option<Table>> {
        Ok(self.store.catalog(self.dialect.queries().table, Some(name)).await?.pop())
    }

    async fn found(&self) -> Result<Vec<Found>> {
        let queries = self.dialect.queries();
        if queries.needs_list && self.table("outpour_captures").await?.is_none() {
            return Ok(Vec::new());
        }
        self.store.catalog(queries.found, None).await
    }

    /// Those that are on this table now, or were made for one of its name.
    async fn found_for(&self, kind: Kind, table: &str) -> Result<Vec<Found>> {
        let mut all = self.found().await?;
        all.retain(|found| {
            found.definition.kind() == kind && [found.table(), &found.definition.table].contains(&table)
        });
        Ok(all)
    }

    /// Writers queue behind a statement that waits for their table, so each try is short, with a longer pause after it.
    async fn alter(&self, table: &str, script: String, wait: Duration) -> Result<()> {
        let (script, started) = (self.dialect.reporting_busy(script), Instant::now());
        loop {
            match self.store.alter(script.clone()).await {
                Err(error) if self.dialect.is_busy(&error) && started.elapsed() < wait => {
                    sleep(Duration::from_millis(400)).await
                }
                Err(error) if self.dialect.is_busy(&error) => {
                    return Err(Error::database(format!(
                        "a long transaction or a vacuum has kept {table} locked for {}, so nothing was changed; \
                         try again when it has ended",
                        humantime::format_duration(wait)
                    )));
                }
                result => return result.map_err(|error| self.dialect.explained(error, table)),
            }
        }
    }
}

/// The tables that still have these triggers.
fn holders(all: &[Found]) -> Vec<&str> {
    all.iter().filter(|found| !found.triggers.is_empty()).map(Found::table).collect()
}
