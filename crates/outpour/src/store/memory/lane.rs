//! One lane of the memory store, with its parked rows and replays.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::log::Log;
use crate::{
    engine::{Filter, KeyHash, Mark, Moment, Position, Report, Row, RowState, Save, Seq, Stored, Wait},
    produce::Place,
    store::Token,
};

#[derive(Clone)]
pub(super) struct Kept {
    pub stored: Stored,
    pub recorded_at: Moment,
    #[expect(dead_code, reason = "held to be dropped")]
    pub place: Option<Place>,
}

#[derive(Clone, Default)]
pub(super) struct Lane {
    pub destination: String,
    pub filter: Filter,
    pub revision: i64,
    pub owner: Token,
    pub token: Token,
    pub lease_until: Moment,
    pub saved_at: Moment,
    pub mark: Mark,
    pub open: BTreeMap<Seq, Seq>,
    pub report: Report,
    pub rows: BTreeMap<Position, Kept>,
    pub last_position: Position,
    pub parked_by_key: BTreeSet<(KeyHash, Position)>,
    pub keys: BTreeMap<KeyHash, Wait>,
}

impl Lane {
    pub fn open_ranges(&self) -> impl Iterator<Item = Range<Seq>> {
        self.open.iter().map(|(&start, &end)| start..end)
    }

    pub fn unsettled(&self) -> impl Iterator<Item = Range<Seq>> {
        self.open_ranges().chain([self.mark.seq.next()..Seq::END])
    }

    /// For a number up to the mark.
    pub fn is_open(&self, seq: Seq) -> bool {
        self.open.range(..=seq).next_back().is_some_and(|(_, &end)| seq < end)
    }

    /// Returns the rows that have died, which leave the lane.
    pub fn apply(&mut self, save: &Save, log: &Log) -> Vec<Stored> {
        let mut dead = Vec::new();
        self.mark = save.cursor.mark;
        for start in &save.cursor.delete {
            self.open.remove(start);
        }
        self.open.extend(save.cursor.put.iter().map(|range| (range.start, range.end)));
        self.report = save.report.clone();
        for (seq, row) in &save.copy {
            let Some(entry) = log.rows.get(seq) else { continue };
            let stored =
                Stored { row: row.clone(), epoch: save.report.epoch, seq: *seq, replay: 0, event: entry.event.clone() };
            dead.extend(self.put(Kept { stored, recorded_at: entry.recorded_at, place: entry.place.clone() }));
        }
        for (old, row) in &save.update {
            if let Some(mut kept) = self.take(*old) {
                kept.stored.row = row.clone();
                dead.extend(self.put(kept));
            }
        }
        for &position in &save.delete {
            self.take(position);
        }
        self.keys.extend(save.put_keys.iter().copied());
        for key in &save.delete_keys {
            self.keys.remove(key);
        }
        dead
    }

    /// Gives the row back if it is dead.
    pub fn put(&mut self, kept: Kept) -> Option<Stored> {
        let Row { position, key, state, .. } = kept.stored.row;
        self.last_position = self.last_position.max(position);
        match state {
            RowState::Dead => return Some(kept.stored),
            RowState::Parked => drop(self.parked_by_key.insert((key, position))),
            RowState::Replay => {}
        }
        self.rows.insert(position, kept);
        None
    }

    fn take(&mut self, position: Position) -> Option<Kept> {
        let taken = self.rows.remove(&position)?;
        self.parked_by_key.remove(&(taken.stored.row.key, position));
        Some(taken)
    }
}
