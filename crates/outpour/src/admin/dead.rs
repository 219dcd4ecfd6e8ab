//! Listing, replaying and purging dead letters, a page at a time.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use crate::{
    Event, Outbox, Result,
    engine::Moment,
    store::{DeadChange, DeadPlace, DeadRow, Way},
};

const PAGE: usize = 1000;

/// Picks dead letters. The default picks all.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct DeadFilter {
    /// Of this destination.
    pub destination: Option<String>,
    /// With this event id.
    pub id: Option<Uuid>,
    /// With a type that fits this pattern, in which `*` stands for any text.
    pub event_type: Option<String>,
    /// With this key.
    pub key: Option<String>,
    /// Of this tenant.
    pub tenant: Option<String>,
    /// With this text in the reason.
    pub reason: Option<String>,
    /// That failed at or after this time.
    pub since: Option<Timestamp>,
    /// That failed before this time.
    pub until: Option<Timestamp>,
    /// Only so many, the newest.
    pub limit: Option<usize>,
}

impl DeadFilter {
    pub(crate) fn period(&self) -> Range<Moment> {
        self.since.map(Moment::from).unwrap_or_default()..self.until.map_or(Moment::NEVER, Moment::from)
    }
}

/// An event that a destination rejected, or that was given up.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The event's id.
    pub id: Uuid,
    /// Where it was going.
    pub destination: String,
    /// The event's type.
    #[serde(rename = "type")]
    pub event_type: String,
    /// The event's key.
    pub key: Option<String>,
    /// How often it was sent.
    pub attempts: u32,
    /// What went wrong the last time.
    pub reason: String,
    /// When that was.
    pub failed_at: Timestamp,
    #[serde(skip)]
    place: DeadPlace,
}

impl From<DeadRow> for DeadLetter {
    fn from(DeadRow { place, destination, id, event_type, key, attempts, reason }: DeadRow) -> Self {
        Self { id, destination, event_type, key, attempts, reason, failed_at: place.failed_at.into(), place }
    }
}

/// A dead letter with the whole of its event.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
#[expect(missing_docs)]
pub struct DeadLetterDetail {
    #[serde(flatten)]
    pub letter: DeadLetter,
    pub event: Event,
}

/// The dead letters that a filter picks. See [`Outbox::dead_letters`].
pub struct DeadLetters<'a> {
    outbox: &'a Outbox,
    filter: DeadFilter,
    way: Way,
    from: DeadPlace,
    left: usize,
}

impl Outbox {
    /// Dead letters, newest first. It is an error to name a destination that doesn't exist.
    pub async fn dead_letters(&self, mut filter: DeadFilter) -> Result<DeadLetters<'_>> {
        if let Some(destination) = &filter.destination {
            self.lane_named(destination).await?;
        }
        // What dies from now on is left out, or a purge could take more than was counted and confirmed.
        let now = self.store.now().await? + Duration::from_millis(1);
        filter.until = Some(filter.period().end.min(now).into());
        let from = DeadPlace { failed_at: Moment::NEVER, ..DeadPlace::default() };
        Ok(DeadLetters { outbox: self, way: Way::NewestFirst, from, left: filter.limit.unwrap_or(usize::MAX), filter })
    }

    /// Adds the event, unless the letter has been replayed or purged since it was listed.
    pub async fn dead_letter_detail(&self, letter: DeadLetter) -> Result<Option<DeadLetterDetail>> {
        let stored = self.store.dead_event(letter.place.lane, letter.place.position).await?;
        Ok(stored.map(|stored| DeadLetterDetail { letter, event: stored.event }))
    }
}

impl DeadLetters<'_> {
    /// How many there are.
    pub async fn count(&self) -> Result<u64> {
        let all = self.outbox.store.count_dead(&self.filter).await?;
        Ok(self.filter.limit.map_or(all, |limit| all.min(limit as u64)))
    }

    /// The next thousand or so. Empty at the end.
    pub async fn next_page(&mut self) -> Result<Vec<DeadLetter>> {
        let rows = self.outbox.store.dead_letters(&self.filter, self.from, self.way, self.left.min(PAGE)).await?;
        self.left -= rows.len();
        self.from = rows.last().map_or(self.from, |last| last.place);
        Ok(rows.into_iter().map(Into::into).collect())
    }

    /// Has them sent again, oldest first, with a fresh count of attempts. Returns how many.
    pub async fn replay(self) -> Result<u64> {
        self.change(DeadChange::Replay).await
    }

    /// Deletes them. Returns how many.
    pub async fn purge(self) -> Result<u64> {
        self.change(DeadChange::Purge).await
    }

    async fn change(mut self, change: DeadChange) -> Result<u64> {
        let Some(newest) = self.next_page().await?.first().map(|letter| letter.place) else { return Ok(0) };
        if self.filter.limit.is_some() {
            // Back to the oldest one within the limit, and from just before it forwards.
            while !self.next_page().await?.is_empty() {}
            self.from.position.0 -= 1;
        } else {
            self.from = DeadPlace::default();
        }
        (self.way, self.left) = (Way::OldestFirst, usize::MAX);

        let mut changed = 0;
        loop {
            let mut by_lane = BTreeMap::<_, Vec<_>>::new();
            for letter in self.next_page().await?.iter().filter(|letter| letter.place <= newest) {
                by_lane.entry(letter.place.lane).or_default().push(letter.place.position);
            }
            if by_lane.is_empty() {
                return Ok(changed);
            }
            for (lane, positions) in by_lane {
                self.outbox.store.change_dead(lane, &positions, change).await?;
                changed += positions.len() as u64;
            }
        }
    }
}
