//! Reads a log whose numbers are taken in one order and committed in another.
//!
//! A number with no row is a gap. Whoever took it had a transaction id by then, lower than any *horizon* committed
//! afterwards. So a gap is void once a read finds it empty while no transaction older than its horizon is running.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use rangemap::RangeMap;
use tokio::time::Instant;

use super::{Store, Xid};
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
}

impl Reader {
    /// Horizons aren't stored: transaction ids mean nothing after a dump and restore.
    pub fn new(cursor: &Cursor) -> Self {
        let watched = cursor.open.iter().map(|range| (range.clone(), None)).collect();
        Self { mark: cursor.mark, watched, dormant: BTreeMap::new(), next_horizon: Instant::now() }
    }

    pub fn mark(&self) -> Mark {
        self.mark
    }

    /// Returns `None` if the row at the mark is gone or is another: the database has gone back in time.
    /// After an error or a cancelled call, the next read misses nothing.
    pub async fn read(&mut self, store: &dyn Store, weight: usize) -> Result<Option<Page>> {
        self.take_horizon(store).await?;
        loop {
            let mut ranges: Vec<_> = self.watched.iter().take(MAX_GAPS_IN_A_READ).map(|(gap, _)| gap.clone()).collect();
            // Rows count only if every watched gap below them was read in the same snapshot. Otherwise a later event
            // could be read before an earlier one of its key.
            let has_tail = ranges.len() == self.watched.len();
            if has_tail {
                ranges.push(self.mark.seq.next()..Seq::END);
            }
            let scan = store.scan(self.mark.seq, &ranges, weight).await?;
            if scan.mark_id != self.mark.id {
                return Ok(None);
            }
            if self.wake(&scan.running) {
                continue;
            }

            for (seq, event) in &scan.events {
                self.saw(Mark { seq: *seq, id: Some(event.id) });
            }
            let reached = scan.events.last().filter(|_| scan.cut).map(|(seq, _)| *seq);
            let covered = reached.or(ranges.last().map(|range| range.end)).unwrap_or_default();
            let void = self.judge_gaps_below(covered, &scan.running);
            return Ok(Some(Page { events: scan.events, mark: self.mark, void, more: scan.cut || !has_tail }));
        }
    }

    async fn take_horizon(&mut self, store: &dyn Store) -> Result<()> {
        if Instant::now() < self.next_horizon && self.watched.len() < MAX_GAPS_IN_A_READ / 2 {
            return Ok(());
        }
        // New gaps are the highest ones.
        let new = self.watched.iter().rev().take_while(|(_, horizon)| horizon.is_none());
        let new: Vec<_> = new.map(|(gap, _)| gap.clone()).collect();
        if !new.is_empty() {
            let horizon = store.horizon().await?;
            self.watched.extend(new.into_iter().map(|gap| (gap, Some(horizon))));
            self.next_horizon = Instant::now() + HORIZON_EVERY;
        }
        Ok(())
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
