//! PostgreSQL, and its faults. Producers connect straight to the primary. Relays go through a proxy, and at times PgBouncer.

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicU16, Ordering},
    time::Duration,
};

use anyhow::{Result, bail};
use async_trait::async_trait;
use testkit::{Cluster, PgBouncer, Proxy};
use tokio::{sync::Mutex, time::sleep};
use tokio_postgres::{Client, NoTls, Statement, error::SqlState};

use super::{Database, Session, Style};
use crate::{
    event::{Event, Key},
    fault::Fault,
    ledger::Outcome,
    producer::LAST_KEY,
};

const SETTINGS: &str = "synchronous_commit = off\ndefault_transaction_isolation = serializable
    max_wal_size = 256MB\nautovacuum_naptime = 5s\nlog_checkpoints = off\nlog_min_error_statement = panic";

pub struct Postgres {
    url: String,
    primary_port: AtomicU16,
    servers: Mutex<Servers>,
}

struct Servers {
    primary: Cluster,
    /// What the relays connect to.
    entrance: Proxy,
    /// What PgBouncer connects to, so that it hides a failover from the relays.
    behind_pooler: Proxy,
    pooler: Option<PgBouncer>,
    logs: PathBuf,
    retired: u32,
}

impl Postgres {
    pub async fn create(directory: &Path) -> Result<Self> {
        let primary = Cluster::new(SETTINGS).await;
        let port = primary.port();
        let tables = format!(
            "create table accounts (id int primary key, version int not null default 0) with (fillfactor = 50);
             insert into accounts select generate_series(1, {LAST_KEY});
             create table receipts (transaction int not null);
             analyze accounts"
        );
        connect(port).await?.batch_execute(&tables).await?;
        let (entrance, behind_pooler) = (Proxy::to(port).await, Proxy::to(port).await);
        Ok(Self {
            url: primary.database_through(entrance.port).url(),
            primary_port: port.into(),
            servers: Mutex::new(Servers {
                primary,
                entrance,
                behind_pooler,
                pooler: None,
                logs: directory.into(),
                retired: 0,
            }),
        })
    }

    async fn client(&self) -> Result<Client> {
        connect(self.primary_port.load(Ordering::Relaxed)).await
    }

    /// Ends the prepared transactions that a fault has orphaned, as their names say.
    async fn end_prepared_transactions(&self) -> Result<()> {
        let client = self.client().await?;
        for row in client.query("select gid from pg_prepared_xacts", &[]).await? {
            // Its producer may be quicker.
            let _ = client.batch_execute(&end_prepared(row.get(0))).await;
        }
        Ok(())
    }

    async fn fail_over(&self, servers: &mut Servers, successor: Cluster) -> Result<()> {
        let port = successor.port();
        servers.save_logs();
        (servers.primary, servers.retired) = (successor, servers.retired + 1);
        servers.behind_pooler.retarget(port);
        if servers.pooler.is_none() {
            servers.entrance.retarget(port);
        }
        self.primary_port.store(port, Ordering::Relaxed);
        self.end_prepared_transactions().await
    }
}

impl Servers {
    async fn toggle_pooler(&mut self) {
        self.save_logs();
        self.pooler = match self.pooler.take() {
            Some(_) => None,
            None => Some(PgBouncer::before(&self.primary.database_through(self.behind_pooler.port), 4).await),
        };
        self.entrance.retarget(self.pooler.as_ref().map_or(self.primary.port(), PgBouncer::port));
    }

    fn save_logs(&self) {
        let _ = std::fs::write(self.logs.join(format!("postgres-{}.log", self.retired)), self.primary.log());
        let _ = self.pooler.as_ref().map(|pooler| std::fs::write(self.logs.join("pgbouncer.log"), pooler.log()));
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        self.save_logs();
    }
}

#[async_trait]
impl Database for Postgres {
    fn url(&self) -> String {
        self.url.clone()
    }

    fn longest_transaction(&self) -> Duration {
        Duration::from_secs(8)
    }

