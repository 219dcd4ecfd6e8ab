//! Goes through the log without payloads, in steps that each cost the database little, whatever the filter.

use std::{collections::VecDeque, ops::Range, time::Duration};

use super::EventFilter;
use crate::{
    Result,
    engine::Seq,
    store::{Head, Store, Way},
};

/// The most numbers that one query looks at.
const WINDOW: i64 = 50_000;
pub(super) const PAGE: usize = 2000;
/// The time of recording grows with the number, but for clocks that step back.
const DISORDER: Duration = Duration::from_mins(10);

/// The number of the oldest row that retention has left.
pub(super) async fn lowest_seq(store: &dyn Store) -> Result<Option<Seq>> {
    let first = store.heads(&EventFilter::default(), &[Seq(0)..Seq::END], Way::OldestFirst, 1).await?.pop();
    Ok(first.map(|head| head.seq))
}

/// The next window down from `below` that has rows, unless they are all too old for the filter.
pub(super) async fn window_below(store: &dyn Store, below: Seq, filter: &EventFilter) -> Result<Option<Range<Seq>>> {
    let top = store.row_below(below).await?;
    let top = top.filter(|&(_, at)| filter.since.is_none_or(|since| at + DISORDER >= since.into()));
    Ok(top.map(|(seq, _)| Seq(seq.0 - WINDOW).next()..seq.next()))
}

/// Oldest first.
pub(super) struct Walk<'a> {
    store: &'a dyn Store,
    filter: &'a EventFilter,
    ranges: VecDeque<Range<Seq>>,
}

impl<'a> Walk<'a> {
    /// Within `ranges`, which ascend.
    pub async fn new(store: &'a dyn Store, filter: &'a EventFilter, ranges: &[Range<Seq>]) -> Result<Self> {
        let wanted: rangemap::RangeSet<_> = ranges.iter().filter(|range| !range.is_empty()).cloned().collect();
        let (mut parts, mut below) = (VecDeque::new(), ranges.last().map(|last| last.end).unwrap_or_default());
        while wanted.first().is_some_and(|first| first.start < below)
            && let Some(window) = window_below(store, below, filter).await?
        {
            for range in wanted.overlapping(&window).rev() {
                parts.push_front(range.start.max(window.start)..range.end.min(window.end));
            }
            below = window.start;
        }
        Ok(Self { store, filter, ranges: parts })
    }

    /// A page may be empty.
    pub async fn next(&mut self) -> Result<Option<Vec<Head>>> {
        let Some(start) = self.ranges.front().map(|first| first.start) else { return Ok(None) };
        let near = self.ranges.iter().take(PAGE).take_while(|range| range.end.0 - start.0 <= WINDOW);
        let ranges: Vec<_> = near.cloned().collect();
        let heads = self.store.heads(self.filter, &ranges, Way::OldestFirst, PAGE).await?;
        let reached =
            heads.get(PAGE - 1).map(|last| last.seq.next()).or(ranges.last().map(|last| last.end)).unwrap_or(Seq::END);
        while self.ranges.pop_front_if(|range| range.end <= reached).is_some() {}
        self.ranges.front_mut().into_iter().for_each(|range| range.start = range.start.max(reached));
        Ok(Some(heads))
    }
}
