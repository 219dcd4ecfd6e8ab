//! One file for each command, and `deliver` for what `publish` and `run` share.

mod dead;
mod deliver;
mod forget;
mod inbox;
mod migrate;
mod publish;
mod run;
mod status;

use crate::{Command, Failure, Setup};

pub async fn run(setup: Setup, command: Command) -> Result<(), Failure> {
    match command {
        Command::Publish(args) => publish::publish(&setup, args).await,
        Command::Run(args) => run::run(&setup, &args).await,
        Command::Migrate(args) => migrate::migrate(&setup, &args).await,
        Command::Inbox(args) => inbox::inbox(&setup, args).await,
        Command::Status => status::status(&setup).await,
        Command::Dead(args) => dead::dead(&setup, args).await,
        Command::Forget(args) => forget::forget(&setup, &args).await,
    }
}
