//! Looks for what is wrong with an outbox and its destinations, and says how to put it right.

use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;
use tokio::time::timeout;

use super::{DestinationStatus, State};
use crate::{Destination, Outbox, Result};

const PATIENCE: Duration = Duration::from_secs(10);
const LONG_WAIT_SECONDS: f64 = 600.0;

/// Something that was checked.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// How bad it is.
    pub level: Level,
    /// What was checked.
    pub about: String,
    /// What was found.
    pub message: String,
    /// What to do, unless all is well.
    pub fix: Option<String>,
}

/// How bad a [`Finding`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Level {
    /// All is well.
    Ok,
    /// Events flow, but someone should look.
    Warning,
    /// Events don't flow, or may be lost.
    Problem,
}

impl Finding {
    /// That all is well.
    #[doc(hidden)]
    pub fn ok(about: impl ToString, message: impl ToString) -> Self {
        Self { level: Level::Ok, about: about.to_string(), message: message.to_string(), fix: None }
    }

    /// That something is not.
    #[doc(hidden)]
    pub fn new(level: Level, about: impl ToString, message: impl ToString, fix: impl ToString) -> Self {
        Self { level, fix: Some(fix.to_string()), ..Self::ok(about, message) }
    }
}

impl Destination {
    /// Connects and logs in, but sends no event.
    pub async fn examine(&self) -> Finding {
        let about = format!("destination {}", self.name);
        match timeout(PATIENCE, self.sink.check()).await.unwrap_or_else(|_| Err("no answer in 10 s".into())) {
            Ok(()) => Finding::ok(about, "can be reached"),
            Err(reason) => Finding::new(
                Level::Problem,
                about,
                format!("can't be reached from here: {reason}"),
                "check its url, login and ca_file, and that it is running; its events wait meanwhile",
            ),
        }
    }
}

#[cfg(feature = "sql")]
impl crate::Database {
    /// Checks the tables, the rights, the server's settings, old transactions, bloat, and how each destination is doing.
    /// It changes nothing.
    pub async fn examine(&self) -> Vec<Finding> {
        let examining = async {
            self.ready(false).await?;
            let mut findings = self.checks().await?;
            findings.extend(self.captures().await?.iter().flat_map(crate::capture::Installed::findings));
            // Without its rights there is no more to be seen.
            match crate::Options::default().unopened(self).examine().await {
                Err(error) if findings.iter().all(|it| it.level < Level::Problem) => return Err(error),
                found => findings.extend(found.unwrap_or_default()),
            }
            Ok(findings)
        };
        let error = match timeout(3 * PATIENCE, examining).await {
            Ok(Ok(findings)) => return findings,
            Ok(Err(error)) => error,
            Err(_) => crate::Error::database(format!("database {self}: no answer in 30 s")),
        };
        let fix = match error.kind() {
            crate::ErrorKind::Schema => "run `outpour migrate` with the newest outpour, as the database's owner",
            _ => "check the database's address, password and rights, and that it is running",
        };
        vec![Finding::new(Level::Problem, "database", error, fix)]
    }
}

impl Outbox {
    #[cfg_attr(not(feature = "sql"), expect(dead_code))]
    async fn examine(&self) -> Result<Vec<Finding>> {
        let destinations = self.status().await?.destinations;
        if destinations.is_empty() {
            let message = "there are none yet, so events pile up";
            return Ok(vec![Finding::new(Level::Warning, "destinations", message, "start `outpour run`")]);
        }
        Ok(destinations.iter().flat_map(|it| delivery(it, self.source())).collect())
    }
}

/// [`Destination::examine`], for all at once.
#[doc(hidden)]
pub async fn examine_destinations(destinations: &[Destination]) -> Vec<Finding> {
    join_all(destinations.iter().map(Destination::examine)).await
}

fn delivery(it: &DestinationStatus, source: Option<&str>) -> Vec<Finding> {
    let source = source.map(|tenant| format!(" --source {tenant}")).unwrap_or_default();
    let DestinationStatus { name, pending, retrying, dead, .. } = it;
    let (about, error) = (format!("delivery to {name}"), it.last_error.as_deref().unwrap_or("none"));
    let found = |level, message: String, fix: String| Finding::new(level, &about, message, fix);
    let waited = it.oldest_pending_seconds.filter(|&seconds| seconds > LONG_WAIT_SECONDS);
    let state = match (it.state, waited) {
        (State::Down, _) => found(
            Level::Problem,
            format!("it is down, with {pending} pending; last error: {error}"),
            "mend the receiver; delivery then goes on by itself".into(),
        ),
        (State::Stopped, _) => found(
            Level::Warning,
            format!("no relay is running it, so it holds back retention; {pending} pending"),
            format!("start `outpour run`, or if it is gone for good: outpour forget {name}{source}"),
        ),
        (State::Paused, _) => found(
            Level::Warning,
            format!("it is paused, with {pending} pending"),
            format!("outpour resume {name}{source}"),
        ),
        (_, Some(seconds)) => found(
            Level::Warning,
            format!(
                "an event has waited {:.0} minutes; {pending} pending, {retrying} retrying; last error: {error}",
                seconds / 60.0
            ),
            format!(
                "see why with `outpour trace --until 10m --destination {name}{source}`; then `retry` or `skip`, or raise its concurrency"
            ),
        ),
        _ => Finding::ok(&about, format!("running, with {pending} pending")),
    };
    let letters = (*dead > 0).then(|| {
        let fix = format!(
            "see why with `outpour dead list --destination {name}{source}`; then `dead replay` or `dead purge`"
        );
        found(Level::Warning, format!("dead letters: {dead}"), fix)
    });
    [state].into_iter().chain(letters).collect()
}
