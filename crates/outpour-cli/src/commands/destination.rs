//! `outpour pause`, `resume`, `rename` and `forget`.

use serde_json::json;

use crate::{
    Failure, Setup,
    args::Forget,
    output::{self, counted},
};

pub async fn pause(setup: &Setup, name: &str) -> Result<(), Failure> {
    setup.console().await?.pause(name).await?;
    let words =
        format_args!("paused {name}; relays stop within seconds, and its events wait for `outpour resume {name}`");
    setup.summarize(&json!({"destination": name, "paused": true}), words)
}

pub async fn resume(setup: &Setup, name: &str) -> Result<(), Failure> {
    setup.console().await?.resume(name).await?;
    setup.summarize(&json!({"destination": name, "paused": false}), format_args!("resumed {name}"))
}

pub async fn rename(setup: &Setup, old: &str, new: &str) -> Result<(), Failure> {
    setup.console().await?.rename(old, new).await?;
    let words =
        format_args!("renamed {old} to {new}; relays go on under the old name until you change it in their config");
    setup.summarize(&json!({"destination": new, "formerly": old}), words)
}

pub async fn forget(setup: &Setup, Forget { name, consent }: &Forget) -> Result<(), Failure> {
    let console = setup.console().await?;
    let status = console.status_of(name).await?;
    if status.name != *name {
        if !consent.dry_run {
            console.forget(name).await?;
        }
        let words = format_args!(
            "{} that {} was once {name}",
            if consent.dry_run { "would forget" } else { "forgot" },
            status.name
        );
        return setup
            .summarize(&json!({"destination": status.name, "formerly": name, "dry_run": consent.dry_run}), words);
    }
    let what = format!(
        "{name}, with {} and {}",
        counted(status.pending, "pending event"),
        counted(status.dead, "dead letter")
    );
    if !consent.dry_run {
        if !consent.yes && status.pending + status.dead > 0 {
            output::confirm(&format!("forget {what}"))?;
        }
        console.forget(name).await?;
    }
    let report =
        json!({"destination": name, "pending": status.pending, "dead": status.dead, "dry_run": consent.dry_run});
    setup.summarize(&report, format_args!("{} {what}", if consent.dry_run { "would forget" } else { "forgot" }))
}
