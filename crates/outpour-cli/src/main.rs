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
use failure::Failure;
use setup::Setup;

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

    // One thread: a lane is one task, and handing it between threads costs more than a second core gives.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Failure::failed(format!("can't start: {error}")))?;
    let result = match args.command {
        Command::Demo(demo) => runtime.block_on(commands::demo::demo(&demo)),
        Command::Completions { shell } => commands::describe::completions(shell),
        Command::Man { directory } => commands::describe::man(&directory),
        command => runtime.block_on(commands::run(Setup::new(args.common)?, command)),
    };
    // A write to a stalled pipe, or a wait for SQLite's lock, must not keep the process alive.
    runtime.shutdown_background();
    result
}

/// For the parsers' tests: up to `most` of these pieces, in any order.
#[cfg(test)]
fn jumble(random: &mut fastrand::Rng, pieces: &[&str], most: usize) -> String {
    (0..random.usize(..=most)).filter_map(|_| random.choice(pieces).copied()).collect()
}
