//! What operators ask and do. Each works through the database, with or without a running relay.
//!
//! Start from [`Outbox::console`]. The [`Console`] does what the `outpour` commands do, and its replies serialize to their JSON.

mod backlog;
mod borrow;
mod bulk;
mod dead;
mod destinations;
mod doctor;
mod filter;
mod moved_on;
mod pending;
mod released;
mod replay;
mod retrying;
mod scheduled;
mod search;
mod status;
mod tail;
mod trace;
mod walk;
mod watch;

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::time::timeout;

pub use self::{
    bulk::{Action, Effect, Planned},
    dead::{DeadDetail, DeadLetters, DeadSummary, Reason, Reasons, Selection},
    doctor::{Finding, Level, examine_destinations},
    filter::{DeadFilter, EventFilter},
    moved_on::MovedOn,
    retrying::Retrying,
    scheduled::ScheduledEvent,
    search::Search,
    status::{BrokenCapture, DestinationStatus, State, Status, Unreachable},
    tail::Tail,
    trace::{Stage, Standing, Traced},
    watch::{Progress, Until, Watch},
};
use crate::{Error, Outbox, Result, engine::DestinationInfo};

const PATIENCE: Duration = Duration::from_secs(2);

/// The operator's view of one outbox, or of the sources of many tenants as one.
#[derive(Clone)]
pub struct Console {
    /// In order of source.
    outboxes: Vec<Outbox>,
    away: Vec<Unreachable>,
}

impl Outbox {
    /// For everything that operators do.
    pub fn console(&self) -> Console {
        Console::new(vec![self.clone()])
    }

    /// The tenant whose [source](crate::Source) this is.
    pub fn source(&self) -> Option<&str> {
        self.store.tenant()
    }

    async fn destination(&self, name: &str) -> Result<DestinationInfo> {
        Ok(having(std::slice::from_ref(self), name).await?.remove(0).1)
    }

    /// An error that says which source it is about.
    fn blame(&self, error: Error) -> Error {
        match self.source() {
            Some(source) => Error::new(error.kind(), format!("source {source:?}: {error}")),
            None => error,
        }
    }
}

impl Console {
    /// For the outboxes of [sources](crate::Source).
    pub fn new(mut outboxes: Vec<Outbox>) -> Self {
        outboxes.sort_by(|a, b| a.source().cmp(&b.source()));
        Self { outboxes, away: Vec::new() }
    }

    /// Adds sources that are known to be away, for [`Console::status`] to list.
    #[must_use]
    #[doc(hidden)]
    pub fn lacking(mut self, sources: impl IntoIterator<Item = Unreachable>) -> Self {
        self.away.extend(sources);
        self
    }

    /// Leaves out the sources that don't answer within 2 s, unless none does. Without this, most actions fail if one is away.
    pub async fn reachable(mut self) -> Self {
        let asked =
            self.outboxes.iter().filter(|_| self.outboxes.len() > 1).map(|outbox| within(PATIENCE, outbox.ping()));
        let answers = join_all(asked.collect::<Vec<_>>()).await;
        if answers.iter().any(Result::is_ok) {
            for (outbox, answer) in std::mem::take(&mut self.outboxes).into_iter().zip(answers) {
                match answer {
                    Ok(()) => self.outboxes.push(outbox),
                    Err(error) => self.away.push(Unreachable::new(outbox.source().unwrap_or_default(), error)),
                }
            }
        }
        self
    }

    /// The sources that it knows to be away.
    pub fn left_out(&self) -> &[Unreachable] {
        &self.away
    }

    /// For the databases of [sources](crate::Source). It doesn't connect, so one that is away is no error yet.
    #[cfg(feature = "sql")]
    #[doc(hidden)]
    pub fn on(databases: &[crate::Database]) -> Self {
        Self::new(databases.iter().map(|database| crate::Options::default().unopened(database)).collect())
    }

    /// What a destination is called now, given that or a former name. Fails, naming those that there are, if there is none.
    #[doc(hidden)]
    pub async fn current_name(&self, destination: &str) -> Result<String> {
        Ok(having(&self.outboxes, destination).await?.remove(0).1.name)
    }

    /// Only this source, if one is named. It is an error to name one that doesn't exist.
    pub fn only(mut self, source: Option<&str>) -> Result<Self> {
        let Some(source) = source else { return Ok(self) };
        self.outboxes.retain(|outbox| outbox.source() == Some(source));
        self.away.clear();
        if self.outboxes.is_empty() { Err(Error::invalid(format!("there is no source {source:?}"))) } else { Ok(self) }
    }
}

/// A database that is too slow counts as one that has failed.
async fn within<T>(patience: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::database(format!("no answer in {} s", patience.as_secs()));
    timeout(patience, work).await.map_err(late)?
}

/// Runs `work` on all at once.
async fn on_each<'a, T, F>(outboxes: &'a [Outbox], work: impl Fn(&'a Outbox) -> F) -> Result<Vec<T>>
where
    F: Future<Output = Result<T>>,
{
    let blamed = |(outbox, work): (&'a Outbox, F)| async move { work.await.map_err(|error| outbox.blame(error)) };
    try_join_all(outboxes.iter().map(|outbox| (outbox, work(outbox))).map(blamed).collect::<Vec<_>>()).await
}

async fn every_destination(outboxes: &[Outbox]) -> Result<Vec<(&Outbox, DestinationInfo)>> {
    let rosters = on_each(outboxes, |outbox| outbox.store.roster()).await?;
    let pairs = outboxes.iter().zip(rosters);
    Ok(pairs.flat_map(|(outbox, roster)| roster.destinations.into_iter().map(move |it| (outbox, it))).collect())
}

/// The outboxes that have this destination. It is an error if none has.
async fn having<'a>(outboxes: &'a [Outbox], name: &str) -> Result<Vec<(&'a Outbox, DestinationInfo)>> {
    let rosters = on_each(outboxes, |outbox| outbox.store.roster()).await?;
    let found =
        outboxes.iter().zip(&rosters).filter_map(|(outbox, roster)| Some((outbox, roster.meant_by(name)?.clone())));
    let found: Vec<_> = found.collect();
    if found.is_empty() {
        let all = rosters.iter().flat_map(|roster| &roster.destinations).map(|it| it.name.as_str());
        let known = Vec::from_iter(all.collect::<std::collections::BTreeSet<_>>());
        let known = if known.is_empty() { "none, until a relay has run with one".into() } else { known.join(", ") };
        return Err(Error::invalid(format!("there is no destination {name:?}; this outbox has: {known}")));
    }
    Ok(found)
}
