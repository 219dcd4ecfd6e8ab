//! Does what a page's blocks say, with this test's own database, receiver and port in place of those that they name.

use std::{path::Path, sync::LazyLock, time::Duration};

use regex::Regex;
use testkit::{Receiver, certificate, free_ports, setting};
use tokio::time::{Instant, sleep, timeout};

use super::page::Block;
use crate::shell::{BINARY, Output, ROOT, Running, Shell};

/// How the commands that are run start. None of them changes anything outside the page's directory and database.
const RUN: &[&str] = &["outpour ", "curl ", "pg_dump ", "pg_restore ", "sqlite3 ", "scripts/languages run "];

/// How those start that can't run here, and are only parsed.
const NOT_RUN: &[&str] = &[
    // `.ci/run` runs these.
    "scripts/test",
    "scripts/languages install",
    "scripts/torture",
    // `scripts/release-check` does these.
    "cargo install ",
    "scripts/release-archive",
    // Far too slow.
    "scripts/bench",
    // These change the machine.
    "sudo ",
    "docker ",
    // There is no cluster.
    "kubectl ",
];

const PATIENCE: Duration = Duration::from_secs(30);
const ID: &str = "01a2d5ef-3203-76bc-9a32-3a5525c5db06";

pub struct Reader {
    shell: Shell,
    receiver: Receiver,
    /// Where the API listens.
    api: String,
    /// What the page has exported so far.
    exports: String,
    running: Vec<Running>,
}

fn replace(text: &str, pattern: &str, with: &str) -> String {
    Regex::new(pattern).unwrap().replace_all(text, with).into()
}

/// Without what differs from run to run: ids, times, ages, and the padding of columns.
fn steady(output: &str) -> Vec<String> {
    static UNSTEADY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9]{4}-[0-9-]{5}T[0-9:.]+Z|( [0-9]+(ms|m|s))+ ").unwrap()
    });
    let words = |line| UNSTEADY.replace_all(line, " * ").split_whitespace().collect::<Vec<_>>().join(" ");
    output.trim_end().lines().map(words).collect()
}

impl Reader {
    pub async fn on(database: &str) -> Self {
        let shell = match database {
            "postgres" => Shell::on_postgres().await,
            "mysql" => Shell::on_mysql().await,
            _ => Shell::new(),
        };
        shell.write("ca.pem", std::fs::read(certificate("ca.pem")).unwrap());
        // So that a page can show a failure: billing answers the keys 422-… and 1234 badly.
        let receiver =
            Receiver::answering(|request| match (request.target.contains("billing"), request.header("ce-subject")) {
                (true, "1234") => 500,
                (true, key) if key.starts_with("422-") => 422,
                _ => 204,
            });
        let api = format!("127.0.0.1:{}", free_ports::<1>()[0]);
        let mut reader = Self { shell, receiver: receiver.await, api, exports: String::new(), running: Vec::new() };
        let binaries = Path::new(BINARY).parent().unwrap().display();
        reader.exports = format!(
            "export PATH='{binaries}:{}':$PATH OUTPOUR_LISTEN={} OUTPOUR_DATABASE={}\n",
            setting("OUTPOUR_TEST_POSTGRES_BIN"),
            reader.api,
            reader.database()
        );
        reader
    }

    fn database(&self) -> String {
        let Shell { postgres, mysql, .. } = &self.shell;
        postgres.as_ref().map(|it| it.url()).or(mysql.as_ref().map(|it| it.url())).unwrap_or("app.db".into())
    }

    pub async fn follow(&mut self, block: &Block) {
        let Block { place, text, .. } = block;
        let words: Vec<_> = block.words.iter().map(String::as_str).filter(|it| Some(*it) != block.database()).collect();
        match words[..] {
            ["sh"] => {
                for command in text.replace("\\\n", "").lines().filter(|line| !line.is_empty()) {
                    self.command(place, command, &[]).await;
                }
            }
            ["console"] => {
                assert!(text.starts_with("$ "), "{place}: a console block starts with a command");
                for step in text[2..].split("\n$ ") {
                    let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
                    self.command(place, command, &steady(shown)).await;
                }
            }
            ["sql"] => self.check(place, &replace(text, r"\$\d|\?", &format!("'{ID}'")), &self.client()).await,
            // Printing a migration reads the config and the URL, and connects to nothing.
            ["toml"] => self.check(place, text, "outpour migrate --print --config block").await,
            ["text"] if text.contains("://") => {
                self.check(place, text, "outpour migrate --print --database $(<block)").await
            }
            ["json"] => assert!(serde_json::from_str::<serde_json::Value>(text).is_ok(), "{place}: not JSON"),
            ["yaml", "prometheus"] => self.check(place, text, "promtool check config --syntax-only block").await,
            ["toml", "cargo"] => names_real_features(block),
            [_, word] if let Some(name) = word.strip_prefix("file=") => {
                self.shell.write(name, self.swapped(place, text))
            }
            [_, word] if let Some(path) = word.strip_prefix("from=") => is_excerpt(block, path),
            _ => panic!("{place}: nothing checks a block of {words:?}; see tests/cli/manual/mod.rs"),
        }
    }

