//! How each destination is doing.

use std::{collections::BTreeMap, time::Duration};

use futures_util::future::{join_all, try_join_all};
use serde::Serialize;

use super::{Console, EventFilter, having};
use crate::{
    Error, Outbox, Result,
    engine::{DestinationInfo, Itinerary, Roster, Seq},
    store::{Tally, Way},
};

/// The most pending events that are counted for one destination.
const EXACT_UP_TO: usize = 100_000;
/// Past this many dead letters in a lane, the stored totals are believed.
const DEAD_COUNTED: usize = 10_000;
/// How long one of several sources may take.
const PATIENCE: Duration = Duration::from_secs(5);

/// Every destination that the outbox knows, by name. With several sources, each is the sum of its parts.
#[derive(Debug, Clone, Default, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Status {
    /// By name.
    pub destinations: Vec<DestinationStatus>,
    /// About how many events have ever been recorded. On a database server it counts those that rolled back too.
    pub recorded: u64,
    /// Events that wait for their time, and are pending nowhere yet. Counting stops at 100,000 in each source.
    pub scheduled: u64,
    /// The sources that are left out, since they didn't answer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unreachable: Vec<Unreachable>,
}

/// A source that didn't answer.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Unreachable {
    /// Its tenant, or its pattern.
    pub source: String,
    /// What went wrong.
    pub error: String,
}

/// One destination, as of its relays' last saves.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct DestinationStatus {
    /// Its name.
    pub name: String,
    /// Whether events are flowing.
    pub state: State,
    /// Events yet to be delivered, those being retried included.
    pub pending: u64,
    /// False if `pending` is an estimate, as it is past 100,000.
    pub exact: bool,
    /// Events that have failed and will be tried again.
    pub retrying: u64,
    /// Dead letters.
    pub dead: u64,
    /// The age of the oldest pending event.
    pub oldest_pending_seconds: Option<f64>,
    /// The latest failure, while anything is failing or dead.
    pub last_error: Option<String>,
    /// Events ever delivered, by any relay.
    pub delivered: u64,
    /// How many lanes it has in an outbox.
    pub shards: usize,
    /// How many relays can run it.
    pub relays: usize,
}

/// Whether a destination's events are flowing. Of several sources' states, the one that comes last here shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// No relay has it.
    Stopped,
    /// A relay is delivering.
    Running,
    /// Someone has paused it.
    Paused,
    /// Nothing succeeds, so the relay only probes.
    Down,
}

impl Unreachable {
    /// For a source whose outboxes couldn't even be listed.
    pub fn new(source: impl ToString, error: impl ToString) -> Self {
        Self { source: source.to_string(), error: error.to_string() }
    }
}

impl DestinationStatus {
    fn absorb(&mut self, other: Self) {
        self.state = self.state.max(other.state);
        (self.pending, self.exact) = (self.pending + other.pending, self.exact && other.exact);
        (self.retrying, self.dead) = (self.retrying + other.retrying, self.dead + other.dead);
        self.oldest_pending_seconds =
            self.oldest_pending_seconds.into_iter().chain(other.oldest_pending_seconds).reduce(f64::max);
        self.last_error = self.last_error.take().or(other.last_error);
        self.delivered += other.delivered;
        (self.shards, self.relays) = (self.shards.max(other.shards), self.relays.max(other.relays));
    }
}

impl Console {
    /// Each destination's state, backlog and last error. It fails only if no source answers.
    pub async fn status(&self) -> Result<Status> {
        if let ([outbox], []) = (&self.0[..], &self.1[..]) {
            return outbox.status().await.map_err(|error| outbox.blame(error));
        }
        let asked: Vec<_> = self.0.iter().map(|outbox| tokio::time::timeout(PATIENCE, outbox.status())).collect();
        let (mut all, mut by_name) =
            (Status { unreachable: self.1.clone(), ..Status::default() }, BTreeMap::<_, DestinationStatus>::new());
        for (outbox, status) in self.0.iter().zip(join_all(asked).await) {
            let source = outbox.source().unwrap_or_default().into();
            match status.unwrap_or_else(|_| Err(Error::database("no answer in 5 s"))) {
                Err(error) => all.unreachable.push(Unreachable { source, error: error.to_string() }),
                Ok(status) => {
                    (all.recorded, all.scheduled) = (all.recorded + status.recorded, all.scheduled + status.scheduled);
                    for it in status.destinations {
                        by_name.entry(it.name.clone()).and_modify(|sum| sum.absorb(it.clone())).or_insert(it);
                    }
                }
            }
        }
        if let Some(Unreachable { source, error }) =
            all.unreachable.first().filter(|_| all.unreachable.len() == self.0.len() + self.1.len())
        {
            return Err(Error::database(format!("no source answers; source {source:?}: {error}")));
        }
        Ok(Status { destinations: by_name.into_values().collect(), ..all })
    }

    /// One destination's part of [`Console::status`].
    pub async fn status_of(&self, destination: &str) -> Result<DestinationStatus> {
        let mut sum: Option<DestinationStatus> = None;
        for (outbox, it) in having(&self.0, destination).await? {
            let part = outbox.statuses(&outbox.store.roster().await?, &[it]).await?.destinations.remove(0);
            match &mut sum {
                Some(sum) => sum.absorb(part),
                None => sum = Some(part),
            }
        }
        sum.ok_or_else(|| Error::invalid("there is no such destination"))
    }
}

type Groups = Vec<((String, Option<String>), Tally)>;

