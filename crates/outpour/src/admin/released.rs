//! Finds the keys that are stored as held, though their dead letter has been replayed or purged.
//!
//! Only a lane lets a key go on, so they stay that way until a relay runs.

use std::collections::{BTreeMap, BTreeSet};

use super::Stage;
use crate::{
    Result,
    engine::{KeyHash, KeyQuery, LaneId, Moment, Position, Refill, Roster, RowState},
    store::{Copied, Lease, Store},
};

/// In one lane. Any more still show as held.
const MOST_KEYS: usize = 100_000;

/// Each such key's first parked row, and where that stands.
#[derive(Default)]
pub(super) struct Released(BTreeMap<(LaneId, KeyHash), (Position, Stage)>);

impl Released {
    pub async fn among(store: &dyn Store, roster: &Roster, copies: &[Copied]) -> Result<Self> {
        let mut firsts = BTreeMap::new();
        for lane in roster.destinations.iter().flat_map(|it| &it.lanes) {
            let held = copies.iter().filter(|copy| copy.lane == lane.id && copy.due == Some(Moment::NEVER));
            let held: BTreeSet<_> = held.map(|copy| copy.row.key).collect();
            if held.is_empty() {
                continue;
            }
            // Only for reading. If the token has changed, a relay is running, and is about to let them go on.
            let lease = Lease { lane: lane.id, token: lane.token, lock: None };
            let released = store.parked_keys(&lease, &KeyQuery::Released(MOST_KEYS)).await?;
            for (key, _) in released.into_iter().flatten().filter(|(key, _)| held.contains(key)) {
                let loaded = store.parked_rows(&lease, &[Refill { key, after: Position::FIRST, rows: 1 }], 1).await?;
                if let Some(first) = loaded.and_then(|mut loaded| loaded.rows.pop()) {
                    let stage = if first.replay > 0 { Stage::Replaying } else { Stage::Pending };
                    firsts.insert((lane.id, key), (first.row.position, stage));
                }
            }
        }
        Ok(Self(firsts))
    }

    /// `None` unless it is parked under such a key.
    pub fn stage_of(&self, Copied { lane, row, .. }: &Copied) -> Option<Stage> {
        let &(first, stage) = self.0.get(&(*lane, row.key)).filter(|_| row.state == RowState::Parked)?;
        Some(if row.position == first { stage } else { Stage::Waiting })
    }
}
