//! `outpour forget`.

use serde_json::json;

use crate::{
    Failure, Setup,
    args::Forget,
    output::{self, counted},
};

pub async fn forget(setup: &Setup, Forget { name, consent }: &Forget) -> Result<(), Failure> {
    let outbox = setup.open().await?;
    let status = outbox.status_of(name).await?;
    let what = format!(
        "{name}, with {} and {}",
        counted(status.pending, "pending event"),
        counted(status.dead, "dead letter")
    );
    if !consent.dry_run {
        if !consent.yes && status.pending + status.dead > 0 {
            output::confirm(&format!("forget {what}"))?;
        }
        outbox.forget(name).await?;
    }
    let report =
        json!({"destination": name, "pending": status.pending, "dead": status.dead, "dry_run": consent.dry_run});
    setup.summarize(&report, format_args!("{} {what}", if consent.dry_run { "would forget" } else { "forgot" }))
}
