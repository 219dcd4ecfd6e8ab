//! Finding, replaying and purging dead letters, a page at a time.

use std::{cmp::Reverse, collections::BTreeMap, slice};

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::{Console, DeadFilter, MovedOn, having, moved_on::Keys, on_each};
use crate::{
    DeadLetter, Error, Event, Outbox, Result,
    dead_letter::positive,
    engine::{LaneId, Moment, Position},
    store::{DeadChange, DeadPlace, DeadRow, Head, Way},
};

const PAGE: usize = 1000;
/// The most dead letters that are looked at for their reasons, and for their keys.
const SAMPLE: usize = 10_000;
const SAMPLE_FOR_KEYS: usize = 100_000;
const NEWEST: DeadPlace = DeadPlace { failed_at: Moment::NEVER, lane: LaneId(0), position: Position(0) };

/// A dead letter as it is listed, without its payload.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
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
    /// The event's tenant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// The source that it is in, if there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The event's number in the log. See [`Console::event`].
    #[serde(skip)]
    pub seq: i64,
    /// How often it was sent.
    pub attempts: u32,
    /// What went wrong the last time.
    pub reason: String,
    /// When that was.
    #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
    pub failed_at: Timestamp,
    #[serde(skip)]
    place: DeadPlace,
}

impl DeadSummary {
    fn new(outbox: &Outbox, DeadRow { place, destination, head, attempts, reason }: DeadRow) -> Self {
        let (Head { id, event_type, key, tenant, seq, .. }, source) = (head, outbox.source().map(Into::into));
        Self {
            id,
            destination,
            event_type,
            key,
            tenant,
            source,
            seq: seq.0,
            attempts,
            reason,
            failed_at: place.failed_at.into(),
            place,
        }
    }

    /// What to give [`Selection::after`], for the ones that come after this.
    pub fn place(&self) -> String {
        format!("{}:{}:{}", self.place.failed_at.0, self.place.lane.0, self.place.position.0)
    }
}

/// Dead letters by what went wrong. See [`Selection::reasons`].
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Reasons {
    /// The commonest first.
    pub reasons: Vec<Reason>,
    /// False if only the newest 10,000 were counted.
    pub exact: bool,
}

/// The dead letters of one destination whose reasons start alike.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Reason {
    /// Where they were going.
    pub destination: String,
    /// Their reasons up to the first colon, such as `HTTP 422 Unprocessable Entity`.
    pub reason: String,
    /// How many they are.
    pub count: u64,
    /// When the latest failed.
    #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
    pub last_failed_at: Timestamp,
}

/// A dead letter with the whole of its event.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
#[expect(missing_docs)]
pub struct DeadDetail {
    #[serde(flatten)]
    pub letter: DeadSummary,
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub event: Event,
}

/// The dead letters that a filter picks. See [`DeadLetters::matching`].
#[derive(Clone)]
pub struct Selection<'a> {
    outboxes: &'a [Outbox],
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
pub struct DeadLetters<'a>(&'a [Outbox]);

impl Outbox {
    /// The events that destinations rejected, or that were given up.
    pub fn dead_letters(&self) -> DeadLetters<'_> {
        DeadLetters(slice::from_ref(self))
    }
}

impl Console {
    /// Those of all its sources.
    pub fn dead_letters(&self) -> DeadLetters<'_> {
        DeadLetters(&self.outboxes)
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
        Ok(on_each(self.0, |outbox| outbox.store.total_dead()).await?.into_iter().sum())
    }

    /// Has the event with this id sent again to each destination at which it died. Returns how many those are.
    pub async fn replay(self, id: Uuid) -> Result<u64> {
        self.matching(DeadFilter { id: Some(id), ..DeadFilter::default() }).await?.replay().await
    }

    /// Picks some, to list, replay or purge. It is an error to name a destination that doesn't exist.
    pub async fn matching(self, mut filter: DeadFilter) -> Result<Selection<'a>> {
        if let Some(destination) = &filter.destination {
            filter.destination = Some(having(self.0, destination).await?.remove(0).1.name);
        }
        // What dies from now on is left out, or a purge could take more than was counted and confirmed.
        let mut all = Selection { outboxes: self.0, way: Way::NewestFirst, from: NEWEST, left: 1, filter };
        let latest = all.rows().await?.pop();
        all.filter.until = Some(latest.map_or(Moment::default(), |(_, row)| Moment(row.place.failed_at.0 + 1)).into());
        Ok(Selection { from: NEWEST, left: all.filter.limit.unwrap_or(usize::MAX), ..all })
    }

    /// Adds the event, unless it has been purged or delivered since the letter was listed.
    pub async fn detail(self, letter: DeadSummary) -> Result<Option<DeadDetail>> {
        let Some(outbox) = self.0.iter().find(|outbox| outbox.source() == letter.source.as_deref()) else {
            return Ok(None);
        };
        let event = outbox.store.copied_event(letter.place.lane, letter.place.position).await?;
        Ok(event.filter(|event| event.id == letter.id).map(|event| DeadDetail { letter, event }))
    }
}

impl<'a> Selection<'a> {
    /// Lists only those that come after a [`DeadSummary::place`].
    pub fn after(self, place: &str) -> Result<Self> {
        let numbers: Option<Vec<i64>> = place.split(':').map(|number| number.parse().ok()).collect();
        let Some(&[at, lane, position]) = numbers.as_deref() else {
            return Err(Error::invalid("that is not the place of a dead letter"));
        };
        Ok(Self { from: DeadPlace { failed_at: Moment(at), lane: LaneId(lane), position: Position(position) }, ..self })
    }

