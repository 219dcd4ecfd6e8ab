//! Decides what to ask of the store next, and takes parked keys and events back into memory.

use std::{mem, time::Duration};

use foldhash::HashMap;

use super::Lane;
use crate::{
    Message,
    engine::{
        BASE_WEIGHT, KeyHash, KeyQuery, Loaded, Moment, ParkedKeys, Position, Refill, Reply, Request, Stored, Wait,
        keys::{Home, Item},
        weight,
    },
};

/// The most keys to take from the store at once.
const KEYS_AT_ONCE: usize = 1000;
const MAX_APPETITE: usize = 512;
/// Keys that fall due one after another are fetched together, this often.
const DUE_KEYS_EVERY: Duration = Duration::from_millis(20);

/// What the lane knows of the rows that are only in the store.
pub(super) struct Rows {
    pub parked_keys: ParkedKeys,
    /// No key outside memory is due before this.
    pub next_due: Moment,
    /// When to ask which held keys may go on.
    pub holds_due: Option<Moment>,
    wants_probe: bool,
    ended_outage: Option<Moment>,
    /// Where to go on looking for replays, while there may be more.
    replays_after: Option<Position>,
    asked: Option<Asked>,
    /// Which kind of request is considered first next time.
    turn: usize,
}

/// What is needed to make sense of the reply to the request that is running.
enum Asked {
    Save { burying: Vec<KeyHash> },
    EndOutage,
    Confirm(Vec<KeyHash>),
    Soonest(usize),
    Released,
    Parked(Vec<Refill>),
    Replays { after: Position },
}

impl Rows {
    pub fn new(parked_keys: ParkedKeys) -> Self {
        let next_due = if parked_keys.count() > 0 { Moment::default() } else { Moment::NEVER };
        Self {
            holds_due: (parked_keys.count() > 0).then(Moment::default),
            parked_keys,
            next_due,
            wants_probe: false,
            ended_outage: None,
            replays_after: Some(Position::FIRST),
            asked: None,
            turn: 0,
        }
    }

    /// Whether events are on their way into memory.
    pub fn is_busy(&self) -> bool {
        matches!(self.asked, Some(Asked::Confirm(_) | Asked::Soonest(_) | Asked::Parked(_)))
    }

    pub fn left_memory(&mut self, due: Moment) {
        self.next_due = self.next_due.min(due);
    }

    pub fn want_a_probe(&mut self) {
        self.wants_probe = self.next_due < Moment::NEVER;
    }

    pub fn end_outage(&mut self, since: Moment) {
        self.ended_outage = Some(self.ended_outage.map_or(since, |earlier| earlier.min(since)));
        self.wants_probe = false;
    }
}

impl Lane {
    pub(super) fn row_budget(&self) -> usize {
        self.window / 2
    }

    pub(super) fn room_for_rows(&self) -> Option<usize> {
        // Huge events in flight have a looser bound, so that a slow one doesn't hold up other keys' retries.
        let room = self.row_budget().checked_sub(self.held.rows - self.held.rows_in_flight)?;
        (room >= self.row_budget() / 8 && self.held.rows_in_flight < 3 * self.window).then_some(room)
    }

    /// A command may have asked for replays, or let held keys go.
    pub fn look_for_changes(&mut self) {
        self.rows.holds_due = (self.rows.parked_keys.count() > 0).then(Moment::default);
        self.rows.replays_after = Some(Position::FIRST);
    }

    /// The next thing to ask of the store. Its reply must be given to [`Lane::reply`] before asking again.
    pub fn next_request(&mut self, now: Moment) -> Option<Request> {
        if let Some(since) = self.rows.ended_outage.take() {
            self.rows.asked = Some(Asked::EndOutage);
            return Some(Request::EndOutage(since));
        }
        // The kinds take turns, so that none starves however much there is of another.
        let kinds = [
            Self::ask_to_confirm,
            Self::ask_to_save,
            Self::ask_for_due_keys,
            Self::ask_for_rows,
            Self::ask_for_replays,
            Self::ask_for_released_keys,
        ];
        let (request, asked) = (0..kinds.len()).find_map(|_| {
            self.rows.turn = (self.rows.turn + 1) % kinds.len();
            kinds[self.rows.turn](self, now)
        })?;
        self.rows.asked = Some(asked);
        Some(request)
    }

