//! `outpour run`: the relay.

use std::time::Duration;

use indicatif::ProgressBar;
use outpour::{
    Database, Destination, ErrorKind, Outbox, Relay, RelayBuilder, Start,
    admin::{Console, Until, Watch},
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    deliver::{Delivering, End, Goal, verdict},
    signals::Signals,
    status::holds_back_retention,
};
use crate::{
    Failure, Setup,
    args::Run,
    output::counted,
    server::{self, Listen, Server},
};

const RELOAD_PATIENCE: Duration = Duration::from_secs(10);

/// What the config amounts to.
struct Served {
    setup: Setup,
    destinations: Vec<Destination>,
    /// `None` with sources, which the relay opens as it can.
    outbox: Option<Outbox>,
}

pub async fn run(setup: Setup, args: &Run) -> Result<(), Failure> {
    let mut signals = Signals::listen(!args.until_idle)?;
    let destinations = destinations(&setup, args)?;
    setup.insist_on_a_database()?;
    let listener = server::bind(listen(&setup, args)?, &setup.config.tokens)?;
    let outbox = match setup.single() {
        Some(database) => tokio::select! {
            outbox = open_when_writable(&setup, database, args.until_idle) => Some(outbox?),
            () = signals.stop() => return Ok(()),
        },
        None => None,
    };
    let mut served = Served { setup, destinations, outbox };
    served.announce().await?;

    let bar = ProgressBar::hidden();
    let mut goal = None;
    if args.until_idle {
        goal = Some(Goal { watch: served.watch().await?, wait: args.delivery.wait, bar: &bar });
    }
    let server = listener.map(|listener| Server::new(listener, served.setup.config.tokens)).transpose()?;
    let relay = served.settings().await?.start().await?;
    let server = server.map(|server| server.start(relay.outboxes()));
    let mut delivering = Delivering::new(relay, server, signals, goal);
    let end = loop {
        if let Some(end) = delivering.go_on(&served.setup).await {
            break end;
        }
        let reloading =
            timeout(RELOAD_PATIENCE, served.reload(args, &mut delivering.relay, delivering.server.as_ref()));
        let reloaded = tokio::select! {
            reloaded = reloading => reloaded.unwrap_or_else(|_| Err(Failure::failed("its database didn't answer"))),
            () = delivering.signals.stop() => break End::Signalled,
        };
        match reloaded {
            Ok(()) => tracing::info!("reloaded the config"),
            Err(failure) => tracing::error!("can't reload, so the old config stays: {}", failure.message),
        }
    };

    let (end, progress) = delivering.stop(end).await?;
    match args.until_idle {
        false if end == End::Signalled => return Ok(()),
        false => {}
        true => served.setup.summarize(
            &json!({"delivered": progress.delivered, "dead": progress.dead}),
            format_args!("delivered {}", counted(progress.delivered, "event")),
        )?,
    }
    verdict(&end, &progress, "this command again")
}

fn destinations(setup: &Setup, args: &Run) -> Result<Vec<Destination>, Failure> {
    let has_sources = setup.single().is_none();
    match setup.destination(&args.delivery, Start::Oldest)? {
        Some(to) if has_sources && !setup.config.destinations.iter().any(|it| it.name() == to.name()) => {
            let tenant =
                setup.source().ok_or_else(|| Failure::invalid("with sources, --to URL needs --source NAME"))?;
            Ok(vec![to.tenants([tenant])])
        }
        Some(to) => Ok(vec![to]),
        None if !has_sources && !setup.config.sources.is_empty() => {
            Err(Failure::invalid("the config has sources; leave out --database, and unset OUTPOUR_DATABASE"))
        }
        None if setup.config.destinations.is_empty() => Err(Failure::invalid(
            "there is nowhere to deliver to; use --to URL, or add [destinations.NAME] to outpour.toml",
        )),
        None => Ok(setup.config.destinations.clone()),
    }
}

