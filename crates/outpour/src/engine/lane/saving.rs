//! Gathers what has changed into a save, parking failed and slow keys on the way.

use std::{collections::BTreeSet, mem};

use super::{Lane, Settings};
use crate::engine::{
    KeyHash, Moment, Position, Report, Row, RowState, Save,
    keys::{Home, Item, Phase, Queue},
};

pub(super) struct Unsaved {
    pub save: Save,
    pub due: Option<Moment>,
    /// When the cursor first and last moved.
    moved: Option<(Moment, Moment)>,
    /// Keys whose rows in the store no longer match their queues.
    touched: BTreeSet<KeyHash>,
    /// Keys that go on once `save` is stored.
    pub burying: Vec<KeyHash>,
    pub death_weight: usize,
    /// The next save is to hold all that has been read.
    pub must_be_whole: bool,
    last_position: Position,
}

impl Unsaved {
    pub fn new(last_position: Position) -> Self {
        Self {
            save: Save::default(),
            due: None,
            moved: None,
            touched: BTreeSet::new(),
            burying: Vec::new(),
            death_weight: 0,
            must_be_whole: false,
            last_position,
        }
    }

    /// Writes an event's row, after all others of its key unless it is parked already.
    pub fn store(&mut self, item: &Item, key: KeyHash, state: RowState) -> Position {
        let position = match item.home {
            Home::Parked(position) => position,
            Home::Log | Home::Replay(_) => {
                self.last_position.0 += 1;
                self.last_position
            }
        };
        let row = Row { position, key, state, failure: item.failure.as_deref().cloned() };
        match item.home {
            Home::Log => self.save.copy.push((item.message.seq, row)),
            Home::Parked(old) | Home::Replay(old) => self.save.update.push((old, row)),
        }
        position
    }
}

impl Lane {
    pub(super) fn save_soon(&mut self, now: Moment) {
        self.unsaved.due.get_or_insert(now + self.settings.save_every);
    }

    /// For a change of the cursor alone, which may wait longer while more keep coming.
    pub(super) fn moved(&mut self, now: Moment) {
        self.unsaved.moved.get_or_insert((now, now)).1 = now;
    }

    pub(super) fn save_due(&self) -> Option<Moment> {
        let Settings { save_every, save_cursor_every, .. } = self.settings;
        let cursor = self.unsaved.moved.map(|(first, last)| (first + save_cursor_every).min(last + save_every));
        cursor.into_iter().chain(self.unsaved.due).min()
    }

    pub(super) fn touch(&mut self, key: KeyHash, now: Moment) {
        self.unsaved.touched.insert(key);
        self.save_soon(now);
    }

    pub(super) fn wants_save(&self, now: Moment) -> bool {
        self.save_due().is_some_and(|due| due <= now) || self.must_make_room(now)
    }

    fn must_make_room(&self, now: Moment) -> bool {
        self.lookahead.is_impatient(now) && self.held.log > 0 && self.keeps_a_key_out()
    }

    /// The save that ends this lane's run, if anything is unsaved.
    pub fn last_save(&mut self, now: Moment) -> Option<Save> {
        self.unsaved.must_be_whole = true;
        self.save_due().is_some().then(|| self.take_save(now))
    }

    /// From here on the lane takes the save for stored: it must be, or the lane must be thrown away.
    pub(super) fn take_save(&mut self, now: Moment) -> Save {
        let crowding = if self.must_make_room(now) { self.crowding_keys() } else { BTreeSet::new() };
        for &key in mem::take(&mut self.unsaved.touched).union(&crowding) {
            self.save_key(key, crowding.contains(&key), now);
        }
        self.unload_surplus();
        (self.unsaved.due, self.unsaved.moved, self.unsaved.death_weight) = (None, None, 0);

        let mut save = mem::take(&mut self.unsaved.save);
        for position in save.delete.iter().chain(save.update.iter().map(|(old, _)| old)) {
            self.replaying.remove(position);
        }
        // Ahead of the sending, events that wait alternate with those of other shards and types. Storing that is a waste
        // while the sending is catching up with them.
        let is_whole = mem::take(&mut self.unsaved.must_be_whole) || self.held.log == 0;
        save.cursor =
            if is_whole { self.progress.take_change() } else { self.progress.take_change_as_far_as_reached() };
        if save.cursor.mark != self.progress.mark {
            self.moved(now);
        }
        save.report = Report { last_success: self.seat.shared().health.last_success(), ..self.report.clone() };
        save
    }

    /// The keys that hold more than a small share of the memory.
    fn crowding_keys(&mut self) -> BTreeSet<KeyHash> {
        self.lookahead.set_stalled(false, Moment::default());
        let weight = |queue: &Queue| queue.fresh.iter().map(|item| item.weight).sum::<usize>();
        let share = self.held.log / (2 * self.keys.queues.len().max(1));
        self.keys.queues.iter().filter(|(_, queue)| weight(queue) > share).map(|(key, _)| *key).collect()
    }

    fn save_key(&mut self, key: KeyHash, crowding: bool, now: Moment) {
        let (is_down, large) = (self.is_down(), self.page_weight());
        let Some(queue) = self.keys.queues.get_mut(&key).filter(|queue| queue.phase != Phase::Unconfirmed) else {
            return;
        };
        if let Some(failed) = queue.parked.front().filter(|item| item.failure.is_some()) {
            self.unsaved.store(failed, key, RowState::Parked);
        }
        let to_park = match queue.wait {
            _ if crowding => queue.fresh.len(),
            // In an outage the backlog stays in the log, and only the event that failed is parked. But a very large
            // one would keep memory that all lanes share.
            Some(_) if is_down && queue.fresh.iter().all(|item| item.weight <= large) => {
                usize::from(!queue.has_rows()).min(queue.fresh.len())
            }
            Some(_) => queue.fresh.len(),
            None => 0,
        };
        for mut item in queue.fresh.drain(..to_park) {
            self.held.remove(&item, &mut self.progress);
            item.home = Home::Parked(self.unsaved.store(&item, key, RowState::Parked));
            if queue.unloaded_after.is_none() {
                self.held.add(&item);
                if queue.phase == Phase::Sending && queue.parked.is_empty() {
                    self.held.rows_in_flight += item.weight;
                }
                queue.parked.push_back(item);
            }
        }
        queue.fresh.shrink_to_fit();

        if queue.has_rows() {
            self.unsaved.save.put_keys.push((key, queue.wait.unwrap_or_default()));
            if !mem::replace(&mut queue.listed, true) {
                self.rows.parked_keys.add(key);
            }
        } else if mem::take(&mut queue.listed) {
            self.unsaved.save.delete_keys.push(key);
            self.rows.parked_keys.remove(key);
            if queue.phase == Phase::Idle {
                self.keys.schedule(key, now);
            }
        }
    }

    /// Drops parked events from memory if it is short, those that won't be sent soon first.
    fn unload_surplus(&mut self) {
        let short = self.held.rows > self.row_budget() / 4;
        self.keys.waiting.retain(|&(due, key)| {
            let Some(queue) = self.keys.queues.get_mut(&key) else { return false };
            if short {
                self.held.rows -= queue.unload(0);
            }
            let in_use = !queue.parked.is_empty() || !queue.fresh.is_empty();
            if !in_use {
                self.keys.queues.remove(&key);
                self.rows.left_memory(due);
            }
            in_use
        });
        if self.room_for_rows().is_none() {
            self.held.rows -= self.keys.queues.values_mut().map(|queue| queue.unload(1)).sum::<usize>();
        }
    }
}
