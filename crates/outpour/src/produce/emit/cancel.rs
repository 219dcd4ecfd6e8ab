//! Cancelling a scheduled event in the caller's transaction.

use uuid::Uuid;

use super::{Bound, Sql, Transaction};
use crate::{Outbox, Result};

/// Affects a row exactly when it has cancelled the event. The second parameter is unused, but every adapter binds it.
const CANCEL: Sql = Sql {
    mysql: "delete from outpour_scheduled where id = json_unquote(convert(? using utf8mb4)) and ? is not null",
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
