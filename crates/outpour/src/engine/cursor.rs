//! A lane's place in the log: a high-water mark, and the numbers below it that are still open.

use std::{collections::BTreeMap, mem, ops::Range};

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Seq;

/// The highest row read. Its id shows whether the number still means the same event.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub seq: Seq,
    pub id: Option<Uuid>,
}

/// A number is open while its event is being delivered, or may still commit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub mark: Mark,
    pub open: RangeSet<Seq>,
}

impl Cursor {
    pub fn has_passed(&self, seq: Seq) -> bool {
        seq <= self.mark.seq && !self.open.contains(&seq)
    }

    pub fn lowest_unsettled(&self) -> Seq {
        self.open.first().map_or(self.mark.seq.next(), |range| range.start)
    }

    /// The numbers up to `through` that it hasn't passed, in order.
    pub fn unsettled(&self, through: Seq) -> Vec<Range<Seq>> {
        let all = self.open.iter().cloned().chain([self.mark.seq.next()..Seq::END]);
        all.map(|range| range.start..range.end.min(through.next())).filter(|range| !range.is_empty()).collect()
    }

    pub fn go_back_to(&mut self, mark: Mark) {
        self.mark = mark;
        self.open.remove(mark.seq.next()..Seq::END);
    }
}

/// Turns one stored cursor into the next. Open ranges are known by their start.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct CursorChange {
    pub mark: Mark,
    pub delete: Vec<Seq>,
    pub put: Vec<Range<Seq>>,
}

/// The stored cursor, and how far the lane has come since.
pub(crate) struct Progress {
    stored: Cursor,
    pub mark: Mark,
    closed: RangeSet<Seq>,
    /// The highest of the lane's own events that it has closed since the last change.
    reached: Option<Mark>,
}

impl Progress {
    pub fn new(stored: Cursor) -> Self {
        Self { mark: stored.mark, stored, closed: RangeSet::new(), reached: None }
    }

    pub fn close(&mut self, seq: Seq) {
        self.close_range(seq..seq.next());
    }

    pub fn close_range(&mut self, range: Range<Seq>) {
        self.closed.insert(range);
    }

    /// Closes an event that the lane had to deliver.
    pub fn reach(&mut self, event: Mark) {
        self.close(event.seq);
        self.reached = self.reached.filter(|further| further.seq > event.seq).or(Some(event));
    }

    /// Leaves for a later change what lies beyond the furthest event reached, unless none has been.
    pub fn take_change_as_far_as_reached(&mut self) -> CursorChange {
        let Some(reached) = self.reached else { return self.take_change() };
        let mark = std::cmp::max_by_key(reached, self.stored.mark, |mark| mark.seq);
        let mut closed = self.closed.clone();
        closed.remove(mark.seq.next()..Seq::END);
        self.closed.remove(Seq(0)..mark.seq.next());
        self.change_to(mark, closed)
    }

    pub fn take_change(&mut self) -> CursorChange {
        let closed = mem::take(&mut self.closed);
        self.change_to(self.mark, closed)
    }

    /// Costs as much as has changed, however many gaps there are.
    fn change_to(&mut self, mark: Mark, closed: RangeSet<Seq>) -> CursorChange {
        let open = &mut self.stored.open;
        let old_end = self.stored.mark.seq.next();
        // One number lower than the new rows, to take in a stored range that they join.
        let grown = (mark.seq >= old_end).then(|| self.stored.mark.seq..mark.seq.next());

        let touched = closed.iter().chain(&grown).flat_map(|range| open.overlapping(range));
        let mut before: BTreeMap<Seq, Seq> = touched.map(|range| (range.start, range.end)).collect();
        let mut changed: RangeSet<Seq> = before.iter().map(|(&start, &end)| start..end).collect();
        if let Some(grown) = grown {
            open.insert(old_end..grown.end);
            changed.insert(old_end..grown.end);
        }
        closed.into_iter().for_each(|range| open.remove(range));

        let after = changed.iter().flat_map(|range| open.overlapping(range));
        let put = after.filter(|range| before.remove(&range.start) != Some(range.end)).cloned().collect();
        (self.stored.mark, self.reached) = (mark, None);
        CursorChange { mark, delete: before.into_keys().collect(), put }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn saved_changes_add_up_to_the_open_numbers() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut progress = Progress::new(Cursor::default());
            let (mut rows, mut expected, mut mark) = (BTreeMap::new(), BTreeSet::new(), Seq(0));
            for _ in 0..30 {
                let old = progress.mark.seq.0;
                progress.mark.seq.0 += random.i64(0..8);
                expected.extend(old + 1..=progress.mark.seq.0);
                expected.retain(|&seq| {
                    let stays = random.u8(..4) > 0;
                    match (stays, random.bool()) {
                        (true, _) => {}
                        (false, true) => progress.close(Seq(seq)),
                        (false, false) => progress.reach(Mark { seq: Seq(seq), id: None }),
                    }
                    stays
                });
                let reached = progress.reached.unwrap_or_default().seq;
                let change =
                    if random.bool() { progress.take_change() } else { progress.take_change_as_far_as_reached() };
                assert!(mem::replace(&mut mark, change.mark.seq).max(reached) <= mark, "seed {seed}");
                for start in change.delete {
                    assert!(rows.remove(&start).is_some(), "seed {seed}: deleted a range that isn't stored");
                }
                rows.extend(change.put.into_iter().map(|range| (range.start, range.end)));
                let stored: Vec<i64> = rows.iter().flat_map(|(start, end)| start.0..end.0).collect();
                assert_eq!(stored, Vec::from_iter(expected.range(..=mark.0).copied()), "seed {seed}");
            }
        }
    }

    #[test]
    fn a_save_leaves_untouched_gaps_alone() {
        let open = (0..100_000).map(|n| Seq(2 * n + 1)..Seq(2 * n + 2)).collect();
        let mut progress = Progress::new(Cursor { mark: Mark { seq: Seq(200_000), id: None }, open });
        progress.mark.seq = Seq(1_000_000_000);
        progress.close(Seq(7));
        let change = progress.take_change();
        assert_eq!(change.delete, [Seq(7)]);
        assert_eq!(change.put, [Seq(200_001)..Seq(1_000_000_001)]);
    }
}
