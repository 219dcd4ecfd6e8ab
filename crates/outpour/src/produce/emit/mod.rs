//! Recording in the application's own transaction, with its own driver.

mod adapters;
mod bound;
mod cancel;
mod insert;

#[cfg(feature = "rusqlite")]
pub(crate) use adapters::run_on_rusqlite;
pub(crate) use bound::{Backend, Bound, Sql, Target, past_the_snapshot};
#[cfg(feature = "mysql")]
pub(crate) use cancel::cancel_on_mysql;
use insert::Insert;
use uuid::Uuid;

use crate::{Error, Event, Outbox, Result};

/// A reference to an open transaction, which [`Outbox::emit`] can ride.
///
/// | feature | pass |
/// |---|---|
/// | `sqlx-postgres`, `sqlx-mysql`, `sqlx-sqlite` | `&mut tx`, or the connection inside one, such as `&mut PgConnection` |
/// | `tokio-postgres` | `&tx` or `&mut tx` |
/// | `diesel-async` | the `&mut AsyncPgConnection` that `transaction` hands you |
/// | `sea-orm` | `&tx` or `&mut tx`, on any database |
/// | `rusqlite` | `&tx`, to `Outbox::emit_blocking` |
///
/// A connection that isn't in a transaction is an error. A pool doesn't compile, since its event would commit on its own:
#[cfg_attr(feature = "sqlx-postgres", doc = "```compile_fail,E0277")]
#[cfg_attr(not(feature = "sqlx-postgres"), doc = "```text")]
/// async fn mistake(outbox: outpour::Outbox, pool: sqlx::PgPool) {
///     outbox.emit(&pool, outpour::Event::new("ticket.created")).await;
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`emit` needs a reference to an open transaction, and `{Self}` isn't one",
    note = "begin a transaction and pass `&mut tx`; for an event that belongs to no write, use `publish`",
    note = "each driver needs its feature: sqlx-postgres, sqlx-mysql, sqlx-sqlite, tokio-postgres, diesel-async or sea-orm"
)]
pub trait Transaction: Send {
    #[doc(hidden)]
    fn run(self, bound: Bound) -> impl Future<Output = Result<u64>> + Send;

    #[doc(hidden)]
    fn fetch(self, bound: Bound) -> impl Future<Output = Result<Vec<String>>> + Send;
}

impl Outbox {
    /// Records an event in your transaction, and returns its id. It is delivered if you commit, and never if you roll back.
    ///
    /// Write the row first, then emit: the row's lock is what puts a key's events in order. The transaction must be on the
    /// outbox's database. [`Transaction`] lists the drivers.
    ///
    #[cfg_attr(feature = "sqlx-postgres", doc = "```")]
    #[cfg_attr(not(feature = "sqlx-postgres"), doc = "```text")]
    /// async fn resolve(outbox: &outpour::Outbox, pool: &sqlx::PgPool) -> Result<(), Box<dyn std::error::Error>> {
    ///     let mut tx = pool.begin().await?;
    ///     sqlx::query("update tickets set status = 'RESOLVED' where id = 101").execute(&mut *tx).await?;
    ///     outbox.emit(&mut tx, outpour::Event::new("ticket.resolved").key(101)).await?;
    ///     Ok(tx.commit().await?)
    /// }
    /// ```
    pub async fn emit(&self, transaction: impl Transaction, event: Event) -> Result<Uuid> {
        self.emit_all(transaction, [event]).await.map(|ids| ids[0])
    }

    /// [`Outbox::emit`] for many events, in order and in one round trip. If one breaks a limit, none is recorded.
    /// On MySQL it takes five if an event is scheduled or has an idempotency key.
    pub fn emit_all(
        &self,
        transaction: impl Transaction,
        events: impl IntoIterator<Item = Event>,
    ) -> impl Future<Output = Result<Vec<Uuid>>> + Send {
        let prepared = self.prepare(events);
        async {
            let ids = match prepared? {
                Insert::Plain(insert, ids) => transaction.run(insert).await.map(|_| ids)?,
                Insert::Returning(insert, count) => insert::ids(&transaction.fetch(insert).await?, count)?,
            };
            self.expect_a_commit();
            Ok(ids)
        }
    }

    /// [`Outbox::emit`] for `rusqlite`, which needs no runtime. Pass a transaction or a savepoint.
    ///
    /// ```
    /// # fn resolve(outbox: &outpour::Outbox, connection: &mut rusqlite::Connection) -> Result<(), Box<dyn std::error::Error>> {
    /// let tx = connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
    /// tx.execute("update tickets set status = 'RESOLVED' where id = 101", [])?;
    /// outbox.emit_blocking(&tx, outpour::Event::new("ticket.resolved").key(101))?;
    /// tx.commit()?;
    /// # Ok(())
    /// # }
    /// ```
    #[cfg(feature = "rusqlite")]
    pub fn emit_blocking(&self, transaction: &rusqlite::Connection, event: Event) -> Result<Uuid> {
        self.emit_all_blocking(transaction, [event]).map(|ids| ids[0])
    }

    /// [`Outbox::emit_all`] for `rusqlite`.
    #[cfg(feature = "rusqlite")]
    pub fn emit_all_blocking(
        &self,
        transaction: &rusqlite::Connection,
        events: impl IntoIterator<Item = Event>,
    ) -> Result<Vec<Uuid>> {
        let ids = match self.prepare(events)? {
            Insert::Plain(insert, ids) => run_on_rusqlite(transaction, insert).map(|_| ids)?,
            Insert::Returning(insert, count) => insert::ids(&adapters::fetch_on_rusqlite(transaction, insert)?, count)?,
        };
        self.expect_a_commit();
        Ok(ids)
    }

    fn prepare(&self, events: impl IntoIterator<Item = Event>) -> Result<Insert> {
        let mut events: Vec<_> = events.into_iter().collect();
        events.iter_mut().try_for_each(|event| self.admit(event))?;
        insert::insert(self.target()?, &events)
    }

    pub(crate) fn target(&self) -> Result<&Target> {
        self.target.as_ref().ok_or_else(|| Error::invalid("an outbox in memory can't join a transaction"))
    }

    /// Nobody tells us of the commit, but a relay in this process now polls quickly for a while.
    fn expect_a_commit(&self) {
        self.committed.send_replace(());
    }
}