    async fn connect(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(PostgresSession::on(self.client().await?).await?))
    }

    async fn inflict(&self, fault: Fault, random: &mut fastrand::Rng) -> Result<()> {
        let (servers, a_while) = (&mut *self.servers.lock().await, Duration::from_millis(random.u64(100..1000)));
        match fault {
            Fault::Crash => {
                servers.primary.stall_wal_writer().await;
                sleep(a_while / 2).await;
                servers.primary.crash().await;
                servers.primary.start().await;
                self.end_prepared_transactions().await?;
            }
            Fault::Failover => {
                let mut replica = servers.primary.replica().await;
                replica.catch_up_with(&servers.primary).await;
                replica.lag();
                sleep(a_while).await;
                servers.primary.crash().await;
                replica.promote().await;
                self.fail_over(servers, replica).await?;
            }
            Fault::Restore => {
                let copy = servers.primary.restored_copy().await;
                servers.primary.crash().await;
                self.fail_over(servers, copy).await?;
            }
            Fault::SequenceJump => {
                let jump = 10_u64.pow(random.u32(3..=9));
                let sql = format!("select setval('outpour.events_seq', nextval('outpour.events_seq') + {jump})");
                self.client().await?.batch_execute(&sql).await?;
            }
            Fault::SequenceReset => {
                self.client().await?.batch_execute("select setval('outpour.events_seq', 1, false)").await?
            }
            Fault::Pgbouncer => servers.toggle_pooler().await,
            Fault::PgbouncerRestart => {
                if servers.pooler.is_none() {
                    servers.toggle_pooler().await;
                    sleep(Duration::from_secs(1)).await;
                }
                let pooler = servers.pooler.as_mut().expect("it was just started");
                pooler.kill().await;
                sleep(a_while).await;
                pooler.start().await;
            }
            Fault::Silence => servers.entrance.go_silent(),
            _ => bail!("{fault} is no fault of PostgreSQL"),
        }
        Ok(())
    }

    async fn receipts(&self) -> Result<Vec<u32>> {
        self.end_prepared_transactions().await?;
        let rows = self.client().await?.query("select transaction from receipts", &[]).await?;
        Ok(rows.iter().map(|row| row.get::<_, i32>(0) as u32).collect())
    }
}

async fn connect(port: u16) -> Result<Client> {
    let (client, connection) = tokio_postgres::connect(&format!("host=127.0.0.1 port={port} user=app"), NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// A prepared transaction is named `commit-N` or `rollback-N`.
fn end_prepared(name: &str) -> String {
    format!("{} prepared '{name}'", if name.starts_with("commit") { "commit" } else { "rollback" })
}

struct PostgresSession {
    client: Client,
    write_rows: Statement,
    emit: Statement,
    insert: Statement,
}

impl PostgresSession {
    async fn on(client: Client) -> Result<Self> {
        // Locks in one order, against deadlocks.
        let write_rows = "update accounts set version = version + 1
                          where id = any(array(select id from accounts where id = any($1) order by id for update))";
        let receipt = "with receipt as (insert into receipts values ($1))";
        let events = "from unnest($2::text[], $3::text[], $4::int[]) as event (type, data, key)";
        let emit = format!("{receipt} select count(outpour.emit(type, data, key => key)) {events}");
        let insert = format!("{receipt} insert into outpour.events (type, data, key) select type, data, key {events}");
        Ok(Self {
            write_rows: client.prepare(write_rows).await?,
            emit: client.prepare(&emit).await?,
            insert: client.prepare(&insert).await?,
            client,
        })
    }
}

#[async_trait]
impl Session for PostgresSession {
    async fn begin(&mut self, style: Style, keys: &[Key]) -> Result<()> {
        let level = if style.serializable { "serializable" } else { "read committed" };
        self.client.batch_execute(&format!("begin isolation level {level}")).await?;
        let ids: Vec<i32> = keys.iter().map(|key| key.get().into()).collect();
        assert_eq!(self.client.execute(&self.write_rows, &[&ids]).await?, ids.len() as u64, "a row wasn't locked");
        Ok(())
    }

    async fn emit(&mut self, style: Style, transaction: u32, events: &[Event]) -> Result<()> {
        let types: Vec<_> = events.iter().map(|event| event.type_name()).collect();
        let payloads: Vec<_> = events.iter().map(|event| event.payload()).collect();
        let keys: Vec<_> = events.iter().map(|event| event.key.map(|key| i32::from(key.get()))).collect();
        let statement = if style.plain_insert { &self.insert } else { &self.emit };
        self.client.execute(statement, &[&(transaction as i32), &types, &payloads, &keys]).await?;
        Ok(())
    }

    async fn end(&mut self, style: Style, transaction: u32) -> Outcome {
        let verb = if style.commits { "commit" } else { "rollback" };
        let ended = async {
            let name = format!("{verb}-{transaction}");
            if style.prepared {
                self.client.batch_execute(&format!("prepare transaction '{name}'")).await?;
            }
            if !style.stays_open.is_zero() {
                sleep(style.stays_open).await;
            }
            self.client.batch_execute(&if style.prepared { end_prepared(&name) } else { verb.into() }).await
        };
        match ended.await {
            _ if !style.commits => Outcome::RolledBack,
            Ok(()) => Outcome::Committed,
            Err(error) if error.code() == Some(&SqlState::T_R_SERIALIZATION_FAILURE) => Outcome::RolledBack,
            Err(_) => Outcome::InDoubt,
        }
    }

    async fn roll_back(&mut self) -> Result<()> {
        Ok(self.client.batch_execute("rollback").await?)
    }
}
