//! Lets the lanes of one log share its reads.
//!
//! A scan is one snapshot, so any lane may take its own part of it, as long as it covered all that the lane lacks.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{Scan, Store, Xid};
use crate::{
    Event, Result,
    engine::{Mark, Moment, Seq, weight},
};

/// A lane waits for the scan of another whose mark is within so many numbers of its own.
const NEAR: u64 = 2000;
/// What an event takes beside its payload while no lane has it.
const KEPT_WEIGHT: usize = 512;
const MOST_KEPT: usize = 64;
const KEPT_FOR: Duration = Duration::from_secs(1);

/// Orders the starts and ends of one feed's scans.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tick(u64);

pub(super) struct Wanted<'a> {
    pub mark: Mark,
    pub ranges: &'a [Range<Seq>],
    pub weight: usize,
    pub with_horizon: bool,
    /// A scan that started no later than this is of use only if it has events.
    pub after: Tick,
}

pub(super) struct Snapshot {
    pub scan: Scan,
    pub mark: Seq,
    ranges: Vec<Range<Seq>>,
    /// Committed just before the scan, and later than all who took a number below its mark.
    pub horizon: Option<Xid>,
    pub ticks: Range<Tick>,
    pub ended: Instant,
    weight: usize,
}

/// One lane's part of a snapshot.
pub(super) struct View {
    pub snapshot: Arc<Snapshot>,
    pub events: Vec<(Seq, Arc<Event>)>,
    pub cut: bool,
    pub withheld: Option<usize>,
}

pub(crate) struct Feed {
    store: Arc<dyn Store>,
    state: Mutex<State>,
    /// The last look at the head of the log, and when that ended.
    glance: tokio::sync::Mutex<Option<(Seq, Instant)>>,
    /// [`Scan::next_due`], as last seen.
    pub next_due: watch::Sender<Option<Moment>>,
}

#[derive(Default)]
struct State {
    tick: Tick,
    /// In order of their ends.
    kept: VecDeque<Arc<Snapshot>>,
    /// The most weight to keep.
    room: usize,
    /// Each with its mark. The token is cancelled when it is over.
    running: Vec<(Seq, CancellationToken)>,
}

impl State {
    fn next_tick(&mut self) -> Tick {
        self.tick.0 += 1;
        self.tick
    }

    fn tidy(&mut self) {
        let mut weight: usize = self.kept.iter().map(|snapshot| snapshot.weight).sum();
        while let Some(oldest) = self.kept.front()
            && (weight > self.room || self.kept.len() > MOST_KEPT || oldest.ended.elapsed() > KEPT_FOR)
        {
            weight -= oldest.weight;
            self.kept.pop_front();
        }
    }
}

impl Feed {
    /// It keeps nothing until it is given room.
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, state: Mutex::default(), glance: Default::default(), next_due: watch::Sender::new(None) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sets the weight that it may keep for other lanes, and drops what has grown old.
    pub fn keep(&self, room: usize) {
        let mut state = self.state();
        state.room = room;
        state.tidy();
    }

    /// About how many events it can keep, if they are like the latest.
    pub fn reach(&self) -> usize {
        let state = self.state();
        let Some(latest) = state.kept.iter().rfind(|snapshot| snapshot.weight > 0) else { return usize::MAX };
        latest.scan.events.len() * (state.room / latest.weight).min(MOST_KEPT)
    }

    pub(super) fn now(&self) -> Tick {
        self.state().tick
    }

    /// About where the head of the log is, and as of when, which is later than `after`. It costs a fraction of a scan.
    pub(super) async fn glance(&self, after: Instant) -> Result<(Seq, Instant)> {
        let mut last = self.glance.lock().await;
        match *last {
            Some(shared @ (_, at)) if at > after => Ok(shared),
            _ => Ok(*last.insert((self.store.recorded().await?, Instant::now()))),
        }
    }

