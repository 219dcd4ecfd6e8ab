//! What operators ask and do. Each works through the database, with or without a running relay.

mod dead;
mod status;
mod watch;

pub use dead::{DeadDetail, DeadFilter, DeadLetters, DeadSummary, Selection};
pub use status::{DestinationStatus, State, Status};
pub use watch::{Progress, Until, Watch};

use crate::{Error, Outbox, Result, store::LaneInfo};

impl Outbox {
    /// Drops a destination's cursor, parked events and dead letters, so that it stops holding back retention.
    pub async fn forget(&self, destination: &str) -> Result<()> {
        if self.store.forget_unless_held(self.lane_named(destination).await?.id).await? {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "a relay is running {destination:?}; stop it, or take the destination out of its config"
        )))
    }

    async fn lane_named(&self, destination: &str) -> Result<LaneInfo> {
        let lanes = self.store.lanes().await?;
        lanes.iter().find(|lane| lane.destination == destination).cloned().ok_or_else(|| {
            let known: Vec<_> = lanes.iter().map(|lane| lane.destination.as_str()).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            Error::invalid(format!("there is no destination {destination:?}; this outbox has: {known}"))
        })
    }
}
