//! Saying where an event stands at every destination.

use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::released::Released;
use crate::{
    Error, Outbox, Result,
    engine::{DestinationInfo, Itinerary, Moment, RowState},
    store::{Copied, CopyQuery, Head},
};

/// An event without its payload, and what has become of it.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Traced {
    /// The event's id.
    pub id: Uuid,
    /// The event's type.
    #[serde(rename = "type")]
    pub event_type: String,
    /// The event's key.
    pub key: Option<String>,
    /// The event's tenant.
    pub tenant: Option<String>,
    /// The source that it is in, if there are several.
    pub source: Option<String>,
    /// Its number in the log. See [`Console::event`](super::Console::event).
    pub seq: i64,
    /// When it was recorded.
    #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
    pub recorded_at: Timestamp,
    /// By name. Once retention has deleted the event, only those that have it parked or dead are known.
    pub destinations: Vec<Standing>,
}

/// Where an event stands at one destination, as of the last save.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Standing {
    /// The destination's name.
    pub destination: String,
    /// Where it stands.
    pub state: Stage,
    /// How often it was sent in vain, while it is retried or dead.
    pub attempts: Option<u32>,
    /// What went wrong the last time.
    pub reason: Option<String>,
    /// When that was.
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>, format = DateTime))]
    pub failed_at: Option<Timestamp>,
    /// When its key is tried next. While the destination is down, that may be sooner or later.
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>, format = DateTime))]
    pub next_attempt: Option<Timestamp>,
}

/// What has become of an event at one destination.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stage {
    /// It is in the log, or on its way.
    Pending,
    /// It is parked behind an earlier event of its key.
    Waiting,
    /// Its key waits for a dead letter to be replayed or purged.
    Held,
    /// It has failed, and will be tried again.
    Retrying,
    /// Someone has asked to have it sent again.
    Replaying,
    /// The destination has accepted it.
    Delivered,
    /// It is a dead letter.
    Dead,
    /// It was a dead letter, and that was purged.
    Purged,
    /// The destination's filter doesn't want it, or didn't when its turn came. A replay since then doesn't show.
    Filtered,
    /// It is from before the destination's start. A replay since then doesn't show.
    BeforeStart,
    /// The filter changed, or the destination started, around when its turn came, so it may have been passed over.
    Unknown,
}

impl Standing {
    fn plain(destination: &str, state: Stage) -> Self {
        Self {
            destination: destination.into(),
            state,
            attempts: None,
            reason: None,
            failed_at: None,
            next_attempt: None,
        }
    }

    pub(super) fn of_copy(destination: &str, Copied { row, due, .. }: &Copied) -> Self {
        let state = match row.state {
            RowState::Dead | RowState::Holding => Stage::Dead,
            RowState::Replay => Stage::Replaying,
            RowState::Parked if *due == Some(Moment::NEVER) => Stage::Held,
            RowState::Parked if row.failure.is_some() => Stage::Retrying,
            RowState::Parked => Stage::Waiting,
        };
        let failure = row.failure.as_ref();
        Self {
            attempts: failure.map(|failure| failure.attempts),
            reason: failure.map(|failure| failure.reason.clone()),
            failed_at: failure.map(|failure| failure.last_at.into()),
            next_attempt: due
                .filter(|due| due.0 > 0 && matches!(state, Stage::Retrying | Stage::Waiting))
                .map(Into::into),
            ..Self::plain(destination, state)
        }
    }
}

impl Outbox {
    /// Each head comes with whether the log has it.
    pub(super) async fn trace(&self, heads: Vec<(Head, bool)>) -> Result<Vec<Traced>> {
        if heads.is_empty() {
            return Ok(Vec::new());
        }
        // In the order in which an event moves on, so that it is seen at one place at least.
        let (store, seqs) = (&*self.store, Vec::from_iter(heads.iter().map(|(head, _)| head.seq)));
        let roster = store.roster().await?;
        let itineraries = try_join_all(roster.destinations.iter().map(|it| store.itinerary(&it.name))).await?;
        let (copies, purged) = (store.copies(&CopyQuery::Of(&seqs)).await?, store.purged(&seqs).await?);
        let has = |it: &DestinationInfo, copy: &Copied| it.lanes.iter().any(|lane| lane.id == copy.lane);
        let is_known = |copy| roster.destinations.iter().any(|it| has(it, copy));
        if !copies.iter().all(is_known) || itineraries.iter().any(|it| it.lanes.is_empty()) {
            return Err(Error::database("a destination has just been changed; try again"));
        }
        let released = Released::among(store, &roster, &copies).await?;

        let trace = |(head, in_log): (Head, bool)| {
            let standing = |(it, itinerary): (&DestinationInfo, &Itinerary)| {
                let own =
                    copies.iter().filter(|copy| (copy.head.seq, copy.head.id) == (head.seq, head.id) && has(it, copy));
                let was_purged =
                    purged.iter().any(|(seq, id, name)| (*seq, *id, name) == (head.seq, head.id, &it.name));
                match own.min_by_key(|copy| copy.row.state.is_dead()) {
                    Some(copy) if let Some(stage) = released.stage_of(copy) => Some(Standing::plain(&it.name, stage)),
                    Some(copy) => Some(Standing::of_copy(&it.name, copy)),
                    None if was_purged => Some(Standing::plain(&it.name, Stage::Purged)),
                    None => in_log.then(|| Standing::plain(&it.name, self.stage_in_log(&head, it, itinerary))),
                }
            };
            let destinations = roster.destinations.iter().zip(&itineraries).filter_map(standing).collect();
            let (Head { seq, recorded_at, id, event_type, key, tenant }, source) =
                (head, self.source().map(Into::into));
            Traced { id, event_type, key, tenant, source, seq: seq.0, recorded_at: recorded_at.into(), destinations }
        };
        Ok(heads.into_iter().map(trace).collect())
    }

    fn stage_in_log(&self, head: &Head, it: &DestinationInfo, itinerary: &Itinerary) -> Stage {
        if !itinerary.has_passed(self.key_of(head), head.seq) {
            return if self.is_pending(head, it, itinerary) { Stage::Pending } else { Stage::Filtered };
        }
        let verdicts = itinerary.judges(head.seq, &it.filter).map(|filter| match filter {
            Some(filter) if filter.wants(&head.event_type, head.tenant.as_deref()) => Stage::Delivered,
            Some(_) => Stage::Filtered,
            None => Stage::BeforeStart,
        });
        let doubt = |a, b| {
            if a != b && [a, b].iter().any(|it| matches!(it, Stage::Delivered | Stage::Unknown)) {
                Stage::Unknown
            } else {
                a
            }
        };
        verdicts.reduce(doubt).unwrap_or(Stage::Unknown)
    }
}
