//! The memory store's scheduled events and idempotency keys.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use async_trait::async_trait;
use uuid::Uuid;

use super::{Memory, log::Entry};
use crate::{
    Event, Result,
    admin::EventFilter,
    engine::{Moment, Seq},
    store::{Head, Schedule, schedule::BATCH},
};

/// An event's time, and its place in the order of recording.
type Slot = (Moment, Seq);

#[derive(Clone, Default)]
pub(super) struct Timetable {
    events: BTreeMap<Slot, Entry>,
    by_id: BTreeSet<(Uuid, Slot)>,
    last: Seq,
}

impl Timetable {
    pub fn add(&mut self, due: Moment, entry: Entry) {
        self.last = self.last.next();
        self.by_id.insert((entry.event.id, (due, self.last)));
        self.events.insert((due, self.last), entry);
    }

    pub fn next_due(&self) -> Option<Moment> {
        self.events.first_key_value().map(|((due, _), _)| *due)
    }

    fn take_due(&mut self, now: Moment) -> Option<Entry> {
        let (slot, entry) = self.events.first_entry().filter(|first| first.key().0 <= now)?.remove_entry();
        self.by_id.remove(&(entry.event.id, slot));
        Some(entry)
    }
}

/// A tenant, empty for none, and an idempotency key.
pub(super) type Scoped = (String, String);

pub(super) fn scoped_key(event: &Event) -> Option<Scoped> {
    event.idempotency_key.clone().map(|key| (event.tenant.clone().unwrap_or_default(), key))
}

#[derive(Clone, Default)]
pub(super) struct Keys {
    pub first_ids: BTreeMap<Scoped, Uuid>,
    by_age: BTreeSet<(Moment, Scoped)>,
}

impl Keys {
    pub fn add(&mut self, key: Scoped, id: Uuid, kept_from: Moment) {
        self.by_age.insert((kept_from, key.clone()));
        self.first_ids.insert(key, id);
    }
}

#[async_trait]
impl Schedule for Memory {
    async fn until_due(&self) -> Result<Option<Duration>> {
        Ok(self.state().log.timetable.next_due().map(|due| due.since(self.clock.now())))
    }

    async fn fire(&self) -> Result<usize> {
        let (log, now, mut fired) = (&mut self.state().log, self.clock.now(), 0);
        while fired < BATCH
            && let Some(entry) = log.timetable.take_due(now)
        {
            let seq = log.next_seq();
            log.rows.insert(seq, Entry { recorded_at: now, ..entry });
            fired += 1;
        }
        Ok(fired)
    }

    async fn cancel(&self, id: Uuid) -> Result<bool> {
        let Timetable { events, by_id, .. } = &mut self.state().log.timetable;
        let slots = by_id.extract_if((id, (Moment(i64::MIN), Seq(0)))..=(id, (Moment::NEVER, Seq::END)), |_| true);
        Ok(slots.filter_map(|(_, slot)| events.remove(&slot)).count() > 0)
    }

    async fn count_scheduled(&self, limit: usize) -> Result<u64> {
        Ok(self.state().log.timetable.events.len().min(limit) as u64)
    }

    async fn scheduled(&self, filter: &EventFilter, limit: usize) -> Result<Vec<(Moment, Head)>> {
        let events = &self.state().log.timetable.events;
        let heads =
            events.iter().map(|(&(due, number), entry)| (due, Head::of(number, entry.recorded_at, &entry.event)));
        Ok(heads.filter(|(_, head)| filter.picks(head)).take(limit).collect())
    }

    async fn expire_keys(&self, cutoff: Moment) -> Result<bool> {
        let log = &mut self.state().log;
        let cutoff = cutoff.min(log.timetable.next_due().unwrap_or(Moment::NEVER));
        let Keys { first_ids, by_age } = &mut log.keys;
        let old = by_age.extract_if(..(cutoff, Scoped::default()), |_| true).take(BATCH);
        Ok(old.filter_map(|(_, key)| first_ids.remove(&key)).count() == BATCH)
    }
}