    /// How many there are.
    pub async fn count(&self) -> Result<u64> {
        let count = |outbox: &'a Outbox| async move { outbox.store.count_dead(&self.filter.seen_by(outbox)).await };
        let all: u64 = on_each(self.outboxes, count).await?.into_iter().sum();
        Ok(self.filter.limit.map_or(all, |limit| all.min(limit as u64)))
    }

    /// The next thousand or so. Empty at the end.
    pub async fn next_page(&mut self) -> Result<Vec<DeadSummary>> {
        Ok(self.rows().await?.into_iter().map(|(outbox, row)| DeadSummary::new(outbox, row)).collect())
    }

    /// Lanes' ids are random, so places order the letters of all sources.
    async fn rows(&mut self) -> Result<Vec<(&'a Outbox, DeadRow)>> {
        let (limit, Self { filter, from, way, .. }) = (self.left.min(PAGE), &*self);
        let page = |outbox: &'a Outbox| async move {
            outbox.store.dead_letters(&filter.seen_by(outbox), *from, *way, limit).await
        };
        let pages = self.outboxes.iter().zip(on_each(self.outboxes, page).await?);
        let mut rows: Vec<_> =
            pages.flat_map(|(outbox, rows)| rows.into_iter().map(move |row| (outbox, row))).collect();
        rows.sort_by(
            |(_, a), (_, b)| if *way == Way::OldestFirst { a.place.cmp(&b.place) } else { b.place.cmp(&a.place) },
        );
        rows.truncate(limit);
        self.left -= rows.len();
        self.from = rows.last().map_or(self.from, |(_, last)| last.place);
        Ok(rows)
    }

    /// Shows `look` the newest, up to `most`. Returns whether that was all.
    async fn sample(&self, most: usize, mut look: impl FnMut(&'a Outbox, DeadRow)) -> Result<bool> {
        let mut pages = Self { left: self.left.min(most), ..self.clone() };
        while let rows = pages.rows().await?
            && !rows.is_empty()
        {
            rows.into_iter().for_each(|(outbox, row)| look(outbox, row));
        }
        Ok(pages.left > 0 || self.left <= most)
    }

    /// Groups them by destination and reason.
    pub async fn reasons(&self) -> Result<Reasons> {
        let mut groups = BTreeMap::new();
        let exact = self.sample(SAMPLE, |_, row| {
            let reason = DeadFilter::group_of(&row.reason).to_owned();
            groups.entry((row.destination, reason)).or_insert((0, row.place.failed_at)).0 += 1;
        });
        let exact = exact.await?;
        let group = |((destination, reason), (count, at)): (_, (_, Moment))| Reason {
            destination,
            reason,
            count,
            last_failed_at: at.into(),
        };
        let mut reasons: Vec<_> = groups.into_iter().map(group).collect();
        reasons.sort_by_key(|group| Reverse(group.count));
        Ok(Reasons { reasons, exact })
    }

    /// How many of their keys have gone on without them, and would get an old event after a newer one from a replay.
    pub async fn moved_on(&self) -> Result<MovedOn> {
        let mut groups = BTreeMap::new();
        let exact = self.sample(SAMPLE_FOR_KEYS, |outbox, row| {
            groups
                .entry((outbox.source(), row.destination))
                .or_insert((outbox, Keys::default()))
                .1
                .add(outbox, &row.head);
        });
        let mut all = MovedOn { exact: exact.await?, ..MovedOn::default() };
        for ((_, name), (outbox, keys)) in groups {
            let it = outbox.destination(&name).await?;
            all = all.plus(keys.moved_on(outbox, &it, &|_| false).await?);
        }
        Ok(all)
    }

    /// Has them sent again, oldest first, with a fresh count of attempts. Returns how many.
    pub async fn replay(self) -> Result<u64> {
        self.change(true).await
    }

    /// Deletes them. Returns how many.
    pub async fn purge(self) -> Result<u64> {
        self.change(false).await
    }

    async fn change(mut self, replays: bool) -> Result<u64> {
        let Some(newest) = self.rows().await?.first().map(|(_, row)| row.place) else { return Ok(0) };
        if self.filter.limit.is_some() {
            // Back to the oldest one within the limit, and from just before it forwards.
            while !self.rows().await?.is_empty() {}
            self.from.position.0 -= 1;
        } else {
            self.from = DeadPlace::default();
        }
        (self.way, self.left) = (Way::OldestFirst, usize::MAX);

        let (mut changed, mut numbers) = (0, BTreeMap::new());
        loop {
            let mut groups = BTreeMap::new();
            for (outbox, row) in self.rows().await?.into_iter().filter(|(_, row)| row.place <= newest) {
                let group = groups.entry((outbox.source(), row.destination)).or_insert((outbox, Vec::new()));
                group.1.push((row.place.lane, row.place.position));
            }
            if groups.is_empty() {
                return Ok(changed);
            }
            for (group, (outbox, rows)) in groups {
                let change = match numbers.get(&group) {
                    _ if !replays => DeadChange::Purge,
                    Some(&number) => DeadChange::Replay(number),
                    None => DeadChange::Replay(
                        *numbers.entry(group.clone()).or_insert(outbox.store.next_replay(&group.1).await?),
                    ),
                };
                changed += outbox.store.change_dead(&group.1, &rows, change).await?;
            }
        }
    }
}
