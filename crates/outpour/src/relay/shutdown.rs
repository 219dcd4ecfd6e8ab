//! Stopping a relay under one deadline, and saying what was left.

use std::{
    sync::{Arc, OnceLock, atomic::Ordering},
    time::Duration,
};

use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;

use crate::{Outbox, Result, engine::Seq};

/// How long draining and the requests in flight get, together.
pub(crate) const GRACE: Duration = Duration::from_secs(5);
/// How long the last save gets after that.
const LAST_SAVE: Duration = Duration::from_millis(900);

/// Tells a relay's tasks to stop, and by when.
#[derive(Clone, Default)]
pub(super) struct Stop {
    pub signal: CancellationToken,
    pub deadline: Arc<OnceLock<Instant>>,
}

/// A running relay. Dropping it stops it as a crash would: nothing recorded is lost, but some events may be sent again.
#[must_use = "the relay stops when it is dropped"]
pub struct Relay {
    outbox: Outbox,
    stop: Stop,
    tasks: JoinSet<()>,
}

/// The events that are lost if the process ends now. Those in a database are safe, and not counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Left {
    /// Accepted by a [`Publisher`](crate::Publisher), or given to a `publish` that hasn't finished, but not written.
    pub unrecorded: u64,
    /// In an outbox in memory, and not settled; counted once for each destination that still wants it.
    pub undelivered: u64,
}

impl Left {
    /// Both kinds together.
    pub fn total(&self) -> u64 {
        self.unrecorded + self.undelivered
    }
}

impl Relay {
    pub(super) fn new(outbox: Outbox, stop: Stop, tasks: JoinSet<()>) -> Self {
        outbox.relays.fetch_add(1, Ordering::Relaxed);
        outbox.publisher().set_closed(false);
        Self { outbox, stop, tasks }
    }

    /// Stops within 6 s, whatever the receivers and the database do.
    ///
    /// First the [`Publisher`](crate::Publisher)'s queue is written; in memory, delivery and retries go on until nothing is left.
    /// Then requests in flight may finish, so that they aren't sent twice, and progress is saved. If this is the outbox's last
    /// relay, its publishers refuse events until another starts.
    pub async fn shutdown(mut self) -> Left {
        let deadline = *self.stop.deadline.get_or_init(|| Instant::now() + GRACE);
        let (outbox, is_last) = (&self.outbox, self.outbox.relays.load(Ordering::Relaxed) == 1);
        // In memory only afterwards, since handlers may publish as they drain.
        let drains = !outbox.store.is_durable();
        if drains {
            let _ = timeout_at(deadline, outbox.idle()).await;
        }
        outbox.publisher().set_closed(is_last);
        let _ = timeout_at(deadline, outbox.publisher().drain()).await;

        self.stop.signal.cancel();
        let stopped = async { while self.tasks.join_next().await.is_some() {} };
        if timeout_at(deadline + LAST_SAVE, stopped).await.is_err() {
            tracing::warn!(
                "stopped without saving, since the database didn't answer; the latest events will be sent again"
            );
        }
        self.outbox.left().await
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.outbox.relays.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Outbox {
    /// Returns when the publisher's queue is written and every lane has settled the whole log.
    pub(crate) async fn idle(&self) -> Result<()> {
        let started = Instant::now();
        loop {
            self.publisher().drain().await;
            let (head, mut idle) = (self.store.head().await?, true);
            for lane in self.store.lanes().await? {
                idle = idle && self.store.is_idle(lane.id, Seq::END).await?;
            }
            // A handler may have published since its neighbour was found idle.
            if idle && self.stats().queued == 0 && self.store.head().await? == head {
                return Ok(());
            }
            sleep((started.elapsed() / 50).clamp(Duration::from_millis(1), Duration::from_millis(100))).await;
        }
    }

    pub(crate) async fn left(&self) -> Left {
        let mut left = Left { unrecorded: self.stats().queued + *self.writer.publishing.borrow(), undelivered: 0 };
        if !self.store.is_durable()
            && let Ok(status) = self.status().await
        {
            left.undelivered = status.destinations.iter().map(|destination| destination.pending).sum();
            if status.destinations.is_empty() {
                left.undelivered = self.store.head().await.map_or(0, |head| head.seq.0.unsigned_abs());
            }
        }
        if left.total() > 0 {
            tracing::warn!(
                left.unrecorded,
                left.undelivered,
                "shut down with events left, which are lost when the process ends"
            );
        }
        left
    }
}
