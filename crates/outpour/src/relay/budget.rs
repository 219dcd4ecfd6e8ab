//! What all the lanes of a process share: its memory, and the time that it spends on asking databases for news.
//!
//! Every lane is sure of an even share of one part of the memory, and a busy one borrows from a second part. An event
//! that is too large for its lane takes room in a pool of its own.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Event, Result, persist::persist};

const SHARED_OUT: usize = 32 << 20;
const LENT: usize = 24 << 20;
const SMALLEST_WINDOW: usize = 128 << 10;
const LARGEST_WINDOW: usize = 16 << 20;
/// So many outboxes are polled at full speed. With more, all are polled less often.
const QUICK_SOURCES: u32 = 20;

pub(super) struct Budget {
    sources: AtomicUsize,
    lanes: AtomicUsize,
    largest_window: usize,
    lendable: Arc<Semaphore>,
    /// Two pools, since events from the log and replays may wait behind parked ones.
    pub large_fresh: Pool,
    pub large_parked: Pool,
}

impl Budget {
    pub fn new(largest_window: Option<usize>) -> Self {
        let fetching = Arc::new(Semaphore::new(1));
        let pool = |bytes| Pool { room: Arc::new(Semaphore::new(bytes)), fetching: fetching.clone() };
        Self {
            sources: AtomicUsize::new(1),
            lanes: AtomicUsize::new(1),
            largest_window: largest_window.unwrap_or(LARGEST_WINDOW),
            lendable: Arc::new(Semaphore::new(LENT)),
            large_fresh: pool(4 * (Event::MAX_DATA_BYTES + (64 << 10))),
            large_parked: pool(2 * (Event::MAX_DATA_BYTES + (64 << 10))),
        }
    }

    pub fn plan_for(&self, sources: usize, lanes: usize) {
        self.sources.store(sources, Relaxed);
        self.lanes.store(lanes.max(1), Relaxed);
    }

    pub fn has_many_sources(&self) -> bool {
        self.sources.load(Relaxed) > 1
    }

    /// Stretches the time between two polls of one outbox, up to tenfold.
    pub fn stretch(&self, interval: Duration) -> Duration {
        interval * (self.sources.load(Relaxed) as u32).clamp(QUICK_SOURCES, 10 * QUICK_SOURCES) / QUICK_SOURCES
    }

    fn share(&self) -> usize {
        (SHARED_OUT / self.lanes.load(Relaxed)).max(SMALLEST_WINDOW).min(self.largest_window)
    }

    /// The weight of reads that an outbox may keep for its lanes to share.
    pub fn room_for_reads(&self, lanes: usize) -> usize {
        if lanes > 1 { (self.share() * lanes).min(LARGEST_WINDOW) } else { 0 }
    }
}

/// One lane's part of the memory.
#[derive(Default)]
pub(super) struct Window {
    loan: Option<OwnedSemaphorePermit>,
}

impl Window {
    pub fn weight(&self, budget: &Budget) -> usize {
        (budget.share() + self.loan.as_ref().map_or(0, OwnedSemaphorePermit::num_permits)).min(budget.largest_window)
    }

    /// At most half of what is left, so that the next lane finds some too.
    pub fn borrow(&mut self, budget: &Budget) {
        let amount = (budget.largest_window - budget.share()).min(budget.lendable.available_permits() / 2);
        if self.loan.is_none() && amount > budget.share() {
            self.loan = budget.lendable.clone().try_acquire_many_owned(amount as u32).ok();
        }
    }

    pub fn repay(&mut self) {
        self.loan = None;
    }
}

pub(super) struct Pool {
    room: Arc<Semaphore>,
    /// One at a time, because the driver needs as much again while it reads.
    fetching: Arc<Semaphore>,
}

/// A payload that gives its room back when the last copy of it is dropped.
struct Lodger(Bytes, #[expect(dead_code, reason = "held to be dropped")] OwnedSemaphorePermit);

impl AsRef<[u8]> for Lodger {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Pool {
    /// First come, first served.
    pub async fn reserve(&self, size: usize) -> Option<OwnedSemaphorePermit> {
        self.room.clone().acquire_many_owned(size.min(Event::MAX_DATA_BYTES) as u32).await.ok()
    }

    /// Puts the payload of what `fetch` finds into `event`. Returns `None` if that is not the same event.
    pub async fn fill<F>(&self, event: &mut Event, room: OwnedSemaphorePermit, fetch: impl Fn() -> F) -> Option<()>
    where
        F: Future<Output = Result<Option<Event>>>,
    {
        let in_turn = || async {
            // Not for long: whoever has it may be waiting for a database that has gone silent.
            let _turn = tokio::time::timeout(Duration::from_secs(2), self.fetching.acquire()).await;
            fetch().await
        };
        let whole = persist("read a large event", in_turn).await.filter(|whole| whole.id == event.id)?;
        event.data = Some(Bytes::from_owner(Lodger(whole.data?, room)));
        Some(())
    }
}
