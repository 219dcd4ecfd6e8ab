//! The `outpour` command. It parses, calls the library, and renders.

mod args;
mod commands;
mod config;
mod failure;
mod input;
mod output;
mod setup;

use std::process::ExitCode;

use args::{Args, Command};
use failure::Failure;
use setup::Setup;
use tracing_subscriber::{filter::Targets, prelude::*};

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
    // Only our own: the brokers' clients log a line for each failed message, and know nothing of our secrets.
    let ours = Targets::new().with_target("outpour", args.common.log.unwrap_or(usual));
    let lines =
        tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false).with_writer(std::io::stderr);
    tracing_subscriber::registry().with(ours).with(lines).init();

    // One thread: a lane is one task, and handing it between threads costs more than a second core gives.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Failure::failed(format!("can't start: {error}")))?;
    let result = runtime.block_on(commands::run(Setup::new(&args.common)?, args.command));
    // A write to a stalled pipe, or a wait for SQLite's lock, must not keep the process alive.
    runtime.shutdown_background();
    result
}
