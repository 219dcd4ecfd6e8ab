//! Keeps a destination's shards close together in a backlog, so that they go on sharing their reads of the log.
//!
//! They share their slots too, so what a lane in front leaves unused goes to those behind, and no time is lost.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use crate::engine::{Moment, Seq};

/// A lane that reads less often than this is too slow to wait for, and costs the database little.
const BRISK: Duration = Duration::from_millis(100);

/// A lane that is more than this many leads behind would take too long to catch up.
const LOST: usize = 8;

/// By destination and shard: how far the lane has read, and when.
type Places = BTreeMap<String, BTreeMap<usize, (Seq, Moment)>>;

#[derive(Default)]
pub(super) struct Convoy(Mutex<Places>);

impl Convoy {
    fn places(&self) -> MutexGuard<'_, Places> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `mark` is `None` for a lane that isn't worth waiting for: it has no backlog, or no use for more slots.
    pub fn note(&self, destination: &str, shard: usize, mark: Option<Seq>, now: Moment) {
        let mut places = self.places();
        let shards = places.entry(destination.into()).or_default();
        match mark {
            Some(mark) => shards.insert(shard, (mark, now)),
            None => shards.remove(&shard),
        };
    }

    /// Whether a lane that has read so far is more than `lead` numbers ahead of one that is worth waiting for.
    pub fn is_ahead(&self, destination: &str, mark: Seq, lead: usize, now: Moment) -> bool {
        let is_left_behind = |&(other, at): &(Seq, Moment)| {
            let distance = usize::try_from(mark.0 - other.0).unwrap_or(0);
            distance > lead && distance / LOST <= lead && now.since(at) < BRISK
        };
        self.places().get(destination).is_some_and(|shards| shards.values().any(is_left_behind))
    }
}