/// A replica may be promoted, and the tables be made or upgraded then.
async fn open_when_writable(setup: &Setup, database: &Database, is_in_a_hurry: bool) -> outpour::Result<Outbox> {
    let mut told = false;
    loop {
        match setup.migrate_and_open(database).await {
            Err(error) if error.kind() == ErrorKind::ReadOnly && !is_in_a_hurry => {
                if !std::mem::replace(&mut told, true) {
                    tracing::warn!("can't migrate, and will keep trying: {error}");
                }
                sleep(Duration::from_secs(1)).await;
            }
            opened => return opened,
        }
    }
}

impl Served {
    async fn settings(&self) -> Result<RelayBuilder, Failure> {
        let mut relay = match &self.outbox {
            Some(outbox) => outbox.relay(),
            None => Relay::for_sources(self.setup.sources().await?),
        };
        if let Some(retention) = self.setup.config.retention {
            relay = relay.retention(retention);
        }
        Ok(self.destinations.iter().cloned().fold(relay, RelayBuilder::destination))
    }

    async fn announce(&self) -> Result<(), Failure> {
        let (Some(database), Some(outbox)) = (self.setup.single(), &self.outbox) else {
            tracing::info!("database: {} in the config", counted(self.setup.config.sources.len() as u64, "source"));
            return Ok(());
        };
        tracing::info!("database: {database}");
        let names: Vec<_> = self.destinations.iter().map(Destination::name).collect();
        for stopped in outbox.stopped_destinations(&names).await? {
            tracing::warn!("{}", holds_back_retention(&stopped));
        }
        Ok(())
    }

    /// It waits for every source, so each must be there.
    async fn watch(&self) -> Result<Watch, Failure> {
        let mut outboxes = Vec::from_iter(self.outbox.clone());
        for database in self.setup.databases().await?.iter().filter(|_| self.outbox.is_none()) {
            outboxes.push(self.setup.migrate_and_open(database).await?);
        }
        let mut names = Vec::new();
        for destination in &self.destinations {
            for outbox in outboxes.iter().filter(|outbox| outbox.is_for(destination)) {
                outbox.register(destination).await?;
                names.push(destination.name());
            }
        }
        names.dedup();
        Ok(Console::new(outboxes).watch(&names, Until::Idle).await?)
    }

    async fn reload(&mut self, args: &Run, relay: &mut Relay, server: Option<&server::Running>) -> Result<(), Failure> {
        let setup = self.setup.reloaded()?;
        let destinations = destinations(&setup, args)?;
        setup.insist_on_a_database()?;
        server.map_or(Ok(()), |server| server.allows(&setup.config.tokens))?;
        let outbox = match setup.single() {
            database if database == self.setup.single() => self.outbox.clone(),
            Some(database) => Some(setup.migrate_and_open(database).await?),
            None => None,
        };
        let new = Self { setup, destinations, outbox };
        relay.reload(new.settings().await?).await?;
        server.inspect(|server| server.set_tokens(new.setup.config.tokens));
        if listen(&new.setup, args)? != listen(&self.setup, args)? {
            tracing::warn!("a new `listen` takes a restart");
        }
        *self = new;
        Ok(())
    }
}

/// `None` if nobody has chosen. A passing `--until-idle` leaves the usual address to the relay that stays.
fn listen(setup: &Setup, args: &Run) -> Result<Option<Listen>, Failure> {
    match (args.listen, std::env::var("OUTPOUR_LISTEN").ok().filter(|text| !text.is_empty())) {
        (Some(listen), _) => Ok(Some(listen)),
        (None, _) if args.until_idle => Ok(Some(Listen::Off)),
        (None, Some(text)) => {
            text.parse().map(Some).map_err(|problem| Failure::invalid(format!("OUTPOUR_LISTEN {problem}")))
        }
        (None, None) => Ok(setup.config.listen),
    }
}
