//! A fixed-size summary of the keys that have parked events, of which there may be millions.

use super::KeyHash;

const COUNTERS: usize = 1 << 20;

/// A counting Bloom filter: it may wrongly say that a key is parked, but never that it isn't.
#[derive(Default)]
pub(crate) struct ParkedKeys {
    /// Empty until the first key is parked, since most lanes never have one.
    counters: Vec<u8>,
    count: usize,
}

impl ParkedKeys {
    pub fn add(&mut self, key: KeyHash) {
        self.counters.resize(COUNTERS, 0);
        self.count += 1;
        for slot in slots(key) {
            self.counters[slot] = self.counters[slot].saturating_add(1);
        }
    }

    pub(super) fn remove(&mut self, key: KeyHash) {
        self.count -= 1;
        for slot in slots(key) {
            // A full counter has lost count, and stays full.
            self.counters[slot] -= u8::from(self.counters[slot] < u8::MAX);
        }
    }

    pub(super) fn may_contain(&self, key: KeyHash) -> bool {
        self.count > 0 && slots(key).iter().all(|&slot| self.counters[slot] > 0)
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }
}

fn slots(key: KeyHash) -> [usize; 2] {
    [key.0, key.0 >> 32].map(|bits| bits as usize % COUNTERS)
}
