//! The part of a store that keeps events until their time, and idempotency keys until they expire.
//!
//! Both get there through the [`Log`](super::Log), which looks at each event that it is given.

use std::time::Duration;

use async_trait::async_trait;
use uuid::Uuid;

use super::Head;
use crate::{Result, admin::EventFilter, engine::Moment};

/// The most events that are fired, or keys that expire, at once.
pub(super) const BATCH: usize = 1000;

#[async_trait]
pub(crate) trait Schedule {
    /// How long until the first event is due, by the store's clock: zero if it is, and `None` if there is none.
    async fn until_due(&self) -> Result<Option<Duration>>;

    /// Moves a batch of due events to the log, in order of time and then of recording, and says how many. It moves none
    /// while someone else is at it, and passes over those that an open transaction is cancelling.
    async fn fire(&self) -> Result<usize>;

    /// True if the event was scheduled, and now will never be sent.
    async fn cancel(&self, id: Uuid) -> Result<bool>;

    /// It may stop at `limit`.
    async fn count_scheduled(&self, limit: usize) -> Result<u64>;

    /// Each with its time, the soonest first. A head's `seq` is only its place in the order of recording.
    async fn scheduled(&self, filter: &EventFilter, limit: usize) -> Result<Vec<(Moment, Head)>>;

    /// Forgets a batch of the keys whose events were recorded, and due, before `cutoff`, but none whose event is still
    /// scheduled. Says whether there may be more.
    async fn expire_keys(&self, cutoff: Moment) -> Result<bool>;
}
