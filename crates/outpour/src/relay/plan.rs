//! What a relay is to do: which outboxes, which destinations, and how long to keep events.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
    time::Duration,
};

use super::{Relay, precedent::Precedent};
use crate::{
    DeadLetter, Destination, Error, ErrorKind, Outbox, Result,
    clock::Clock,
    engine::{Filter, Gate},
};

type Hook = Arc<dyn Fn(&DeadLetter) + Send + Sync>;

/// The settings of a [`Relay`].
#[must_use]
pub struct RelayBuilder {
    origin: Origin,
    destinations: Vec<Destination>,
    retention: Option<Duration>,
    hooks: Vec<Hook>,
    pub(super) window: Option<usize>,
    pub(super) seed: u64,
}

#[derive(Clone)]
pub(super) enum Origin {
    Outbox(Outbox),
    #[cfg(feature = "sql")]
    Sources(Vec<super::Source>),
}

pub(super) struct Plan {
    pub origin: Origin,
    pub posts: BTreeMap<String, Arc<Post>>,
    pub retention: Option<Duration>,
    pub hooks: Vec<Hook>,
}

/// A destination, with what its lanes share. That outlasts a reload.
pub(super) struct Post {
    pub destination: Destination,
    pub gate: Gate,
    /// One for all its lanes, since they compare times.
    pub clock: Arc<OnceLock<Clock>>,
    pub precedent: Arc<Precedent>,
}

impl Origin {
    fn outbox(&self) -> Option<&Outbox> {
        match self {
            Self::Outbox(outbox) => Some(outbox),
            #[cfg(feature = "sql")]
            Self::Sources(_) => None,
        }
    }
}

impl Plan {
    pub fn outbox(&self) -> Option<&Outbox> {
        self.origin.outbox()
    }

    /// The destinations for an outbox, each with the filter that it has there.
    pub fn posts_for<'a>(&'a self, outbox: &'a Outbox) -> impl Iterator<Item = (&'a Arc<Post>, Filter)> {
        self.posts.values().filter_map(|post| Some((post, outbox.filter_of(&post.destination)?)))
    }
}

impl RelayBuilder {
    pub(crate) fn new(outbox: Outbox) -> Self {
        // In memory an event goes as soon as it is settled.
        let is_durable = outbox.store.is_durable();
        let builder = Self::from_origin(Origin::Outbox(outbox));
        if is_durable { builder } else { builder.retention(None) }
    }

    pub(super) fn from_origin(origin: Origin) -> Self {
        let (destinations, hooks, window) = Default::default();
        Self { origin, destinations, retention: Some(Duration::from_hours(72)), hooks, window, seed: fastrand::u64(..) }
    }

    /// Adds a destination.
    pub fn destination(mut self, destination: Destination) -> Self {
        self.destinations.push(destination);
        self
    }

    /// Has `hook` told of each dead letter that this relay makes, once it is stored. It should return quickly; a panic in it is
    /// logged and does no harm.
    pub fn on_dead_letter(mut self, hook: impl Fn(&DeadLetter) + Send + Sync + 'static) -> Self {
        self.hooks.push(Arc::new(hook));
        self
    }

    /// How long events are kept at least, from when they were recorded; 3 days by default. With `None` this relay
    /// deletes nothing. No event is deleted while a destination has yet to get it.
    pub fn retention(self, retention: impl Into<Option<Duration>>) -> Self {
        Self { retention: retention.into(), ..self }
    }

    #[cfg(test)]
    pub(crate) fn window(self, window: usize) -> Self {
        Self { window: Some(window), ..self }
    }

    /// Starts the relay on the current `tokio` runtime. From here on it outlasts any failure of database or receiver.
    ///
    /// It shares its destinations' lanes evenly with the other relays that have them.
    pub async fn start(self) -> Result<Relay> {
        let (window, seed) = (self.window, self.seed);
        Ok(Relay::new(self.into_plan(None).await?, window, seed))
    }

    /// Fails before it has changed anything that a running relay uses.
    pub(super) async fn into_plan(self, current: Option<&Plan>) -> Result<Plan> {
        let mut names = BTreeSet::new();
        for destination in &self.destinations {
            let named = |problem: &dyn std::fmt::Display| {
                Error::invalid(format!("destination {:?}: {problem}", destination.name))
            };
            destination.validate().map_err(|error| named(&error))?;
            if !names.insert(&destination.name) {
                return Err(named(&"the name is used twice"));
            }
            if self.origin.outbox().is_none() && destination.filter.tenants.is_none() {
                return Err(named(&"with several sources it must list its tenants, or [\"*\"] for all"));
            }
        }
        if let Some(outbox) = self.origin.outbox() {
            let is_served = current.and_then(Plan::outbox).is_some_and(|old| Arc::ptr_eq(&old.store, &outbox.store));
            // Here, so that missing rights are an error, and a destination that starts now gets all that follows this call.
            let registering = async {
                for destination in &self.destinations {
                    outbox.register(destination).await?;
                }
                Ok::<_, Error>(())
            };
            match is_served {
                // If the database is away, the steward adds them when it is back.
                true => drop(tokio::time::timeout(Duration::from_secs(2), registering).await),
                false => {
                    registering.await.or_else(|it| if it.kind() == ErrorKind::ReadOnly { Ok(()) } else { Err(it) })?
                }
            }
            self.destinations.iter().for_each(|destination| outbox.fallback.update(destination));
        }

        let post = |destination: Destination| {
            let (gate, clock, precedent) = match current.and_then(|plan| plan.posts.get(&destination.name)) {
                Some(post) => (post.gate.clone(), post.clock.clone(), post.precedent.clone()),
                None => (Gate::new(destination.limits), Arc::default(), Arc::default()),
            };
            gate.set_limits(destination.limits);
            (destination.name.clone(), Arc::new(Post { destination, gate, clock, precedent }))
        };
        let posts = self.destinations.into_iter().map(post).collect();
        Ok(Plan { origin: self.origin, posts, retention: self.retention, hooks: self.hooks })
    }
}
