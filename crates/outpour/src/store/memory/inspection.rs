//! What operators ask of the memory store.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
    time::Duration,
};

use async_trait::async_trait;
use uuid::Uuid;

use super::{Memory, State, lanes::Kept};
use crate::{
    DeadLetter, Event, Result,
    admin::{DeadFilter, EventFilter},
    dead_letter::Origin,
    engine::{Failure, Itinerary, KeyHash, LaneId, Moment, Position, Row, RowState, Seq, Stored, Wait},
    store::{Copied, CopyQuery, DeadChange, DeadPlace, DeadRow, Head, Inspection, Replay, RowTally, Tally, Way},
};

impl State {
    /// A letter that was put in the window by hand may name no destination of ours.
    fn lane_of(&self, letter: &DeadLetter) -> LaneId {
        self.destinations.get(&letter.destination).map(|it| it.lane_of(KeyHash::of(&letter.event))).unwrap_or_default()
    }

    fn copied(&self, lane: LaneId, Kept { stored, recorded_at, .. }: &Kept) -> Copied {
        let due = self.lanes.get(&lane).and_then(|lane| lane.keys.get(&stored.row.key)).map(|wait| wait.due);
        Copied { head: Head::of(stored.seq, *recorded_at, &stored.event), lane, row: stored.row.clone(), due }
    }
}

fn as_row(letter: &DeadLetter, origin: &Origin) -> Kept {
    let (attempts, reason, at) = (letter.attempts, letter.reason.clone(), letter.failed_at.into());
    let row = Row {
        position: origin.position,
        key: KeyHash::of(&letter.event),
        state: if origin.holds { RowState::Holding } else { RowState::Dead },
        failure: Some(Failure { attempts, first_at: at, last_at: at, counted: Duration::ZERO, reason }),
    };
    let stored =
        Stored { row, epoch: origin.epoch, seq: origin.seq, replay: origin.replay, event: letter.event.clone() };
    Kept { stored, recorded_at: origin.recorded_at, place: None }
}

impl Memory {
    fn dead(&self, filter: &DeadFilter) -> Vec<DeadRow> {
        let (state, window, events) = (self.state(), self.window.contents(), filter.events());
        let rows = window.letters.iter().map(|(letter, origin)| DeadRow {
            place: DeadPlace {
                failed_at: letter.failed_at.into(),
                lane: state.lane_of(letter),
                position: origin.position,
            },
            destination: letter.destination.clone(),
            head: Head::of(origin.seq, origin.recorded_at, &letter.event),
            attempts: letter.attempts,
            reason: letter.reason.clone(),
        });
        let picks = |row: &DeadRow| {
            events.picks(&row.head)
                && filter.destination.as_ref().is_none_or(|name| *name == row.destination)
                && filter.reason.as_ref().is_none_or(|part| row.reason.contains(part))
                && filter.group.as_ref().is_none_or(|group| DeadFilter::group_of(&row.reason) == group)
                && filter.period().contains(&row.place.failed_at)
        };
        rows.filter(picks).collect()
    }

    /// Every parked and dead row whose number is wanted.
    fn all_copies(&self, wanted: impl Fn(Seq) -> bool) -> Vec<Copied> {
        let (state, window) = (&*self.state(), self.window.contents());
        let pending = state.lanes.iter().flat_map(|(&id, lane)| lane.rows.values().map(move |kept| (id, kept)));
        let pending = pending.filter(|(_, kept)| wanted(kept.stored.seq)).map(|(id, kept)| state.copied(id, kept));
        let dead = window.letters.iter().filter(|(_, origin)| wanted(origin.seq));
        pending
            .chain(dead.map(|(letter, origin)| state.copied(state.lane_of(letter), &as_row(letter, origin))))
            .collect()
    }
}

#[async_trait]
impl Inspection for Memory {
    async fn itinerary(&self, destination: &str) -> Result<Itinerary> {
        let state = self.state();
        let Some(it) = state.destinations.get(destination) else { return Ok(Itinerary::default()) };
        let lanes = it.lanes.iter().map(|lane| (state.lanes[lane].cursor(), state.lanes[lane].report.epoch)).collect();
        Ok(Itinerary { lanes, inherited: it.inherited.clone(), eras: it.eras.clone() })
    }

