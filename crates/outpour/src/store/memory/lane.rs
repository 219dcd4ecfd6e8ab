//! One lane of the memory store, with its parked and dead rows.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::log::Log;
use crate::{
    admin::DeadFilter,
    engine::{Filter, KeyHash, Mark, Moment, Position, Report, Row, RowState, Save, Seq, Stored, Wait},
    store::{DeadPlace, DeadRow, LaneId, Token},
};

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
    /// With the time at which each event was recorded.
    pub rows: BTreeMap<Position, (Stored, Moment)>,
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

    pub fn needs(&self, seq: Seq) -> bool {
        seq >= self.mark.seq || self.open.range(..=seq).next_back().is_some_and(|(_, &end)| seq < end)
    }

    pub fn apply(&mut self, save: &Save, log: &Log) {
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
            self.put(stored, entry.recorded_at);
        }
        for (old, row) in &save.update {
            if let Some((stored, recorded_at)) = self.take(*old) {
                self.put(Stored { row: row.clone(), ..stored }, recorded_at);
            }
        }
        for &position in &save.delete {
            self.take(position);
        }
        self.keys.extend(save.put_keys.iter().copied());
        for key in &save.delete_keys {
            self.keys.remove(key);
        }
    }

    fn put(&mut self, stored: Stored, recorded_at: Moment) {
        let Row { position, key, state, .. } = stored.row;
        if state == RowState::Parked {
            self.parked_by_key.insert((key, position));
        }
        self.rows.insert(position, (stored, recorded_at));
    }

    fn take(&mut self, position: Position) -> Option<(Stored, Moment)> {
        let taken = self.rows.remove(&position)?;
        self.parked_by_key.remove(&(taken.0.row.key, position));
        Some(taken)
    }

    pub fn dead(&self, lane: LaneId, filter: &DeadFilter) -> impl Iterator<Item = DeadRow> {
        let allows = |wanted: &Option<String>, actual: Option<&str>| wanted.is_none() || wanted.as_deref() == actual;
        self.rows.values().filter_map(move |(Stored { row, event, .. }, _)| {
            let failure = row.failure.as_ref().filter(|_| row.state == RowState::Dead)?;
            let wanted = allows(&filter.destination, Some(&self.destination))
                && allows(&filter.key, event.key.as_deref())
                && allows(&filter.tenant, event.tenant.as_deref())
                && filter.id.is_none_or(|id| id == event.id)
                && filter.event_type.as_ref().is_none_or(|pattern| Filter::matches(pattern, &event.event_type))
                && filter.reason.as_ref().is_none_or(|part| failure.reason.contains(part))
                && filter.period().contains(&failure.last_at);
            wanted.then(|| DeadRow {
                place: DeadPlace { failed_at: failure.last_at, lane, position: row.position },
                destination: self.destination.clone(),
                id: event.id,
                event_type: event.event_type.clone(),
                key: event.key.clone(),
                attempts: failure.attempts,
                reason: failure.reason.clone(),
            })
        })
    }
}