    fn ask_to_confirm(&mut self, _: Moment) -> Option<(Request, Asked)> {
        let keys = mem::take(&mut self.keys.unconfirmed);
        (!keys.is_empty()).then(|| (Request::Keys(KeyQuery::Among(keys.clone())), Asked::Confirm(keys)))
    }

    fn ask_to_save(&mut self, now: Moment) -> Option<(Request, Asked)> {
        self.wants_save(now).then(|| {
            let save = self.take_save(now);
            (Request::Save(save.into()), Asked::Save { burying: mem::take(&mut self.unsaved.burying) })
        })
    }

    fn ask_for_due_keys(&mut self, now: Moment) -> Option<(Request, Asked)> {
        let wanted = (self.rows.next_due <= now || self.rows.wants_probe) && self.keys.loading.len() < KEYS_AT_ONCE;
        wanted.then(|| {
            // The store will name the keys that are in memory too.
            let limit = KEYS_AT_ONCE + self.listed_in_memory();
            (Request::Keys(KeyQuery::Soonest(limit)), Asked::Soonest(limit))
        })
    }

    fn listed_in_memory(&self) -> usize {
        self.keys.queues.values().filter(|queue| queue.listed).count()
    }

    fn ask_for_rows(&mut self, _: Moment) -> Option<(Request, Asked)> {
        let weight = self.room_for_rows().filter(|_| !self.keys.loading.is_empty())?;
        let share = self.row_budget() / BASE_WEIGHT / (2 * self.listed_in_memory().max(1));
        let (mut keys, mut total) = (Vec::new(), 0);
        while total * BASE_WEIGHT < weight
            && let Some(key) = self.keys.loading.pop_front()
        {
            let queue = self.keys.get(key);
            // At least two, so that finding one shows that it was the last.
            queue.appetite = (queue.appetite * 2).min(share).clamp(2, MAX_APPETITE);
            total += queue.appetite;
            keys.push(Refill { key, after: queue.unloaded_after.unwrap_or_default(), rows: queue.appetite });
        }
        Some((Request::Parked { keys: keys.clone(), weight }, Asked::Parked(keys)))
    }

    fn ask_for_replays(&mut self, _: Moment) -> Option<(Request, Asked)> {
        let budget = self.row_budget();
        let after = self.rows.replays_after.take_if(|_| self.held.replays < budget / 2)?;
        Some((Request::Replays { after, weight: budget / 4 }, Asked::Replays { after }))
    }

    fn ask_for_released_keys(&mut self, now: Moment) -> Option<(Request, Asked)> {
        self.rows.holds_due.take_if(|due| *due <= now)?;
        Some((Request::Keys(KeyQuery::Released(KEYS_AT_ONCE)), Asked::Released))
    }

    pub fn reply(&mut self, reply: Reply, now: Moment) {
        match (self.rows.asked.take(), reply) {
            (Some(Asked::Save { burying }), Reply::Done) => {
                burying.into_iter().for_each(|key| self.keys.schedule(key, now))
            }
            (Some(Asked::EndOutage), Reply::Done) => self.rows.next_due = now,
            (Some(Asked::Confirm(keys)), Reply::Keys(found)) => self.confirm(keys, found, now),
            (Some(Asked::Soonest(limit)), Reply::Keys(found)) => self.take_due_keys(found, limit, now),
            (Some(Asked::Parked(asked)), Reply::Rows(loaded)) => self.take_rows(&asked, loaded, now),
            (Some(Asked::Replays { after }), Reply::Rows(loaded)) => self.take_replays(after, loaded, now),
            (Some(Asked::Released), Reply::Keys(found)) => self.release(found, now),
            _ => unreachable!("a reply to something that wasn't asked"),
        }
    }

