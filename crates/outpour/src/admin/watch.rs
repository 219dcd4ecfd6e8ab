//! Follows delivery until there is nothing left, whichever relay does it.

use std::collections::{BTreeMap, btree_map::Entry};

use super::{Console, having};
use crate::{
    Outbox, Result,
    engine::{DestinationInfo, Seq},
};

/// When a [`Watch`] is done. Parked events always have to be settled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until {
    /// Nothing is pending, and no scheduled event is due.
    Idle,
    /// Nothing is pending of what the log holds now.
    CaughtUp,
}

/// See [`Outbox::watch`].
pub struct Watch(Vec<Part>);

struct Part {
    outbox: Outbox,
    through: Seq,
    at_start: DestinationInfo,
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
    /// The latest failure of a destination that isn't done, or that it is paused.
    pub last_error: Option<String>,
}

impl Outbox {
    /// Starts to follow these destinations, which must be registered.
    pub async fn watch(&self, destinations: &[&str], until: Until) -> Result<Watch> {
        self.console().watch(destinations, until).await
    }
}

impl Console {
    /// [`Outbox::watch`], in every source that has them.
    pub async fn watch(&self, destinations: &[&str], until: Until) -> Result<Watch> {
        let mut parts = Vec::new();
        for destination in destinations {
            for (outbox, at_start) in having(&self.outboxes, destination).await? {
                let through = if until == Until::Idle { Seq::END } else { outbox.store.head().await?.seq };
                parts.push(Part { outbox: outbox.clone(), through, at_start });
            }
        }
        Ok(Watch(parts))
    }
}

impl Watch {
    /// Cheap enough to call many times a second.
    pub async fn progress(&self) -> Result<Progress> {
        let mut progress = Progress { done: true, ..Progress::default() };
        let mut rosters = BTreeMap::new();
        for Part { outbox, through, at_start } in &self.0 {
            let current = || outbox.destination(&at_start.name);
            let roster = match rosters.entry(outbox.source()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => place.insert(outbox.store.roster().await?),
            };
            let before = match roster.meant_by(&at_start.name) {
                Some(it) => it.clone(),
                None => current().await?,
            };
            // Once one isn't done, the others matter only for their errors.
            let matters = progress.done || trouble(&before).is_some();
            let mut idle = matters && (*through != Seq::END || !outbox.has_due_events().await?);
            for lane in &before.lanes {
                idle = idle && outbox.store.is_idle(lane.id, *through).await?;
            }
            // Read again, so that the counts are final.
            let it = if idle { current().await? } else { before };
            let gain = |count: fn(&_) -> i64| u64::try_from(it.total(count) - at_start.total(count)).unwrap_or(0);
            progress.delivered += gain(|report| report.delivered);
            progress.dead += gain(|report| report.dead);
            if !idle {
                (progress.done, progress.last_error) = (false, trouble(&it).or(progress.last_error));
            }
        }
        Ok(progress)
    }
}

fn trouble(it: &DestinationInfo) -> Option<String> {
    let paused = it.paused.then(|| format!("it is paused; run `outpour resume {}`", it.name));
    paused.or_else(|| it.lanes.iter().find_map(|lane| lane.report.last_error.clone()))
}
