//! `outpour status`.

use std::time::Duration;

use indicatif::HumanCount;
use outpour::admin::{DestinationStatus, State};

use crate::{Failure, Setup, output, setup::note_left_out};

pub async fn status(setup: &Setup) -> Result<(), Failure> {
    let console = setup.console().await?;
    let status = console.status().await?;
    if setup.json {
        output::print_json(&status)?;
    } else if status.destinations.is_empty() {
        output::print("There are no destinations yet. Events wait until `outpour run` brings one.\n")?;
    } else {
        let heading = ["DESTINATION", "STATE", "PENDING", "RETRYING", "DEAD", "OLDEST", "LAST ERROR"].map(String::from);
        output::print(output::table([heading].into_iter().chain(status.destinations.iter().map(row))))?;
    }
    if status.scheduled > 0 && !setup.json {
        output::print(format_args!("Scheduled for later: {}\n", HumanCount(status.scheduled)))?;
    }
    note_left_out(&status.unreachable[console.left_out().len()..]);
    for it in &status.broken_captures {
        let source = it.source.as_ref().map(|tenant| format!(" --source {tenant}")).unwrap_or_default();
        output::note(output::as_text(&format!(
            "a capture is broken: {}: {}; run: {}{source}",
            it.table, it.problem, it.fix
        )));
    }
    for stopped in status.destinations.iter().filter(|destination| destination.state == State::Stopped) {
        output::note(holds_back_retention(&stopped.name));
    }
    Ok(())
}

pub fn holds_back_retention(name: &str) -> String {
    format!(
        "no relay is running {name}, so events are kept for it past the retention; if it is gone for good: outpour forget {name}"
    )
}

fn row(destination: &DestinationStatus) -> [String; 7] {
    let age = |seconds: f64| humantime::format_duration(Duration::from_secs(seconds as u64)).to_string();
    [
        destination.name.clone(),
        format!("{:?}", destination.state).to_lowercase(),
        format!("{}{}", if destination.exact { "" } else { "~" }, HumanCount(destination.pending)),
        HumanCount(destination.retrying).to_string(),
        HumanCount(destination.dead).to_string(),
        destination.oldest_pending_seconds.map_or("-".into(), age),
        destination.last_error.clone().unwrap_or("-".into()),
    ]
}
