//! One file for each command or family of them, and `deliver` and `signals` for what `publish` and `run` share.

pub mod adopt;
mod bulk;
mod cancel;
pub mod capture;
mod dead;
mod deliver;
pub mod demo;
pub mod describe;
mod destination;
mod doctor;
mod find;
mod inbox;
mod migrate;
mod publish;
mod run;
mod signals;
mod status;

use outpour::admin::Action;

use crate::{Command, Failure, Setup, args::Dead};

pub async fn run(setup: Setup, command: Command) -> Result<(), Failure> {
    let only_looks =
        matches!(command, Command::Status | Command::Trace(_) | Command::Dead(Dead::List(_) | Dead::Show { .. }));
    match command {
        Command::Publish(args) => publish::publish(&setup, args).await,
        Command::Run(args) => return run::run(setup, &args).await,
        Command::Migrate(args) => migrate::migrate(&setup, &args).await,
        Command::Inbox(args) => inbox::inbox(&setup, args).await,
        Command::Capture(args) => capture::capture(&setup, args).await,
        Command::Adopt(args) => adopt::adopt(&setup, args).await,
        Command::Status => status::status(&setup).await,
        Command::Doctor => doctor::doctor(&setup).await,
        Command::Trace(args) => find::trace(&setup, &args).await,
        Command::Tail(args) => find::tail(&setup, &args).await,
        Command::Dead(args) => dead::dead(&setup, args).await,
        Command::Replay(args) => bulk::replay(&setup, &args).await,
        Command::Retry(args) => bulk::pending(&setup, Action::Retry, &args).await,
        Command::Skip(args) => bulk::pending(&setup, Action::Skip, &args).await,
        Command::Cancel { id } => cancel::cancel(&setup, id).await,
        Command::Pause { name } => destination::pause(&setup, &name).await,
        Command::Resume { name } => destination::resume(&setup, &name).await,
        Command::Rename { old, new } => destination::rename(&setup, &old, &new).await,
        Command::Forget(args) => destination::forget(&setup, &args).await,
        Command::Demo(_) | Command::Completions { .. } | Command::Man { .. } => unreachable!("they need no setup"),
    }?;
    if only_looks { Ok(()) } else { setup.insist_on_every_source() }
}
