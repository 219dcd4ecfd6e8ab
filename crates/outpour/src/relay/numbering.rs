//! Notices that someone has reset the log's sequence, and has it repaired.

use crate::{
    Result,
    engine::{Moment, Numbering, Roster, Seq},
    store::Store,
};

#[derive(Default)]
pub(super) struct Watchman {
    /// All numbers up to this one had been handed out by then.
    known: Option<(Seq, Moment)>,
}

impl Watchman {
    pub async fn check(&mut self, store: &dyn Store, roster: &Roster) -> Result<()> {
        let Some(Numbering { last, head, first: (first, recorded_at) }) = roster.numbering else { return Ok(()) };
        // The sequence may have caught up again. A lowest row that is younger than its number still gives it away.
        let gives_away = |&(taken, then): &(Seq, Moment)| first < taken && recorded_at > then;
        let saves = roster.destinations.iter().flat_map(|it| &it.lanes).map(|lane| lane.saved);
        let evidence = match self.known {
            Some(known) => Some(known).filter(gives_away),
            None => saves.filter(gives_away).max_by_key(|(_, then)| *then),
        };
        if last < head || evidence.is_some() {
            let (taken, then) = evidence.unwrap_or_default();
            if let Some(moved) = store.repair_numbers(taken, then).await? {
                tracing::warn!(
                    moved,
                    "the log's sequence had been reset; it is repaired, and the events recorded since are appended again"
                );
            }
        }
        self.known = Some((head, roster.now));
        Ok(())
    }
}
