//! The part of a store that is its log.

use std::{ops::Range, sync::Arc};

use async_trait::async_trait;
use uuid::Uuid;

use crate::{
    Event, Result,
    engine::{Mark, Moment, Seq},
    produce::Place,
};

/// A payload up to this size comes with any read.
const NEVER_WITHHELD: usize = 64 << 10;
/// A weight that takes any one event whole.
pub(crate) const ANY_WEIGHT: usize = 1 << 30;

/// The largest payload that comes with a read of this weight.
pub(super) fn largest_payload(weight: usize) -> usize {
    weight.max(NEVER_WITHHELD)
}

#[async_trait]
pub(crate) trait Log {
    async fn now(&self) -> Result<Moment>;

    /// Appends valid events to the log, and returns their ids once they are on disk. One whose time hasn't come is scheduled
    /// instead, and a repeat is left out and has the first event's id. Rather than wait for an open transaction that has the
    /// same idempotency key, it fails with contention.
    async fn record(&self, events: &[Queued<'_>]) -> Result<Vec<Uuid>>;

    /// Starts a transaction that appends to the log. Dropped, it rolls back.
    async fn append(&self) -> Result<Box<dyn Append>>;

    /// Reads `ranges`, which ascend, in one snapshot and in order, stopping at the row that reaches `weight` or, if it has
    /// misjudged their size, somewhat sooner.
    async fn scan(&self, mark: Seq, ranges: &[Range<Seq>], weight: usize) -> Result<Scan>;

    /// Commits a transaction id later than that of any transaction which has taken a number.
    async fn horizon(&self) -> Result<Xid>;

    /// The highest visible row. No event that has committed comes after it.
    async fn head(&self) -> Result<Mark>;

    /// About where the head is. It writes nothing, as finding the head may where events are staged.
    async fn recorded(&self) -> Result<Seq> {
        Ok(self.head().await?.seq)
    }

    /// The numbers below `mark` that have no visible row. It reads the whole log.
    async fn missing_below(&self, mark: Seq) -> Result<Vec<Range<Seq>>>;

    /// Looks at a batch of rows after `after`, and deletes those recorded before `cutoff` that no lane needs: a lane
    /// needs its open numbers, its mark and all above. Returns where to go on, if there may be more.
    async fn trim(&self, after: Seq, cutoff: Moment) -> Result<Option<Seq>>;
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

#[derive(Debug)]
pub(crate) struct Scan {
    pub events: Vec<(Seq, Arc<Event>)>,
    /// It stopped early, so nothing after the last event was looked at.
    pub cut: bool,
    /// The size of the last event's payload, if it was left out for being larger than the whole weight.
    pub withheld: Option<usize>,
    /// The id of the row at the mark.
    pub mark_id: Option<Uuid>,
    /// The transactions that the snapshot saw as running, in order. It may leave out those after the latest horizon.
    pub running: Vec<Xid>,
    /// As [`Roster::revision`](crate::engine::Roster::revision).
    pub revision: i64,
    /// The time of the first scheduled event.
    pub next_due: Option<Moment>,
}
