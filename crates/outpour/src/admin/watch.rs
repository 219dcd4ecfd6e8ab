//! Follows delivery until there is nothing left, whichever relay does it.

use crate::{Outbox, Result, engine::Seq, store::LaneInfo};

/// When a [`Watch`] is done. Parked events always have to be settled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until {
    /// Nothing is pending.
    Idle,
    /// Nothing is pending of what the log holds now.
    CaughtUp,
}

/// See [`Outbox::watch`].
pub struct Watch {
    outbox: Outbox,
    through: Seq,
    at_start: Vec<LaneInfo>,
}

/// What has happened since a [`Watch`] began, as far as relays have saved it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Progress {
    /// Events delivered.
    pub delivered: u64,
    /// Events that became dead letters.
    pub dead: u64,
    /// Nothing is left to wait for.
    pub done: bool,
    /// The latest failure of a destination that isn't done.
    pub last_error: Option<String>,
}

impl Outbox {
    /// Starts to follow these destinations, which must be registered.
    pub async fn watch(&self, destinations: &[&str], until: Until) -> Result<Watch> {
        let mut at_start = Vec::new();
        for destination in destinations {
            at_start.push(self.lane_named(destination).await?);
        }
        let through = if until == Until::Idle { Seq::END } else { self.store.head().await?.seq };
        Ok(Watch { outbox: self.clone(), through, at_start })
    }
}

impl Watch {
    /// Cheap enough to call many times a second.
    pub async fn progress(&self) -> Result<Progress> {
        let mut progress = Progress { done: true, ..Progress::default() };
        for start in &self.at_start {
            // Asked first, so that the counts are final if it says yes.
            let idle = self.outbox.store.is_idle(start.id, self.through).await?;
            let report = self.outbox.lane_named(&start.destination).await?.report;
            progress.delivered += u64::try_from(report.delivered - start.report.delivered).unwrap_or(0);
            progress.dead += u64::try_from(report.dead - start.report.dead).unwrap_or(0);
            if !idle {
                (progress.done, progress.last_error) = (false, report.last_error.or(progress.last_error));
            }
        }
        Ok(progress)
    }
}
