//! A PostgreSQL server of a test's own, which it can stop, crash, replicate and restore.

use rustix::process::{Pid, Signal, kill_process};

use crate::{Postgres, Proxy, Waiting, server::Server};

const DATABASE: &str = "app";

/// Has one database, owned by a role with no other rights. It is gone once it is dropped.
pub struct Cluster {
    server: Server,
    settings: String,
    /// A replica's way to its primary.
    upstream: Option<Proxy>,
    stalled_wal_writer: Option<Pid>,
}

impl Cluster {
    /// `settings` are lines for `postgresql.conf`. Its replicas and restored copies have them too.
    pub async fn new(settings: &str) -> Self {
        let mut cluster = Self::without_data(settings);
        cluster.server.run("initdb -D data -U postgres -E UTF8 --locale=C -A trust --no-sync").await;
        cluster.server.run("echo \"include '../settings.conf'\" >>data/postgresql.conf").await;
        cluster.start().await;
        let server = Postgres { name: "postgres".into(), port: cluster.port() };
        // Whatever the settings say, since a replica refuses serializable.
        server.execute("alter role postgres set default_transaction_isolation = 'read committed'").await;
        server.create_role(DATABASE).await;
        server.execute(&format!("create database {DATABASE} owner {DATABASE} strategy file_copy")).await;
        cluster
    }

    fn without_data(settings: &str) -> Self {
        let server = Server::new();
        let common = "listen_addresses = '127.0.0.1'\nunix_socket_directories = ''\nfsync = off
            restart_after_crash = off\nmax_prepared_transactions = 20\nwal_keep_size = 64MB";
        server.write("settings.conf", &format!("{common}\nport = {}\n{settings}", server.port));
        Self { server, settings: settings.into(), upstream: None, stalled_wal_writer: None }
    }

    pub fn port(&self) -> u16 {
        self.server.port
    }

    pub fn database(&self) -> Postgres {
        self.database_through(self.port())
    }

    /// For a proxy or a pooler on this port.
    pub fn database_through(&self, port: u16) -> Postgres {
        Postgres { name: DATABASE.into(), port }
    }

    pub fn log(&self) -> String {
        self.server.log()
    }

    /// Returns once it takes connections, on the same port as before.
    pub async fn start(&mut self) {
        self.server.start("exec postgres -D data", "ready to accept", "QUIT").await;
    }

    /// A clean stop, which loses nothing.
    pub async fn stop(&mut self) {
        self.server.stop("INT").await;
    }

    /// Ends it without writing what it has in memory.
    pub async fn crash(&mut self) {
        self.kill_stalled_wal_writer();
        self.server.stop("QUIT").await;
    }

    /// From now on, asynchronous commits stay in memory for [`Cluster::crash`] to lose, unless something else forces them out.
    pub async fn stall_wal_writer(&mut self) {
        let client = self.database().connect().await;
        let query = "select pid, wait_event is not distinct from 'WalWriterMain' from pg_stat_activity where backend_type = 'walwriter'";
        let waiting = Waiting::until("the WAL writer is stopped between two writes");
        loop {
            if let Some(row) = client.query_opt(query, &[]).await.unwrap() {
                let writer = *self.stalled_wal_writer.insert(Pid::from_raw(row.get(0)).unwrap());
                kill_process(writer, Signal::STOP).unwrap();
                // Inside a write it holds a lock that everyone needs.
                if client.query_one(query, &[]).await.unwrap().get(1) {
                    return;
                }
                kill_process(writer, Signal::CONT).unwrap();
            }
            waiting.pause().await;
        }
    }

    fn kill_stalled_wal_writer(&mut self) {
        let _ = self.stalled_wal_writer.take().map(|writer| kill_process(writer, Signal::KILL));
    }

    /// A streaming, read-only replica.
    pub async fn replica(&self) -> Self {
        let (mut replica, upstream) = (Self::without_data(&self.settings), Proxy::to(self.port()).await);
        let copy = format!("pg_basebackup -D data -p {} --checkpoint=fast --no-sync --no-manifest", self.port());
        let follow = format!("primary_conninfo = 'host=127.0.0.1 port={} user=postgres'", upstream.port);
        replica.server.run(&format!("{copy} && touch data/standby.signal")).await;
        replica.server.run(&format!("echo \"{follow}\" >data/postgresql.auto.conf")).await;
        replica.upstream = Some(upstream);
        replica.start().await;
        replica
    }

    /// Waits until this replica has all that `primary` has written so far.
    pub async fn catch_up_with(&self, primary: &Self) {
        let written: String = primary.database().scalar("select pg_current_wal_flush_lsn()::text").await;
        let (client, query) =
            (self.database().connect().await, format!("select pg_last_wal_replay_lsn() >= '{written}'"));
        let waiting = Waiting::until("the replica has caught up");
        while !client.query_one(&query, &[]).await.unwrap().get::<_, bool>(0) {
            waiting.pause().await;
        }
    }

    /// This replica gets nothing more from its primary.
    pub fn lag(&self) {
        self.upstream.as_ref().expect("only a replica can lag").set_open(false);
    }

    /// Returns once this replica takes writes.
    pub async fn promote(&mut self) {
        self.lag();
        assert!(self.database().scalar::<bool>("select pg_promote()").await, "not promoted: {}", self.log());
        self.upstream = None;
    }

    /// A new cluster, with a dump of this one's database restored into it.
    pub async fn restored_copy(&self) -> Self {
        let copy = Self::new(&self.settings).await;
        let restore = format!("psql -X -q -v ON_ERROR_STOP=1 -p {} {DATABASE}", copy.port());
        copy.server.run(&format!("pg_dump -p {} {DATABASE} | {restore}", self.port())).await;
        copy
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.kill_stalled_wal_writer();
    }
}
