//! Emits a table's existing rows, in short transactions.
//!
//! A batch locks its rows while it records them. So a change to one of them is either in what the batch reads, or is
//! recorded after it.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{
    definition::Changes,
    dialect::{Batch, Table},
    install::Installer,
};
use crate::{Error, Result};

const FIRST_ROWS: usize = 16;
const MOST_ROWS: usize = 2000;
/// About how long a writer may have to wait for a batch. Wide rows make for small batches.
const BRIEF: Duration = Duration::from_millis(50);

impl Installer<'_> {
    /// A row with a null in the order would be passed over, and so might one that ties with another.
    pub fn check_order(&self, changes: &Changes, table: &Table) -> Result<()> {
        if table.backfill_needs_primary_key && table.primary_key.is_empty() {
            return Err(Error::invalid(format!("a backfill could miss rows of {}; add a primary key", table.name)));
        }
        let nullable = table.order(changes).iter().find(|name| table.column(name).is_some_and(|it| !it.not_null));
        nullable.map_or(Ok(()), |name| {
            Err(Error::invalid(format!(
                "a backfill can't go through {} by {name:?}, which may be null; add a primary key, or make it NOT NULL",
                table.name
            )))
        })
    }

    /// Returns how many rows it emitted.
    pub async fn backfill(&self, changes: &Changes, table: &Table, wait: Duration) -> Result<u64> {
        let (mut after, mut rows, mut total, mut last_progress) = (None, FIRST_ROWS, 0, Instant::now());
        loop {
            let (script, query) = self.dialect.backfill(changes, table, after.as_deref(), rows);
            let started = Instant::now();
            let batch = self.store.script_then::<Batch>(self.dialect.reporting_busy(script), query).await;
            let took = started.elapsed();
            match batch.map(|mut batches| batches.pop()) {
                Ok(Some(Batch { emitted, last: Some(last) })) => {
                    (after, total, last_progress) = (Some(last), total + emitted, Instant::now());
                    rows = if took < BRIEF { MOST_ROWS.min(rows * 2) } else { FIRST_ROWS.max(rows / 2) };
                }
                Ok(_) => return Ok(total),
                // Fewer rows get past those that writers keep busy, one at a time if need be.
                Err(error) if self.dialect.is_busy(&error) && (rows > 1 || last_progress.elapsed() < wait) => {
                    rows = rows.div_ceil(4)
                }
                Err(error) => {
                    let why = if self.dialect.is_busy(&error) {
                        "a transaction keeps a row locked".into()
                    } else {
                        error.to_string()
                    };
                    return Err(Error::database(format!(
                        "{} is captured, but its backfill stopped after {total} rows: {why}; \
                         the same command starts it again",
                        table.name
                    )));
                }
            }
            // SQLite's writers have no queue: they get the lock only if it is free when they wake up.
            sleep(took.min(BRIEF)).await;
        }
    }
}
