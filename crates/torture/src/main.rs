//! The torture run: real producers, relays, database and receivers under a seeded schedule of faults. It knows Outpour only as
//! a program and by its manual.

mod checker;
mod database;
mod event;
mod fault;
mod ledger;
mod plant;
mod producer;
mod receiver;
mod relays;
mod run;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use clap::Parser;

use crate::{database::Engine, fault::Fault, plant::Bug};

/// Runs Outpour under faults, and checks what arrives against what was committed.
#[derive(Parser)]
#[command(bin_name = "scripts/torture")]
struct Options {
    /// Decides the schedule and the transactions [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Commit at least this many events
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..=100_000_000))]
    events: u32,
    /// How many faults to inflict [default: one of each]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=10_000))]
    faults: Option<u32>,
    #[arg(long, value_enum, default_value_t = Engine::Postgres)]
    database: Engine,
    /// Inflict only these faults
    #[arg(long, value_name = "FAULT", value_delimiter = ',')]
    only: Vec<Fault>,
    /// Leave out these faults
    #[arg(long, value_name = "FAULT", value_delimiter = ',', hide_possible_values = true)]
    without: Vec<Fault>,
    /// The binary to test [default: the one beside this program]
    #[arg(long, value_name = "PATH")]
    outpour: Option<PathBuf>,
    /// Plant a bug between the relays and the checker, which must then fail the run
    #[arg(long, value_name = "KIND")]
    plant: Option<Bug>,
    /// At the end, call the missing events lost once nothing new has arrived for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    patience: u16,
}

impl Options {
    fn into_plan(self) -> Result<run::Plan> {
        let seed = self.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
        let outpour = self.outpour.unwrap_or(std::env::current_exe()?.with_file_name("outpour"));
        Ok(run::Plan {
            seed,
            events: self.events,
            schedule: fault::schedule(seed, self.faults, self.database, &self.only, &self.without)?,
            engine: self.database,
            outpour: outpour.canonicalize().with_context(|| format!("no binary at {}", outpour.display()))?,
            bug: self.plant,
            patience: Duration::from_secs(self.patience.into()),
        })
    }
}

/// Whether it passed.
async fn torture(plan: run::Plan) -> Result<bool> {
    // Kept from the start, so that a panic or Ctrl-C leaves the logs too.
    let directory = tempfile::Builder::new().prefix("outpour-torture-").tempdir()?.keep();
    let (seed, faults) = (plan.seed, plan.schedule.len());
    println!("seed {seed}: {} events and {faults} faults; logs in {}", plan.events, directory.display());
    let passed = run::run(&plan, &directory).await.unwrap_or_else(|error| {
        println!("the run broke off: {error:#}");
        false
    });
    if passed {
        std::fs::remove_dir_all(&directory)?;
        println!("passed, with seed {seed}");
    } else {
        println!("FAILED, with seed {seed}; the logs are kept in {}", directory.display());
    }
    Ok(passed)
}

#[tokio::main]
async fn main() -> ExitCode {
    match async { torture(Options::parse().into_plan()?).await }.await {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("torture: {error:#}");
            ExitCode::from(2)
        }
    }
}
