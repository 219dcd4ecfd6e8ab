//! `outpour inbox`.

use serde_json::json;

use crate::{
    Failure, Setup,
    args::Inbox,
    output::{self, counted},
};

pub async fn inbox(setup: &Setup, command: Inbox) -> Result<(), Failure> {
    let database = setup.database().await?;
    setup.open(&database).await?;
    match command {
        Inbox::Retention { duration } => {
            database.set_inbox_retention(duration).await?;
            let words = format!("inboxes remember an event for {}", humantime::format_duration(duration));
            setup.summarize(&json!({"retention_seconds": duration.as_secs_f64()}), words)
        }
        Inbox::Reset { consumer, since, consent } => {
            let mut count = database.count_inbox(&consumer, since).await?;
            let what = |count| format!("{} that {consumer:?} has handled since {since:.0}", counted(count, "event"));
            if !consent.dry_run {
                if !consent.yes && count > 0 {
                    output::confirm(&format!("forget {}", what(count)))?;
                }
                count = database.reset_inbox(&consumer, since).await?;
            }
            let words = format!("{} {}", if consent.dry_run { "would forget" } else { "forgot" }, what(count));
            setup.summarize(&json!({"consumer": consumer, "forgotten": count, "dry_run": consent.dry_run}), words)
        }
    }
}
