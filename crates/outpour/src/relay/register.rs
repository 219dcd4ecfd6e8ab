//! Gives a new destination its lanes.

use std::time::Duration;

use crate::{
    Destination, Outbox, Result, Start,
    engine::{Cursor, DestinationInfo, Filter},
    store::Store,
};

const LOOKS_FOR_QUIET: usize = 20;

impl Outbox {
    /// Makes the outbox keep events for a destination, and lets [`Outbox::publish`] fall back on it, even if the relay runs in
    /// another process. Starting a relay does this too.
    pub async fn register(&self, destination: &Destination) -> Result<()> {
        destination.validate()?;
        let Some(filter) = self.filter_of(destination) else { return Ok(()) };
        let roster = self.store.roster().await?;
        if roster.meant_by(&destination.name).is_none() {
            add(&*self.store, &as_new(destination, filter), destination.start).await?;
        }
        self.fallback.learn(destination, &roster.source);
        self.fallback.set_paused(&destination.name, roster.meant_by(&destination.name).is_some_and(|it| it.paused));
        Ok(())
    }

    /// False if this is the [source](crate::Source) of a tenant that the destination doesn't list.
    #[doc(hidden)]
    pub fn is_for(&self, destination: &Destination) -> bool {
        self.filter_of(destination).is_some()
    }

    pub(super) fn filter_of(&self, destination: &Destination) -> Option<Filter> {
        let filter = destination.filter.clone();
        match self.source() {
            None => Some(filter),
            // Stored without its tenants, so that adding one changes nothing in the others' outboxes.
            tenant => filter.takes_tenant(tenant).then_some(Filter { tenants: None, ..filter }),
        }
    }
}

pub(super) fn as_new(destination: &Destination, filter: Filter) -> DestinationInfo {
    DestinationInfo { name: destination.name.clone(), filter, shards: destination.shards, ..DestinationInfo::default() }
}

pub(super) async fn add(store: &dyn Store, new: &DestinationInfo, start: Start) -> Result<()> {
    let cursor = match start {
        Start::Oldest => Cursor::default(),
        Start::Now => cursor_at_head(store).await?,
    };
    store.add_destination(new, &cursor).await
}

/// A transaction that is open now may hold a number below the head, so missing numbers stay open.
pub(crate) async fn cursor_at_head(store: &dyn Store) -> Result<Cursor> {
    let mark = store.head().await?;
    let horizon = store.horizon().await?;
    // Finding them means reading the whole log, which is needless once all such transactions have ended.
    for _ in 0..LOOKS_FOR_QUIET {
        if store.scan(mark.seq, &[], 1).await?.running.iter().all(|&xid| xid > horizon) {
            return Ok(Cursor { mark, ..Cursor::default() });
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(Cursor { mark, open: store.missing_below(mark.seq).await?.into_iter().collect() })
}
