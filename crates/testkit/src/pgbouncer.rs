//! A private PgBouncer in transaction mode.

use crate::{Postgres, server::Server};

/// It is gone once it is dropped.
pub struct PgBouncer {
    server: Server,
}

impl PgBouncer {
    /// For a database of a [`crate::Cluster`]. Each role gets `pool_size` connections to the server.
    pub async fn before(database: &Postgres, pool_size: usize) -> Self {
        let (server, Postgres { name, port }) = (Server::new(), database);
        server.write("users.txt", &format!("\"postgres\" \"\"\n\"{name}\" \"\""));
        // Round robin, so that a client that counts on its session is found out at once.
        let config = format!(
            "[databases]\n{name} = host=127.0.0.1 port={port}
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\nauth_type = trust\nauth_file = users.txt
             pool_mode = transaction\ndefault_pool_size = {pool_size}\nserver_round_robin = 1\nserver_login_retry = 1
             log_connections = 0\nlog_disconnections = 0",
            server.port
        );
        server.write("pgbouncer.ini", &config);
        let mut pooler = Self { server };
        pooler.start().await;
        pooler
    }

    pub fn port(&self) -> u16 {
        self.server.port
    }

    pub fn log(&self) -> String {
        self.server.log()
    }

    pub async fn start(&mut self) {
        self.server.start("exec pgbouncer pgbouncer.ini", "process up", "KILL").await;
    }

    pub async fn kill(&mut self) {
        self.server.stop("KILL").await;
    }
}
