//! The part of a store with which operators find events, and change dead letters and replays.

use std::ops::Range;

use async_trait::async_trait;
use uuid::Uuid;

use crate::{
    Event, Result,
    admin::{DeadFilter, EventFilter},
    engine::{Itinerary, KeyHash, LaneId, Moment, Position, Row, Seq},
};

#[async_trait]
pub(crate) trait Inspection {
    /// Has no lanes if there is no such destination.
    async fn itinerary(&self, destination: &str) -> Result<Itinerary>;

    /// Whether the lane has settled every visible event up to `through`, and has none parked or to replay. One that is gone
    /// is not idle: other shards may have taken over its events.
    async fn is_idle(&self, lane: LaneId, through: Seq) -> Result<bool>;

    /// Counts up to `limit` rows of the log after a number, by type and tenant.
    async fn tally_log(&self, after: Seq, limit: usize) -> Result<Vec<((String, Option<String>), Tally)>>;

    /// Counts a lane's rows. It may stop at `limit` parked ones, as many replays, and `dead_limit` dead letters.
    async fn tally_rows(&self, lane: LaneId, limit: usize, dead_limit: usize) -> Result<RowTally>;

    /// The highest number below this one that the log or a copy has, and when its event was recorded.
    async fn row_below(&self, seq: Seq) -> Result<Option<(Seq, Moment)>>;

    /// Up to `limit` rows of the log within `ranges`, which are in the order of `way`.
    async fn heads(&self, filter: &EventFilter, ranges: &[Range<Seq>], way: Way, limit: usize) -> Result<Vec<Head>>;

    async fn copies(&self, query: &CopyQuery<'_>) -> Result<Vec<Copied>>;

    /// The destinations at which these events' dead letters were purged, for as long as the log has the events.
    async fn purged(&self, seqs: &[Seq]) -> Result<Vec<(Seq, Uuid, String)>>;

    /// The event of a parked or dead row.
    async fn copied_event(&self, lane: LaneId, position: Position) -> Result<Option<Event>>;

    /// Dead letters in the order of [`DeadPlace`], beyond `from`.
    async fn dead_letters(&self, filter: &DeadFilter, from: DeadPlace, way: Way, limit: usize) -> Result<Vec<DeadRow>>;

    async fn count_dead(&self, filter: &DeadFilter) -> Result<u64>;

    /// Dead letters ever stored, whatever has become of them or their lane.
    async fn total_dead(&self) -> Result<u64>;

    /// A number that no replay to this destination has had.
    async fn next_replay(&self, destination: &str) -> Result<u32>;

    /// Changes those of the rows that are still dead, and raises the revision. Returns how many that was.
    /// A replay of one that holds its key becomes that key's first parked row.
    async fn change_dead(&self, destination: &str, rows: &[(LaneId, Position)], change: DeadChange) -> Result<u64>;

    /// Copies events from the log as replays with this number, and raises the revision. Returns how many were still there.
    async fn add_replays(&self, destination: &str, number: u32, replays: &[Replay]) -> Result<u64>;
}

/// An event without its payload.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Head {
    pub seq: Seq,
    pub recorded_at: Moment,
    pub id: Uuid,
    pub event_type: String,
    pub key: Option<String>,
    pub tenant: Option<String>,
}

impl Head {
    pub fn of(seq: Seq, recorded_at: Moment, event: &Event) -> Self {
        let (event_type, key, tenant) = (event.event_type.clone(), event.key.clone(), event.tenant.clone());
        Self { seq, recorded_at, id: event.id, event_type, key, tenant }
    }
}

/// A parked or dead row.
#[derive(Debug, Clone)]
pub(crate) struct Copied {
    pub head: Head,
    pub lane: LaneId,
    pub row: Row,
    /// Its key's, if that is parked.
    pub due: Option<Moment>,
}

pub(crate) enum CopyQuery<'a> {
    /// The highest numbers first.
    Within {
        filter: &'a EventFilter,
        range: Range<Seq>,
        limit: usize,
    },
    Of(&'a [Seq]),
    /// Those that aren't dead, by position.
    Pending {
        lane: LaneId,
        after: Position,
        limit: usize,
    },
    /// The first row of each of the keys that wait for a retry, of those due soonest.
    Retrying {
        lane: LaneId,
        limit: usize,
    },
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Replay {
    pub lane: LaneId,
    pub position: Position,
    pub key: KeyHash,
    pub seq: Seq,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Tally {
    pub count: u64,
    pub oldest: Option<Moment>,
}

impl Tally {
    pub fn add(&mut self, count: u64, oldest: Option<Moment>) {
        self.count += count;
        self.oldest = self.oldest.into_iter().chain(oldest).min();
    }
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct RowTally {
    pub parked: Tally,
    /// The parked rows that have failed.
    pub retrying: u64,
    pub replays: Tally,
    pub dead: u64,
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
    pub head: Head,
    pub attempts: u32,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum DeadChange {
    /// With this number.
    Replay(u32),
    Purge,
}
