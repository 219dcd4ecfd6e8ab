//! Reads a log whose numbers are taken in one order and committed in another.
//!
//! A number with no row is a gap. Whoever took it had a transaction id by then, lower than any *horizon* committed
//! afterwards. So a gap is void once a read finds it empty while no transaction older than its horizon is running.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use rangemap::RangeMap;
use tokio::time::Instant;

use super::{
    Feed, Xid,
    feed::{Snapshot, Tick, View, Wanted},
};
use crate::{
    Result,
    engine::{Cursor, Mark, Page, Seq},
};

const MAX_GAPS_IN_A_READ: usize = 1000;
/// Most gaps fill within moments, and each horizon uses up a transaction id.
const HORIZON_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Reader {
    mark: Mark,
    /// The gaps that every read looks into, each with its horizon once it has one.
    watched: RangeMap<Seq, Option<Xid>>,
    /// Gaps that can only fill when one of these transactions ends, which reads leave out until then.
    dormant: BTreeMap<Vec<Xid>, Vec<Range<Seq>>>,
    next_horizon: Instant,
    /// The latest start and the latest end of the scans that it has used.
    seen: Range<Tick>,
}

pub(crate) struct Read {
    pub page: Page,
    /// The destinations' revision in the page's snapshot, and a moment after that snapshot.
    pub revision: i64,
    pub at: Instant,
}

impl Reader {
    /// Horizons aren't stored: transaction ids mean nothing after a dump and restore.
    pub fn new(cursor: &Cursor) -> Self {
        let watched = cursor.open.iter().map(|range| (range.clone(), None)).collect();
        let (dormant, seen) = Default::default();
        Self { mark: cursor.mark, watched, dormant, next_horizon: Instant::now(), seen }
    }

    pub fn mark(&self) -> Mark {
        self.mark
    }

    /// Something has just committed, which the scans that other lanes have made so far may lack.
    pub fn expect_news(&mut self, feed: &Feed) {
        self.seen.start = feed.now();
    }

    /// If a glance at the log, later than `after`, shows that a read would find nothing: when that was.
    pub async fn sees_nothing_new(&self, feed: &Feed, after: Instant) -> Result<Option<Instant>> {
        if !self.watched.is_empty() || !self.dormant.is_empty() {
            return Ok(None);
        }
        let (head, at) = feed.glance(after).await?;
        Ok((head == self.mark.seq).then_some(at))
    }

    /// Returns `None` if the row at the mark is gone or is another: the database has gone back in time.
    /// After an error or a cancelled call, the next read misses nothing.
    pub async fn read(&mut self, feed: &Feed, weight: usize) -> Result<Option<Read>> {
        loop {
            let mut ranges: Vec<_> = self.watched.iter().take(MAX_GAPS_IN_A_READ).map(|(gap, _)| gap.clone()).collect();
            // Rows count only if every watched gap below them was read in the same snapshot. Otherwise a later event
            // could be read before an earlier one of its key.
            let has_tail = ranges.len() == self.watched.len();
            if has_tail {
                ranges.push(self.mark.seq.next()..Seq::END);
            }
            let (with_horizon, after) = (self.wants_a_horizon(), self.seen.start);
            let wanted = Wanted { mark: self.mark, ranges: &ranges, weight, with_horizon, after };
            let Some(View { snapshot, events, cut, withheld }) = feed.view(&wanted).await? else { return Ok(None) };

            // Only a snapshot from after all those used so far is sure to list the transactions below their horizons.
            let is_latest = snapshot.ticks.start > self.seen.end;
            self.seen = self.seen.start.max(snapshot.ticks.start)..self.seen.end.max(snapshot.ticks.end);
            self.take_horizon(&snapshot);
            if self.wake(&snapshot.scan.running) {
                continue;
            }

            for (seq, event) in &events {
                self.saw(Mark { seq: *seq, id: Some(event.id) });
            }
            let reached = events.last().filter(|_| cut).map(|(seq, _)| *seq);
            let covered = reached.or(ranges.last().map(|range| range.end)).unwrap_or_default();
            let void = if is_latest { self.judge_gaps_below(covered, &snapshot.scan.running) } else { Vec::new() };
            let more = cut || !has_tail || snapshot.ticks.start <= after;
            let page = Page { events, withheld, mark: self.mark, void, more };
            return Ok(Some(Read { page, revision: snapshot.scan.revision, at: snapshot.ended }));
        }
    }

    /// New gaps are the highest ones.
    fn new_gaps(&self) -> impl Iterator<Item = &Range<Seq>> {
        self.watched.iter().rev().take_while(|(_, horizon)| horizon.is_none()).map(|(gap, _)| gap)
    }

    fn wants_a_horizon(&self) -> bool {
        let is_due = Instant::now() >= self.next_horizon || self.watched.len() >= MAX_GAPS_IN_A_READ / 2;
        is_due && self.new_gaps().next().is_some()
    }

    fn take_horizon(&mut self, snapshot: &Snapshot) {
        if let Some(horizon) = snapshot.horizon {
            let new: Vec<_> = self.new_gaps().filter(|gap| gap.end <= snapshot.mark.next()).cloned().collect();
            self.watched.extend(new.into_iter().map(|gap| (gap, Some(horizon))));
            self.next_horizon = Instant::now() + HORIZON_EVERY;
        }
    }

    /// Watches again the gaps that may have filled. If there are any, the read that left them out is of no use.
    fn wake(&mut self, running: &[Xid]) -> bool {
        let has_ended = |xid: &Xid| running.binary_search(xid).is_err();
        let mut woke = false;
        for (suspects, gaps) in self.dormant.extract_if(.., |suspects, _| suspects.iter().any(has_ended)) {
            let horizon = suspects.last().map(|last| Xid(last.0 + 1));
            self.watched.extend(gaps.into_iter().map(|gap| (gap, horizon)));
            woke = true;
        }
        woke
    }

    fn saw(&mut self, row: Mark) {
        if row.seq <= self.mark.seq {
            self.watched.remove(row.seq..row.seq.next());
            return;
        }
        if row.seq > self.mark.seq.next() {
            self.watched.insert(self.mark.seq.next()..row.seq, None);
        }
        self.mark = row;
    }

    /// Returns the gaps that are void, and lets those sleep that a running transaction may still fill.
    fn judge_gaps_below(&mut self, covered: Seq, running: &[Xid]) -> Vec<Range<Seq>> {
        let gaps = self.watched.iter().take_while(|(gap, _)| gap.start < covered);
        let gaps: Vec<_> =
            gaps.filter_map(|(gap, horizon)| Some((gap.start..gap.end.min(covered), (*horizon)?))).collect();
        let mut void = Vec::new();
        for (gap, horizon) in gaps {
            self.watched.remove(gap.clone());
            match &running[..running.partition_point(|&xid| xid < horizon)] {
                [] => void.push(gap),
                suspects => self.dormant.entry(suspects.to_vec()).or_default().push(gap),
            }
        }
        void
    }
}