    async fn is_idle(&self, lane: LaneId, through: Seq) -> Result<bool> {
        let State { log, lanes, .. } = &*self.state();
        Ok(lanes.get(&lane).is_some_and(|lane| {
            lane.rows.is_empty() && log.within(lane.cursor().unsettled(through).into_iter()).next().is_none()
        }))
    }

    async fn tally_log(&self, after: Seq, limit: usize) -> Result<Vec<((String, Option<String>), Tally)>> {
        let mut groups: BTreeMap<_, Tally> = BTreeMap::new();
        for (_, entry) in self.state().log.rows.range(after.next()..).take(limit) {
            let group = (entry.event.event_type.clone(), entry.event.tenant.clone());
            groups.entry(group).or_default().add(1, Some(entry.recorded_at));
        }
        Ok(groups.into_iter().collect())
    }

    /// It counts them all.
    async fn tally_rows(&self, lane: LaneId, _: usize, _: usize) -> Result<RowTally> {
        let (state, mut tally) = (self.state(), RowTally::default());
        for Kept { stored: Stored { row, .. }, recorded_at, .. } in
            state.lanes.get(&lane).iter().flat_map(|it| it.rows.values())
        {
            let is_parked = row.state == RowState::Parked;
            if is_parked { &mut tally.parked } else { &mut tally.replays }.add(1, Some(*recorded_at));
            tally.retrying += u64::from(is_parked && row.failure.is_some());
        }
        tally.dead =
            self.window.contents().letters.iter().filter(|(letter, _)| state.lane_of(letter) == lane).count() as u64;
        Ok(tally)
    }

    async fn row_below(&self, seq: Seq) -> Result<Option<(Seq, Moment)>> {
        let in_log = self.state().log.rows.range(..seq).next_back().map(|(&seq, entry)| (seq, entry.recorded_at));
        Ok(self.all_copies(|other| other < seq).iter().map(|it| (it.head.seq, it.head.recorded_at)).chain(in_log).max())
    }

    async fn heads(&self, filter: &EventFilter, ranges: &[Range<Seq>], way: Way, limit: usize) -> Result<Vec<Head>> {
        let state = self.state();
        let rows = ranges.iter().flat_map(|range| {
            let mut rows = state.log.rows.range(range.clone());
            std::iter::from_fn(move || if way == Way::OldestFirst { rows.next() } else { rows.next_back() })
        });
        let heads = rows.map(|(&seq, entry)| Head::of(seq, entry.recorded_at, &entry.event));
        Ok(heads.filter(|head| filter.picks(head)).take(limit).collect())
    }

    async fn copies(&self, query: &CopyQuery<'_>) -> Result<Vec<Copied>> {
        Ok(match *query {
            CopyQuery::Within { filter, ref range, limit } => {
                let mut found = self.all_copies(|seq| range.contains(&seq));
                found.sort_by_key(|it| it.head.seq);
                found.into_iter().rev().filter(|it| filter.picks(&it.head)).take(limit).collect()
            }
            CopyQuery::Of(seqs) => self.all_copies(|seq| seqs.contains(&seq)),
            CopyQuery::Pending { lane, after, limit } => {
                let state = self.state();
                let rows = state.lanes.get(&lane).into_iter().flat_map(|lane| lane.rows.range(Position(after.0 + 1)..));
                rows.take(limit).map(|(_, kept)| state.copied(lane, kept)).collect()
            }
            CopyQuery::Retrying { lane: id, limit } => {
                let state = self.state();
                let Some(lane) = state.lanes.get(&id) else { return Ok(Vec::new()) };
                let mut keys: Vec<_> =
                    lane.keys.iter().filter(|(_, wait)| wait.due.0 > 0 && **wait != Wait::HELD).collect();
                keys.sort_by_key(|(_, wait)| wait.due);
                let firsts = keys.into_iter().take(limit).filter_map(|(&key, _)| lane.parked(key, Position(0)).next());
                firsts.map(|kept| state.copied(id, kept)).collect()
            }
        })
    }

