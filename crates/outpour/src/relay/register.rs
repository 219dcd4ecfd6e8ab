//! Gives a new destination its lane.

use std::time::Duration;

use crate::{
    Destination, Error, Outbox, Result, Start,
    engine::Cursor,
    store::{LaneId, Store},
};

const LOOKS_FOR_QUIET: usize = 20;

impl Outbox {
    /// Makes the outbox keep events for a destination, and lets [`Outbox::publish`] fall back on it, even if the relay runs in
    /// another process. Starting a relay does this too.
    pub async fn register(&self, destination: &Destination) -> Result<()> {
        destination.validate()?;
        lane_for(&*self.store, destination).await?;
        self.fallback.learn(destination, &self.store.source().await?);
        Ok(())
    }
}

pub(super) async fn lane_for(store: &dyn Store, destination: &Destination) -> Result<LaneId> {
    if let Some(lane) = find(store, destination).await? {
        return Ok(lane);
    }
    let start = match destination.start {
        Start::Oldest => Cursor::default(),
        Start::Now => cursor_at_head(store).await?,
    };
    store.add_lane(&destination.name, &destination.filter, &start).await?;
    find(store, destination)
        .await?
        .ok_or_else(|| Error::database("the destination was forgotten as it was being added"))
}

async fn find(store: &dyn Store, destination: &Destination) -> Result<Option<LaneId>> {
    Ok(store.lanes().await?.iter().find(|lane| lane.destination == destination.name).map(|lane| lane.id))
}

/// A transaction that is open now may hold a number below the head, so missing numbers stay open.
async fn cursor_at_head(store: &dyn Store) -> Result<Cursor> {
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
