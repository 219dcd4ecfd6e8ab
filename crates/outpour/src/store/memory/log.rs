//! The log of the memory store. Its transactions overlap as a database server's do, so it has gaps too.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
    sync::Arc,
};

use async_trait::async_trait;
use rangemap::RangeSet;
use uuid::Uuid;

use super::{
    Memory, State,
    schedule::{Keys, Timetable, scoped_key},
    up_to_weight,
};
use crate::{
    Error, Event, Result,
    engine::{Mark, Moment, Seq},
    produce::Place,
    store::{Append, Log, Queued, Scan, Xid},
};

const TRIM_BATCH: usize = 1000;

#[derive(Clone)]
pub(super) struct Entry {
    pub event: Arc<Event>,
    pub recorded_at: Moment,
    pub place: Option<Place>,
}

#[derive(Clone, Default)]
pub(super) struct Rows {
    pub rows: BTreeMap<Seq, Entry>,
    pub timetable: Timetable,
    pub keys: Keys,
    running: BTreeSet<Xid>,
    last_seq: Seq,
    last_xid: Xid,
}

impl Rows {
    fn next_xid(&mut self) -> Xid {
        self.last_xid.0 += 1;
        self.last_xid
    }

    pub fn next_seq(&mut self) -> Seq {
        self.last_seq = self.last_seq.next();
        self.last_seq
    }

    /// Puts a committed event where it belongs, and returns its id: for a repeat, the first event's.
    fn admit(&mut self, mut event: Event, now: Moment, place: Option<Place>) -> Uuid {
        let (id, due) = (event.id, event.deliver_at.map(Moment::from).filter(|due| *due > now));
        if let Some(key) = scoped_key(&event) {
            if let Some(first) = self.keys.first_ids.get(&key) {
                return *first;
            }
            self.keys.add(key, id, due.unwrap_or(now));
        }
        (event.deliver_at, event.idempotency_key) = (None, None);
        let entry = Entry { event: event.into(), recorded_at: now, place };
        if let Some(due) = due {
            self.timetable.add(due, entry);
        } else {
            let seq = self.next_seq();
            self.rows.insert(seq, entry);
        }
        id
    }

    pub fn id_at(&self, seq: Seq) -> Option<Uuid> {
        self.rows.get(&seq).map(|entry| entry.event.id)
    }

    pub fn within(&self, ranges: impl Iterator<Item = Range<Seq>>) -> impl Iterator<Item = (Seq, &Entry)> {
        ranges.flat_map(|range| self.rows.range(range)).map(|(&seq, entry)| (seq, entry))
    }

    /// Readies an earlier state to take the place of a later one. Transactions that were running are lost.
    #[cfg(test)]
    pub fn follow(&mut self, later: &Self) {
        (self.running, self.last_xid) = (BTreeSet::new(), later.last_xid);
    }
}

struct Transaction {
    store: Memory,
    xid: Xid,
    rows: Vec<(Seq, Entry)>,
    /// The first event that has a time or an idempotency key, and all after it. Their fate is settled at the commit.
    undecided: Vec<(Event, Moment)>,
}

#[async_trait]
impl Append for Transaction {
    async fn add(&mut self, events: Vec<Event>) -> Result<()> {
        let (log, recorded_at) = (&mut self.store.state().log, self.store.clock.now());
        let entry = |event: Event| Entry { event: event.into(), recorded_at, place: None };
        for event in events {
            if self.undecided.is_empty() && event.is_unconditional() {
                self.rows.push((log.next_seq(), entry(event)));
            } else {
                self.undecided.push((event, recorded_at));
            }
        }
        Ok(())
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        let (rows, undecided) = (mem::take(&mut self.rows), mem::take(&mut self.undecided));
        let log = &mut self.store.state().log;
        if !log.running.remove(&self.xid) {
            return Err(Error::database("the transaction was lost"));
        }
        log.rows.extend(rows);
        for (event, recorded_at) in undecided {
            log.admit(event, recorded_at, None);
        }
        Ok(())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.store.state().log.running.remove(&self.xid);
    }
}

#[async_trait]
impl Log for Memory {
    async fn now(&self) -> Result<Moment> {
        Ok(self.clock.now())
    }

    async fn record(&self, events: &[Queued<'_>]) -> Result<Vec<Uuid>> {
        let (log, now) = (&mut self.state().log, self.clock.now());
        let place = |queued: &Queued<'_>| queued.place.filter(|_| !self.like_a_database).cloned();
        Ok(events.iter().map(|queued| log.admit(queued.event.clone(), now, place(queued))).collect())
    }

    async fn append(&self) -> Result<Box<dyn Append>> {
        let log = &mut self.state().log;
        let xid = log.next_xid();
        log.running.insert(xid);
        Ok(Box::new(Transaction { store: self.clone(), xid, rows: Vec::new(), undecided: Vec::new() }))
    }

    async fn scan(&self, mark: Seq, ranges: &[Range<Seq>], weight: usize) -> Result<Scan> {
        let State { log, destinations, .. } = &*self.state();
        let rows = log.within(ranges.iter().cloned()).map(|(seq, entry)| (seq, entry.event.clone()));
        let (mut events, cut, withheld) = up_to_weight(rows, weight, |(_, event)| event);
        if let Some((_, last)) = events.last_mut().filter(|_| withheld.is_some()) {
            Arc::make_mut(last).data = None;
        }
        let revision = destinations.values().map(|destination| destination.revision).sum();
        Ok(Scan {
            events,
            cut,
            withheld,
            mark_id: log.id_at(mark),
            running: log.running.iter().copied().collect(),
            revision,
            next_due: log.timetable.next_due(),
        })
    }

    async fn horizon(&self) -> Result<Xid> {
        Ok(self.state().log.next_xid())
    }

    async fn head(&self) -> Result<Mark> {
        let log = &self.state().log;
        Ok(log.rows.last_key_value().map(|(&seq, entry)| Mark { seq, id: Some(entry.event.id) }).unwrap_or_default())
    }

    async fn missing_below(&self, mark: Seq) -> Result<Vec<Range<Seq>>> {
        let present: RangeSet<Seq> = self.state().log.rows.keys().map(|&seq| seq..seq.next()).collect();
        Ok(present.gaps(&(Seq(1)..mark)).collect())
    }

    async fn trim(&self, after: Seq, cutoff: Moment) -> Result<Option<Seq>> {
        let State { log, lanes, .. } = &mut *self.state();
        let Some(floor) = lanes.values().map(|lane| lane.mark.seq).min() else { return Ok(None) };
        let batch = log.rows.range(after.next()..).take(TRIM_BATCH);
        let old: Vec<Seq> =
            batch.filter(|(seq, entry)| **seq < floor && entry.recorded_at < cutoff).map(|(seq, _)| *seq).collect();
        for seq in old.iter().filter(|&&seq| !lanes.values().any(|lane| lane.is_open(seq))) {
            log.rows.remove(seq);
        }
        Ok(old.last().copied())
    }
}
