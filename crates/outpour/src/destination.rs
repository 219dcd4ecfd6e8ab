//! A named receiver of events, with its settings and their defaults.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;

use crate::{
    Error, Message, Outcome, Result, Retry,
    engine::{Filter, Limits, MAX_SHARDS},
    sink::Sink,
};

const MAX_CONCURRENCY: usize = 10_000;

/// Where events go, which ones, and how hard to try.
///
/// The name is its identity: the outbox remembers under it what has been delivered.
#[derive(Clone)]
#[must_use]
pub struct Destination {
    pub(crate) name: String,
    pub(crate) sink: Arc<dyn Sink>,
    pub(crate) filter: Filter,
    pub(crate) limits: Limits,
    pub(crate) shards: usize,
    pub(crate) on_dead: OnDead,
    pub(crate) timeout: Duration,
    /// `None` for the outbox's default.
    pub(crate) retry: Option<Retry>,
    pub(crate) start: Start,
}

/// Where in the log a destination begins, the first time that the outbox hears of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// With all that is retained.
    #[default]
    Oldest,
    /// With whatever commits from now on, even in a transaction that is already open.
    Now,
}

/// What a key does when one of its events becomes a dead letter.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnDead {
    /// It goes on with its next event.
    #[default]
    Continue,
    /// It waits until the dead letter is purged, or is replayed and then goes first.
    Hold,
}

impl Destination {
    /// A destination that wants every event.
    pub fn new(name: impl Into<String>, sink: impl Sink) -> Self {
        let manner = sink.manner();
        Self {
            name: name.into(),
            sink: Arc::new(sink),
            filter: Filter::default(),
            limits: Limits { concurrency: manner.concurrency, rate: None },
            shards: 1,
            on_dead: OnDead::default(),
            timeout: manner.timeout,
            retry: None,
            start: Start::default(),
        }
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many lanes it has in each outbox: one for each [shard](Destination::shards).
    pub fn lanes(&self) -> usize {
        self.shards
    }

    /// Wants only these types. In a pattern, `*` stands for any text.
    pub fn types(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.filter.types = Some(patterns.into_iter().map(Into::into).collect());
        self
    }

    /// Wants only the events of these tenants, by exact name. `*` stands for any tenant, but not for none.
    pub fn tenants(mut self, tenants: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.filter.tenants = Some(tenants.into_iter().map(Into::into).collect());
        self
    }

    /// The most events in flight: by default 64, and 1,024 for a broker.
    ///
    /// It holds across all shards and sources. Relays that share them each take their part of it, and at least one slot.
    pub fn concurrency(mut self, concurrency: usize) -> Self {
        self.limits.concurrency = concurrency;
        self
    }

    /// At most so many events in that time, evenly spaced, retries included. It is shared as the concurrency is.
    pub fn rate_limit(mut self, events: u32, per: Duration) -> Self {
        self.limits.rate = Some((events, per));
        self
    }

    /// Splits its keys into up to 64 lanes, which different relays and cores can run. Changing it keeps order and loses
    /// nothing. If relays differ, the one that was started or reloaded last decides.
    pub fn shards(self, shards: usize) -> Self {
        Self { shards, ..self }
    }

    /// Whether a key waits for its dead letter.
    pub fn on_dead(self, on_dead: OnDead) -> Self {
        Self { on_dead, ..self }
    }

    /// How long one call may take; 30 s for most sinks.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How failed events are tried again: by default [`Retry::default`], but [`Retry::best_effort`] for an outbox in memory.
    pub fn retry(self, retry: Retry) -> Self {
        Self { retry: Some(retry), ..self }
    }

    /// Where it begins, if it is new.
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Says what is wrong with settings that can't work, as starting a relay does.
    pub fn validate(&self) -> Result<()> {
        check_name(&self.name)?;
        let problem = if !(1..=MAX_CONCURRENCY).contains(&self.limits.concurrency) {
            format!("concurrency must be from 1 to {MAX_CONCURRENCY}")
        } else if !(1..=MAX_SHARDS).contains(&self.shards) {
            format!("shards must be from 1 to {MAX_SHARDS}")
        } else if self.limits.rate.is_some_and(|(events, per)| events == 0 || per.is_zero()) {
            "a rate limit must be more than zero; to stop sending, pause the destination".into()
        } else if self.timeout.is_zero() {
            "timeout must be more than zero".into()
        } else if self.filter.types.as_ref().is_some_and(|types| types.is_empty() || types.iter().any(String::is_empty))
        {
            "types must not be empty, or every event would be passed over; leave it out to get all".into()
        } else if self.filter.tenants.as_ref().is_some_and(Vec::is_empty) {
            "tenants must not be empty, or every event would be passed over; leave it out to get all".into()
        } else {
            return self.retry.as_ref().map_or(Ok(()), Retry::validate);
        };
        Err(Error::invalid(problem))
    }

    /// One call to the sink, with one outcome for each message whatever it does.
    pub(crate) async fn send(&self, batch: &[Message]) -> Vec<Outcome> {
        let sending = AssertUnwindSafe(async { self.sink.send(batch).await }).catch_unwind();
        let reason = match tokio::time::timeout(self.timeout, sending).await {
            Ok(Ok(outcomes)) if outcomes.len() == batch.len() => return outcomes,
            Ok(Ok(_)) => "the sink didn't give one answer for each message".into(),
            Ok(Err(_)) => "the sink panicked".into(),
            Err(_) => format!("timed out after {}", humantime::format_duration(self.timeout)),
        };
        vec![Outcome::Retry(reason); batch.len()]
    }
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    if (1..=255).contains(&name.len()) && name.chars().all(is_plain) && !name.starts_with('-') {
        return Ok(());
    }
    Err(Error::invalid(
        "a destination's name must be 1 to 255 letters, digits, dots, hyphens and underscores, and not start with a hyphen",
    ))
}
