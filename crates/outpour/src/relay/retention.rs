//! Deletes old events that every lane has passed, and old idempotency keys.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::plan::Plan;
use crate::{
    engine::{Moment, Seq, micros},
    persist::persist,
    store::Store,
};

/// Never returns.
pub(super) async fn enforce(store: &dyn Store, mut plans: watch::Receiver<Arc<Plan>>) {
    loop {
        let retention = plans.borrow_and_update().retention;
        let trimming = async {
            match retention {
                Some(retention) => trim_for_ever(store, retention).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = trimming => {}
            // The steward gets time to add the new plan's destinations, which may want what is old.
            Ok(()) = plans.changed() => sleep(Duration::from_secs(1)).await,
        }
    }
}

async fn trim_for_ever(store: &dyn Store, retention: Duration) {
    let every = (retention / 5).clamp(Duration::from_millis(200), Duration::from_mins(1));
    loop {
        let now = persist("delete old events", || store.now()).await;
        let cutoff = Moment(now.0.saturating_sub(micros(retention)));
        let mut next = Some(Seq(0));
        while let Some(after) = next {
            let started = Instant::now();
            next = persist("delete old events", || store.trim(after, cutoff)).await;
            // Half the time at most, so that an application waiting for SQLite's write lock gets it.
            sleep(started.elapsed().min(every)).await;
        }
        let mut started = Instant::now();
        while persist("delete old idempotency keys", || store.expire_keys(cutoff)).await {
            sleep(started.elapsed().min(every)).await;
            started = Instant::now();
        }
        sleep(every).await;
    }
}
