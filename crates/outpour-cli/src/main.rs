//! The `outpour` command. It parses, calls the library, and renders.

mod args;
mod commands;
mod config;
mod dead_letters;
mod failure;
mod input;
mod logs;
mod output;
mod server;
mod setup;
mod values;

use std::process::ExitCode;

use args::{Args, Command};
use config::Config;
use failure::Failure;
use outpour::Destination;
use setup::Setup;
use tokio::runtime::Builder;

/// Each takes memory of its own, and so many send more than one database can serve.
const MOST_THREADS: usize = 16;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match Args::read().and_then(start) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

fn start(args: Args) -> Result<(), Failure> {
    let usual = if matches!(args.command, Command::Run(_)) { tracing::Level::INFO } else { tracing::Level::WARN };
    // The demo fails deliveries on purpose, and logging those would bury its address.
    if args.common.log.is_some() || !matches!(args.command, Command::Demo(_)) {
        logs::start(args.common.log.unwrap_or(usual), args.common.log_format);
    }

    match args.command {
        Command::Demo(demo) => on_threads(1, commands::demo::demo(&demo)),
        Command::Completions { shell } => commands::describe::completions(shell),
        Command::Man { directory } => commands::describe::man(&directory),
        command => {
            let setup = Setup::new(args.common)?;
            let threads = if matches!(command, Command::Run(_)) { relay_threads(&setup.config) } else { 1 };
            on_threads(threads, commands::run(setup, command))
        }
    }
}

/// A lane is one task, so a thread more than there are lanes would only hand it back and forth.
fn relay_threads(config: &Config) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let lanes: usize = config.destinations.iter().map(Destination::lanes).sum();
    if config.sources.is_empty() { lanes } else { cores }.clamp(1, cores.min(MOST_THREADS))
}

fn on_threads(threads: usize, work: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let mut builder = if threads > 1 { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    let runtime = builder.worker_threads(threads).enable_all().build();
    let runtime = runtime.map_err(|error| Failure::failed(format!("can't start: {error}")))?;
    let result = runtime.block_on(work);
    // A write to a stalled pipe, or a wait for SQLite's lock, must not keep the process alive.
    runtime.shutdown_background();
    result
}

/// For the parsers' tests: up to `most` of these pieces, in any order.
#[cfg(test)]
fn jumble(random: &mut fastrand::Rng, pieces: &[&str], most: usize) -> String {
    (0..random.usize(..=most)).filter_map(|_| random.choice(pieces).copied()).collect()
}
