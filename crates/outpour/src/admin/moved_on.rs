//! How many keys would get an old event after a newer one, if a replay went ahead.

use std::time::Duration;

use foldhash::HashMap;
use serde::Serialize;
use tokio::time::Instant;

use super::{
    EventFilter,
    walk::{Walk, lowest_seq},
};
use crate::{
    Outbox, Result,
    engine::{DestinationInfo, KeyHash, Seq},
    store::Head,
};

const MOST_KEYS: usize = 100_000;
const PATIENCE: Duration = Duration::from_secs(3);

/// The keys of a replay.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct MovedOn {
    /// How many keys its events have.
    pub total: u64,
    /// Those of which the destination has had a later event since.
    pub moved_on: u64,
    /// False if there may be more: there were too many to look at, or retention has deleted events that would show it.
    pub exact: bool,
}

impl MovedOn {
    /// Of two replays together.
    #[must_use]
    #[doc(hidden)]
    pub fn plus(self, other: Self) -> Self {
        Self {
            total: self.total + other.total,
            moved_on: self.moved_on + other.moved_on,
            exact: self.exact && other.exact,
        }
    }
}

/// Each key's earliest event in a replay.
#[derive(Default)]
pub(super) struct Keys {
    earliest: HashMap<KeyHash, Seq>,
    first_key: Option<String>,
    /// Some were left out.
    is_cut: bool,
}

impl Keys {
    pub fn add(&mut self, outbox: &Outbox, head: &Head) {
        let Some(key) = &head.key else { return };
        self.first_key.get_or_insert_with(|| key.clone());
        if self.earliest.len() < MOST_KEYS {
            self.earliest.entry(outbox.key_of(head)).and_modify(|seq| *seq = head.seq.min(*seq)).or_insert(head.seq);
        } else {
            self.is_cut = true;
        }
    }

    pub async fn moved_on(
        mut self,
        outbox: &Outbox,
        it: &DestinationInfo,
        is_replayed: &(dyn Fn(&Head) -> bool + Sync),
    ) -> Result<MovedOn> {
        let (store, started, total) = (&*outbox.store, Instant::now(), self.earliest.len());
        let Some(lowest) = self.earliest.values().copied().min() else {
            return Ok(MovedOn { exact: true, ..MovedOn::default() });
        };
        let itinerary = store.itinerary(&it.name).await?;
        let mut is_whole = lowest_seq(store).await?.is_some_and(|first| first <= lowest.next());

        let filter = EventFilter { key: self.first_key.filter(|_| total == 1), ..EventFilter::default() };
        let mut walk = Walk::new(store, &filter, &[lowest.next()..itinerary.highest_mark().next()]).await?;
        while !self.earliest.is_empty()
            && let Some(mut later) = walk.next().await?
        {
            later.retain(|head| {
                let key = outbox.key_of(head);
                self.earliest.get(&key).is_some_and(|&earliest| earliest < head.seq)
                    && itinerary.has_passed(key, head.seq)
                    && itinerary
                        .judges(head.seq, &it.filter)
                        .flatten()
                        .any(|it| it.wants(&head.event_type, head.tenant.as_deref()))
                    && !is_replayed(head)
            });
            for head in &outbox.without_copies(later, it).await? {
                self.earliest.remove(&outbox.key_of(head));
            }
            if started.elapsed() > PATIENCE {
                is_whole = false;
                break;
            }
        }
        let exact = !self.is_cut && (is_whole || self.earliest.is_empty());
        Ok(MovedOn { total: total as u64, moved_on: (total - self.earliest.len()) as u64, exact })
    }
}
