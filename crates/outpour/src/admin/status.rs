//! How each destination is doing, summed over the sources.

use std::{collections::BTreeMap, time::Duration};

use futures_util::future::join_all;
use serde::Serialize;

use super::{
    Console,
    backlog::{EXACT_UP_TO, is_run},
    having, within,
};
use crate::{Error, Outbox, Result};

/// How long one of several sources may take.
const PATIENCE: Duration = Duration::from_secs(5);

/// Every destination that the outbox knows, by name. With several sources, each is the sum of its parts.
#[derive(Debug, Clone, Default, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Status {
    /// By name.
    pub destinations: Vec<DestinationStatus>,
    /// About how many events have ever been recorded. On a database server it counts those that rolled back too.
    pub recorded: u64,
    /// Events that wait for their time, and are pending nowhere yet. Counting stops at 100,000 in each source.
    pub scheduled: u64,
    /// The sources that are left out, since they didn't answer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unreachable: Vec<Unreachable>,
    /// Captured or adopted tables whose changes are being missed, as of at most a minute ago.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub broken_captures: Vec<BrokenCapture>,
}

/// A way in which a table's triggers no longer emit what they should.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct BrokenCapture {
    /// Its tenant, if there are sources.
    pub source: Option<String>,
    /// The table that has the triggers, or had them.
    pub table: String,
    /// What is wrong.
    pub problem: String,
    /// The command that puts it right.
    pub fix: String,
}

/// A source that didn't answer.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Unreachable {
    /// Its tenant, or its pattern.
    pub source: String,
    /// What went wrong.
    pub error: String,
}

/// One destination, as of its relays' last saves.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct DestinationStatus {
    /// Its name.
    pub name: String,
    /// Whether events are flowing.
    pub state: State,
    /// Events yet to be delivered, those being retried included.
    pub pending: u64,
    /// False if `pending` is an estimate, as it is past 100,000.
    pub exact: bool,
    /// Events that have failed and will be tried again.
    pub retrying: u64,
    /// Dead letters.
    pub dead: u64,
    /// The age of the oldest pending event.
    pub oldest_pending_seconds: Option<f64>,
    /// The latest failure, while anything is failing or dead.
    pub last_error: Option<String>,
    /// Events ever delivered, by any relay.
    pub delivered: u64,
    /// How many lanes it has in an outbox.
    pub shards: usize,
    /// How many relays can run it.
    pub relays: usize,
}

/// Whether a destination's events are flowing. Of several sources' states, the one that comes last here shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// No relay has it.
    Stopped,
    /// A relay is delivering.
    Running,
    /// Someone has paused it.
    Paused,
    /// Nothing succeeds, so the relay only probes.
    Down,
}

impl Unreachable {
    /// For a source whose outboxes couldn't even be listed.
    #[doc(hidden)]
    pub fn new(source: impl ToString, error: impl ToString) -> Self {
        Self { source: source.to_string(), error: error.to_string() }
    }
}

impl DestinationStatus {
    fn absorb(&mut self, other: Self) {
        self.state = self.state.max(other.state);
        (self.pending, self.exact) = (self.pending + other.pending, self.exact && other.exact);
        (self.retrying, self.dead) = (self.retrying + other.retrying, self.dead + other.dead);
        self.oldest_pending_seconds =
            self.oldest_pending_seconds.into_iter().chain(other.oldest_pending_seconds).reduce(f64::max);
        self.last_error = self.last_error.take().or(other.last_error);
        self.delivered += other.delivered;
        (self.shards, self.relays) = (self.shards.max(other.shards), self.relays.max(other.relays));
    }
}

impl Console {
    /// Each destination's state, backlog and last error. It fails only if no source answers.
    pub async fn status(&self) -> Result<Status> {
        if let ([outbox], []) = (&self.outboxes[..], &self.away[..]) {
            return outbox.status().await.map_err(|error| outbox.blame(error));
        }
        let asked: Vec<_> = self.outboxes.iter().map(|outbox| within(PATIENCE, outbox.status())).collect();
        let (mut all, mut by_name) =
            (Status { unreachable: self.away.clone(), ..Status::default() }, BTreeMap::<_, DestinationStatus>::new());
        for (outbox, status) in self.outboxes.iter().zip(join_all(asked).await) {
            match status {
                Err(error) => all.unreachable.push(Unreachable::new(outbox.source().unwrap_or_default(), error)),
                Ok(status) => {
                    (all.recorded, all.scheduled) = (all.recorded + status.recorded, all.scheduled + status.scheduled);
                    all.broken_captures.extend(status.broken_captures);
                    for it in status.destinations {
                        by_name.entry(it.name.clone()).and_modify(|sum| sum.absorb(it.clone())).or_insert(it);
                    }
                }
            }
        }
        if let Some(Unreachable { source, error }) =
            all.unreachable.first().filter(|_| all.unreachable.len() == self.outboxes.len() + self.away.len())
        {
            return Err(Error::database(format!("no source answers; source {source:?}: {error}")));
        }
        Ok(Status { destinations: by_name.into_values().collect(), ..all })
    }

    /// One destination's part of [`Console::status`].
    pub async fn status_of(&self, destination: &str) -> Result<DestinationStatus> {
        let mut sum: Option<DestinationStatus> = None;
        for (outbox, it) in having(&self.outboxes, destination).await? {
            let part = outbox.statuses(&outbox.store.roster().await?, &[it]).await?.destinations.remove(0);
            match &mut sum {
                Some(sum) => sum.absorb(part),
                None => sum = Some(part),
            }
        }
        sum.ok_or_else(|| Error::invalid("there is no such destination"))
    }
}

impl Outbox {
    /// Each destination's state, backlog and last error.
    pub async fn status(&self) -> Result<Status> {
        let roster = self.store.roster().await?;
        let scheduled = self.store.count_scheduled(EXACT_UP_TO).await?;
        Ok(Status {
            scheduled,
            #[cfg(feature = "sql")]
            broken_captures: self.broken_captures().await,
            ..self.statuses(&roster, &roster.destinations).await?
        })
    }

    /// The names of the destinations that no relay is running, besides these. They hold back retention.
    pub async fn stopped_destinations(&self, besides: &[&str]) -> Result<Vec<String>> {
        let roster = self.store.roster().await?;
        let known: Vec<_> = besides.iter().filter_map(|name| Some(&roster.meant_by(name)?.name)).collect();
        Ok(roster
            .destinations
            .iter()
            .filter(|it| !is_run(&roster, it) && !known.contains(&&it.name))
            .map(|it| it.name.clone())
            .collect())
    }

    /// One destination's part of [`Outbox::status`].
    pub async fn status_of(&self, destination: &str) -> Result<DestinationStatus> {
        self.console().status_of(destination).await
    }
}
