//! MariaDB or MySQL, and its faults. Producers connect straight to the server, and relays through a proxy.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail};
use async_trait::async_trait;
use mysql_async::{Conn, Value, prelude::Queryable};
use testkit::{MysqlServer, Proxy};
use tokio::{sync::Mutex, time::sleep};

use super::{Database, Session, Style};
use crate::{
    event::{Event, Key},
    fault::Fault,
    ledger::Outcome,
    producer::LAST_KEY,
};

/// Defaults that the relays must not depend on. The server flushes once a second, so a crash loses commits.
const OPTIONS: &str = "--transaction-isolation=SERIALIZABLE --sql-mode=ANSI,NO_BACKSLASH_ESCAPES \
                       --default-time-zone=+05:30 --loose-innodb-snapshot-isolation=ON";

pub struct Mysql {
    database: testkit::Mysql,
    entrance: Proxy,
    server: Mutex<MysqlServer>,
    log: PathBuf,
}

impl Mysql {
    pub async fn create(directory: &Path) -> Result<Self> {
        let server = MysqlServer::new(OPTIONS).await;
        let port = server.database.port;
        let (database, accounts) = (server.database.through(port), list(1..=LAST_KEY, |id| format!("({id})")));
        let tables = format!(
            "create table accounts (id int primary key, version int not null default 0);
             insert into accounts (id) values {accounts};
             create table receipts (number int primary key);
             flush engine logs"
        );
        database.try_connect().await?.query_drop(tables).await?;
        Ok(Self { database, entrance: Proxy::to(port).await, server: server.into(), log: directory.join("mysql.log") })
    }
}

impl Drop for Mysql {
    fn drop(&mut self) {
        let _ = std::fs::write(&self.log, self.server.get_mut().log());
    }
}

fn list<T>(items: impl IntoIterator<Item = T>, text: impl Fn(T) -> String) -> String {
    Vec::from_iter(items.into_iter().map(text)).join(", ")
}

#[async_trait]
impl Database for Mysql {
    fn url(&self) -> String {
        self.database.through(self.entrance.port).url()
    }

    fn longest_transaction(&self) -> Duration {
        Duration::from_secs(8)
    }

    async fn connect(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(MysqlSession(self.database.try_connect().await?)))
    }

    async fn inflict(&self, fault: Fault, random: &mut fastrand::Rng) -> Result<()> {
        let mut server = self.server.lock().await;
        match fault {
            Fault::Crash => {
                server.crash().await;
                server.start().await;
            }
            Fault::Restore => {
                server.back_up().await;
                sleep(Duration::from_millis(random.u64(500..2000))).await;
                server.restore().await;
            }
            Fault::SequenceReset => {
                self.database.try_connect().await?.query_drop("alter table outpour_events auto_increment = 1").await?;
            }
            Fault::SequenceJump => {
                // A row that is rolled back still moves the counter.
                let jump = 10_u64.pow(random.u32(3..=9));
                let mut connection = self.database.try_connect().await?;
                connection.query_drop("begin; insert into outpour_events (type) values ('jump')").await?;
                let far =
                    format!("insert into outpour_events (arrival, type) values (last_insert_id() + {jump}, 'jump')");
                connection.query_drop(far + "; rollback").await?;
            }
            Fault::Silence => self.entrance.go_silent(),
            _ => bail!("{fault} is no fault of MySQL"),
        }
        Ok(())
    }

    async fn receipts(&self) -> Result<Vec<u32>> {
        Ok(self.database.try_connect().await?.query("select number from receipts").await?)
    }
}

struct MysqlSession(Conn);

#[async_trait]
impl Session for MysqlSession {
    async fn begin(&mut self, style: Style, keys: &[Key]) -> Result<()> {
        let level = if style.serializable { "serializable" } else { "repeatable read" };
        self.0.query_drop(format!("set transaction isolation level {level}; begin")).await?;
        if !keys.is_empty() {
            // Locks in the index's order, against deadlocks.
            let ids = list(keys, Key::to_string);
            let write = format!("update accounts force index (primary) set version = version + 1 where id in ({ids})");
            self.0.query_drop(write).await?;
            assert_eq!(self.0.affected_rows(), keys.len() as u64, "a row wasn't locked");
        }
        Ok(())
    }

    async fn emit(&mut self, _: Style, transaction: u32, events: &[Event]) -> Result<()> {
        self.0.query_drop(format!("insert into receipts values ({transaction})")).await?;
        for events in events.chunks(1000) {
            let rows = list(events, |_| "(?, ?, ?)".into());
            let values = events.iter().flat_map(|event| -> [Value; 3] {
                [event.type_name().into(), event.payload().into(), event.key.map(Key::get).into()]
            });
            let insert = format!("insert into outpour_events (type, data, `key`) values {rows}");
            let inserted = self.0.exec_drop(insert, Vec::from_iter(values)).await;
            // A lock wait that timed out, or a deadlock.
            let is_blocked = matches!(&inserted, Err(mysql_async::Error::Server(it)) if matches!(it.code, 1205 | 1213));
            assert!(!is_blocked, "a relay made a producer fail: {inserted:?}");
            inserted?;
        }
        Ok(())
    }

    async fn end(&mut self, style: Style, _: u32) -> Outcome {
        if !style.stays_open.is_zero() {
            sleep(style.stays_open).await;
        }
        match self.0.query_drop(if style.commits { "commit" } else { "rollback" }).await {
            _ if !style.commits => Outcome::RolledBack,
            Ok(()) => Outcome::Committed,
            Err(_) => Outcome::InDoubt,
        }
    }

    async fn roll_back(&mut self) -> Result<()> {
        Ok(self.0.query_drop("rollback").await?)
    }
}
