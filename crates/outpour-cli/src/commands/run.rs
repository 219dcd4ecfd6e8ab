//! `outpour run`: the relay.

use indicatif::ProgressBar;
use outpour::{Destination, Start, admin::Until};
use serde_json::json;

use super::{
    deliver::{End, Goal, deliver, verdict},
    status::holds_back_retention,
};
use crate::{
    Failure, Setup,
    args::Run,
    output::counted,
    server::{self, Listen, Server},
};

pub async fn run(setup: &Setup, args: &Run) -> Result<(), Failure> {
    let destinations = setup
        .destination(&args.delivery, Start::Oldest)?
        .map_or_else(|| setup.config.destinations.clone(), |to| vec![to]);
    if destinations.is_empty() {
        return Err(Failure::invalid(
            "there is nowhere to deliver to; use --to URL, or add [destinations.NAME] to outpour.toml",
        ));
    }
    setup.insist_on_a_database()?;
    let listener = server::bind(listen(setup, args)?, &setup.config.tokens)?;
    let outbox = setup.migrate_and_open().await?;
    tracing::info!("database: {}", setup.database);

    let mut relay = outbox.relay();
    if let Some(retention) = setup.config.retention {
        relay = relay.retention(retention);
    }
    for destination in &destinations {
        outbox.register(destination).await?;
        relay = relay.destination(destination.clone());
    }
    let names: Vec<_> = destinations.iter().map(Destination::name).collect();
    for stopped in outbox.stopped_destinations().await?.iter().filter(|name| !names.contains(&name.as_str())) {
        tracing::warn!("{}", holds_back_retention(stopped));
    }

    let bar = ProgressBar::hidden();
    let mut goal = None;
    if args.until_idle {
        goal = Some(Goal { watch: outbox.watch(&names, Until::Idle).await?, wait: args.delivery.wait, bar: &bar });
    }
    let server = listener.map(|listener| Server::new(listener, outbox.clone(), setup.config.tokens));
    let (end, progress) = deliver(setup, relay, server, goal).await?;
    match args.until_idle {
        false if end == End::Signalled => return Ok(()),
        false => {}
        true => setup.summarize(
            &json!({"delivered": progress.delivered, "dead": progress.dead}),
            format_args!("delivered {}", counted(progress.delivered, "event")),
        )?,
    }
    verdict(&end, &progress, "this command again")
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
