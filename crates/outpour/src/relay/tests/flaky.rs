//! A store whose calls take time, and fail before or after they take effect.

use std::{
    collections::HashSet,
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use uuid::Uuid;

use crate::{Error, Event, Result, admin::DeadFilter, engine::*, store::*};

#[derive(Clone)]
pub struct Flaky {
    pub memory: Memory,
    pub random: Arc<Mutex<fastrand::Rng>>,
    pub failures_in_100: u32,
    pub seen: Arc<Seen>,
}

#[derive(Default)]
pub struct Seen {
    pub unreachable: AtomicBool,
    /// The next `record` panics.
    pub panics: AtomicBool,
    /// `record` never answers.
    pub hangs: AtomicBool,
    pub commits: AtomicUsize,
    /// Events read from the log.
    pub read: AtomicUsize,
    /// Events whose dead letter was stored.
    pub buried: Mutex<HashSet<Uuid>>,
}

impl Flaky {
    pub fn new(seed: u64, failures_in_100: u32) -> Self {
        let random = Arc::new(Mutex::new(fastrand::Rng::with_seed(seed)));
        Self { memory: Memory::like_a_database(), random, failures_in_100, seen: Arc::default() }
    }

    async fn travel(&self) -> Result<()> {
        let (delay, luck) = {
            let mut random = self.random.lock().unwrap();
            (random.u64(0..3), random.u32(0..100))
        };
        tokio::time::sleep(Duration::from_millis(delay)).await;
        if luck < self.failures_in_100 || self.seen.unreachable.load(Ordering::Relaxed) {
            return Err(Error::database("the connection was lost"));
        }
        Ok(())
    }

    async fn call<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.travel().await?;
        let result = call.await;
        self.travel().await.and(result)
    }
}

macro_rules! flaky_store {
    ($($name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        #[async_trait]
        impl Store for Flaky {
            fn save_every(&self) -> Duration {
                self.memory.save_every()
            }

            async fn scan(&self, mark: Seq, ranges: &[Range<Seq>], weight: usize) -> Result<Scan> {
                let scan = self.call(self.memory.scan(mark, ranges, weight)).await?;
                self.seen.read.fetch_add(scan.events.len(), Ordering::Relaxed);
                Ok(scan)
            }

            async fn record(&self, events: &[Queued<'_>]) -> Result<()> {
                assert!(!self.seen.panics.swap(false, Ordering::Relaxed), "a planted bug");
                if self.seen.hangs.load(Ordering::Relaxed) {
                    std::future::pending::<()>().await;
                }
                if events.iter().any(|queued| queued.event.event_type == "refused") {
                    return Err(Error::invalid("the database refuses this event"));
                }
                self.seen.commits.fetch_add(1, Ordering::Relaxed);
                self.call(self.memory.record(events)).await
            }

            async fn save_if_held(&self, lease: &Lease, next: Token, save: &Save) -> Result<bool> {
                self.call(async {
                    let saved = self.memory.save_if_held(lease, next, save).await?;
                    self.seen.buried.lock().unwrap().extend(save.deaths.iter().filter(|_| saved).map(|death| death.event.id));
                    Ok(saved)
                })
                .await
            }

            $(async fn $name(&self, $($argument: $type),*) -> Result<$output> {
                self.call(self.memory.$name($($argument),*)).await
            })*
        }
    };
}

flaky_store! {
    now() -> Moment;
source() -> String;
total_dead() -> u64;
    append() -> Box<dyn Append>;
    horizon() -> Xid;
    head() -> Mark;
    missing_below(mark: Seq) -> Vec<Range<Seq>>;
    trim(after: Seq, cutoff: Moment) -> Option<Seq>;
    add_lane(destination: &str, filter: &Filter, start: &Cursor) -> ();
    lanes() -> Vec<LaneInfo>;
    forget_unless_held(lane: LaneId) -> bool;
    claim(lane: LaneId, owner: Token, filter: &Filter) -> Option<Claim>;
    renew(lease: &Lease) -> Option<i64>;
    release(lease: &Lease) -> ();
    parked_keys(lease: &Lease, query: &KeyQuery) -> Option<Vec<(KeyHash, Wait)>>;
    end_outage(lane: LaneId, since: Moment) -> ();
    parked_rows(lease: &Lease, keys: &[Refill], weight: usize) -> Option<Loaded>;
    replay_rows(lease: &Lease, after: Position, weight: usize) -> Option<Loaded>;
    is_idle(lane: LaneId, through: Seq) -> bool;
    backlog(lane: LaneId, limit: usize) -> Backlog;
    dead_letters(filter: &DeadFilter, from: DeadPlace, way: Way, limit: usize) -> Vec<DeadRow>;
    count_dead(filter: &DeadFilter) -> u64;
    dead_event(lane: LaneId, position: Position) -> Option<Event>;
    change_dead(lane: LaneId, positions: &[Position], change: DeadChange) -> ();
}
