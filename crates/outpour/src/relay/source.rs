//! The outboxes of many tenants, and finding them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures_util::{FutureExt, future::join_all};
use tokio::{sync::Notify, time::sleep};

use super::{Outboxes, RelayBuilder, dispatcher::Found, plan::Origin};
use crate::{
    Database, Error, Options, Relay, Result, admin::Unreachable, engine::Filter, event::label, persist::persist,
};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// The outbox of one tenant, or a pattern for the schemas of many. See [`Relay::for_sources`].
#[derive(Debug, Clone)]
#[must_use]
pub struct Source {
    database: Database,
    pattern: Option<String>,
    migrate: bool,
}

impl Source {
    /// Every event in this outbox is delivered as `tenant`'s, whatever tenant it was recorded with.
    pub fn new(tenant: &str, database: &Database) -> Result<Self> {
        label("tenant", tenant)?;
        Ok(Self { database: database.of_tenant(tenant), pattern: None, migrate: true })
    }

    /// Every outbox in a PostgreSQL schema that fits the pattern, as it appears. The pattern has one `*`, and what that
    /// stands for is the tenant: `*_outpour` finds the tenant `acme` in `acme_outpour`. They share the database's connections.
    pub fn schemas(pattern: &str, database: &Database) -> Result<Self> {
        if pattern.matches('*').count() != 1 {
            return Err(Error::invalid("a pattern for schemas needs exactly one *, which stands for the tenant"));
        }
        database.clone().schema(&pattern.replace('*', "x"))?;
        Ok(Self { database: database.clone(), pattern: Some(pattern.into()), migrate: true })
    }

    /// Whether a relay creates and upgrades the tables, as it does by default.
    pub fn migrate(self, migrate: bool) -> Self {
        Self { migrate, ..self }
    }

    /// Its tenant, or its pattern.
    pub fn name(&self) -> &str {
        self.pattern.as_deref().or(self.database.tenant()).unwrap_or_default()
    }

    /// The database of this tenant, whether or not it has an outbox yet. A pattern has one for any tenant.
    #[doc(hidden)]
    pub fn database_of(&self, tenant: &str) -> Option<Database> {
        let Some(pattern) = &self.pattern else {
            return (self.name() == tenant).then(|| self.database.clone());
        };
        let database =
            self.database.clone().schema(&pattern.replace('*', tenant)).ok().filter(|_| !tenant.is_empty())?;
        Some(database.of_tenant(tenant))
    }

    /// Its databases, each with its [tenant](Database::tenant). Only a pattern needs to connect.
    pub async fn find(&self) -> Result<Vec<Database>> {
        let Some(pattern) = &self.pattern else { return Ok(vec![self.database.clone()]) };
        let (prefix, suffix) = pattern.split_once('*').unwrap_or_default();
        let schemas = self.database.schemas().await?;
        let fitting = schemas.iter().filter(|schema| Filter::matches(pattern, schema));
        Ok(fitting.filter_map(|schema| self.database_of(&schema[prefix.len()..schema.len() - suffix.len()])).collect())
    }
}

impl Relay {
    /// Sets up one relay for the outboxes of many tenants. Each destination must list its
    /// [tenants](crate::Destination::tenants), and its limits hold across all of them.
    ///
    /// An outbox that can't be reached is tried again and again, and holds up no other.
    pub fn for_sources(sources: impl IntoIterator<Item = Source>) -> RelayBuilder {
        RelayBuilder::from_origin(Origin::Sources(sources.into_iter().collect()))
    }
}

/// What a source had at first, and what it has now.
type Lists = (Vec<Database>, Vec<Database>);

/// What each source has turned up so far.
pub(super) struct Finder<'a> {
    sources: &'a [Source],
    /// For each source that has answered.
    lists: Mutex<Vec<Option<Lists>>>,
    outboxes: Outboxes,
    pub changed: Notify,
}

impl<'a> Finder<'a> {
    pub fn new(sources: &'a [Source], outboxes: Outboxes) -> Self {
        Self { sources, outboxes, lists: Mutex::new(vec![None; sources.len()]), changed: Notify::new() }
    }

    /// Goes on for as long as there is a pattern.
    pub async fn look(&self) {
        let follow = |(nth, source): (usize, &'a Source)| async move {
            loop {
                let away = |error: Option<&Error>| {
                    self.outboxes.1.send_modify(|all| {
                        all.retain(|it| it.source != source.name());
                        all.extend(error.map(|error| Unreachable::new(source.name(), error)));
                    });
                };
                let find = || source.find().inspect(|found| away(found.as_ref().err()));
                let found = persist("look for tenants' schemas", find).await;
                {
                    let list = &mut self.lists.lock().unwrap_or_else(PoisonError::into_inner)[nth];
                    if list.as_ref().is_none_or(|(_, old)| *old != found) {
                        *list = Some((list.take().map_or_else(|| found.clone(), |(first, _)| first), found));
                        self.changed.notify_one();
                    }
                }
                if source.pattern.is_none() {
                    return;
                }
                sleep(LOOK_EVERY).await;
            }
        };
        join_all(self.sources.iter().enumerate().map(follow)).await;
    }

    /// By tenant. Until a source has answered, it has those of `running` that it would name too.
    pub fn found(&self, running: &BTreeMap<Option<Arc<str>>, Found>) -> BTreeMap<Option<Arc<str>>, Found> {
        let mut all = BTreeMap::<_, Found>::new();
        for (source, list) in self.sources.iter().zip(&*self.lists.lock().unwrap_or_else(PoisonError::into_inner)) {
            let is_ours =
                |it: &&Database| it.tenant().and_then(|tenant| source.database_of(tenant)).as_ref() == Some(it);
            let kept: Vec<_> = running.values().filter_map(Found::database).filter(is_ours).cloned().collect();
            let (first, now) = list.as_ref().map_or((&kept, &kept), |(first, now)| (first, now));
            for database in now {
                let tenant = database.tenant().map(Arc::from);
                if let Some(other) = all.get(&tenant).and_then(Found::database).filter(|other| *other != database) {
                    tracing::error!(
                        tenant = database.tenant(),
                        "{database} is not served, since {other} has the same tenant"
                    );
                    continue;
                }
                let found = match running.get(&tenant).filter(|found| found.database() == Some(database)) {
                    Some(found) => found.clone(),
                    None => Found {
                        outbox: Options::default().unopened(database),
                        database: Some((database.clone(), source.migrate)),
                        is_new: !first.contains(database),
                    },
                };
                all.insert(tenant, found);
            }
        }
        all
    }
}
