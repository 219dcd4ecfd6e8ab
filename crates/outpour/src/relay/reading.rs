//! When a lane reads the log: for events to send or, when it is stalled, just to look ahead.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;

use super::{
    budget::{Budget, Window},
    resume::{Orders, Site},
    tenure::finished,
};
use crate::{
    clock::Clock,
    engine::{Lane, Mark, Moment, Page},
    persist::Attempts,
    store::{ANY_WEIGHT, Read, Reader},
};

const QUICKEST_POLL: Duration = Duration::from_millis(1);
const SLOWEST_POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Deliver,
    LookAhead,
}

/// A page, with the reader that has moved past it.
pub(super) struct Haul {
    purpose: Purpose,
    reader: Reader,
    read: Read,
}

/// Polls quickly while events flow, and eases off as the log stays quiet.
#[derive(Default)]
struct Pace {
    next: Moment,
    last_news: Moment,
}

impl Pace {
    /// `at` is when the page was read, which for a shared read brings the lanes into step.
    fn after(&mut self, page: &Page, at: Moment, budget: &Budget) {
        if !page.events.is_empty() {
            self.last_news = at;
        }
        let pause = budget.stretch((at.since(self.last_news) / 50).clamp(QUICKEST_POLL, SLOWEST_POLL));
        self.next = if page.more { at } else { at + pause };
    }
}

pub(super) struct Reading<'a> {
    site: &'a Site,
    /// Each is away while it reads.
    reader: Option<Reader>,
    scout: Option<Reader>,
    pace: Pace,
    scout_pace: Pace,
    /// It gives `None` if the log has gone back in time.
    running: Option<BoxFuture<'a, Option<Haul>>>,
    /// Read while a destination's filter may have changed, and so waiting for new orders.
    held_back: Option<Haul>,
    window: Window,
    is_behind: bool,
    pub mark: Mark,
}

impl<'a> Reading<'a> {
    pub fn new(site: &'a Site, reader: Reader) -> Self {
        let (scout, pace, scout_pace, running, held_back, window, is_behind) = Default::default();
        Self {
            site,
            mark: reader.mark(),
            reader: Some(reader),
            scout,
            pace,
            scout_pace,
            running,
            held_back,
            window,
            is_behind,
        }
    }

    /// Borrows memory while the lane has a backlog, and gives it back once the lane is empty.
    pub fn size_window(&mut self, lane: &mut Lane) {
        if self.is_behind && !lane.is_down() {
            self.window.borrow(&self.site.budget);
        } else if lane.is_empty() {
            self.window.repay();
        }
        lane.window = self.window.weight(&self.site.budget);
    }

    /// Starts a read if one is due. Otherwise says when one will be, unless that depends on something else.
    pub fn start(&mut self, lane: &Lane, now: Moment) -> Moment {
        let (purpose, due) = match self.is_running() {
            false if lane.has_room() => (Purpose::Deliver, self.pace.next),
            false if lane.wants_lookahead(now) => (Purpose::LookAhead, self.scout_pace.next),
            _ => return Moment::NEVER,
        };
        if due > now {
            return due;
        }
        let reader = match purpose {
            Purpose::Deliver => self.reader.take(),
            Purpose::LookAhead => self.scout.take().or_else(|| self.reader.clone()),
        };
        let (feed, weight) = (&self.site.feed, lane.page_weight());
        self.running = reader.map(|mut reader| -> BoxFuture<'a, _> {
            Box::pin(async move {
                let mut attempts = Attempts::new("read the log");
                loop {
                    if let Some(read) = attempts.make(reader.read(feed, weight)).await {
                        return Some(Haul { purpose, reader, read: read? });
                    }
                }
            })
        });
        Moment::NEVER
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some() || self.held_back.is_some()
    }

    pub fn hurry(&mut self, now: Moment) {
        self.pace = Pace { next: now, last_news: now };
        self.reader.iter_mut().for_each(|reader| reader.expect_news(&self.site.feed));
    }

    pub fn stop(&mut self) {
        (self.running, self.held_back) = (None, None);
    }

    pub async fn next(&mut self) -> Option<Haul> {
        finished(&mut self.running).await
    }

    /// New orders have come.
    pub fn go_on(&mut self, lane: &mut Lane, orders: &Orders, clock: Clock) {
        if let Some(haul) = self.held_back.take() {
            self.apply(haul, lane, orders, clock);
        }
    }

    /// Hands a finished read to the lane, once the lane has the filter for it and the page is whole.
    pub fn apply(&mut self, haul: Haul, lane: &mut Lane, orders: &Orders, clock: Clock) {
        let (Read { page, revision, at }, budget) = (&haul.read, &*self.site.budget);
        if haul.purpose == Purpose::LookAhead {
            self.scout_pace.after(page, clock.moment(*at), budget);
            lane.look_at(page);
            self.scout = Some(haul.reader);
        } else if *revision != orders.roster_revision && *at >= orders.asked {
            self.site.nudge.notify_one();
            self.held_back = Some(haul);
        } else if page.withheld.is_some() && page.events.last().is_some_and(|(seq, it)| lane.takes(*seq, it).is_some())
        {
            self.running = Some(Box::pin(complete(self.site, haul)));
        } else {
            self.pace.after(page, clock.moment(*at), budget);
            (self.mark, self.is_behind) = (page.mark, page.more);
            if self.scout.as_ref().is_some_and(|scout| scout.mark().seq <= page.mark.seq) {
                self.look_ahead_afresh(lane);
            }
            self.reader = Some(haul.reader);
            lane.admit(haul.read.page, clock.now());
        }
    }

    pub fn look_ahead_afresh(&mut self, lane: &mut Lane) {
        (self.scout, self.scout_pace) = Default::default();
        lane.forget_lookahead();
    }
}

/// Fetches the payload that was withheld, when there is room for it.
async fn complete(site: &Site, mut haul: Haul) -> Option<Haul> {
    let (page, pool) = (&mut haul.read.page, &site.budget.large_fresh);
    let (room, (seq, event)) = (pool.reserve(page.withheld.take()?).await?, page.events.last_mut()?);
    let only = [*seq..seq.next()];
    let fetch = || async {
        let scan = site.outbox.store.scan(only[0].start, &only, ANY_WEIGHT).await?;
        Ok(scan.events.into_iter().next().map(|(_, event)| Arc::unwrap_or_clone(event)))
    };
    pool.fill(Arc::make_mut(event), room, fetch).await?;
    Some(haul)
}
