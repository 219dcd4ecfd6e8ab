//! Finding, replaying and purging dead letters, a page at a time.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use crate::{
    DeadLetter, Event, Outbox, Result,
    dead_letter::positive,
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

/// A dead letter as it is listed, without its payload.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct DeadSummary {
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

impl From<DeadRow> for DeadSummary {
    fn from(DeadRow { place, destination, id, event_type, key, attempts, reason }: DeadRow) -> Self {
        Self { id, destination, event_type, key, attempts, reason, failed_at: place.failed_at.into(), place }
    }
}

/// A dead letter with the whole of its event.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
#[expect(missing_docs)]
pub struct DeadDetail {
    #[serde(flatten)]
    pub letter: DeadSummary,
    pub event: Event,
}

/// The dead letters that a filter picks. See [`DeadLetters::matching`].
pub struct Selection<'a> {
    outbox: &'a Outbox,
    filter: DeadFilter,
    way: Way,
    from: DeadPlace,
    left: usize,
}

/// An outbox's dead letters, with the same methods whatever its store.
///
/// ```
/// # use outpour::{Destination, Event, Outbox, Outcome, testing::{self, Recorder}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> outpour::Result<()> {
/// # let (outbox, billing) = (Outbox::in_memory(), Recorder::new().answers([Outcome::status(400)]));
/// # let _relay = outbox.relay().destination(Destination::new("billing", billing.clone())).start().await?;
/// # outbox.publisher().publish(Event::new("ticket.created"))?;
/// # testing::until_idle(&outbox).await?;
/// for letter in outbox.dead_letters().recent(20).await? {
///     println!("{} didn't reach {}: {}", letter.event.id, letter.destination, letter.reason);
///     outbox.dead_letters().replay(letter.event.id).await?;
/// }
/// # testing::until_idle(&outbox).await?;
/// # assert_eq!(billing.delivered().len(), 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy)]
pub struct DeadLetters<'a>(&'a Outbox);

impl Outbox {
    /// The events that destinations rejected, or that were given up.
    pub fn dead_letters(&self) -> DeadLetters<'_> {
        DeadLetters(self)
    }
}

impl<'a> DeadLetters<'a> {
    /// Up to `limit` of them with their events, newest first. The limit must be positive.
    pub async fn recent(self, limit: usize) -> Result<Vec<DeadLetter>> {
        let filter = DeadFilter { limit: Some(positive("the limit", limit)?), ..DeadFilter::default() };
        let (mut selection, mut letters) = (self.matching(filter).await?, Vec::new());
        while let page @ [_, ..] = &selection.next_page().await?[..] {
            for summary in page {
                letters.extend(self.detail(summary.clone()).await?.map(|DeadDetail { letter, event }| {
                    let DeadSummary { destination, attempts, reason, failed_at, .. } = letter;
                    DeadLetter { destination, event, attempts, reason, failed_at }
                }));
            }
        }
        Ok(letters)
    }

    /// How many there have ever been in the whole outbox, those evicted, replayed and purged included.
    pub async fn total_recorded(self) -> Result<u64> {
        self.0.store.total_dead().await
    }

    /// Has the event with this id sent again to each destination at which it died. Returns how many those are.
    pub async fn replay(self, id: Uuid) -> Result<u64> {
        self.matching(DeadFilter { id: Some(id), ..DeadFilter::default() }).await?.replay().await
    }

    /// Picks some, to list, replay or purge. It is an error to name a destination that doesn't exist.
    pub async fn matching(self, mut filter: DeadFilter) -> Result<Selection<'a>> {
        let outbox = self.0;
        if let Some(destination) = &filter.destination {
            outbox.lane_named(destination).await?;
        }
        filter.tenant = outbox.tenant.as_deref().map(String::from).or(filter.tenant);
        // What dies from now on is left out, or a purge could take more than was counted and confirmed.
        let newest = DeadPlace { failed_at: Moment::NEVER, ..DeadPlace::default() };
        let latest = outbox.store.dead_letters(&filter, newest, Way::NewestFirst, 1).await?.pop();
        filter.until =
            Some(latest.map_or(Moment::default(), |row| row.place.failed_at + Duration::from_micros(1)).into());
        Ok(Selection { outbox, way: Way::NewestFirst, from: newest, left: filter.limit.unwrap_or(usize::MAX), filter })
    }

    /// Adds the event, unless the letter has been replayed or purged since it was listed.
    pub async fn detail(self, letter: DeadSummary) -> Result<Option<DeadDetail>> {
        let event = self.0.store.dead_event(letter.place.lane, letter.place.position).await?;
        Ok(event.map(|event| DeadDetail { letter, event }))
    }
}

impl Selection<'_> {
    /// How many there are.
    pub async fn count(&self) -> Result<u64> {
        let all = self.outbox.store.count_dead(&self.filter).await?;
        Ok(self.filter.limit.map_or(all, |limit| all.min(limit as u64)))
    }

    /// The next thousand or so. Empty at the end.
    pub async fn next_page(&mut self) -> Result<Vec<DeadSummary>> {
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
