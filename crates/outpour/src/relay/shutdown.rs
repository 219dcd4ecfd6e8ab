//! A running relay: reloading it, stopping it under one deadline, and saying what was left.

use std::{
    sync::{Arc, OnceLock, atomic::Ordering},
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Outboxes, RelayBuilder, budget::Budget, dispatcher::Dispatcher, plan::Plan};
use crate::{Outbox, Result, engine::Seq};

/// How long draining and the requests in flight get, together.
pub(crate) const GRACE: Duration = Duration::from_secs(5);
/// How long the last save gets after that.
const LAST_SAVE: Duration = Duration::from_millis(900);

/// Tells tasks to stop, and by when.
#[derive(Clone, Default)]
pub(super) struct Stop {
    pub signal: CancellationToken,
    /// Set when the whole relay stops.
    deadline: Arc<OnceLock<Instant>>,
}

impl Stop {
    /// One that can also be given on its own.
    pub fn child(&self) -> Self {
        Self { signal: self.signal.child_token(), deadline: self.deadline.clone() }
    }

    /// For a task that is told to stop now.
    pub fn deadline(&self) -> Instant {
        self.deadline.get().copied().unwrap_or_else(|| Instant::now() + GRACE)
    }
}

/// A running relay. Dropping it stops it as a crash would: nothing recorded is lost, but some events may be sent again.
#[must_use = "the relay stops when it is dropped"]
pub struct Relay {
    plan: watch::Sender<Arc<Plan>>,
    outboxes: Outboxes,
    stop: Stop,
    dispatcher: AbortOnDropHandle<()>,
}

/// The events that are lost if the process ends now. Those in a database are safe, and not counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Left {
    /// Accepted by a [`Publisher`](crate::Publisher), or given to a `publish` that hasn't finished, but not written.
    pub unrecorded: u64,
    /// In an outbox in memory, and not settled; counted once for each destination that still wants it, or once if it
    /// is scheduled.
    pub undelivered: u64,
}

impl Left {
    /// Both kinds together.
    pub fn total(&self) -> u64 {
        self.unrecorded + self.undelivered
    }
}

impl Relay {
    pub(super) fn new(plan: Plan, window: Option<usize>, seed: u64) -> Self {
        plan.outbox().inspect(|outbox| outbox.gain_a_relay());
        let (plan, outboxes, stop) = (watch::Sender::new(plan.into()), Outboxes::default(), Stop::default());
        let dispatcher = Dispatcher::new(plan.subscribe(), outboxes.clone(), Budget::new(window), seed, stop.clone());
        Self { plan, outboxes, stop, dispatcher: AbortOnDropHandle::new(tokio::spawn(dispatcher.run())) }
    }

    /// Moves to other settings, or on an error stays as it is. Destinations and outboxes that stay are not interrupted:
    /// requests in flight finish as they were sent, and the next ones are as the new settings say.
    pub async fn reload(&mut self, settings: RelayBuilder) -> Result<()> {
        let old = self.plan.borrow().clone();
        let new = settings.into_plan(Some(&old)).await?;
        new.outbox().inspect(|outbox| outbox.gain_a_relay());
        old.outbox().inspect(|outbox| outbox.lose_a_relay());
        for gone in old.posts.keys().filter(|name| !new.posts.contains_key(*name)) {
            old.outbox().inspect(|outbox| outbox.fallback.forget(gone));
        }
        self.plan.send_replace(new.into());
        Ok(())
    }

    /// The outboxes that it serves, as sources come and go.
    pub fn outboxes(&self) -> Outboxes {
        self.outboxes.clone()
    }

    /// Stops within 6 s, whatever the receivers and the database do.
    ///
    /// First the [`Publisher`](crate::Publisher)'s queue is written; in memory, delivery and retries go on until nothing is left.
    /// Then requests in flight may finish, so that they aren't sent twice, and progress is saved. If this is the outbox's last
    /// relay, its publishers refuse events until another starts.
    pub async fn shutdown(mut self) -> Left {
        let deadline = *self.stop.deadline.get_or_init(|| Instant::now() + GRACE);
        let outboxes = self.outboxes.all();
        for outbox in &outboxes {
            let is_last = outbox.relays.load(Ordering::Relaxed) <= 1;
            // In memory only afterwards, since handlers may publish as they drain.
            if !outbox.store.is_durable() {
                let _ = timeout_at(deadline, outbox.idle()).await;
            }
            outbox.publisher().set_closed(is_last);
            let _ = timeout_at(deadline, outbox.publisher().drain()).await;
        }

        self.stop.signal.cancel();
        if timeout_at(deadline + LAST_SAVE, &mut self.dispatcher).await.is_err() {
            tracing::warn!(
                "stopped without saving, since the database didn't answer; the latest events will be sent again"
            );
        }
        let mut all = Left::default();
        for outbox in outboxes {
            // The application may have published while the lanes stopped.
            let _ = timeout_at(deadline, outbox.publisher().drain()).await;
            let left = outbox.left().await;
            all =
                Left { unrecorded: all.unrecorded + left.unrecorded, undelivered: all.undelivered + left.undelivered };
        }
        all
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.plan.borrow().outbox().inspect(|outbox| outbox.lose_a_relay());
    }
}

impl Outbox {
    fn gain_a_relay(&self) {
        self.relays.fetch_add(1, Ordering::Relaxed);
        self.publisher().set_closed(false);
    }

    fn lose_a_relay(&self) {
        self.relays.fetch_sub(1, Ordering::Relaxed);
    }

    /// Returns when the publisher's queue is written and every lane has settled the whole log.
    pub(crate) async fn idle(&self) -> Result<()> {
        let started = Instant::now();
        loop {
            self.publisher().drain().await;
            let (head, mut idle) = (self.store.head().await?, !self.has_due_events().await?);
            for lane in self.store.roster().await?.destinations.iter().flat_map(|it| &it.lanes) {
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
        let unrecorded = self.stats().queued + self.writer.unfinished.borrow().at_risk;
        let mut left = Left { unrecorded, undelivered: 0 };
        if !self.store.is_durable()
            && let Ok(status) = self.status().await
        {
            left.undelivered = status.destinations.iter().map(|destination| destination.pending).sum();
            if status.destinations.is_empty() {
                left.undelivered = self.store.head().await.map_or(0, |head| head.seq.0.unsigned_abs());
            }
            left.undelivered += self.store.count_scheduled(usize::MAX).await.unwrap_or(0);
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
