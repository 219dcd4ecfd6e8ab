//! A directory and a free loopback port for a server, and the keeper that ends it when its test ends.

use std::{
    io::Write,
    net::TcpListener,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use crate::{Waiting, certificate, setting};

/// Runs a script as a process group. A line on its input names the signal that ends it; so does the input's end, which means
/// that no server outlives the tests, however they end. A second argument is the signal for that case.
pub const KEEPER: &str = r#"set -m; bash -c "$1" >>server.log 2>&1 </dev/null & group=$!
    trap 'kill -KILL -- -$group' EXIT
    read -r signal; kill -"${signal:-${2:-KILL}}" -- -$group; wait $group"#;

pub fn free_ports<const N: usize>() -> [u16; N] {
    // Below the range that the kernel hands out, so that a port stays free while its server is away.
    let mut candidates = std::iter::repeat_with(|| 10_000 + (uuid::Uuid::now_v7().as_u128() % 20_000) as u16);
    let listeners = [(); N].map(|()| candidates.find_map(|port| TcpListener::bind(("127.0.0.1", port)).ok()).unwrap());
    listeners.map(|listener| listener.local_addr().unwrap().port())
}

/// Runs as the shared server's user, since PostgreSQL and PgBouncer refuse to run as root.
pub struct Server {
    pub port: u16,
    directory: PathBuf,
    keeper: Option<Child>,
}

impl Server {
    pub fn new() -> Self {
        let [port] = free_ports();
        let directory = certificate(&format!("server-{}", uuid::Uuid::now_v7().simple()));
        std::fs::create_dir(&directory).unwrap();
        let owner = certificate("").metadata().unwrap();
        std::os::unix::fs::chown(&directory, Some(owner.uid()), Some(owner.gid())).unwrap();
        Self { port, directory, keeper: None }
    }

    pub fn write(&self, name: &str, lines: &str) {
        let text: String = lines.lines().map(|line| line.trim().to_owned() + "\n").collect();
        std::fs::write(self.directory.join(name), text).unwrap();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.directory.join("server.log")).unwrap_or_default()).into()
    }

    fn bash(&self, script: &str) -> Command {
        let owner = self.directory.metadata().unwrap();
        let path = format!("{}:{}:/usr/sbin", setting("OUTPOUR_TEST_POSTGRES_BIN"), setting("PATH"));
        let mut command = Command::new("bash");
        command.args(["-o", "pipefail", "-c", script]).current_dir(&self.directory).uid(owner.uid()).gid(owner.gid());
        command.env_clear().env("PATH", path).env("PGHOST", "127.0.0.1").env("PGUSER", "postgres");
        command
    }

    /// Runs a script in its directory, with PostgreSQL's programs on the path.
    pub async fn run(&self, script: &str) {
        let output = tokio::process::Command::from(self.bash(script)).kill_on_drop(true).output().await.unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    /// Returns once the server has logged `ready`. `last_signal` ends it if nobody stops it.
    pub async fn start(&mut self, script: &str, ready: &str, last_signal: &str) {
        assert!(self.keeper.is_none(), "it is running already");
        let old = self.log().len();
        let mut keeper = self.bash(KEEPER);
        // In a group of its own, so that Ctrl-C reaches it only as the end of its input.
        keeper.args(["keeper", script, last_signal]).process_group(0);
        self.keeper = Some(keeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        let waiting = Waiting::until("the server is ready");
        while let Some(log) = self.log().get(old..).filter(|log| !log.contains(ready)) {
            assert!(!log.contains("not found") && !log.contains("already in use"), "`{script}` didn't start: {log}");
            waiting.pause().await;
        }
    }

    /// Returns once it has gone.
    pub async fn stop(&mut self, signal: &str) {
        let Some(keeper) = &mut self.keeper else { return };
        writeln!(keeper.stdin.take().unwrap(), "{signal}").unwrap();
        let waiting = Waiting::until("the server has gone");
        while keeper.try_wait().unwrap().is_none() {
            waiting.pause().await;
        }
        self.keeper = None;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes the keeper's input.
        let _ = self.keeper.take().map(|mut keeper| keeper.wait());
        let _ = std::fs::remove_dir_all(&self.directory);
    }
}
