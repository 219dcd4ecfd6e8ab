//! The relay processes, their configs, and what can be done to them.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use testkit::{Process, Signal};
use tokio::time::sleep;

use crate::ledger::Tally;

const COUNT: usize = 3;
/// Less than the time that a stopping relay gives its requests.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);
/// Longer than a takeover may take.
const FREEZE: Duration = Duration::from_secs(12);
const PATIENCE: Duration = Duration::from_secs(45);
/// By then a relay that has logged something also handles signals.
const INFANCY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Config {
    database: String,
    urls: [String; 2],
    retention: &'static str,
    /// Of the second destination.
    types: &'static str,
    shards: Option<[u8; 2]>,
}

impl Config {
    pub fn new(database: String, urls: [String; 2]) -> Self {
        Self { database, urls, retention: "20s", types: "['order.*']", shards: None }
    }

    fn toml(&self) -> String {
        let Self { database, urls, retention, types, shards } = self;
        let destination = |nth: usize, name| {
            let shards = shards.map_or(String::new(), |shards| format!("shards = {}\n", shards[nth]));
            let patience = format!("timeout = '{REQUEST_TIMEOUT:?}'\nretry = {{ first = '50ms', max = '500ms' }}");
            format!("[destinations.{name}]\nurl = '{}'\n{patience}\n{shards}", urls[nth])
        };
        let (all, orders) = (destination(0, "all"), destination(1, "orders"));
        format!("database = '{database}'\nretention = '{retention}'\n{all}{orders}types = {types}\n")
    }
}

struct Relay {
    name: String,
    process: Process,
    started: Instant,
    thaws_at: Option<Instant>,
}

pub struct Relays {
    binary: PathBuf,
    directory: PathBuf,
    config: Config,
    /// A slot is empty only in the middle of a fault.
    slots: [Option<Relay>; COUNT],
    starts: u32,
    /// Relays that crashed, hung or ignored a signal.
    pub misbehaved: Tally,
}

impl Relays {
    /// Creates Outpour's tables, and returns once a relay delivers.
    pub async fn start(binary: &Path, directory: &Path, config: Config) -> Result<Self> {
        let mut migrate = tokio::process::Command::new(binary);
        migrate.args(["migrate", "--database", &config.database]).current_dir(directory).kill_on_drop(true);
        let output = migrate.output().await.with_context(|| format!("running {}", binary.display()))?;
        ensure!(output.status.success(), "migrate failed: {}", String::from_utf8_lossy(&output.stderr));

        let (binary, directory) = (binary.into(), directory.into());
        let mut relays =
            Self { binary, directory, config, slots: Default::default(), starts: 0, misbehaved: Tally::default() };
        relays.launch(0, &relays.config.clone())?;
        if !relays.expect_log(0, "delivering", 0).await? {
            bail!("the first relay doesn't deliver: {}", relays.relay(0).process.log());
        }
        relays.fill_slots()?;
        Ok(relays)
    }

    fn relay(&mut self, slot: usize) -> &mut Relay {
        self.slots[slot].as_mut().expect("a relay is running there")
    }

    fn write_config(&self, slot: usize, toml: &str) -> Result<String> {
        // Renamed into place, since a relay may be reading it.
        let (draft, name) = (self.directory.join("draft.toml"), format!("relay-{slot}.toml"));
        std::fs::write(&draft, toml)?;
        std::fs::rename(draft, self.directory.join(&name))?;
        Ok(name)
    }

    fn launch(&mut self, slot: usize, config: &Config) -> Result<()> {
        let file = self.write_config(slot, &config.toml())?;
        self.starts += 1;
        let name = format!("relay-{slot}-{:03}", self.starts);
        let log = self.directory.join(format!("{name}.log"));
        let process = Process::spawn(&self.binary, &["run", "--listen", "off", "--config", &file], &log);
        self.slots[slot] = Some(Relay { name, process, started: Instant::now(), thaws_at: None });
        Ok(())
    }

    fn fill_slots(&mut self) -> Result<()> {
        for slot in 0..COUNT {
            if self.slots[slot].is_none() {
                self.launch(slot, &self.config.clone())?;
            }
        }
        Ok(())
    }

    /// Waits a moment, then does a supervisor's work: wakes a relay whose freeze is over, and replaces one that has exited.
    pub async fn tend(&mut self) -> Result<()> {
        sleep(Duration::from_millis(20)).await;
        for slot in 0..COUNT {
            let Some(relay) = &mut self.slots[slot] else { continue };
            if relay.thaws_at.take_if(|at| *at <= Instant::now()).is_some() {
                relay.process.signal(Signal::CONT);
            }
            let Some(status) = relay.process.exit_status() else { continue };
            let log = relay.process.log();
            ensure!(status.code() != Some(2), "{} refuses its config: {log}", relay.name);
            // One that starts while the database is away may say so and give up.
            if status.code() != Some(1) || log.contains("delivering") {
                self.misbehaved.add(|| format!("{} ended by itself, with {status}", relay.name));
            }
            self.launch(slot, &self.config.clone())?;
        }
        Ok(())
    }

    async fn wait_until(&mut self, mut condition: impl FnMut(&mut Self) -> bool) -> Result<bool> {
        let started = Instant::now();
        while !condition(self) {
            if started.elapsed() > PATIENCE {
                return Ok(false);
            }
            self.tend().await?;
        }
        Ok(true)
    }

    async fn pause(&mut self, duration: Duration) -> Result<()> {
        let started = Instant::now();
        self.wait_until(|_| started.elapsed() > duration).await.map(drop)
    }

