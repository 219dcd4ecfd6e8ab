//! One run: set up, inflict the schedule while the producers work, let the relays finish, and check.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use tokio::time::{sleep, timeout};

use crate::{
    checker::{self, Allowed},
    database::{Database, Engine},
    event::Destination,
    fault::Fault,
    ledger::SharedLedger,
    plant::{Bug, Plant},
    producer::Producers,
    receiver::{Mood, Receiver},
    relays::{Config, Relays},
};

/// The most events a second that producers aim for. It leaves two cores room to catch up after a fault.
const TOP_RATE: f32 = 9000.0;
const LEAST_SECONDS_A_FAULT: f32 = 1.5;
const LEAST_PAUSE: Duration = Duration::from_millis(500);
/// A step that takes longer has hung.
const STEP_LIMIT: Duration = Duration::from_secs(180);

pub struct Plan {
    pub seed: u64,
    pub events: u32,
    pub schedule: Vec<Fault>,
    pub engine: Engine,
    pub outpour: PathBuf,
    pub bug: Option<Bug>,
    pub patience: Duration,
}

struct Run {
    ledger: SharedLedger,
    database: Arc<dyn Database>,
    receivers: [Receiver; 2],
    relays: Relays,
    timeline: File,
}

/// Prints its report, and returns whether it passed.
pub async fn run(plan: &Plan, directory: &Path) -> Result<bool> {
    let mut random = Rng::with_seed(plan.seed);
    let mut run = timeout(STEP_LIMIT, Run::set_up(plan, directory, &mut random)).await.context("setting up hung")??;

    let stretches = plan.schedule.len() as u64 + 1;
    let rate = (plan.events as f32 / (stretches as f32 * LEAST_SECONDS_A_FAULT)).min(TOP_RATE);
    let mut producers = Producers::start(&run.database, &run.ledger, rate, &mut random);
    for (&fault, nth) in plan.schedule.iter().zip(1..) {
        run.wait_for_commits((u64::from(plan.events) * nth / stretches) as u32).await?;
        let inflicted = timeout(STEP_LIMIT, run.inflict(fault, random.fork())).await;
        inflicted.with_context(|| format!("{fault} hung"))?.with_context(|| format!("during {fault}"))?;
    }
    run.relays.wait_until_all_are_awake().await?;
    run.wait_until_relays_are_current().await?;
    let mut forgotten = 0;
    loop {
        run.wait_for_commits(plan.events).await?;
        timeout(STEP_LIMIT, producers.stop()).await.context("a producer hung")?;
        let receipts = timeout(STEP_LIMIT, run.database.receipts()).await.context("reading the receipts hung")??;
        forgotten += run.ledger.lock().settle(&receipts);
        if run.ledger.lock().committed >= plan.events {
            break;
        }
        // To make up for the commits that the database lost.
        producers = Producers::start(&run.database, &run.ledger, rate, &mut random);
    }
    run.note("the producers have stopped")?;
    run.drain(plan.patience).await?;
    run.relays.stop_all().await?;
    run.note("the relays have stopped")?;
    Ok(run.report(plan, forgotten))
}

impl Run {
    async fn set_up(plan: &Plan, directory: &Path, random: &mut Rng) -> Result<Self> {
        // A copy, so that a build in the meantime changes nothing.
        let outpour = directory.join("outpour");
        std::fs::copy(&plan.outpour, &outpour)?;
        let (database, ledger) = (plan.engine.create(directory).await?, SharedLedger::new());
        let receivers = [
            Receiver::start(Destination::All, ledger.clone(), random.u64(..), plan.bug.map(Plant::new))?,
            Receiver::start(Destination::Orders, ledger.clone(), random.u64(..), None)?,
        ];
        let config = Config::new(database.url(), receivers.each_ref().map(Receiver::url));
        let relays = Relays::start(&outpour, directory, config).await?;
        Ok(Self { ledger, database, receivers, relays, timeline: File::create(directory.join("timeline.log"))? })
    }

    /// With the time of day in UTC, as the other logs have it.
    fn note(&mut self, what: impl std::fmt::Display) -> Result<()> {
        let (ledger, now) = (self.ledger.lock(), SystemTime::UNIX_EPOCH.elapsed()?.as_secs());
        let clock = format!("{:02}:{:02}:{:02}", now / 3600 % 24, now / 60 % 60, now % 60);
        let (seconds, committed, delivered) = (ledger.seconds(), ledger.committed, ledger.first_arrivals);
        let line = format!("{clock} {seconds:6.1}s {committed:>9} committed {delivered:>9} deliveries  {what}");
        drop(ledger);
        println!("{line}");
        Ok(writeln!(self.timeline, "{line}")?)
    }

