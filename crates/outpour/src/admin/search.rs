//! Finding events, a step at a time.

use std::{ops::Range, sync::Arc, time::Duration};

use serde::Serialize;
use tokio::time::Instant;
use uuid::Uuid;

use super::{
    Console, EventFilter, ScheduledEvent, Traced,
    walk::{lowest_seq, window_below},
};
use crate::{
    Error, Event, Outbox, Result,
    engine::{Moment, Seq},
    store::{ANY_WEIGHT, CopyQuery, Head, Way},
};

/// A step of a search ends with the first window that it finishes after this long.
const STEP: Duration = Duration::from_millis(80);

/// One step of [`Console::search`].
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Search {
    /// What this step found, newest first. There may be none, and still more to come.
    pub events: Vec<Traced>,
    /// On the first step, those that wait for their time, the soonest first.
    pub scheduled: Vec<ScheduledEvent>,
    /// What to pass for the next step, unless this was the last.
    pub next: Option<String>,
    /// About how much has been searched, from 0 to 1.
    pub progress: f64,
}

impl Console {
    /// Takes one brief step backwards through the log and the dead letters, source after source, and finds up to `limit`
    /// events. To cancel a search, take no further step.
    pub async fn search(&self, filter: &EventFilter, from: Option<&str>, limit: usize) -> Result<Search> {
        let parse = |from: &str| {
            from.split_once(':').and_then(|(seq, source)| Some((Seq(seq.parse().ok()?), source.to_owned())))
        };
        let (mut below, source) = match from {
            Some(from) => {
                parse(from).ok_or_else(|| Error::invalid("that is not a place at which a search has stopped"))?
            }
            None => (Seq::END, String::new()),
        };
        let (started, limit) = (Instant::now(), limit.clamp(1, 1000));
        // Before the log, so that one which falls due meanwhile is found there.
        let scheduled = if from.is_none() { self.scheduled(filter, limit).await? } else { Vec::new() };
        let (mut events, mut has_looked) = (Vec::new(), false);
        for (nth, outbox) in
            self.outboxes.iter().enumerate().skip_while(|(_, it)| it.source().unwrap_or_default() < &*source)
        {
            let filter = filter.seen_by(outbox);
            let step = async {
                while let Some(window) = window_below(&*outbox.store, below, &filter).await? {
                    if events.len() >= limit || (std::mem::replace(&mut has_looked, true) && started.elapsed() > STEP) {
                        return outbox.searched(below).await.map(Some);
                    }
                    let (found, reached) = outbox.look_through(&filter, window, limit - events.len()).await?;
                    events.extend(found);
                    below = reached;
                }
                Ok(None)
            };
            if let Some(searched) = step.await.map_err(|error| outbox.blame(error))? {
                let next = Some(format!("{}:{}", below.0, outbox.source().unwrap_or_default()));
                return Ok(Search {
                    events,
                    scheduled,
                    next,
                    progress: (nth as f64 + searched) / self.outboxes.len() as f64,
                });
            }
            below = Seq::END;
        }
        Ok(Search { events, scheduled, next: None, progress: 1.0 })
    }

    /// The whole of an event that a search has found.
    pub async fn event(&self, source: Option<&str>, seq: i64, id: Uuid) -> Result<Option<Event>> {
        let Some(outbox) = self.outboxes.iter().find(|outbox| outbox.source() == source) else { return Ok(None) };
        let (store, seq, filter) =
            (&*outbox.store, Seq(seq), EventFilter { id: Some(id), ..EventFilter::default() }.seen_by(outbox));
        let in_log = store.scan(seq, &[seq..seq.next()], ANY_WEIGHT).await?.events.pop();
        if let Some((_, event)) = in_log.filter(|(_, event)| filter.picks(&Head::of(seq, Moment::default(), event))) {
            return Ok(Some(Arc::unwrap_or_clone(event)));
        }
        match store.copies(&CopyQuery::Of(&[seq])).await?.iter().find(|copy| filter.picks(&copy.head)) {
            Some(copy) => store.copied_event(copy.lane, copy.row.position).await,
            None => Ok(None),
        }
    }
}

impl Outbox {
    /// The part of the log that is not below this number.
    async fn searched(&self, below: Seq) -> Result<f64> {
        let (first, head) = (lowest_seq(&*self.store).await?.unwrap_or_default(), self.store.head().await?.seq);
        Ok(((head.0.saturating_sub(below.0)) as f64 / (head.0 - first.0 + 1) as f64).clamp(0.0, 0.99))
    }

    /// Returns the newest `limit` events in the window, and the number below which it has not looked.
    async fn look_through(&self, filter: &EventFilter, window: Range<Seq>, limit: usize) -> Result<(Vec<Traced>, Seq)> {
        let copies = CopyQuery::Within { filter, range: window.clone(), limit };
        let ranges = [window.clone()];
        let (heads, copies) =
            tokio::try_join!(self.store.heads(filter, &ranges, Way::NewestFirst, limit), self.store.copies(&copies))?;
        let ends = [heads.get(limit - 1), copies.get(limit - 1).map(|copy| &copy.head)];
        let mut reached = ends.into_iter().flatten().map(|head| head.seq).max().unwrap_or(window.start);

        let mut found: Vec<_> =
            heads.into_iter().map(|head| (head, true)).chain(copies.into_iter().map(|it| (it.head, false))).collect();
        found.sort_by_key(|(head, in_log)| std::cmp::Reverse((head.seq, head.id, *in_log)));
        found.dedup_by_key(|(head, _)| (head.seq, head.id));
        reached = found.get(limit - 1).map_or(reached, |(last, _)| last.seq.max(reached));
        found.retain(|(head, _)| head.seq >= reached);
        Ok((self.trace(found).await?, reached))
    }
}