    async fn purged(&self, seqs: &[Seq]) -> Result<Vec<(Seq, Uuid, String)>> {
        let state = self.state();
        let all =
            state.destinations.iter().flat_map(|(name, it)| it.purged.iter().map(move |&(seq, id)| (seq, id, name)));
        Ok(all.filter(|(seq, ..)| seqs.contains(seq)).map(|(seq, id, name)| (seq, id, name.clone())).collect())
    }

    async fn copied_event(&self, lane: LaneId, position: Position) -> Result<Option<Event>> {
        let (state, window) = (self.state(), self.window.contents());
        let pending = state.lanes.get(&lane).and_then(|lane| lane.rows.get(&position)).map(|kept| &kept.stored.event);
        let dead =
            || window.letters.iter().rfind(|(it, origin)| origin.position == position && state.lane_of(it) == lane);
        Ok(pending.or_else(|| dead().map(|(letter, _)| &letter.event)).cloned())
    }

    async fn dead_letters(&self, filter: &DeadFilter, from: DeadPlace, way: Way, limit: usize) -> Result<Vec<DeadRow>> {
        let order = |a: &DeadPlace, b: &DeadPlace| if way == Way::OldestFirst { a.cmp(b) } else { b.cmp(a) };
        let mut rows: Vec<_> = self.dead(filter).into_iter().filter(|row| order(&from, &row.place).is_lt()).collect();
        rows.sort_by(|a, b| order(&a.place, &b.place));
        rows.truncate(limit);
        Ok(rows)
    }

    async fn count_dead(&self, filter: &DeadFilter) -> Result<u64> {
        Ok(self.dead(filter).len() as u64)
    }

    async fn total_dead(&self) -> Result<u64> {
        Ok(self.window.total_recorded())
    }

    async fn next_replay(&self, destination: &str) -> Result<u32> {
        let mut state = self.state();
        let replays = &mut state.destination(destination)?.replays;
        *replays += 1;
        Ok(*replays)
    }

    async fn change_dead(&self, destination: &str, rows: &[(LaneId, Position)], change: DeadChange) -> Result<u64> {
        let (state, mut window) = (&mut *self.state(), self.window.contents());
        let rows: BTreeSet<_> = rows.iter().copied().collect();
        let picks = |(letter, origin): &(DeadLetter, Origin)| rows.contains(&(state.lane_of(letter), origin.position));
        let picked: std::collections::VecDeque<_>;
        (picked, window.letters) = mem::take(&mut window.letters).into_iter().partition(picks);
        let Some(it) = state.destinations.get_mut(destination) else { return Ok(picked.len() as u64) };
        (it.revision, it.cleared) = (it.revision + 1, it.cleared + picked.len() as i64);
        it.purged.retain(|(seq, _)| state.log.rows.contains_key(seq));
        for (letter, origin) in &picked {
            let DeadChange::Replay(number) = change else {
                it.purged.insert((origin.seq, letter.event.id));
                continue;
            };
            let mut kept = as_row(letter, origin);
            kept.stored.row.state = if origin.holds { RowState::Parked } else { RowState::Replay };
            (kept.stored.row.failure, kept.stored.replay) = (None, number);
            state.lanes.entry(it.lane_of(kept.stored.row.key)).or_default().put(kept);
        }
        Ok(picked.len() as u64)
    }

    async fn add_replays(&self, destination: &str, number: u32, replays: &[Replay]) -> Result<u64> {
        let (state, mut copied) = (&mut *self.state(), 0);
        state.destination(destination)?.revision += 1;
        for &Replay { lane, position, key, seq } in replays {
            let (row, epoch) =
                (Row { position, key, state: RowState::Replay, failure: None }, state.lane(lane)?.report.epoch);
            if let Some(kept) = Kept::copy(&state.log, seq, row, epoch, number) {
                state.lane(lane)?.put(kept);
                copied += 1;
            }
        }
        Ok(copied)
    }
}