impl Outbox {
    /// Each destination's state, backlog and last error.
    pub async fn status(&self) -> Result<Status> {
        let roster = self.store.roster().await?;
        let scheduled = self.store.count_scheduled(EXACT_UP_TO).await?;
        Ok(Status { scheduled, ..self.statuses(&roster, &roster.destinations).await? })
    }

    /// The names of the destinations that no relay is running, besides these. They hold back retention.
    pub async fn stopped_destinations(&self, besides: &[&str]) -> Result<Vec<String>> {
        let roster = self.store.roster().await?;
        let known: Vec<_> = besides.iter().filter_map(|name| Some(&roster.meant_by(name)?.name)).collect();
        Ok(roster
            .destinations
            .iter()
            .filter(|it| !is_run(&roster, it) && !known.contains(&&it.name))
            .map(|it| it.name.clone())
            .collect())
    }

    /// One destination's part of [`Outbox::status`].
    pub async fn status_of(&self, destination: &str) -> Result<DestinationStatus> {
        self.console().status_of(destination).await
    }

    async fn statuses(&self, roster: &Roster, destinations: &[DestinationInfo]) -> Result<Status> {
        let itineraries = try_join_all(destinations.iter().map(|it| self.store.itinerary(&it.name))).await?;
        let head = self.store.recorded().await?;
        // Destinations that stand at the same place share the count of what is ahead.
        let mut marks: Vec<_> = itineraries.iter().map(Itinerary::highest_mark).collect();
        marks.sort();
        marks.dedup();
        let tails = try_join_all(marks.iter().map(|&mark| self.store.tally_log(mark, EXACT_UP_TO + 1))).await?;
        let each = destinations.iter().zip(&itineraries).map(|(it, itinerary)| {
            let tail = &tails[marks.partition_point(|&mark| mark < itinerary.highest_mark())];
            self.destination_status(roster, it, itinerary, tail, head)
        });
        let destinations = try_join_all(each.collect::<Vec<_>>()).await?;
        Ok(Status { destinations, recorded: head.0.unsigned_abs(), ..Status::default() })
    }

    async fn destination_status(
        &self,
        roster: &Roster,
        it: &DestinationInfo,
        itinerary: &Itinerary,
        tail: &Groups,
        head: Seq,
    ) -> Result<DestinationStatus> {
        let mut pending = Pending { tally: Tally::default(), exact: true };
        let mut wanted = Tally::default();
        for (_, tally) in tail.iter().filter(|((kind, tenant), _)| it.filter.wants(kind, tenant.as_deref())) {
            wanted.add(tally.count, tally.oldest);
        }
        let mark = itinerary.highest_mark();
        pending.add(wanted, tail.iter().map(|(_, tally)| tally.count).sum(), head.0 - mark.0);

        // Below the highest mark it takes an event's key to say whether its lane has passed it.
        let (ranges, mut wanted) = (itinerary.slowest().unsettled(mark), Tally::default());
        let heads = self.store.heads(&EventFilter::default(), &ranges, Way::OldestFirst, EXACT_UP_TO + 1).await?;
        for head in heads.iter().filter(|head| self.is_pending(head, it, itinerary)) {
            wanted.add(1, Some(head.recorded_at));
        }
        pending.add(wanted, heads.len() as u64, ranges.iter().map(|range| range.end.0 - range.start.0).sum());

        let (mut retrying, mut dead, mut is_counted) = (0, 0, true);
        for lane in &it.lanes {
            let rows = self.store.tally_rows(lane.id, EXACT_UP_TO + 1, DEAD_COUNTED).await?;
            [rows.parked, rows.replays].into_iter().for_each(|tally| pending.add(tally, tally.count, 0));
            (retrying, dead) = (retrying + rows.retrying, dead + rows.dead);
            is_counted &= rows.dead < DEAD_COUNTED as u64;
        }
        if !is_counted {
            dead = dead.max((it.total(|report| report.dead) - it.cleared).try_into().unwrap_or(0));
        }

        let reports = || it.lanes.iter().map(|lane| &lane.report);
        let is_down = reports().any(|report| report.down_since.is_some());
        let last_error =
            reports().filter(|report| report.down_since.is_some() == is_down).find_map(|it| it.last_error.clone());
        Ok(DestinationStatus {
            name: it.name.clone(),
            state: match (it.paused, is_run(roster, it), is_down) {
                (true, ..) => State::Paused,
                (_, false, _) => State::Stopped,
                (.., true) => State::Down,
                (.., false) => State::Running,
            },
            pending: pending.tally.count,
            exact: pending.exact,
            retrying,
            dead,
            oldest_pending_seconds: pending
                .tally
                .oldest
                .map(|oldest| roster.now.since(oldest).as_millis() as f64 / 1000.0),
            last_error: last_error.filter(|_| is_down || retrying + dead > 0),
            delivered: it.total(|report| report.delivered).unsigned_abs(),
            shards: it.lanes.len(),
            relays: roster.able(it).count(),
        })
    }
}

/// A lane that is being handed over has no holder for a moment.
fn is_run(roster: &Roster, it: &DestinationInfo) -> bool {
    it.is_held() || roster.able(it).next().is_some()
}

struct Pending {
    tally: Tally,
    exact: bool,
}

impl Pending {
    /// `wanted` is what was pending among `seen` rows. If counting stopped short, the rest of so many `numbers` is taken
    /// to have the same mix, and no gaps.
    fn add(&mut self, wanted: Tally, seen: u64, numbers: i64) {
        let is_all = seen <= EXACT_UP_TO as u64;
        let scale = if is_all { 1.0 } else { (numbers as f64 / seen as f64).max(1.0) };
        self.tally.add((wanted.count as f64 * scale).round() as u64, wanted.oldest);
        self.exact &= is_all;
    }
}
