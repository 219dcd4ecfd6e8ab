//! Finds out whether the keys that fill a lane's memory keep other keys out.
//!
//! Parking a busy key costs a copy of each of its events, which is wasted if nobody waits behind it. So a lane that is
//! full, yet has slots to spare, first has the log read ahead just to see whose events are there.

use std::time::Duration;

use foldhash::HashMap;

use super::{KeyHash, Moment, Seq};

/// Parking frees memory in about this time, so a lane that frees it sooner by delivering is left alone.
const PATIENCE: Duration = Duration::from_millis(25);

#[derive(Default)]
pub(super) struct Lookahead {
    stalled_since: Option<Moment>,
    /// The keys seen ahead of the lane, each with its last number.
    ahead: HashMap<KeyHash, Seq>,
}

impl Lookahead {
    pub fn set_stalled(&mut self, stalled: bool, now: Moment) {
        self.stalled_since = stalled.then(|| self.stalled_since.unwrap_or(now));
    }

    pub fn patience_ends(&self) -> Option<Moment> {
        self.stalled_since.map(|since| since + PATIENCE)
    }

    pub fn is_impatient(&self, now: Moment) -> bool {
        self.patience_ends().is_some_and(|end| end <= now)
    }

    pub fn saw(&mut self, key: KeyHash, seq: Seq) {
        self.ahead.insert(key, seq);
    }

    pub fn admitted(&mut self, key: KeyHash, seq: Seq) {
        if self.ahead.get(&key) == Some(&seq) {
            self.ahead.remove(&key);
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = KeyHash> {
        self.ahead.keys().copied()
    }

    pub fn forget(&mut self) {
        self.ahead.clear();
    }
}