    /// Whether `text` came to be in its log more often than `before`.
    async fn expect_log(&mut self, slot: usize, text: &str, before: usize) -> Result<bool> {
        let logged = self.wait_until(|relays| relays.relay(slot).process.log().matches(text).count() > before).await?;
        if !logged {
            let name = self.relay(slot).name.clone();
            self.misbehaved.add(|| format!("{name} didn't log {text:?} within {PATIENCE:?}"));
        }
        Ok(logged)
    }

    async fn wait_until_it_listens(&mut self, slot: usize) -> Result<()> {
        let listens = |relay: &Relay| {
            relay.thaws_at.is_none() && relay.started.elapsed() > INFANCY && !relay.process.log().is_empty()
        };
        self.wait_until(|relays| listens(relays.relay(slot))).await.map(drop)
    }

    /// One that is awake and, if there is such a one, has had a lane.
    fn choose(&mut self, random: &mut Rng) -> usize {
        let mut slots: Vec<_> = (0..COUNT).collect();
        random.shuffle(&mut slots);
        let rank = |relay: &Relay| (relay.thaws_at.is_some(), !relay.process.log().contains("delivering"));
        slots.into_iter().min_by_key(|&slot| rank(self.relay(slot))).expect("there are relays")
    }

    async fn stop(&mut self, slot: usize) -> Result<()> {
        self.wait_until_it_listens(slot).await?;
        let Relay { name, mut process, .. } = self.slots[slot].take().expect("a relay is running there");
        process.signal(Signal::TERM);
        self.wait_until(|_| process.exit_status().is_some()).await?;
        match process.exit_status() {
            // With 1 it says that it couldn't reach the database to save.
            Some(status) if matches!(status.code(), Some(0 | 1)) => {}
            Some(status) => self.misbehaved.add(|| format!("{name} answered SIGTERM with {status}")),
            None => self.misbehaved.add(|| format!("{name} didn't stop within {PATIENCE:?} of SIGTERM")),
        }
        Ok(())
    }

    pub async fn stop_all(&mut self) -> Result<()> {
        for slot in 0..COUNT {
            self.stop(slot).await?;
        }
        Ok(())
    }

    async fn hang_up(&mut self, slot: usize, toml: &str, answer: &str) -> Result<()> {
        self.wait_until_it_listens(slot).await?;
        self.write_config(slot, toml)?;
        let process = &self.relay(slot).process;
        let before = process.log().matches(answer).count();
        process.signal(Signal::HUP);
        self.expect_log(slot, answer, before).await.map(drop)
    }

    pub fn kill(&mut self, random: &mut Rng) -> Result<()> {
        self.slots[self.choose(random)] = None;
        self.fill_slots()
    }

    pub async fn terminate(&mut self, random: &mut Rng) -> Result<()> {
        let slot = self.choose(random);
        self.stop(slot).await?;
        self.fill_slots()
    }

    /// Returns with the relay frozen, so that other faults strike meanwhile.
    pub async fn freeze(&mut self, random: &mut Rng) -> Result<()> {
        self.wait_until_all_are_awake().await?;
        let slot = self.choose(random);
        let relay = self.relay(slot);
        relay.process.signal(Signal::STOP);
        relay.thaws_at = Some(Instant::now() + FREEZE);
        Ok(())
    }

    pub async fn wait_until_all_are_awake(&mut self) -> Result<()> {
        self.wait_until(|relays| relays.slots.iter().flatten().all(|relay| relay.thaws_at.is_none())).await.map(drop)
    }

    /// Changes a setting of each destination, so that there is something to reload.
    pub async fn reload(&mut self, random: &mut Rng) -> Result<()> {
        let (slot, concurrency) = (self.choose(random), random.u8(32..128));
        let toml = self.config.toml().replace("timeout =", &format!("concurrency = {concurrency}\ntimeout ="));
        self.hang_up(slot, &toml, "reloaded").await
    }

    /// The bad config also has a filter that would show, if any of it took effect.
    pub async fn reload_badly(&mut self, random: &mut Rng) -> Result<()> {
        let (slot, bad) = (self.choose(random), Config { types: "['audit.*']", ..self.config.clone() });
        self.hang_up(slot, &(bad.toml() + "retires = 3\n"), "the old config stays").await
    }

    /// One relay learns of it, by a reload or a restart. The others keep their old numbers for now.
    pub async fn change_shards(&mut self, random: &mut Rng) -> Result<()> {
        self.config.shards = Some([(); 2].map(|()| [1, 2, 3, 4, 7, 16][random.usize(..6)]));
        if random.bool() { self.reload(random).await } else { self.terminate(random).await }
    }

    /// As in a rolling deploy. What the usual config wants is owed throughout, because a relay with that config is known to be
    /// running before the others start, and until they have stopped.
    pub async fn mix_configs(&mut self) -> Result<()> {
        self.stop_all().await?;
        self.launch(0, &self.config.clone())?;
        if self.expect_log(0, "delivering", 0).await? {
            let other = Config { types: "['order.created', 'refund.*']", shards: Some([2, 6]), ..self.config.clone() };
            (1..COUNT).try_for_each(|slot| self.launch(slot, &other))?;
            self.pause(Duration::from_secs(3)).await?;
            for slot in 1..COUNT {
                self.stop(slot).await?;
            }
        }
        self.fill_slots()
    }

    /// All that start or reload from now on have it, until this is done again.
    pub async fn toggle_short_retention(&mut self, random: &mut Rng) -> Result<()> {
        self.config.retention = if self.config.retention == "1s" { "20s" } else { "1s" };
        self.terminate(random).await
    }

    pub async fn fill_disk(&mut self, duration: Duration) -> Result<()> {
        self.slots.iter().flatten().for_each(|relay| relay.process.set_disk_full(true));
        self.pause(duration).await?;
        self.slots.iter().flatten().for_each(|relay| relay.process.set_disk_full(false));
        Ok(())
    }
}
