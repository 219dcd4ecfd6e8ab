//! Where events and lanes are kept. A store moves rows and holds no policy.

#[cfg(test)]
mod conformance;
mod memory;
mod reader;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) mod sql;

use std::{any::Any, ops::Range, sync::Arc, time::Duration};

use async_trait::async_trait;
pub(crate) use memory::Memory;
pub(crate) use reader::Reader;
use uuid::Uuid;

use crate::{
    Event, Result,
    admin::DeadFilter,
    engine::{Cursor, Filter, KeyHash, KeyQuery, Loaded, Mark, Moment, Position, Refill, Report, Save, Seq, Wait},
    produce::Place,
};

/// How long a lease lasts without being renewed, where it is timed at all.
pub(crate) const LEASE_TERM: Duration = Duration::from_secs(7);

/// Every call is atomic, and may be made again after an error, whether or not it took effect. One that takes a lease
/// answers `None` if the lease's token is no longer the stored one.
#[async_trait]
pub(crate) trait Store: Send + Sync + 'static {
    /// How long a lane may gather changes before it saves them.
    fn save_every(&self) -> Duration;

    /// Whether events outlive the process.
    fn is_durable(&self) -> bool {
        true
    }

    async fn now(&self) -> Result<Moment>;

    /// A URI that names this outbox.
    async fn source(&self) -> Result<String>;

    /// Appends valid events to the log, and returns once they are on disk.
    async fn record(&self, events: &[Queued<'_>]) -> Result<()>;

    /// Starts a transaction that appends to the log. Dropped, it rolls back.
    async fn append(&self) -> Result<Box<dyn Append>>;

    /// Reads `ranges`, which ascend, in one snapshot and in order, stopping at the row that reaches `weight`.
    async fn scan(&self, mark: Seq, ranges: &[Range<Seq>], weight: usize) -> Result<Scan>;

    /// Commits a transaction id later than that of any transaction which has taken a number.
    async fn horizon(&self) -> Result<Xid>;

    /// The highest visible row.
    async fn head(&self) -> Result<Mark>;

    /// The numbers below `mark` that have no visible row. It reads the whole log.
    async fn missing_below(&self, mark: Seq) -> Result<Vec<Range<Seq>>>;

    /// Looks at a batch of rows after `after`, and deletes those recorded before `cutoff` that no lane needs: a lane
    /// needs its open numbers, its mark and all above. Returns where to go on, if there may be more.
    async fn trim(&self, after: Seq, cutoff: Moment) -> Result<Option<Seq>>;

    /// Adds a destination and its lane, unless the name is taken.
    async fn add_lane(&self, destination: &str, filter: &Filter, start: &Cursor) -> Result<()>;

    /// By destination name.
    async fn lanes(&self) -> Result<Vec<LaneInfo>>;

    /// Deletes a lane with all its rows, unless a relay holds it.
    async fn forget_unless_held(&self, lane: LaneId) -> Result<bool>;

    /// Takes the lease if it is free, has run out or is `owner`'s own, and stores the filter that the lane now obeys.
    async fn claim(&self, lane: LaneId, owner: Token, filter: &Filter) -> Result<Option<Claim>>;

    /// Extends the lease and returns the destination's revision.
    async fn renew(&self, lease: &Lease) -> Result<Option<i64>>;

    /// Applies `save` and stores `next`, if the lease's token is the stored one and the mark's row still has its id.
    /// Returns whether `next` is now the stored token.
    async fn save_if_held(&self, lease: &Lease, next: Token, save: &Save) -> Result<bool>;

    async fn release(&self, lease: &Lease) -> Result<()>;

    async fn parked_keys(&self, lease: &Lease, query: &KeyQuery) -> Result<Option<Vec<(KeyHash, Wait)>>>;

    /// Applies [`Wait::end_outage`] to every parked key.
    async fn end_outage(&self, lane: LaneId, since: Moment) -> Result<()>;

    async fn parked_rows(&self, lease: &Lease, keys: &[Refill], weight: usize) -> Result<Option<Loaded>>;

    async fn replay_rows(&self, lease: &Lease, after: Position, weight: usize) -> Result<Option<Loaded>>;

    /// Whether the lane has settled every visible event up to `through`, and has none parked or to replay.
    async fn is_idle(&self, lane: LaneId, through: Seq) -> Result<bool>;

    /// Counts what a lane has yet to settle, looking at no more than `limit` rows of the log.
    async fn backlog(&self, lane: LaneId, limit: usize) -> Result<Backlog>;

    /// Dead letters in the order of [`DeadPlace`], beyond `from`.
    async fn dead_letters(&self, filter: &DeadFilter, from: DeadPlace, way: Way, limit: usize) -> Result<Vec<DeadRow>>;

    async fn count_dead(&self, filter: &DeadFilter) -> Result<u64>;

    /// Dead letters ever stored, whatever has become of them or their lane.
    async fn total_dead(&self) -> Result<u64>;

    /// The event of a row, if that is still dead.
    async fn dead_event(&self, lane: LaneId, position: Position) -> Result<Option<Event>>;

    /// Changes those of the rows that are still dead, and raises the destination's revision.
    async fn change_dead(&self, lane: LaneId, positions: &[Position], change: DeadChange) -> Result<()>;
}

#[async_trait]
pub(crate) trait Append: Send {
    /// The events must be valid.
    async fn add(&mut self, events: Vec<Event>) -> Result<()>;

    /// Returns once the events are on disk.
    async fn commit(self: Box<Self>) -> Result<()>;
}

pub(crate) struct Queued<'a> {
    pub event: &'a Event,
    /// A store that isn't durable keeps this until the event is settled everywhere.
    pub place: Option<&'a Place>,
}

