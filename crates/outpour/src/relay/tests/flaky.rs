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

use crate::{
    Error, Event, Result,
    admin::{DeadFilter, EventFilter},
    engine::*,
    store::*,
};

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
    pub scans: AtomicUsize,
    pub saves: AtomicUsize,
    /// Open ranges that saves have written.
    pub ranges: AtomicUsize,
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

impl Store for Flaky {
    fn save_every(&self) -> Duration {
        self.memory.save_every()
    }
}

/// Implements a trait with the methods in braces, and the listed ones passed on.
macro_rules! flaky {
    ($trait:ident { $($own:tt)* } $($name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        #[async_trait]
        impl $trait for Flaky {
            $($own)*

            $(async fn $name(&self, $($argument: $type),*) -> Result<$output> {
                self.call(self.memory.$name($($argument),*)).await
            })*
        }
    };
}

flaky! {
    Log {
        async fn scan(&self, mark: Seq, ranges: &[Range<Seq>], weight: usize) -> Result<Scan> {
            let scan = self.call(self.memory.scan(mark, ranges, weight)).await?;
            self.seen.scans.fetch_add(1, Ordering::Relaxed);
            self.seen.read.fetch_add(scan.events.len(), Ordering::Relaxed);
            Ok(scan)
        }

        async fn record(&self, events: &[Queued<'_>]) -> Result<Vec<Uuid>> {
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
    }
    now() -> Moment;
    append() -> Box<dyn Append>;
    horizon() -> Xid;
    head() -> Mark;
    missing_below(mark: Seq) -> Vec<Range<Seq>>;
    trim(after: Seq, cutoff: Moment) -> Option<Seq>;
}

flaky! {
    Lanes {
        async fn save_if_held(&self, lease: &Lease, next: Token, save: &Save) -> Result<bool> {
            self.seen.saves.fetch_add(1, Ordering::Relaxed);
            self.seen.ranges.fetch_add(save.cursor.put.len(), Ordering::Relaxed);
            self.call(async {
                let saved = self.memory.save_if_held(lease, next, save).await?;
                self.seen.buried.lock().unwrap().extend(save.deaths.iter().filter(|_| saved).map(|death| death.event.id));
                Ok(saved)
            })
            .await
        }
    }
    claim(lane: LaneId, owner: Token) -> Option<Claim>;
    release(lease: &Lease) -> ();
    parked_keys(lease: &Lease, query: &KeyQuery) -> Option<Vec<(KeyHash, Wait)>>;
    end_outage(lane: LaneId, since: Moment) -> ();
    parked_rows(lease: &Lease, keys: &[Refill], weight: usize) -> Option<Loaded>;
    replay_rows(lease: &Lease, after: Position, weight: usize) -> Option<Loaded>;
}

flaky! {
    Schedule {}
    until_due() -> Option<Duration>;
    fire() -> usize;
    cancel(id: Uuid) -> bool;
    count_scheduled(limit: usize) -> u64;
    scheduled(filter: &EventFilter, limit: usize) -> Vec<(Moment, Head)>;
    expire_keys(cutoff: Moment) -> bool;
}

flaky! {
    Registry {}
    roster() -> Roster;
    enter(member: Token) -> Option<Lock>;
    attend(member: Token, offer: &Offer, lanes: &[LaneId]) -> ();
    leave(member: Token) -> ();
    add_destination(new: &DestinationInfo, start: &Cursor) -> ();
    amend(name: &str, amendment: &Amendment) -> bool;
}

flaky! {
    Inspection {}
    itinerary(destination: &str) -> Itinerary;
    is_idle(lane: LaneId, through: Seq) -> bool;
    tally_log(after: Seq, limit: usize) -> Vec<((String, Option<String>), Tally)>;
    tally_rows(lane: LaneId, limit: usize, dead_limit: usize) -> RowTally;
    row_below(seq: Seq) -> Option<(Seq, Moment)>;
    heads(filter: &EventFilter, ranges: &[Range<Seq>], way: Way, limit: usize) -> Vec<Head>;
    copies(query: &CopyQuery<'_>) -> Vec<Copied>;
    purged(seqs: &[Seq]) -> Vec<(Seq, Uuid, String)>;
    copied_event(lane: LaneId, position: Position) -> Option<Event>;
    dead_letters(filter: &DeadFilter, from: DeadPlace, way: Way, limit: usize) -> Vec<DeadRow>;
    count_dead(filter: &DeadFilter) -> u64;
    total_dead() -> u64;
    next_replay(destination: &str) -> u32;
    change_dead(destination: &str, rows: &[(LaneId, Position)], change: DeadChange) -> u64;
    add_replays(destination: &str, number: u32, replays: &[Replay]) -> u64;
}
