//! Keeps an eye on captures, so that one which has stopped emitting is noticed without anyone asking.

use std::{
    collections::BTreeSet,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use tokio::time::{Instant, sleep, sleep_until};

use super::{Drift, Installed, install::Installer};
use crate::{
    Outbox, Result,
    admin::{BrokenCapture, Level},
};

/// A look takes a few queries for each capture.
const PAUSE_FOR_EACH: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

/// The latest look, which the relay and every status share until it is stale.
#[derive(Default)]
pub(crate) struct Latest(Mutex<Option<Look>>);

#[derive(Clone)]
struct Look {
    captures: Vec<Installed>,
    stale_at: Instant,
}

impl Look {
    fn drift(&self) -> impl Iterator<Item = (&str, &Drift)> {
        self.captures.iter().flat_map(|it| it.drift.iter().map(|drift| (&*it.table, drift)))
    }
}

impl Outbox {
    async fn look_at_captures(&self) -> Result<Look> {
        let latest = || self.captures.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(look) = latest().clone().filter(|look| look.stale_at > Instant::now()) {
            return Ok(look);
        }
        let captures = match &self.target {
            Some(target) => Installer::new(&target.store, target.backend)?.list().await?,
            None => Vec::new(),
        };
        let pause = if captures.is_empty() { LONGEST_PAUSE } else { PAUSE_FOR_EACH * captures.len() as u32 };
        let look = Look { captures, stale_at: Instant::now() + pause.min(LONGEST_PAUSE) };
        Ok(latest().insert(look).clone())
    }

    /// None if the catalog can't be read, which the relay logs. The rest of a status is still worth having.
    pub(crate) async fn broken_captures(&self) -> Vec<BrokenCapture> {
        let Ok(look) = self.look_at_captures().await else { return Vec::new() };
        let broken = |(table, drift): (&str, &Drift)| BrokenCapture {
            source: self.source().map(String::from),
            table: table.into(),
            problem: drift.problem.clone(),
            fix: drift.fix.clone(),
        };
        look.drift().filter(|(_, drift)| drift.level == Level::Problem).map(broken).collect()
    }

    /// Logs each drift once, when it appears. Never returns.
    pub(crate) async fn watch_captures(&self) {
        let (mut told, tenant) = (BTreeSet::new(), self.source());
        loop {
            let look = match self.look_at_captures().await {
                Ok(look) => look,
                Err(error) => {
                    tracing::warn!(tenant, "can't check the captures, and will try again in a minute: {error}");
                    sleep(LONGEST_PAUSE).await;
                    continue;
                }
            };
            let before = std::mem::take(&mut told);
            for (table, drift) in look.drift() {
                // A name may have a line break in it.
                let line = format!("{table}: {drift}").replace(char::is_control, " ");
                match drift.level {
                    _ if before.contains(&line) => {}
                    Level::Problem => tracing::error!(tenant, "a capture is broken: {line}"),
                    _ => tracing::warn!(tenant, "a capture has drifted: {line}"),
                }
                told.insert(line);
            }
            sleep_until(look.stale_at).await;
        }
    }
}
