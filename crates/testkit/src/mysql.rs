//! MariaDB or MySQL: a database for each test on the shared server, and servers of a test's own.

use mysql_async::{
    Conn, OptsBuilder,
    prelude::{FromValue, Queryable},
};
use uuid::Uuid;

use crate::{Postgres, server::Server, setting};

/// It belongs to a user who has no other rights, and can only log in over TLS with a password.
pub struct Mysql {
    /// Of the database, and of its owner.
    pub name: String,
    pub port: u16,
}

impl Mysql {
    /// The same, so that one check finds either in a program's output.
    pub const PASSWORD: &str = Postgres::PASSWORD;

    pub const LEVELS: [&str; 4] = ["read uncommitted", "read committed", "repeatable read", "serializable"];
    /// Counts the other sessions on the database that are in a statement which locks idempotency keys. On MySQL it fails
    /// while any session's statement has an emoji.
    pub const CLAIMING: &str = "select count(*) from information_schema.processlist
                                where db = database() and id <> connection_id()
                                  and (info like '%into outpour_idempotency_keys%' or info like '% held %')";

    /// Begins a transaction with its snapshot, as strict as the latest MariaDB makes it.
    pub fn begin(level: &str) -> String {
        format!(
            "set autocommit = 1 /*M!101108 , innodb_snapshot_isolation = on */;
             set transaction isolation level {level}; start transaction with consistent snapshot"
        )
    }

    pub async fn fresh() -> Self {
        Self::create(setting("OUTPOUR_TEST_MYSQL_PORT").parse().unwrap()).await
    }

    async fn create(port: u16) -> Self {
        // A user's name has at most 32 characters.
        let name = format!("test{:016x}", Uuid::now_v7().as_u64_pair().1);
        let server = Self { name: "mysql".into(), port };
        server.create_user(&name).await;
        // The worst default that a database may have.
        let create = format!("create database {name} character set latin1");
        server.execute(&format!("{create}; grant all on {name}.* to {name} with grant option")).await;
        Self { name, port }
    }

    pub async fn create_user(&self, user: &str) {
        let user = user.replace('`', "``");
        self.execute(&format!("create user `{user}` identified by '{}' require ssl", Self::PASSWORD)).await;
    }

    pub fn url(&self) -> String {
        self.url_for(&self.name)
    }

    pub fn url_for(&self, user: &str) -> String {
        format!("mysql://{user}:{}@127.0.0.1:{}/{}", Self::PASSWORD, self.port, self.name)
    }

    /// For a proxy on this port.
    pub fn through(&self, port: u16) -> Self {
        Self { name: self.name.clone(), port }
    }

    /// As the administrator.
    pub async fn try_connect(&self) -> mysql_async::Result<Conn> {
        let options = OptsBuilder::default().ip_or_hostname("127.0.0.1").tcp_port(self.port).prefer_socket(false);
        Conn::new(options.user(Some("admin")).db_name(Some(&self.name))).await
    }

    pub async fn connect(&self) -> Conn {
        self.try_connect().await.unwrap()
    }

    /// The error is the server's message.
    pub async fn try_execute(&self, script: &str) -> Result<(), String> {
        self.connect().await.query_drop(script).await.map_err(|error| error.to_string())
    }

    pub async fn execute(&self, script: &str) {
        self.try_execute(script).await.unwrap();
    }

    pub async fn scalar<T: FromValue + Send + 'static>(&self, query: &str) -> T {
        self.connect().await.query_first(query).await.unwrap().unwrap()
    }
}

/// Has one database. It is gone once it is dropped.
pub struct MysqlServer {
    server: Server,
    pub database: Mysql,
    command: String,
}

impl MysqlServer {
    /// `options` are for the server's command line.
    pub async fn new(options: &str) -> Self {
        let mut server = Server::new();
        let command =
            format!("exec ../mysql-server {} {} {options}", setting("OUTPOUR_TEST_MYSQL_PROGRAM"), server.port);
        Self::launch(&mut server, &command).await;
        let database = Mysql::create(server.port).await;
        Self { server, database, command }
    }

    async fn launch(server: &mut Server, command: &str) {
        server.start(command, &format!("port: {}", server.port), "KILL").await;
    }

    pub fn log(&self) -> String {
        self.server.log()
    }

    /// Returns once it takes connections, on the same port as before.
    pub async fn start(&mut self) {
        Self::launch(&mut self.server, &self.command).await;
    }

    /// Ends it without writing what it has in memory.
    pub async fn crash(&mut self) {
        self.server.stop("KILL").await;
    }

    /// Copies its files as they are at one instant, as a snapshot of its disk would.
    pub async fn back_up(&self) {
        let copy = r#"pid=$(cat data/server.pid); trap 'kill -CONT $pid' EXIT; kill -STOP $pid
                      while grep -qs '^State:.[RSD]' /proc/$pid/task/*/status; do sleep 0.01; done
                      cp -a data backup"#;
        self.server.run(copy).await;
    }

    /// Crashes it, and starts it again from that copy.
    pub async fn restore(&mut self) {
        self.crash().await;
        self.server.run("rm -r data && mv backup data").await;
        self.start().await;
    }
}
