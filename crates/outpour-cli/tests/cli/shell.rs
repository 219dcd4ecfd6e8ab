//! A scratch directory and database in which to run the binary.

use std::{
    fs::File,
    path::PathBuf,
    process::Stdio,
    sync::atomic::{AtomicUsize, Ordering},
};

use serde_json::Value;
use tempfile::TempDir;
use testkit::{Mysql, Postgres, eventually};
use tokio::process::{Child, Command};

pub const BINARY: &str = env!("CARGO_BIN_EXE_outpour");
pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
pub const TICKETS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/tickets.jsonl");

pub struct Shell {
    directory: TempDir,
    /// Without either, the database is `outpour.db`.
    pub postgres: Option<Postgres>,
    pub mysql: Option<Mysql>,
    logs: AtomicUsize,
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0, "")
    }

    #[track_caller]
    pub fn exits(self, code: i32, saying: &str) -> Self {
        assert!(self.code == code && self.stderr.contains(saying), "expected {code} and {saying:?}: {self:#?}");
        assert!(!(self.stdout.clone() + &self.stderr).contains(Postgres::PASSWORD), "{self:#?}");
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Shell {
    pub fn new() -> Self {
        Self { directory: tempfile::tempdir().unwrap(), postgres: None, mysql: None, logs: AtomicUsize::new(0) }
    }

    pub async fn on_postgres() -> Self {
        Self { postgres: Some(Postgres::fresh().await), ..Self::new() }
    }

    pub async fn on_mysql() -> Self {
        Self { mysql: Some(Mysql::fresh().await), ..Self::new() }
    }

    pub async fn migrated(self) -> Self {
        self.run("migrate").await.ok();
        self
    }

    pub fn pg(&self) -> &Postgres {
        self.postgres.as_ref().unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// A config with one destination, `d`.
    pub fn configure(&self, url: &str, settings: &str) {
        self.write("outpour.toml", format!("[destinations.d]\nurl = '{url}'\n{settings}\n"));
    }

    /// `$OUTPOUR` is the binary.
    fn command(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        command
            .args(["-o", "pipefail", "-c", script])
            .current_dir(&self.directory)
            .stdin(Stdio::null())
            .kill_on_drop(true);
        command.env_clear().env("PATH", testkit::setting("PATH")).env("OUTPOUR", BINARY).env("OUTPOUR_LISTEN", "off");
        command.envs(self.postgres.iter().map(|postgres| ("OUTPOUR_DATABASE", postgres.url())));
        command.envs(self.mysql.iter().map(|mysql| ("OUTPOUR_DATABASE", mysql.url())));
        command
    }

    pub async fn script(&self, script: &str) -> Output {
        let output = self.command(script).output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Output { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    pub async fn run(&self, arguments: &str) -> Output {
        self.script(&format!("exec \"$OUTPOUR\" {arguments}")).await
    }

    pub fn spawn(&self, arguments: &str) -> Running {
        self.spawn_script(&format!("exec \"$OUTPOUR\" {arguments}"))
    }

    pub fn spawn_script(&self, script: &str) -> Running {
        let log = self.path(&format!("{}.log", self.logs.fetch_add(1, Ordering::Relaxed)));
        let mut command = self.command(script);
        Running { child: command.stdout(Stdio::null()).stderr(File::create(&log).unwrap()).spawn().unwrap(), log }
    }

    /// Publishes events whose data are these numbers.
    pub async fn publish(&self, events: impl IntoIterator<Item = (usize, usize)>) {
        let line = |(key, number)| format!("{{\"type\": \"test\", \"key\": {key}, \"data\": {number}}}\n");
        self.write("numbers.jsonl", events.into_iter().map(line).collect::<String>());
        self.run("publish numbers.jsonl").await.ok();
    }

    /// Of the first destination.
    pub async fn status(&self) -> Value {
        self.run("status --json").await.ok().json()["destinations"][0].clone()
    }

    pub fn sqlite(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path("outpour.db")).unwrap()
    }

    /// Tables are written as on PostgreSQL. The error is the database's message.
    pub async fn sql(&self, script: &str) -> Result<(), String> {
        if let Some(mysql) = &self.mysql {
            return mysql.try_execute(&crate::mysql::script(script)).await;
        }
        match &self.postgres {
            Some(postgres) => postgres.connect().await.batch_execute(script).await.map_err(refusal),
            None => {
                self.sqlite().execute_batch(&script.replace("outpour.", "outpour_")).map_err(|error| error.to_string())
            }
        }
    }

    pub async fn number(&self, query: &str) -> i64 {
        if let Some(mysql) = &self.mysql {
            return mysql.scalar::<f64>(&crate::mysql::query(query)).await as i64;
        }
        match &self.postgres {
            Some(postgres) => postgres.scalar(query).await,
            None => self.sqlite().query_row(&query.replace("outpour.", "outpour_"), [], |row| row.get(0)).unwrap(),
        }
    }
}

pub fn refusal(error: tokio_postgres::Error) -> String {
    error.as_db_error().unwrap().message().into()
}

/// Killed with `SIGKILL` when dropped.
pub struct Running {
    child: Child,
    log: PathBuf,
}

impl Running {
    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub async fn logs(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), async || self.log().contains(text)).await;
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id().unwrap());
        assert!(std::process::Command::new("bash").args(["-c", &kill]).status().unwrap().success());
    }

    pub async fn reload(&self) {
        let reloads = || self.log().matches("reloaded the config").count();
        let before = reloads();
        self.signal("HUP");
        eventually("it has reloaded", async || reloads() > before).await;
    }

    pub async fn terminate(mut self) -> Output {
        self.signal("TERM");
        let code = self.child.wait().await.unwrap().code().unwrap_or(-1);
        Output { code, stdout: String::new(), stderr: self.log() }
    }
}
