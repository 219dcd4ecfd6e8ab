//! When a lane reads the log: for events to send or, when it is stalled, just to look ahead.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::tenure::finished;
use crate::{
    engine::{Lane, Mark, Moment, Page},
    persist::Attempts,
    store::{Reader, Store},
};

const QUICKEST_POLL: Duration = Duration::from_millis(1);
const SLOWEST_POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Deliver,
    LookAhead,
}

pub(super) struct Read {
    purpose: Purpose,
    reader: Reader,
    page: Option<Page>,
}

/// Polls quickly while events flow, and eases off as the log stays quiet.
#[derive(Default)]
struct Pace {
    next: Moment,
    last_news: Moment,
}

impl Pace {
    fn after(&mut self, page: &Page, now: Moment) {
        if !page.events.is_empty() {
            self.last_news = now;
        }
        self.next =
            if page.more { now } else { now + (now.since(self.last_news) / 50).clamp(QUICKEST_POLL, SLOWEST_POLL) };
    }
}

pub(super) struct Reading<'a> {
    store: &'a dyn Store,
    /// Each is away while it reads.
    reader: Option<Reader>,
    scout: Option<Reader>,
    pace: Pace,
    scout_pace: Pace,
    running: Option<BoxFuture<'a, Read>>,
    pub mark: Mark,
}

impl<'a> Reading<'a> {
    pub fn new(store: &'a dyn Store, reader: Reader) -> Self {
        let (pace, scout_pace) = Default::default();
        Self { store, mark: reader.mark(), reader: Some(reader), scout: None, pace, scout_pace, running: None }
    }

    /// Starts a read if one is due. Otherwise says when one will be, unless that depends on something else.
    pub fn start(&mut self, lane: &Lane, now: Moment) -> Moment {
        let (purpose, due) = match &self.running {
            None if lane.has_room() => (Purpose::Deliver, self.pace.next),
            None if lane.wants_lookahead(now) => (Purpose::LookAhead, self.scout_pace.next),
            _ => return Moment::NEVER,
        };
        if due > now {
            return due;
        }
        let reader = match purpose {
            Purpose::Deliver => self.reader.take(),
            Purpose::LookAhead => self.scout.take().or_else(|| self.reader.clone()),
        };
        let (store, weight) = (self.store, lane.page_weight());
        self.running = reader.map(|mut reader| -> BoxFuture<'a, Read> {
            Box::pin(async move {
                let mut attempts = Attempts::new("read the log");
                loop {
                    if let Some(page) = attempts.make(reader.read(store, weight)).await {
                        return Read { purpose, reader, page };
                    }
                }
            })
        });
        Moment::NEVER
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn hurry(&mut self, now: Moment) {
        self.pace = Pace { next: now, last_news: now };
    }

    pub fn stop(&mut self) {
        self.running = None;
    }

    pub async fn next(&mut self) -> Read {
        finished(&mut self.running).await
    }

    /// Hands a finished read to the lane. Returns `None` if the log has gone back in time.
    pub fn apply(&mut self, Read { purpose, reader, page }: Read, lane: &mut Lane, now: Moment) -> Option<()> {
        let page = page?;
        if purpose == Purpose::LookAhead {
            self.scout_pace.after(&page, now);
            self.scout = Some(reader);
            lane.look_at(&page);
            return Some(());
        }
        self.pace.after(&page, now);
        (self.mark, self.reader) = (page.mark, Some(reader));
        if self.scout.as_ref().is_some_and(|scout| scout.mark().seq <= page.mark.seq) {
            self.look_ahead_afresh(lane);
        }
        lane.admit(page, now);
        Some(())
    }

    pub fn look_ahead_afresh(&mut self, lane: &mut Lane) {
        (self.scout, self.scout_pace) = Default::default();
        lane.forget_lookahead();
    }
}