    fn confirm(&mut self, keys: Vec<KeyHash>, found: Vec<(KeyHash, Wait)>, now: Moment) {
        let found: HashMap<_, _> = found.into_iter().collect();
        for key in keys {
            if let Some(&wait) = found.get(&key) {
                self.take_key(key, wait);
                self.touch(key, now);
            }
            self.keys.schedule(key, now);
        }
    }

    /// The dead letter that held a key may now be its first parked row, so its rows are loaded afresh.
    fn release(&mut self, found: Vec<(KeyHash, Wait)>, now: Moment) {
        for (key, _) in found {
            // Until the store names none: that takes a save, and some keys can't be let go just now.
            self.rows.holds_due.get_or_insert(now + self.settings.save_every);
            if !self.keys.queues.contains_key(&key) || self.keys.waiting.remove(&(Moment::NEVER, key)) {
                self.held.rows -= self.keys.get(key).unload(0);
                self.take_key(key, Wait::default());
                self.touch(key, now);
                self.keys.schedule(key, now);
            }
        }
    }

    fn take_key(&mut self, key: KeyHash, mut wait: Wait) {
        if let Some(since) = self.rows.ended_outage {
            wait.end_outage(since);
        }
        let queue = self.keys.get(key);
        queue.listed = true;
        queue.unloaded_after = Some(Position(0));
        queue.wait = (wait != Wait::default()).then_some(wait);
    }

    fn take_due_keys(&mut self, found: Vec<(KeyHash, Wait)>, limit: usize, now: Moment) {
        self.rows.next_due = found.get(limit - 1).map_or(Moment::NEVER, |(_, last)| last.due);
        let mut wants_probe = mem::take(&mut self.rows.wants_probe);
        for (key, mut wait) in found {
            if self.keys.queues.contains_key(&key) {
                continue;
            }
            if wait.not_before <= now && mem::take(&mut wants_probe) {
                wait.due = wait.due.min(now);
            }
            if wait.due <= now {
                self.take_key(key, wait);
                self.keys.schedule(key, now);
            } else {
                self.rows.left_memory(wait.due);
            }
        }
        if self.rows.next_due > now {
            self.rows.next_due = self.rows.next_due.max(now + DUE_KEYS_EVERY);
        }
    }

    fn take_rows(&mut self, asked: &[Refill], loaded: Loaded, now: Moment) {
        let is_stuck = loaded.cut && loaded.rows.is_empty();
        let mut rows = loaded.rows.into_iter().peekable();
        for &Refill { key, rows: wanted, .. } in asked {
            let mut count = 0;
            while let Some(stored) = rows.next_if(|stored| stored.row.key == key) {
                let position = stored.row.position;
                let item = self.item(stored, Home::Parked(position));
                self.held.add(&item);
                let queue = self.keys.get(key);
                queue.parked.push_back(item);
                queue.unloaded_after = Some(position);
                count += 1;
            }
            let queue = self.keys.get(key);
            if count < wanted && (!loaded.cut || rows.peek().is_some()) {
                queue.unloaded_after = None;
            }
            if !queue.has_rows() {
                queue.wait = None;
                self.touch(key, now);
            }
            self.keys.schedule(key, now);
        }
        // There was no memory for a very large event, which mustn't hold up the keys behind it.
        if is_stuck && !self.keys.loading.is_empty() {
            self.keys.loading.rotate_left(1);
        }
    }

    /// A replay joins the back of its key's queue, like a new event.
    fn take_replays(&mut self, after: Position, loaded: Loaded, now: Moment) {
        if loaded.cut {
            self.rows.replays_after.get_or_insert(loaded.rows.last().map_or(after, |last| last.row.position));
        }
        for stored in loaded.rows {
            let (position, key) = (stored.row.position, stored.row.key);
            if self.replaying.insert(position) {
                let item = Item { failure: None, ..self.item(stored, Home::Replay(position)) };
                self.enqueue(key, item, now);
            }
        }
    }

    fn item(&self, Stored { row, epoch, seq, replay, event }: Stored, home: Home) -> Item {
        let weight = weight(&event);
        let message = Message { event: event.into(), route: self.route.clone(), epoch, seq, replay };
        Item { message, weight, home, failure: row.failure.map(Box::new), batch: None, turn: 0 }
    }
}
