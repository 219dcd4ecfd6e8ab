//! The dialect of MySQL and MariaDB.

mod address;
mod checks;
mod divert;
mod grants;
mod migrations;
mod read;
mod render;
mod session;
mod staging;

use std::time::Duration;

use address::Address;
use async_trait::async_trait;
use deadpool::managed::Pool;
pub(crate) use grants::grant_script;
use render::{Guarded, Template};
use session::{Answer, Session};

use super::{
    Sql,
    dialect::{Dialect, Reach, Synced, Transaction},
    statement::{Cells, Rows, Statement, sql},
};
use crate::{Error, ErrorKind, Result};

/// Has the server end a session that stays silent, as that of a frozen process does, and so free its locks.
const BRIEF: &str = "set wait_timeout = 5";
/// As a connection in the pool is.
const AT_REST: &str = "set wait_timeout = 60, innodb_lock_wait_timeout = 2";
/// MariaDB's default. With less, a save might never fit.
const SMALLEST_PACKET_LIMIT: usize = 16 << 20;

/// Returns the store, and the URL as it may be shown.
pub(crate) fn open(url: &str) -> Result<(Sql, String)> {
    let address = Address::parse(url)?;
    let shown = address.shown.clone();
    Ok((Sql::new(Mysql(session::pool(address)?)), shown))
}

struct Mysql(Pool<Address>);

#[async_trait]
impl Dialect for Mysql {
    fn save_every(&self) -> Duration {
        Duration::from_millis(100)
    }

    fn checks(&self) -> &'static [super::checks::Check] {
        checks::CHECKS
    }

    fn migrations(&self) -> &'static [&'static str] {
        &*migrations::MIGRATIONS
    }

    fn schedule_sql(&self) -> &'static super::schedule::ScheduleSql {
        &super::schedule::MYSQL
    }

    fn installed_query(&self) -> &'static str {
        "select 1 from information_schema.tables where table_schema = database() and table_name = 'outpour_meta'"
    }

    async fn prepare(&self) -> Result<()> {
        let session = Session::start(&self.0).await?;
        let limit = session.max_allowed_packet();
        session.hand_back();
        if limit < SMALLEST_PACKET_LIMIT {
            let message = format!("its max_allowed_packet is {limit} bytes, and an outbox needs 16M; set it to 64M");
            return Err(Error::new(ErrorKind::Schema, message));
        }
        Ok(())
    }

    async fn read(&self, queries: Vec<Statement>) -> Result<Vec<Rows>> {
        let mut session = Session::start(&self.0).await?;
        let results = read::read(&mut session, &queries).await?;
        session.hand_back();
        Ok(results)
    }

    /// Whether a commit waits for the disk is the server's setting, which no session can change.
    async fn write(&self, guard: Statement, then: Vec<Statement>, _: Synced) -> Result<Rows> {
        if staging::is_insert(&guard) {
            // The commit isn't sent ahead. If the caller gives up on an insert that is stuck, it must not land after later ones.
            let mut transaction = self.begin().await?;
            let rows = transaction.run(guard).await?;
            return transaction.commit().await.map(|()| rows);
        }
        let mut session = Session::start(&self.0).await?;
        let rows = write(&mut session, guard, then).await?;
        session.hand_back();
        Ok(rows)
    }

    async fn begin(&self) -> Result<Box<dyn Transaction>> {
        let mut session = Session::start(&self.0).await?;
        // An import may wait long for its input.
        session.execute("set wait_timeout = 86400; start transaction").await?;
        Ok(Box::new(Open(Some(session))))
    }

    async fn staged(&self) -> Result<i64> {
        staging::estimate(self).await
    }

    async fn unstage(&self, reach: Reach) -> Result<()> {
        match staging::move_to_log(&self.0, reach).await {
            // The log of a replica can still be looked at.
            Err(error) if error.kind() == ErrorKind::ReadOnly => Ok(()),
            result => result,
        }
    }
}

/// Sent whole, so that a relay which freezes holds no lock.
async fn write(session: &mut Session, guard: Statement, then: Vec<Statement>) -> Result<Rows> {
    let template = Template::of(&guard);
    let mut script = vec![BRIEF.into(), "start transaction".into()];
    let start = script.len();
    script.extend(template.render(Guarded::No));
    let of_guard = start..script.len();
    script.push("set @passed = row_count() > 0".into());
    script.extend(then.iter().flat_map(|statement| Template::of(statement).render(Guarded::Yes)));
    script.extend(["commit".into(), AT_REST.into()]);
    Ok(rows_of(&template, session.run(&script).await?.drain(of_guard)))
}

fn rows_of(template: &Template<'_>, answers: impl Iterator<Item = Answer>) -> Rows {
    let mut result = Rows::default();
    for Answer { rows, affected } in answers {
        result.rows.extend(rows);
        if template.counts_rows() {
            result.rows.extend((0..affected).map(|_| Cells(vec![1_i64.into()].into_iter())));
        }
    }
    result
}

/// An error undoes only its own statement. So the session is closed then, and that undoes the rest.
struct Open(Option<Session>);

impl Open {
    fn take(&mut self) -> Result<Session> {
        self.0.take().ok_or_else(|| Error::database("the transaction has been rolled back"))
    }
}

#[async_trait]
impl Transaction for Open {
    /// A named lock, since each change of the schema commits. Its name is the server's, so it has the database's in it.
    async fn lock_schema(&mut self) -> Result<()> {
        self.script(BRIEF.into()).await?;
        let lock = sql("select get_lock(left(concat('outpour ', database()), 64), 600)");
        if self.run(lock).await?.first().optional() != Some(true) {
            return Err(Error::database("another process has been changing the outbox's tables for ten minutes"));
        }
        Ok(())
    }

    async fn be_brief(&mut self) -> Result<()> {
        self.script(format!("{BRIEF}, innodb_lock_wait_timeout = 6")).await
    }

    async fn script(&mut self, sql: String) -> Result<()> {
        let mut session = self.take()?;
        if !sql.trim().is_empty() {
            session.execute(&sql).await?;
        }
        self.0 = Some(session);
        Ok(())
    }

    async fn run(&mut self, statement: Statement) -> Result<Rows> {
        let mut session = self.take()?;
        let rows = if staging::is_insert(&statement) {
            divert::record(&mut session, statement).await.map(|()| Rows::default())?
        } else {
            divert::run(&mut session, statement).await?
        };
        self.0 = Some(session);
        Ok(rows)
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        let mut session = self.take()?;
        session.execute(&format!("commit; do release_all_locks(); {AT_REST}")).await?;
        session.hand_back();
        Ok(())
    }
}
