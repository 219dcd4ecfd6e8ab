//! The log of the memory store. Its transactions overlap as a database server's do, so it has gaps too.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use uuid::Uuid;

use crate::{
    Event,
    engine::{Mark, Moment, Seq},
    produce::Place,
    store::Xid,
};

#[derive(Clone)]
pub(super) struct Entry {
    pub event: Event,
    pub recorded_at: Moment,
    pub place: Option<Place>,
}

#[derive(Clone, Default)]
pub(super) struct Log {
    pub rows: BTreeMap<Seq, Entry>,
    pub running: BTreeSet<Xid>,
    last_seq: Seq,
    last_xid: Xid,
}

impl Log {
    pub fn next_xid(&mut self) -> Xid {
        self.last_xid.0 += 1;
        self.last_xid
    }

    pub fn next_seq(&mut self) -> Seq {
        self.last_seq = self.last_seq.next();
        self.last_seq
    }

    pub fn id_at(&self, seq: Seq) -> Option<Uuid> {
        self.rows.get(&seq).map(|entry| entry.event.id)
    }

    pub fn head(&self) -> Mark {
        self.rows.last_key_value().map(|(&seq, entry)| Mark { seq, id: Some(entry.event.id) }).unwrap_or_default()
    }

    pub fn within(&self, ranges: impl Iterator<Item = Range<Seq>>) -> impl Iterator<Item = (Seq, &Entry)> {
        ranges.flat_map(|range| self.rows.range(range)).map(|(&seq, entry)| (seq, entry))
    }

    /// Takes the rows and numbers of an earlier state. Transactions that were running are lost.
    #[cfg(test)]
    pub fn go_back_to(&mut self, earlier: Self) {
        *self = Self { running: BTreeSet::new(), last_xid: self.last_xid, ..earlier };
    }
}
