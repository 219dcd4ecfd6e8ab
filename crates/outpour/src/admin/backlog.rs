//! Counts what one outbox has pending, retrying and dead for each destination.

use futures_util::future::try_join_all;

use super::{DestinationStatus, EventFilter, State, Status};
use crate::{
    Outbox, Result,
    engine::{DestinationInfo, Itinerary, Roster, Seq},
    store::{Tally, Way},
};

/// The most pending events that are counted for one destination.
pub(super) const EXACT_UP_TO: usize = 100_000;
/// Past this many dead letters in a lane, the stored totals are believed.
const DEAD_COUNTED: usize = 10_000;

/// By type and tenant.
type Groups = Vec<((String, Option<String>), Tally)>;

impl Outbox {
    pub(super) async fn statuses(&self, roster: &Roster, destinations: &[DestinationInfo]) -> Result<Status> {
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
pub(super) fn is_run(roster: &Roster, it: &DestinationInfo) -> bool {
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