    /// Returns `None` if the row at the mark is gone or is another.
    pub(super) async fn view(&self, wanted: &Wanted<'_>) -> Result<Option<View>> {
        // If a neighbour's scan is of no use, the first of those who waited makes one that may serve the rest.
        for may_wait in [true, true, false] {
            let neighbour = {
                let mut state = self.state();
                if let Some(view) = state.kept.iter().find_map(|snapshot| part_of(snapshot, wanted)) {
                    return Ok(Some(view));
                }
                state.running.retain(|(_, over)| !over.is_cancelled());
                let is_near = |mark: &Seq| mark.0.abs_diff(wanted.mark.seq.0) <= NEAR;
                state.running.iter().find(|(mark, _)| may_wait && is_near(mark)).map(|(_, over)| over.clone())
            };
            // Not for long, since its connection may have died.
            let Some(over) = neighbour else { break };
            if timeout(KEPT_FOR, over.cancelled()).await.is_err() {
                break;
            }
        }
        self.scan(wanted).await
    }

    async fn scan(&self, wanted: &Wanted<'_>) -> Result<Option<View>> {
        let (started, _running) = {
            let mut state = self.state();
            let over = (state.room > 0).then(CancellationToken::new);
            state.running.extend(over.clone().map(|over| (wanted.mark.seq, over)));
            (state.next_tick(), over.map(CancellationToken::drop_guard))
        };
        let horizon = if wanted.with_horizon { Some(self.store.horizon().await?) } else { None };
        let mut scan = self.store.scan(wanted.mark.seq, wanted.ranges, wanted.weight).await?;
        self.next_due.send_if_modified(|known| std::mem::replace(known, scan.next_due) != scan.next_due);
        let mut state = self.state();
        if scan.mark_id != wanted.mark.id {
            state.kept.clear();
            return Ok(None);
        }

        let (cut, withheld, is_kept) = (scan.cut, scan.withheld, state.room > 0);
        let events = if is_kept { scan.events.clone() } else { std::mem::take(&mut scan.events) };
        let snapshot = Arc::new(Snapshot {
            weight: scan.events.iter().map(|(_, event)| KEPT_WEIGHT + event.size()).sum(),
            scan,
            mark: wanted.mark.seq,
            ranges: wanted.ranges.to_vec(),
            horizon,
            ticks: started..state.next_tick(),
            ended: Instant::now(),
        });
        if is_kept {
            state.kept.push_back(snapshot.clone());
            state.tidy();
        }
        Ok(Some(View { snapshot, events, cut, withheld }))
    }
}

fn part_of(snapshot: &Arc<Snapshot>, wanted: &Wanted<'_>) -> Option<View> {
    let Snapshot { scan, ranges, .. } = &**snapshot;
    let from = |seq: Seq| &scan.events[scan.events.partition_point(|(other, _)| *other < seq)..];
    let mark_id = match from(wanted.mark.seq).first() {
        _ if snapshot.mark == wanted.mark.seq => scan.mark_id,
        Some((seq, event)) if *seq == wanted.mark.seq => Some(event.id),
        _ => return None,
    };
    let is_covered = |range: &Range<Seq>| {
        ranges.get(ranges.partition_point(|read| read.end < range.end)).is_some_and(|read| read.start <= range.start)
    };
    if mark_id != wanted.mark.id || !wanted.ranges.iter().all(is_covered) {
        return None;
    }

    let (mut events, mut total) = (Vec::new(), 0);
    let rows = wanted.ranges.iter().flat_map(|range| from(range.start).iter().take_while(|(seq, _)| *seq < range.end));
    for row in rows {
        // A payload that came with a heavier read would have been withheld from this one.
        if total >= wanted.weight || row.1.size() > super::log::largest_payload(wanted.weight) {
            total = wanted.weight;
            break;
        }
        total += weight(&row.1);
        events.push(row.clone());
    }
    let cut = scan.cut || total >= wanted.weight;
    let has_the_last = events.last().map(|(seq, _)| seq) == scan.events.last().map(|(seq, _)| seq);
    let is_news = !events.is_empty() || (!cut && snapshot.ticks.start > wanted.after);
    is_news.then(|| View { snapshot: snapshot.clone(), withheld: scan.withheld.filter(|_| has_the_last), events, cut })
}
