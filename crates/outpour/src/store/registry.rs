//! The part of a store that knows the destinations, and the relays at work on them.

use std::time::Duration;

use async_trait::async_trait;

use super::Lock;
use crate::{
    Result,
    engine::{Cursor, DestinationInfo, Filter, Inherited, LaneId, Offer, Report, Roster, Seq, Token},
};

/// Shorter than a lease, so that a member which has died counts for nothing by the time its lanes are free.
pub(super) const MEMBER_TERM: Duration = Duration::from_secs(5);

#[async_trait]
pub(crate) trait Registry {
    /// Fails with [`ErrorKind::Schema`](crate::ErrorKind::Schema) if this build can't work with the tables.
    async fn roster(&self) -> Result<Roster>;

    /// Comes before a member's first [`Registry::attend`], and clears up after those that have died.
    /// With a lock, the member and its leases stay alive without being renewed.
    async fn enter(&self, member: Token) -> Result<Option<Lock>>;

    /// Stores the offer, keeps the member alive, and renews its leases on these lanes.
    async fn attend(&self, member: Token, offer: &Offer, lanes: &[LaneId]) -> Result<()>;

    async fn leave(&self, member: Token) -> Result<()>;

    /// Adds a destination with these names, filter, shards and pause, unless the name is taken.
    async fn add_destination(&self, new: &DestinationInfo, start: &Cursor) -> Result<()>;

    /// Raises the revision too. Returns false, with nothing changed, if there is no such destination or the amendment's
    /// condition doesn't hold.
    async fn amend(&self, name: &str, amendment: &Amendment) -> Result<bool>;
}

#[derive(Debug)]
pub(crate) enum Amendment {
    /// Only tells the lanes to look.
    Nothing,
    /// If the filter is still `old`. That one's era begins, with no end.
    Filter {
        old: Filter,
        new: Filter,
    },
    /// Ends the eras that have no end, before this number.
    EndEras(Seq),
    Shards(usize),
    Paused(bool),
    /// If the name is free, or its own.
    Names {
        name: String,
        formerly: Vec<String>,
    },
    /// If no lane is held. Deletes the destination with all its rows.
    Forget,
    /// If `owner` was the last to claim every lane. Replaces them, and moves their rows to the lanes of their keys.
    Reshard {
        owner: Token,
        shards: usize,
        cursor: Cursor,
        report: Report,
        inherited: Vec<Inherited>,
    },
}
