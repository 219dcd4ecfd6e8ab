//! The events that a lane has in memory, as one queue for each key, and whose turn it is.

use std::{
    collections::{BTreeSet, VecDeque},
    num::NonZero,
};

use foldhash::HashMap;

use super::{Failure, KeyHash, Moment, Position, Seq, Wait};
use crate::Message;

/// What keeps an event safe until it is settled.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Home {
    /// Its number is open in the cursor.
    Log,
    Replay(Position),
    Parked(Position),
}

pub(super) struct Item {
    pub message: Message,
    pub weight: usize,
    pub home: Home,
    pub failure: Option<Box<Failure>>,
    /// The largest batch that it may go in, since one that it was in has failed.
    pub batch: Option<NonZero<u32>>,
    /// For an event of a backlog, the turn that it would get if all went in the order of the log.
    pub turn: i64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    /// Nothing to send.
    #[default]
    Idle,
    /// The key may have parked events; the store is being asked.
    Unconfirmed,
    /// Its next event is in the store.
    Loading,
    Ready,
    Sending,
    Waiting,
    /// Its last event died, and isn't settled until that is stored.
    Burying,
}

/// A key's order is: `parked`, then any rows that are still unloaded, then `fresh`.
#[derive(Default)]
pub(super) struct Queue {
    pub phase: Phase,
    pub parked: VecDeque<Item>,
    /// The store may have more rows, after this position.
    pub unloaded_after: Option<Position>,
    pub fresh: VecDeque<Item>,
    /// Set from a failure of the first event until that event is settled.
    pub wait: Option<Wait>,
    /// The store has a row for the key itself.
    pub listed: bool,
    /// How many rows the last load took. It doubles as the key uses them up, so a slow key holds few.
    pub appetite: usize,
}

impl Queue {
    fn next_up(&self) -> impl Iterator<Item = &Item> {
        self.parked.iter().chain(self.fresh.iter().take_while(|_| self.unloaded_after.is_none()))
    }

    pub fn first(&self) -> Option<&Item> {
        self.next_up().next()
    }

    pub fn second(&self) -> Option<&Item> {
        self.next_up().nth(1)
    }

    /// The event that is being sent.
    pub fn sent(&mut self) -> &mut VecDeque<Item> {
        if self.parked.is_empty() { &mut self.fresh } else { &mut self.parked }
    }

    pub fn has_rows(&self) -> bool {
        !self.parked.is_empty() || self.unloaded_after.is_some()
    }

    /// Forgets all but the first `keep` parked events, which can be loaded again. Returns the weight freed.
    pub fn unload(&mut self, keep: usize) -> usize {
        if let Some(Item { home: Home::Parked(position), .. }) = self.parked.get(keep) {
            self.unloaded_after = Some(Position(position.0 - 1));
            self.appetite = 0;
        }
        let freed = self.parked.drain(keep.min(self.parked.len())..).map(|item| item.weight).sum();
        self.parked.shrink_to_fit();
        freed
    }
}

/// Every key in memory, and for each phase that needs one, the line in which it stands.
#[derive(Default)]
pub(super) struct Keys {
    pub queues: HashMap<KeyHash, Queue>,
    /// Ready keys whose first event hasn't failed yet, by turn.
    pub untried: BTreeSet<(i64, Seq, KeyHash)>,
    pub retries: VecDeque<KeyHash>,
    pub waiting: BTreeSet<(Moment, KeyHash)>,
    pub loading: VecDeque<KeyHash>,
    pub unconfirmed: Vec<KeyHash>,
    /// No key is let past an older event.
    pub in_log_order: bool,
    /// How many events have been started.
    pub turn: i64,
}

impl Keys {
    pub fn get(&mut self, key: KeyHash) -> &mut Queue {
        self.queues.entry(key).or_default()
    }

    /// Puts a key that stands in no line into the right one, or forgets it if it has nothing left.
    pub fn schedule(&mut self, key: KeyHash, now: Moment) {
        let Some(queue) = self.queues.get_mut(&key) else { return };
        queue.phase = match (queue.wait, queue.first()) {
            (Some(wait), _) if wait.due > now => {
                self.waiting.insert((wait.due, key));
                Phase::Waiting
            }
            (_, Some(item)) if item.failure.is_some() => {
                self.retries.push_back(key);
                Phase::Ready
            }
            (_, Some(item)) => {
                // A backlog goes oldest first, which keeps the cursor's open ranges few. But however much other keys have
                // queued, each gets only a few turns before this one: about as many as chance gives it.
                let ready = self.untried.len() as i64;
                let latest = self.turn + ready * i64::from((ready + 1).ilog2());
                let turn = if self.in_log_order { 0 } else { item.turn.clamp(self.turn, latest) };
                self.untried.insert((turn, item.message.seq, key));
                Phase::Ready
            }
            _ if queue.unloaded_after.is_some() => {
                self.loading.push_back(key);
                Phase::Loading
            }
            // It stays until a save has taken its row away.
            _ if queue.listed => Phase::Idle,
            _ => {
                self.queues.remove(&key);
                return;
            }
        };
    }

    pub fn take_newest_untried(&mut self) -> Option<KeyHash> {
        let newest = *self.untried.iter().max_by_key(|(_, seq, _)| *seq)?;
        self.untried.take(&newest).map(|(.., key)| key)
    }

    pub fn wake_due(&mut self, now: Moment) {
        while let Some(&(due, key)) = self.waiting.first()
            && due <= now
        {
            self.waiting.pop_first();
            self.schedule(key, now);
        }
    }

    /// Changes the wait of a waiting key.
    pub fn reschedule(&mut self, key: KeyHash, now: Moment, change: impl FnOnce(&mut Wait)) {
        let Some(wait) = self.queues.get_mut(&key).and_then(|queue| queue.wait.as_mut()) else { return };
        self.waiting.remove(&(wait.due, key));
        change(wait);
        self.schedule(key, now);
    }
}
