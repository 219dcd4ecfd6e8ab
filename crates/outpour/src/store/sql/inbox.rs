//! Statements with which operators look after consumers' inboxes.

use std::time::Duration;

use super::{Sql, dialect::Synced, statement::sql};
use crate::{
    Result,
    engine::{Moment, micros},
};

/// Few enough for consumers not to notice the locks.
const BATCH: usize = 2000;

/// The entries of a table that a reset takes.
macro_rules! seen_since {
    ($table:literal) => {
        concat!(" from outpour.", $table, " where consumer = :consumer and seen_at >= :since and seen_at <= :until")
    };
}

impl Sql {
    pub async fn count_inbox(&self, consumer: &str, since: Moment) -> Result<u64> {
        let count = sql(concat!(
            "select (select count(*)",
            seen_since!("inbox"),
            ") + (select count(*)",
            seen_since!("inbox_latest"),
            ")"
        ));
        self.db
            .query(count.bind(":consumer", consumer.to_owned()).bind(":since", since).bind(":until", Moment::NEVER))
            .await?
            .first()
            .required()
    }

    pub async fn reset_inbox(&self, consumer: &str, since: Moment) -> Result<u64> {
        macro_rules! delete {
            ($table:literal) => {
                (
                    concat!(
                        "delete from outpour.",
                        $table,
                        " where {rowid} in (select {rowid}",
                        seen_since!($table),
                        " limit :batch) returning 1"
                    ),
                    concat!("delete", seen_since!($table), " limit :batch returning 1"),
                )
            };
        }
        // Not what a running consumer sees meanwhile, or this might never end.
        let (until, mut total) = (crate::store::Log::now(self).await?, 0);
        for (text, on_mysql) in [delete!("inbox"), delete!("inbox_latest")] {
            let batch = || {
                sql(text)
                    .on_mysql(on_mysql)
                    .bind(":consumer", consumer.to_owned())
                    .bind(":since", since)
                    .bind(":until", until)
                    .bind(":batch", BATCH)
            };
            while let deleted @ 1.. = self.db.write(batch(), Vec::new(), Synced::Now).await?.rows.len() {
                total += deleted as u64;
            }
        }
        Ok(total)
    }

    /// Clears a batch of old entries. Only MySQL needs it: elsewhere the tables clear up by themselves.
    pub async fn expire_inbox(&self) -> Result<()> {
        let cutoff: Moment =
            self.db.query(sql("select {now} - inbox_retention from outpour.meta")).await?.first().required()?;
        let delete = sql("delete from outpour.inbox where seen_at < :cutoff order by seen_at limit :batch;
                          delete from outpour.inbox_latest where seen_at < :cutoff order by seen_at limit :batch");
        self.db.write(delete.bind(":cutoff", cutoff).bind(":batch", BATCH), Vec::new(), Synced::Later).await.map(drop)
    }

    pub async fn set_inbox_retention(&self, retention: Duration) -> Result<()> {
        let update = sql("update outpour.meta set inbox_retention = :retention").bind(":retention", micros(retention));
        self.db.write(update, Vec::new(), Synced::Now).await.map(drop)
    }
}
