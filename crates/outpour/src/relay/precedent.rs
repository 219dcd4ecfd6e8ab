//! What operators have done to a destination in a relay's sources, so that a source which is new starts the same.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use crate::engine::DestinationInfo;

/// By source: the destination's name, its former names, and whether it is paused.
type Seen = BTreeMap<String, (String, Vec<String>, bool)>;

#[derive(Default)]
pub(super) struct Precedent(Mutex<Seen>);

impl Precedent {
    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note(&self, source: &str, it: &DestinationInfo) {
        self.seen().insert(source.into(), (it.name.clone(), it.formerly.clone(), it.paused));
    }

    pub fn forget(&self, source: &str) {
        self.seen().remove(source);
    }

    pub fn is_known(&self) -> bool {
        !self.seen().is_empty()
    }

    /// Gives `new` whatever all the sources agree on.
    pub fn apply(&self, new: &mut DestinationInfo) {
        let seen = self.seen();
        let Some((name, formerly, _)) = seen.values().next() else { return };
        new.paused = seen.values().all(|(.., paused)| *paused);
        if seen.values().all(|(other, ..)| other == name) {
            (new.name, new.formerly) = (name.clone(), formerly.clone());
        }
    }
}
