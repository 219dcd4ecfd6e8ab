//! Keeps one steward running for each outbox of the plan, as the plan changes and tenants come and go.

use std::{collections::BTreeMap, sync::Arc};

use tokio::{sync::watch, task::JoinSet};
use tracing::Instrument;

use super::{
    budget::Budget,
    plan::{Origin, Plan},
    shutdown::Stop,
    steward::Steward,
};
use crate::{
    Outbox,
    admin::{Console, Unreachable},
};

/// An outbox that is to be served.
#[derive(Clone)]
pub(super) struct Found {
    pub outbox: Outbox,
    /// If it has yet to be opened, and whether to migrate it first.
    #[cfg(feature = "sql")]
    pub database: Option<(crate::Database, bool)>,
    /// It was made while the relay ran, so nothing in it is from before a destination's start.
    pub is_new: bool,
}

#[cfg(feature = "sql")]
impl Found {
    pub fn database(&self) -> Option<&crate::Database> {
        self.database.as_ref().map(|(database, _)| database)
    }
}

type ByTenant<T> = BTreeMap<Option<Arc<str>>, T>;

/// The outboxes that a [`Relay`](crate::Relay) is serving at any moment. Cheap to clone.
#[derive(Clone, Default)]
pub struct Outboxes(watch::Sender<ByTenant<Found>>, pub(super) watch::Sender<Vec<Unreachable>>);

impl Outboxes {
    /// Of them all. It knows of the patterns whose database is away.
    pub fn console(&self) -> Console {
        Console::new(self.all()).lacking(self.1.borrow().iter().cloned())
    }

    /// In order of [source](Outbox::source).
    pub fn all(&self) -> Vec<Outbox> {
        self.0.borrow().values().map(|found| found.outbox.clone()).collect()
    }

    /// The one that is this tenant's source, or else the only one if the relay has no sources.
    pub fn of(&self, tenant: Option<&str>) -> Option<Outbox> {
        let all = self.0.borrow();
        all.get(&None).or_else(|| all.get(&tenant.map(Arc::from))).map(|found| found.outbox.clone())
    }
}

pub(super) struct Dispatcher {
    plan: watch::Receiver<Arc<Plan>>,
    outboxes: Outboxes,
    budget: Arc<Budget>,
    seed: u64,
    stop: Stop,
    stops: ByTenant<Stop>,
    stewards: JoinSet<()>,
}

impl Dispatcher {
    pub fn new(plan: watch::Receiver<Arc<Plan>>, outboxes: Outboxes, budget: Budget, seed: u64, stop: Stop) -> Self {
        let (stops, stewards) = Default::default();
        let mut this = Self { plan, outboxes, budget: budget.into(), seed, stop, stops, stewards };
        // At once, so that a relay has its outbox as soon as it has started.
        this.plan.clone().borrow().outbox().into_iter().for_each(|outbox| this.serve_only(outbox));
        this
    }

    pub async fn run(mut self) {
        let stop = self.stop.clone();
        stop.signal
            .run_until_cancelled(async {
                let mut plans = self.plan.clone();
                loop {
                    let plan = plans.borrow_and_update().clone();
                    tokio::select! {
                        () = self.follow(&plan) => {}
                        Ok(()) = plans.changed() => {}
                    }
                }
            })
            .await;
        while self.stewards.join_next().await.is_some() {}
    }

    /// Never returns.
    async fn follow(&mut self, plan: &Plan) {
        self.outboxes.1.send_replace(Vec::new());
        match &plan.origin {
            Origin::Outbox(outbox) => self.serve_only(outbox),
            #[cfg(feature = "sql")]
            Origin::Sources(sources) => {
                let finder = super::source::Finder::new(sources, self.outboxes.clone());
                let serve = async {
                    loop {
                        let found = finder.found(&self.outboxes.0.borrow());
                        self.serve(found);
                        finder.changed.notified().await;
                    }
                };
                tokio::join!(biased; finder.look(), serve);
            }
        }
        std::future::pending().await
    }

    fn serve_only(&mut self, outbox: &Outbox) {
        let found = Found {
            outbox: outbox.clone(),
            #[cfg(feature = "sql")]
            database: None,
            is_new: false,
        };
        self.serve([(None, found)].into());
    }

    fn serve(&mut self, wanted: ByTenant<Found>) {
        while self.stewards.try_join_next().is_some() {}
        let plan = self.plan.borrow().clone();
        let lanes =
            wanted.values().flat_map(|found| plan.posts_for(&found.outbox)).map(|(post, _)| post.destination.shards);
        self.budget.plan_for(wanted.len(), lanes.sum());

        for (tenant, old) in self.outboxes.0.send_replace(wanted.clone()) {
            if wanted.get(&tenant).is_none_or(|new| !Arc::ptr_eq(&new.outbox.store, &old.outbox.store)) {
                self.stops.remove(&tenant).inspect(|stop| stop.signal.cancel());
            }
        }
        for (tenant, found) in wanted {
            self.stops.entry(tenant.clone()).or_insert_with(|| {
                let stop = self.stop.child();
                self.seed = self.seed.wrapping_add(1 << 32);
                let span =
                    tenant.map_or(tracing::Span::none(), |tenant| tracing::error_span!("source", tenant = &*tenant));
                let steward = Steward::serve(found, self.plan.clone(), self.budget.clone(), self.seed, stop.clone());
                self.stewards.spawn(steward.instrument(span));
                stop
            });
        }
    }
}
