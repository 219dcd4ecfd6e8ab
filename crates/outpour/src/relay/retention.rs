//! Deletes old events that every lane has passed.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use crate::{
    engine::{Moment, Seq, micros},
    persist::persist,
    store::Store,
};

pub(super) async fn enforce(store: Arc<dyn Store>, retention: Duration) {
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
        sleep(every).await;
    }
}
