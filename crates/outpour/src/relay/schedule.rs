//! Moves scheduled events to the log as they fall due.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::resume::Site;
use crate::persist::persist;

/// Each read of the log tells of the next time, so this matters only while no lane is reading.
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// When what is due is in other hands: another relay's, or those of a transaction that is cancelling it.
const TRY_AGAIN_IN: Duration = Duration::from_millis(40);
const LONGEST_REST: Duration = Duration::from_millis(40);

/// Never returns.
pub(super) async fn keep(site: &Site) {
    let (store, mut next_due) = (&*site.outbox.store, site.feed.next_due.subscribe());
    loop {
        next_due.mark_unchanged();
        let pause = match persist("look for scheduled events", || store.until_due()).await {
            Some(Duration::ZERO) => {
                let started = Instant::now();
                if persist("fire scheduled events", || store.fire()).await > 0 {
                    site.outbox.committed.send_replace(());
                    // So that an application waiting for SQLite's write lock gets it.
                    sleep(started.elapsed().min(LONGEST_REST)).await;
                } else {
                    sleep(site.budget.stretch(TRY_AGAIN_IN)).await;
                }
                continue;
            }
            wait => wait.unwrap_or(Duration::MAX).min(site.budget.stretch(LOOK_EVERY)),
        };
        tokio::select! {
            biased;
            () = sleep(pause) => {}
            Ok(()) = next_due.changed() => {}
        }
    }
}
