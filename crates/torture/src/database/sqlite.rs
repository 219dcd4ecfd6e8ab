//! SQLite, and the other writers that a relay shares its file with.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use async_trait::async_trait;
use rusqlite::Connection;
use tokio::{
    task::{JoinSet, block_in_place, spawn_blocking},
    time::sleep,
};

use super::{Database, Session, Style};
use crate::{
    event::{Event, Key},
    fault::Fault,
    ledger::Outcome,
    producer::LAST_KEY,
};

pub struct Sqlite {
    path: PathBuf,
}

impl Sqlite {
    pub fn create(directory: &Path) -> Result<Self> {
        let sqlite = Self { path: directory.join("app.db") };
        sqlite.open()?.execute_batch(&format!(
            "create table accounts (id integer primary key, version integer not null default 0);
             with recursive ids (id) as (values (1) union all select id + 1 from ids where id < {LAST_KEY})
             insert into accounts (id) select id from ids;
             create table receipts (\"transaction\" integer not null);
             create table scribbles (id integer primary key, content blob)"
        ))?;
        Ok(sqlite)
    }

    fn open(&self) -> Result<Connection> {
        let connection = Connection::open(&self.path)?;
        // Longer than a relay is frozen, which may be in the middle of a write.
        connection.busy_timeout(Duration::from_secs(30))?;
        block_in_place(|| connection.execute_batch("pragma synchronous = off"))?;
        Ok(connection)
    }

    async fn hold_write_lock(&self, duration: Duration) -> Result<()> {
        let connection = self.open()?;
        let holder = spawn_blocking(move || connection.execute_batch("begin immediate").map(|()| connection)).await??;
        sleep(duration).await;
        Ok(holder.execute_batch("rollback")?)
    }
}

fn scribble(connection: &Connection, until: Instant) -> Result<()> {
    while Instant::now() < until {
        connection.execute("insert or replace into scribbles values (abs(random()) % 100, randomblob(2000))", [])?;
    }
    Ok(())
}

#[async_trait]
impl Database for Sqlite {
    fn url(&self) -> String {
        self.path.display().to_string()
    }

    fn longest_transaction(&self) -> Duration {
        Duration::from_millis(100)
    }

    async fn connect(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(SqliteSession(self.open()?)))
    }

    async fn inflict(&self, fault: Fault, random: &mut fastrand::Rng) -> Result<()> {
        match fault {
            Fault::OtherWriters => {
                let (mut writers, until) = (JoinSet::new(), Instant::now() + Duration::from_secs(2));
                for connection in [self.open()?, self.open()?] {
                    writers.spawn_blocking(move || scribble(&connection, until));
                }
                writers.join_all().await.into_iter().collect()
            }
            Fault::HeldLock => self.hold_write_lock(Duration::from_millis(random.u64(1000..7000))).await,
            Fault::MinuteLock => self.hold_write_lock(Duration::from_secs(60)).await,
            _ => bail!("{fault} is no fault of SQLite"),
        }
    }

    async fn receipts(&self) -> Result<Vec<u32>> {
        let connection = self.open()?;
        let verdict: String = connection.query_row("pragma quick_check", [], |row| row.get(0))?;
        if verdict != "ok" {
            bail!("the file is damaged: {verdict}");
        }
        let mut receipts = connection.prepare("select * from receipts")?;
        Ok(receipts.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }
}

struct SqliteSession(Connection);

#[async_trait]
impl Session for SqliteSession {
    async fn begin(&mut self, _: Style, keys: &[Key]) -> Result<()> {
        block_in_place(|| {
            self.0.execute_batch("begin immediate")?;
            let mut write = self.0.prepare_cached("update accounts set version = version + 1 where id = ?")?;
            Ok(keys.iter().try_for_each(|key| write.execute([key.get()]).map(drop))?)
        })
    }

    async fn emit(&mut self, _: Style, transaction: u32, events: &[Event]) -> Result<()> {
        block_in_place(|| {
            self.0.prepare_cached("insert into receipts values (?)")?.execute([transaction])?;
            let mut insert = self.0.prepare_cached("insert into outpour_events (type, data, key) values (?, ?, ?)")?;
            for event in events {
                insert.execute((event.type_name(), event.payload(), event.key.map(Key::get)))?;
            }
            Ok(())
        })
    }

    async fn end(&mut self, style: Style, _: u32) -> Outcome {
        if !style.stays_open.is_zero() {
            sleep(style.stays_open).await;
        }
        match block_in_place(|| self.0.execute_batch(if style.commits { "commit" } else { "rollback" })) {
            _ if !style.commits => Outcome::RolledBack,
            Ok(()) => Outcome::Committed,
            Err(_) => Outcome::InDoubt,
        }
    }

    async fn roll_back(&mut self) -> Result<()> {
        Ok(self.0.execute_batch("rollback")?)
    }
}
