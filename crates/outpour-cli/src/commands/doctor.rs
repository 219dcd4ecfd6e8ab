//! `outpour doctor`.

use outpour::admin::{Finding, Level, examine_destinations};
use serde_json::json;

use crate::{
    Failure, Setup,
    output::{self, as_text, counted},
};

pub async fn doctor(setup: &Setup) -> Result<(), Failure> {
    // A config that is wrong has been refused already, with its line.
    let destinations = &setup.config.destinations;
    let mut findings =
        vec![Finding::ok("config", format!("valid, with {}", counted(destinations.len() as u64, "destination")))];
    setup.insist_on_a_database()?;
    let databases = setup.databases().await.unwrap_or_else(|failure| {
        findings.push(Finding::new(Level::Problem, "sources", failure.message, "check that source's database"));
        Vec::new()
    });
    for database in &databases {
        output::note(format_args!("database: {database}"));
        let mut found = database.examine().await;
        if let Some(tenant) = database.tenant() {
            found.retain(|finding| finding.level > Level::Ok || databases.len() == 1);
            found.iter_mut().for_each(|finding| finding.about = format!("source {tenant}: {}", finding.about));
        }
        findings.extend(found);
    }
    findings.extend(examine_destinations(destinations).await);

    if setup.json {
        output::print_json(&json!({"findings": findings}))?;
    } else {
        output::print(findings.iter().map(describe).collect::<String>())?;
    }
    match findings.iter().filter(|finding| finding.level == Level::Problem).count() {
        0 => Ok(()),
        problems => Err(Failure::failed(format!("found {}", counted(problems as u64, "problem")))),
    }
}

fn describe(Finding { level, about, message, fix, .. }: &Finding) -> String {
    let (level, fix) =
        (format!("{level:?}").to_lowercase(), fix.as_ref().map(|fix| format!("{:9}fix: {}\n", "", as_text(fix))));
    format!("{level:9}{}: {}\n{}", as_text(about), as_text(message), fix.unwrap_or_default())
}