    /// What still runs must stop cleanly.
    pub async fn leave(self) {
        for running in self.running {
            running.terminate().await.ok();
        }
    }

    fn client(&self) -> String {
        match (&self.shell.postgres, &self.shell.mysql) {
            (Some(postgres), _) => format!("psql --no-psqlrc -v ON_ERROR_STOP=1 {} <block", postgres.url()),
            (_, Some(mysql)) => {
                format!("mariadb --no-defaults -h 127.0.0.1 -P {} -u admin {} <block", mysql.port, mysql.name)
            }
            _ => "sqlite3 -bail app.db <block".into(),
        }
    }

    /// Fails if any address is left that isn't this test's.
    fn swapped(&self, place: &str, text: &str) -> String {
        let mut text = replace(text, r"https://([a-z]+)\.example\.com", &format!("{}/$1", self.receiver.url));
        text = replace(&text, "(postgres|mysql)://app@localhost/app", &self.database());
        text = replace(&text, r"(localhost|0\.0\.0\.0):7311", &self.api);
        let ours = [&self.receiver.url, &self.database(), &self.api];
        let rest = ours.iter().fold(text.clone(), |rest, address| rest.replace(*address, ""));
        assert!(
            !rest.contains("://") && !rest.contains("localhost"),
            "{place}: the test has no stand-in for an address here"
        );
        assert!(!text.starts_with("curl") || text.contains(&self.api), "{place}: curl may only call the API");
        replace(&text, " (examples|scripts)/|^(scripts)/", &format!(" {ROOT}/$1$2/"))
    }

    async fn command(&mut self, place: &str, command: &str, shown: &[String]) {
        let command = command.replace("cargo run --release --", "outpour");
        let program = replace(&command, r"^([A-Z_]+=\S+ )+", "");
        if NOT_RUN.iter().any(|start| program.starts_with(start)) {
            return self.check(place, &command, "bash -n block").await;
        }
        if command.starts_with("export ") || command.starts_with("unset ") {
            return self.exports += &format!("{}\n", self.swapped(place, &command));
        }
        assert!(RUN.iter().any(|start| command.starts_with(start)), "{place}: add `{command}` to RUN or NOT_RUN");
        let goes_on =
            command == "outpour demo" || command.starts_with("outpour run") && !command.contains("--until-idle");
        let command = self.swapped(place, &command);
        if goes_on {
            let running = self.shell.spawn_script(&format!("{}exec >&2 {command}", self.exports));
            let listening = timeout(PATIENCE, running.logs("http://127.0.0.1")).await;
            assert!(listening.is_ok(), "{place}: {}", running.log());
            return self.running.push(running);
        }
        // A relay beside it may need a moment to get as far as the page shows.
        let started = Instant::now();
        loop {
            let printed = steady(&self.run(place, &command).await.stdout);
            if shown.is_empty() || printed == shown {
                return;
            }
            assert!(!self.running.is_empty() && started.elapsed() < PATIENCE, "{place}: it prints {printed:#?}");
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// The script finds the text in the file `block`.
    async fn check(&self, place: &str, text: &str, script: &str) {
        self.shell.write("block", text);
        self.run(place, script).await;
    }

    async fn run(&self, place: &str, script: &str) -> Output {
        let output = timeout(PATIENCE, self.shell.script(&format!("{}{script}", self.exports))).await;
        let output = output.unwrap_or_else(|_| panic!("{place}: `{script}` doesn't end"));
        assert!(output.code == 0, "{place}: `{script}` fails: {}", output.stderr);
        output
    }
}

/// Each of its paragraphs is in the file, but for indentation.
fn is_excerpt(Block { place, text, .. }: &Block, path: &str) {
    let unindented = |text: &str| text.lines().map(|line| format!("\n{}", line.trim())).collect::<String>() + "\n";
    let file = unindented(&std::fs::read_to_string(format!("{ROOT}/{path}")).unwrap());
    for paragraph in text.split("\n\n") {
        assert!(file.contains(&unindented(paragraph)), "{place}: {path} doesn't have\n{paragraph}");
    }
}

fn names_real_features(Block { place, text, .. }: &Block) {
    let manifest = std::fs::read_to_string(format!("{ROOT}/crates/outpour/Cargo.toml")).unwrap();
    let [manifest, block] = [&manifest, text].map(|text| text.parse::<toml::Table>().unwrap());
    for feature in block["dependencies"]["outpour"]["features"].as_array().unwrap() {
        assert!(
            manifest["features"].get(feature.as_str().unwrap()).is_some(),
            "{place}: there is no feature {feature}"
        );
    }
}
