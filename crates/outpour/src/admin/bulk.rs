//! Changes to many of a destination's events: counted first, so that the operator can say no.

use serde::Serialize;

use super::{Console, EventFilter, MovedOn, having, pending, replay};
use crate::{
    Outbox, Result,
    engine::{DestinationInfo, Itinerary, KeyHash, Seq},
    store::{CopyQuery, Head},
};

/// What to do with the events that a filter picks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Sends again the retained events that the destination wants, and has neither pending nor dead. Each joins the back of its key's queue.
    Replay,
    /// Sends the retained events that it wants now, but passed over under an earlier filter.
    ReplayPassedOver,
    /// Tries now the events that wait for a retry.
    Retry,
    /// Makes dead letters of pending events, so that their keys go on.
    Skip,
}

/// What an action would do.
#[derive(Debug, Clone, Default, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Effect {
    /// How many events it concerns.
    pub events: u64,
    /// For a replay.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<MovedOn>,
}

/// An action that leaves out whatever is recorded after it was planned. See [`Console::plan`].
pub struct Planned<'a> {
    action: Action,
    jobs: Vec<Job<'a>>,
}

/// An action's part in one outbox.
pub(super) struct Job<'a> {
    pub outbox: &'a Outbox,
    pub it: DestinationInfo,
    pub filter: EventFilter,
    pub through: Seq,
}

impl Outbox {
    pub(super) fn key_of(&self, head: &Head) -> KeyHash {
        self.store.scope().hash(head.tenant.as_deref(), head.key.as_deref(), head.id)
    }

    /// Those that the destination has neither parked nor dead.
    pub(super) async fn without_copies(&self, mut heads: Vec<Head>, it: &DestinationInfo) -> Result<Vec<Head>> {
        let copies = self.store.copies(&CopyQuery::Of(&Vec::from_iter(heads.iter().map(|head| head.seq)))).await?;
        let ours = copies.iter().filter(|copy| it.lanes.iter().any(|lane| lane.id == copy.lane));
        let copied: foldhash::HashSet<_> = ours.map(|copy| copy.head.seq).collect();
        heads.retain(|head| !copied.contains(&head.seq));
        Ok(heads)
    }

    /// Whether the destination has yet to take this row from the log.
    pub(super) fn is_pending(&self, head: &Head, it: &DestinationInfo, itinerary: &Itinerary) -> bool {
        it.filter.wants(&head.event_type, head.tenant.as_deref()) && !itinerary.has_passed(self.key_of(head), head.seq)
    }
}

impl Console {
    /// Changes nothing yet.
    pub async fn plan(&self, action: Action, destination: &str, filter: &EventFilter) -> Result<Planned<'_>> {
        let mut jobs = Vec::new();
        for (outbox, it) in having(&self.outboxes, destination).await? {
            let through = outbox.store.row_below(Seq::END).await?.unwrap_or_default().0;
            jobs.push(Job { outbox, it, filter: filter.seen_by(outbox), through });
        }
        Ok(Planned { action, jobs })
    }
}

impl Planned<'_> {
    /// Counts.
    pub async fn effect(&self) -> Result<Effect> {
        let mut all = Effect::default();
        for job in &self.jobs {
            let effect = match self.action {
                Action::Replay | Action::ReplayPassedOver => replay::count(job, self.action).await,
                Action::Retry | Action::Skip => {
                    pending::count(job, self.action).await.map(|events| Effect { events, keys: None })
                }
            };
            let effect = effect.map_err(|error| job.outbox.blame(error))?;
            all = Effect {
                events: all.events + effect.events,
                keys: all.keys.into_iter().chain(effect.keys).reduce(MovedOn::plus),
            };
        }
        Ok(all)
    }

    /// Does it, and returns to how many events. For a retry or a skip, relays let go of the destination meanwhile.
    pub async fn run(self) -> Result<u64> {
        let mut changed = 0;
        for job in &self.jobs {
            let done = match self.action {
                Action::Replay | Action::ReplayPassedOver => replay::run(job, self.action).await,
                Action::Retry | Action::Skip => pending::run(job, self.action).await,
            };
            changed += done.map_err(|error| job.outbox.blame(error))?;
        }
        Ok(changed)
    }
}