/// A transaction's id. A store with one writer at a time has none running, ever.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Xid(pub i64);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LaneId(pub i64);

/// A random number that only its maker knows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Token(pub i64);

impl Token {
    pub fn random() -> Self {
        // Not from a seeded source: two relays must never draw the same.
        let (_, random) = Uuid::now_v7().as_u64_pair();
        Self(random.cast_signed())
    }
}

#[derive(Debug)]
pub(crate) struct Scan {
    pub events: Vec<(Seq, Event)>,
    /// The weight was reached, so nothing after the last event was looked at.
    pub cut: bool,
    /// The id of the row at the mark.
    pub mark_id: Option<Uuid>,
    /// The transactions that the snapshot saw as running, in order. It may leave out those after the latest horizon.
    pub running: Vec<Xid>,
}

#[derive(Debug, Clone)]
pub(crate) struct Lease {
    pub lane: LaneId,
    pub token: Token,
    /// A lock that stands in for the timed lease, and ends with the process.
    pub lock: Option<Arc<dyn Any + Send + Sync>>,
}

#[derive(Debug)]
pub(crate) struct Claim {
    pub lease: Lease,

    pub revision: i64,
    pub cursor: Cursor,
    /// The cursor's mark or, if someone has deleted that row, the highest one that the cursor can have meant.
    pub sound_mark: Mark,
    pub report: Report,
    pub last_position: Position,
}

#[derive(Debug, Clone)]
pub(crate) struct LaneInfo {
    pub id: LaneId,
    pub destination: String,
    pub filter: Filter,
    pub held: bool,
    pub report: Report,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Backlog {
    /// Unsettled rows of the log, by type and tenant.
    pub log: Vec<((String, Option<String>), Tally)>,
    pub mark: Seq,
    /// Parked rows and replays.
    pub parked: Tally,
    /// The parked rows that have failed.
    pub retrying: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Tally {
    pub count: u64,
    pub oldest: Option<Moment>,
}

/// Orders dead letters by when they died.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DeadPlace {
    pub failed_at: Moment,
    pub lane: LaneId,
    pub position: Position,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Way {
    OldestFirst,
    NewestFirst,
}

#[derive(Debug, Clone)]
pub(crate) struct DeadRow {
    pub place: DeadPlace,
    pub destination: String,
    pub id: Uuid,
    pub event_type: String,
    pub key: Option<String>,
    pub attempts: u32,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum DeadChange {
    Replay,
    Purge,
}
