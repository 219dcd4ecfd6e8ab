//! Cancelling a scheduled event in the caller's transaction.

use uuid::Uuid;

use super::{Bound, Sql, Transaction};
use crate::{Outbox, Result};

/// Finds the rows without a lock and deletes them by primary key. Through the index on `id` it would lock gaps that
/// producers need, and could deadlock with a relay that is firing the event.
macro_rules! cancel_on_mysql {
    ($id:literal) => {
        concat!(
            crate::produce::emit::past_the_snapshot!(),
            "select json_arrayagg(number) into @outpour_cancelled from outpour_scheduled where id = convert(",
            $id,
            " using ascii);",
            crate::produce::emit::past_the_snapshot!(),
            "delete gone from json_table(@outpour_cancelled, '$[*]' columns (picked bigint path '$')) given
             straight_join outpour_scheduled gone force index (primary) on number = picked"
        )
    };
}
#[cfg(feature = "mysql")]
pub(crate) use cancel_on_mysql;

/// Affects a row exactly when it has cancelled the event. The second parameter is unused, but adapters bind it.
const CANCEL: Sql = Sql {
    mysql: cancel_on_mysql!("json_unquote(convert(? using utf8mb4))"),
    postgres: "select where outpour.cancel($1::text::json #>> '{}') and $2::bytea is not null",
    sqlite: "delete from outpour_scheduled where id = ?1 ->> '$' and ?2 is ?2",
};

impl Outbox {
    /// [`Outbox::cancel`] in your transaction. If you roll back, the event is sent after all.
    pub async fn cancel_in(&self, transaction: impl Transaction, id: Uuid) -> Result<bool> {
        Ok(transaction.run(self.cancellation(id)?).await? > 0)
    }

    /// [`Outbox::cancel_in`] for `rusqlite`.
    #[cfg(feature = "rusqlite")]
    pub fn cancel_blocking(&self, transaction: &rusqlite::Connection, id: Uuid) -> Result<bool> {
        Ok(super::run_on_rusqlite(transaction, self.cancellation(id)?)? > 0)
    }

    fn cancellation(&self, id: Uuid) -> Result<Bound> {
        self.target()?.bind(&CANCEL, &id, Vec::new())
    }
}
