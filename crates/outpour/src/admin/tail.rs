//! Follows new events, moving no cursor.

use std::{sync::Arc, time::Duration};

use super::{Console, EventFilter, having, on_each};
use crate::{
    Event, Outbox, Result,
    engine::{Filter, Seq},
    relay::cursor_at_head,
    store::{ANY_WEIGHT, Feed, Head, Read, Reader},
};

const PAGE_WEIGHT: usize = 4 << 20;
const POLL_EVERY: Duration = Duration::from_millis(100);

/// See [`Console::tail`].
pub struct Tail(Vec<Follower>);

struct Follower {
    outbox: Outbox,
    feed: Feed,
    reader: Reader,
    filter: EventFilter,
    /// A destination's.
    wants: Filter,
}

impl Console {
    /// Follows the events that commit from now on, or only those that a destination wants. The filter's times don't apply.
    pub async fn tail(&self, filter: &EventFilter, destination: Option<&str>) -> Result<Tail> {
        let outboxes: Vec<_> = match destination {
            Some(name) => {
                having(&self.outboxes, name).await?.into_iter().map(|(it, info)| (it.clone(), info.filter)).collect()
            }
            None => self.outboxes.iter().map(|outbox| (outbox.clone(), Filter::default())).collect(),
        };
        let (outboxes, wants): (Vec<_>, Vec<_>) = outboxes.into_iter().unzip();
        let cursors = on_each(&outboxes, |outbox| cursor_at_head(&*outbox.store)).await?;
        let follower = |((outbox, wants), cursor): ((Outbox, _), _)| Follower {
            feed: Feed::new(outbox.store.clone()),
            reader: Reader::new(&cursor),
            filter: EventFilter { since: None, until: None, ..filter.seen_by(&outbox) },
            outbox,
            wants,
        };
        Ok(Tail(outboxes.into_iter().zip(wants).zip(cursors).map(follower).collect()))
    }
}

impl Tail {
    /// Waits for at least one. They come in an order that keeps every key's. After an error it can be called again.
    pub async fn next(&mut self) -> Result<Vec<Event>> {
        loop {
            let mut more = false;
            for nth in 0..self.0.len() {
                let follower = &mut self.0[nth];
                let (events, has_more) = follower.read().await.map_err(|error| follower.outbox.blame(error))?;
                more |= has_more;
                if !events.is_empty() {
                    // So that a busy source doesn't starve the others.
                    self.0.rotate_left(nth + 1);
                    return Ok(events);
                }
            }
            if !more {
                tokio::time::sleep(POLL_EVERY).await;
            }
        }
    }
}

impl Follower {
    async fn read(&mut self) -> Result<(Vec<Event>, bool)> {
        let store = &*self.outbox.store;
        let Some(Read { mut page, .. }) = self.reader.read(&self.feed, PAGE_WEIGHT).await? else {
            tracing::warn!("the log has gone back in time, or retention was quicker; following from its head");
            self.reader = Reader::new(&cursor_at_head(store).await?);
            return Ok((Vec::new(), true));
        };
        if let Some((seq, _)) = page.events.pop_if(|_| page.withheld.is_some()) {
            page.events.extend(store.scan(Seq(0), &[seq..seq.next()], ANY_WEIGHT).await?.events);
        }
        let picks = |(seq, event): &(Seq, Arc<Event>)| {
            self.wants.wants_event(event) && self.filter.picks(&Head::of(*seq, event.time.into(), event))
        };
        Ok((page.events.into_iter().filter(picks).map(|(_, event)| Arc::unwrap_or_clone(event)).collect(), page.more))
    }
}
