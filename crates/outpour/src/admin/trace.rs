//! Finding events, and saying where each stands at every destination.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::Instant;
use uuid::Uuid;

use super::{Console, EventFilter, ScheduledEvent, having, on_each, walk::window_below};
use crate::{
    Error, Event, Outbox, Result,
    engine::{DestinationInfo, Itinerary, Moment, RowState, Seq},
    store::{ANY_WEIGHT, Copied, CopyQuery, Head, Way},
};

/// A step of a search ends with the first window that it finishes after this long.
const STEP: Duration = Duration::from_millis(80);

/// One step of [`Console::search`].
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Search {
    /// What this step found, newest first. There may be none, and still more to come.
    pub events: Vec<Traced>,
    /// On the first step, those that wait for their time, the soonest first.
    pub scheduled: Vec<ScheduledEvent>,
    /// What to pass for the next step, unless this was the last.
    pub next: Option<String>,
    /// About how much has been searched, from 0 to 1.
    pub progress: f64,
}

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
    /// Its number in the log. See [`Console::event`].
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

/// An event that waits for its next attempt.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Retrying {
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
    /// Why, and until when.
    #[serde(flatten)]
    pub standing: Standing,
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

    fn of_copy(destination: &str, Copied { row, due, .. }: &Copied) -> Self {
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

impl Console {
    /// Takes one brief step backwards through the log and the dead letters, source after source, and finds up to `limit`
    /// events. To cancel a search, take no further step.
    pub async fn search(&self, filter: &EventFilter, from: Option<&str>, limit: usize) -> Result<Search> {
        let parse = |from: &str| {
            from.split_once(':').and_then(|(seq, source)| Some((Seq(seq.parse().ok()?), source.to_owned())))
        };
        let (mut below, source) = match from {
            Some(from) => {
                parse(from).ok_or_else(|| Error::invalid("that is not a place at which a search has stopped"))?
            }
            None => (Seq::END, String::new()),
        };
        let (started, limit) = (Instant::now(), limit.clamp(1, 1000));
        // Before the log, so that one which falls due meanwhile is found there.
        let scheduled = if from.is_none() { self.scheduled(filter, limit).await? } else { Vec::new() };
        let (mut events, mut has_looked) = (Vec::new(), false);
        for (nth, outbox) in self.0.iter().enumerate().skip_while(|(_, it)| it.source().unwrap_or_default() < &*source)
        {
            let filter = filter.seen_by(outbox);
            let step = async {
                while let Some(window) = window_below(&*outbox.store, below, &filter).await? {
                    if events.len() >= limit || (std::mem::replace(&mut has_looked, true) && started.elapsed() > STEP) {
                        return outbox.searched(below).await.map(Some);
                    }
                    let (found, reached) = outbox.look_through(&filter, window, limit - events.len()).await?;
                    events.extend(found);
                    below = reached;
                }
                Ok(None)
            };
            if let Some(searched) = step.await.map_err(|error| outbox.blame(error))? {
                let next = Some(format!("{}:{}", below.0, outbox.source().unwrap_or_default()));
                return Ok(Search { events, scheduled, next, progress: (nth as f64 + searched) / self.0.len() as f64 });
            }
            below = Seq::END;
        }
        Ok(Search { events, scheduled, next: None, progress: 1.0 })
    }

    /// The whole of an event that a search has found.
    pub async fn event(&self, source: Option<&str>, seq: i64, id: Uuid) -> Result<Option<Event>> {
        let Some(outbox) = self.0.iter().find(|outbox| outbox.source() == source) else { return Ok(None) };
        let (store, seq, filter) =
            (&*outbox.store, Seq(seq), EventFilter { id: Some(id), ..EventFilter::default() }.seen_by(outbox));
        let in_log = store.scan(seq, &[seq..seq.next()], ANY_WEIGHT).await?.events.pop();
        if let Some((_, event)) = in_log.filter(|(_, event)| filter.picks(&Head::of(seq, Moment::default(), event))) {
            return Ok(Some(Arc::unwrap_or_clone(event)));
        }
        match store.copies(&CopyQuery::Of(&[seq])).await?.iter().find(|copy| filter.picks(&copy.head)) {
            Some(copy) => store.copied_event(copy.lane, copy.row.position).await,
            None => Ok(None),
        }
    }

    /// Up to `limit` of the events that wait for a retry, at one destination or at all, the soonest first.
    pub async fn retrying(&self, destination: Option<&str>, limit: usize) -> Result<Vec<Retrying>> {
        let destinations = match destination {
            Some(name) => having(&self.0, name).await?,
            None => {
                let rosters = on_each(&self.0, |outbox| outbox.store.roster()).await?;
                self.0
                    .iter()
                    .zip(rosters)
                    .flat_map(|(outbox, it)| it.destinations.into_iter().map(move |it| (outbox, it)))
                    .collect()
            }
        };
        let mut all = Vec::new();
        for (outbox, it) in &destinations {
            let filter = EventFilter::default().seen_by(outbox);
            for lane in &it.lanes {
                let copies = outbox.store.copies(&CopyQuery::Retrying { lane: lane.id, limit }).await?;
                for copy in copies.iter().filter(|copy| copy.row.failure.is_some() && filter.picks(&copy.head)) {
                    let (Head { id, event_type, key, tenant, .. }, source) =
                        (copy.head.clone(), outbox.source().map(Into::into));
                    all.push(Retrying {
                        id,
                        event_type,
                        key,
                        tenant,
                        source,
                        standing: Standing::of_copy(&it.name, copy),
                    });
                }
            }
            all.sort_by_key(|it| it.standing.next_attempt);
            all.truncate(limit);
        }
        Ok(all)
    }
}

impl Outbox {
    /// The part of the log that is not below this number.
    async fn searched(&self, below: Seq) -> Result<f64> {
        let first = self.store.heads(&EventFilter::default(), &[Seq(0)..Seq::END], Way::OldestFirst, 1).await?.pop();
        let (first, head) = (first.map(|it| it.seq).unwrap_or_default(), self.store.head().await?.seq);
        Ok(((head.0.saturating_sub(below.0)) as f64 / (head.0 - first.0 + 1) as f64).clamp(0.0, 0.99))
    }

    /// Returns the newest `limit` events in the window, and the number below which it has not looked.
    async fn look_through(
        &self,
        filter: &EventFilter,
        window: std::ops::Range<Seq>,
        limit: usize,
    ) -> Result<(Vec<Traced>, Seq)> {
        let copies = CopyQuery::Within { filter, range: window.clone(), limit };
        let ranges = [window.clone()];
        let (heads, copies) =
            tokio::try_join!(self.store.heads(filter, &ranges, Way::NewestFirst, limit), self.store.copies(&copies))?;
        let ends = [heads.get(limit - 1), copies.get(limit - 1).map(|copy| &copy.head)];
        let mut reached = ends.into_iter().flatten().map(|head| head.seq).max().unwrap_or(window.start);

        let mut found: Vec<_> =
            heads.into_iter().map(|head| (head, true)).chain(copies.into_iter().map(|it| (it.head, false))).collect();
        found.sort_by_key(|(head, in_log)| std::cmp::Reverse((head.seq, head.id, *in_log)));
        found.dedup_by_key(|(head, _)| (head.seq, head.id));
        reached = found.get(limit - 1).map_or(reached, |(last, _)| last.seq.max(reached));
        found.retain(|(head, _)| head.seq >= reached);
        Ok((self.trace(found).await?, reached))
    }

    /// Each head comes with whether the log has it.
    async fn trace(&self, heads: Vec<(Head, bool)>) -> Result<Vec<Traced>> {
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

        let trace = |(head, in_log): (Head, bool)| {
            let standing = |(it, itinerary): (&DestinationInfo, &Itinerary)| {
                let own =
                    copies.iter().filter(|copy| (copy.head.seq, copy.head.id) == (head.seq, head.id) && has(it, copy));
                let was_purged =
                    purged.iter().any(|(seq, id, name)| (*seq, *id, name) == (head.seq, head.id, &it.name));
                match own.min_by_key(|copy| copy.row.state.is_dead()) {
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
