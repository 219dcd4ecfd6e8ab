//! All that the checker knows: what producers did, and what receivers saw. An event takes 24 bytes.

use std::{
    num::NonZeroU32,
    sync::{Arc, Mutex, MutexGuard},
    time::Instant,
};

use crate::event::{Destination, Event, Key};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    RolledBack,
    /// The commit got no answer, or the database lost it afterwards. Its events may or may not arrive.
    InDoubt,
    Committed,
}

pub struct Transaction {
    pub outcome: Outcome,
    /// Seconds into the run, to find it in the logs.
    pub emitted_at: f32,
}

/// A place in the order of all requests.
pub type Tick = NonZeroU32;

#[derive(Clone, Copy, Default)]
pub struct Arrival {
    /// When it was first sent, whatever the answer.
    pub seen: Option<Tick>,
    pub accepted: Option<Tick>,
}

pub struct Entry {
    pub transaction: u32,
    pub key: Option<Key>,
    pub arrivals: [Arrival; 2],
}

/// A count, with the first few cases in words.
#[derive(Default, Clone)]
pub struct Tally {
    pub count: u64,
    pub examples: Vec<String>,
}

impl Tally {
    pub fn add(&mut self, describe: impl FnOnce() -> String) {
        self.count += 1;
        if self.examples.len() < 8 {
            self.examples.push(describe());
        }
    }
}

pub struct Ledger {
    pub started: Instant,
    pub transactions: Vec<Transaction>,
    /// By event number.
    pub entries: Vec<Entry>,
    /// Events in transactions that were acknowledged or, after [`Ledger::settle`], that the database has.
    pub committed: u32,
    pub requests: u32,
    pub first_arrivals: u64,
    /// For each destination, the highest number that it accepted.
    pub newest_accepted: [u32; 2],
    /// Requests that are not, byte for byte, an event that was emitted.
    pub unrecognised: Tally,
    pub duplicates: Tally,
}

#[derive(Clone)]
pub struct SharedLedger(Arc<Mutex<Ledger>>);

impl SharedLedger {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Ledger {
            started: Instant::now(),
            transactions: Vec::new(),
            entries: Vec::new(),
            committed: 0,
            requests: 0,
            first_arrivals: 0,
            newest_accepted: [0; 2],
            unrecognised: Tally::default(),
            duplicates: Tally::default(),
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap()
    }
}

impl Ledger {
    pub fn seconds(&self) -> f32 {
        self.started.elapsed().as_secs_f32()
    }

    /// Numbers a transaction and its events. It must hold its keys' row locks, which makes the numbers their order.
    pub fn enter(&mut self, keys: &[Option<Key>], outcome: Outcome) -> (u32, Vec<Event>) {
        let (transaction, first) = (self.transactions.len() as u32, self.entries.len() as u32);
        self.transactions.push(Transaction { outcome, emitted_at: self.seconds() });
        self.entries.extend(keys.iter().map(|&key| Entry { transaction, key, arrivals: Default::default() }));
        (transaction, keys.iter().zip(first..).map(|(&key, number)| Event { number, key }).collect())
    }

    pub fn conclude(&mut self, transaction: u32, events: usize, outcome: Outcome) {
        self.transactions[transaction as usize].outcome = outcome;
        self.committed += if outcome == Outcome::Committed { events as u32 } else { 0 };
    }

    /// Takes the word of the application's own table on which transactions committed. Returns how many acknowledged ones it
    /// lacks.
    pub fn settle(&mut self, receipts: &[u32]) -> usize {
        let mut kept = vec![false; self.transactions.len()];
        receipts.iter().for_each(|&transaction| kept[transaction as usize] = true);
        let mut forgotten = 0;
        for (Transaction { outcome, .. }, kept) in self.transactions.iter_mut().zip(kept) {
            assert!(!kept || *outcome != Outcome::RolledBack, "the database kept a transaction that was rolled back");
            if kept {
                *outcome = Outcome::Committed;
            } else if *outcome == Outcome::Committed {
                (*outcome, forgotten) = (Outcome::InDoubt, forgotten + 1);
            }
        }
        self.committed = self.events().filter(|(_, _, of)| of.outcome == Outcome::Committed).count() as u32;
        forgotten
    }

    /// In order of number.
    pub fn events(&self) -> impl Iterator<Item = (Event, &[Arrival; 2], &Transaction)> {
        self.entries.iter().zip(0..).map(|(entry, number)| {
            (Event { number, key: entry.key }, &entry.arrivals, &self.transactions[entry.transaction as usize])
        })
    }

    /// The event that a payload claims to be.
    pub fn identify(&self, payload: &[u8]) -> Option<Event> {
        let number = Event::number_in(payload)?;
        Some(Event { number, key: self.entries.get(number as usize)?.key })
    }

    /// A request has come in.
    pub fn saw(&mut self, destination: Destination, payload: &[u8]) {
        self.requests += 1;
        match self.identify(payload).filter(|event| event.payload().as_bytes() == payload) {
            Some(event) => {
                let arrival = &mut self.entries[event.number as usize].arrivals[destination as usize];
                arrival.seen = arrival.seen.or(Tick::new(self.requests));
            }
            None => self.unrecognised.add(|| {
                format!("{destination:?} got {:?}", String::from_utf8_lossy(&payload[..payload.len().min(100)]))
            }),
        }
    }

    /// A request is about to be answered with success.
    pub fn accepted(&mut self, destination: Destination, payload: &[u8]) {
        let Some(event) = self.identify(payload) else { return };
        let arrival = &mut self.entries[event.number as usize].arrivals[destination as usize];
        if arrival.accepted.is_some() {
            let started = self.started;
            return self.duplicates.add(|| format!("{event} again at {destination:?}, at {:.1?}", started.elapsed()));
        }
        arrival.accepted = Tick::new(self.requests);
        self.first_arrivals += 1;
        let newest = &mut self.newest_accepted[destination as usize];
        *newest = event.number.max(*newest);
    }
}
