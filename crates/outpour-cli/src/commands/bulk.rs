//! `outpour replay`, `retry` and `skip`.

use outpour::admin::{Action, EventFilter, MovedOn};
use serde_json::json;

use crate::{
    Failure, Setup,
    args::{Consent, Pending, Replay},
    output::{self, counted},
};

pub const SOON: &str = "; a running relay sends them within seconds, or else the next one";

pub async fn replay(setup: &Setup, args: &Replay) -> Result<(), Failure> {
    let filter = args.events.filter();
    if filter == EventFilter::default() && !args.passed_over {
        return Err(Failure::invalid("say which events to replay: --since TIME, or another filter such as --key"));
    }
    let action = if args.passed_over { Action::ReplayPassedOver } else { Action::Replay };
    act(setup, action, &args.destination, &filter, &args.consent).await
}

pub async fn pending(setup: &Setup, action: Action, args: &Pending) -> Result<(), Failure> {
    act(setup, action, &args.name, &args.events.filter(), &args.consent).await
}

/// Follows a count of events.
pub fn about_keys(keys: &MovedOn) -> String {
    let (all, at_least) = (counted(keys.total, "key"), if keys.exact { "" } else { "at least " });
    match keys.moved_on {
        _ if keys.total == 0 => String::new(),
        0 if keys.exact => format!(" (of {all}, none has moved on since)"),
        0 => format!(" (of {all}, none is known to have moved on since)"),
        moved_on => format!(
            " (of {all}, {at_least}{} {} moved on since, and would get an old event after a newer one)",
            indicatif::HumanCount(moved_on),
            if moved_on == 1 { "has" } else { "have" },
        ),
    }
}

async fn act(
    setup: &Setup,
    action: Action,
    name: &str,
    filter: &EventFilter,
    consent: &Consent,
) -> Result<(), Failure> {
    let (verb, done, at, next) = match action {
        Action::Retry => ("retry", "retried", "at", SOON),
        Action::Skip => ("skip", "skipped", "at", "; they are dead letters now, and `outpour dead replay` sends them"),
        _ => ("replay", "replayed", "to", SOON),
    };
    let console = setup.console().await?;
    let planned = console.plan(action, name, filter).await?;
    let effect = planned.effect().await?;
    let what = |count| format!("{} {at} {name}", counted(count, "event"));
    let plan = format!("{verb} {}{}", what(effect.events), effect.keys.as_ref().map(about_keys).unwrap_or_default());
    let report = |count| json!({done: count, "keys": effect.keys, "dry_run": consent.dry_run});
    if consent.dry_run {
        return setup.summarize(&report(effect.events), format_args!("would {plan}"));
    }
    // A retry only brings forward what would happen anyway.
    if action != Action::Retry && effect.events > 0 {
        output::announce(&plan, !consent.yes && filter.id.is_none())?;
    }
    let changed = if effect.events > 0 { planned.run().await? } else { 0 };
    setup.summarize(&report(changed), format_args!("{done} {}{}", what(changed), if changed > 0 { next } else { "" }))
}