    /// Until there are `total`. Even behind schedule, it lets some time and some commits come between two faults.
    async fn wait_for_commits(&mut self, total: u32) -> Result<()> {
        let mut last = (self.ledger.lock().committed, Instant::now());
        let (total, earliest) = (total.max(last.0 + 1), Instant::now() + LEAST_PAUSE);
        while last.0 < total || Instant::now() < earliest {
            self.relays.tend().await?;
            let committed = self.ledger.lock().committed;
            if committed > last.0 {
                last = (committed, Instant::now());
            }
            ensure!(last.1.elapsed() < Duration::from_secs(60), "the application couldn't commit for a minute");
        }
        Ok(())
    }

    /// Gives the relays a while to deliver an event that isn't emitted yet. A rewind can only fool one that has read that far.
    async fn wait_until_relays_are_current(&mut self) -> Result<()> {
        let (started, emitted) = (Instant::now(), self.ledger.lock().entries.len() as u32);
        while self.ledger.lock().newest_accepted.iter().all(|&newest| newest < emitted) {
            self.relays.tend().await?;
            if started.elapsed() > Duration::from_secs(12) {
                break;
            }
        }
        Ok(())
    }

    async fn inflict(&mut self, fault: Fault, mut random: Rng) -> Result<()> {
        if fault.rewinds() {
            self.wait_until_relays_are_current().await?;
        }
        self.note(fault)?;
        let (random, relays) = (&mut random, &mut self.relays);
        let (receiver, a_while) =
            (&mut self.receivers[random.usize(..2)], Duration::from_millis(random.u64(1000..3000)));
        match fault {
            Fault::Kill => relays.kill(random)?,
            Fault::Term => relays.terminate(random).await?,
            Fault::Freeze => relays.freeze(random).await?,
            Fault::Reload => relays.reload(random).await?,
            Fault::BadReload => relays.reload_badly(random).await?,
            Fault::Shards => relays.change_shards(random).await?,
            Fault::MixedConfigs => relays.mix_configs().await?,
            Fault::ShortRetention => relays.toggle_short_retention(random).await?,
            Fault::FullDisk => relays.fill_disk(a_while).await?,
            Fault::ReceiverFailing => receiver.set_mood(Mood::Failing, a_while),
            Fault::ReceiverSlow => receiver.set_mood(Mood::Slow, a_while),
            Fault::ReceiverAway => {
                receiver.go_away().await;
                sleep(a_while).await;
                receiver.listen()?;
            }
            _ => {
                let mut inflicting = self.database.inflict(fault, random);
                loop {
                    tokio::select! {
                        inflicted = &mut inflicting => break inflicted?,
                        tended = relays.tend() => tended?,
                    }
                }
            }
        }
        Ok(())
    }

    /// Until nothing is owed, or nothing new has arrived for too long.
    async fn drain(&mut self, patience: Duration) -> Result<()> {
        let mut owed = checker::missing(&self.ledger.lock());
        let (mut arrivals, mut progressed) = (self.ledger.lock().first_arrivals, Instant::now());
        let mut counted_at = arrivals;
        while owed > 0 && progressed.elapsed() < patience {
            self.relays.tend().await?;
            let ledger = self.ledger.lock();
            if ledger.first_arrivals > arrivals {
                (arrivals, progressed) = (ledger.first_arrivals, Instant::now());
            }
            // Counting holds up the receivers, so it waits until enough has arrived.
            if arrivals - counted_at >= owed as u64 {
                (owed, counted_at) = (checker::missing(&ledger), arrivals);
            }
        }
        Ok(())
    }

    fn report(&self, plan: &Plan, forgotten: usize) -> bool {
        let allowed = Allowed {
            duplicates: !plan.schedule.iter().all(|fault| fault.is_clean()),
            types_of_other_config: plan.schedule.contains(&Fault::MixedConfigs),
        };
        let (ledger, misbehaved) = (self.ledger.lock(), &self.relays.misbehaved);
        let findings = checker::check(&ledger, allowed);
        println!("\nfaults: {} in {:.0} s", plan.schedule.len(), ledger.seconds());
        println!("events: {} committed, of {} emitted", ledger.committed, ledger.entries.len());
        println!(
            "transactions: {}, of which the database acknowledged and then lost {forgotten}",
            ledger.transactions.len()
        );
        println!("requests: {}", ledger.requests);
        println!("{findings}relays that misbehaved: {}", misbehaved.count);
        misbehaved.examples.iter().for_each(|example| println!("    {example}"));
        findings.pass() && misbehaved.count == 0
    }
}
