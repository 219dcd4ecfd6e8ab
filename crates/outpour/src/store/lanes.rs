//! The part of a store that the holder of a lane uses.

use std::time::Duration;

use async_trait::async_trait;
use uuid::Uuid;

use super::Lock;
use crate::{
    Result,
    engine::{
        Cursor, Inherited, KeyHash, KeyQuery, LaneId, Loaded, Mark, Moment, Position, Refill, Report, Save, Token, Wait,
    },
};

/// How long a lease lasts without being renewed, where it is timed at all.
pub(crate) const LEASE_TERM: Duration = Duration::from_secs(7);

/// A call that takes a lease answers `None` if the lease's token is no longer the stored one.
#[async_trait]
pub(crate) trait Lanes {
    /// Takes the lease if it is free, has run out or is `owner`'s own.
    async fn claim(&self, lane: LaneId, owner: Token) -> Result<Option<Claim>>;

    /// Applies `save`, renews the lease and stores `next`, if the lease's token is the stored one and the mark's row still
    /// has its id. Returns whether `next` is now the stored token.
    async fn save_if_held(&self, lease: &Lease, next: Token, save: &Save) -> Result<bool>;

    async fn release(&self, lease: &Lease) -> Result<()>;

    async fn parked_keys(&self, lease: &Lease, query: &KeyQuery) -> Result<Option<Vec<(KeyHash, Wait)>>>;

    /// Applies [`Wait::end_outage`] to every parked key.
    async fn end_outage(&self, lane: LaneId, since: Moment) -> Result<()>;

    async fn parked_rows(&self, lease: &Lease, keys: &[Refill], weight: usize) -> Result<Option<Loaded>>;

    async fn replay_rows(&self, lease: &Lease, after: Position, weight: usize) -> Result<Option<Loaded>>;
}

impl Token {
    pub fn random() -> Self {
        // Not from a seeded source: two relays must never draw the same.
        let (_, random) = Uuid::now_v7().as_u64_pair();
        Self(random.cast_signed())
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Lease {
    pub lane: LaneId,
    pub token: Token,
    pub lock: Option<Lock>,
}

#[derive(Debug)]
pub(crate) struct Claim {
    pub lease: Lease,
    pub cursor: Cursor,
    /// The cursor's mark or, if someone has deleted that row, the highest one that the cursor can have meant.
    pub sound_mark: Mark,
    pub report: Report,
    pub last_position: Position,
    pub inherited: Vec<Inherited>,
}
