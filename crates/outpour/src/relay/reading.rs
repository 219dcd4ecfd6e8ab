//! When a lane reads the log: for events to send or, when it is stalled, just to look ahead.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::{
    budget::Window,
    pace::Pace,
    resume::{Orders, Site},
    tenure::finished,
};
use crate::{
    clock::Clock,
    engine::{Lane, Mark, Moment},
    persist::Attempts,
    store::{ANY_WEIGHT, Read, Reader},
};

/// How soon a lane that waits for other shards looks again.
const CONVOY_PAUSE: Duration = Duration::from_millis(1);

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

pub(super) enum Poll {
    Read(Haul),
    /// A glance at that time found nothing new.
    Glanced(Reader, Instant),
}

pub(super) struct Reading<'a> {
    site: &'a Site,
    shard: usize,
    /// Each is away while it reads.
    reader: Option<Reader>,
    scout: Option<Reader>,
    pace: Pace,
    scout_pace: Pace,
    /// When the reader last looked at the log.
    looked: Instant,
    /// It gives `None` if the log has gone back in time.
    running: Option<BoxFuture<'a, Option<Poll>>>,
    /// Read while a destination's filter may have changed, and so waiting for new orders.
    held_back: Option<Haul>,
    window: Window,
    pub mark: Mark,
}

impl<'a> Reading<'a> {
    pub fn new(site: &'a Site, shard: usize, reader: Reader) -> Self {
        let (scout, pace, scout_pace, running, held_back, window) = Default::default();
        Self {
            site,
            shard,
            mark: reader.mark(),
            reader: Some(reader),
            scout,
            pace,
            scout_pace,
            looked: Instant::now(),
            running,
            held_back,
            window,
        }
    }

    /// Borrows memory while the lane has a backlog, and gives it back once the lane is empty.
    pub fn size_window(&mut self, lane: &mut Lane) {
        if lane.is_behind && !lane.is_down() {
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
        let Site { convoy, feed, .. } = self.site;
        if purpose == Purpose::Deliver
            && lane.is_behind
            && convoy.is_ahead(lane.destination(), self.mark.seq, feed.reach() / 2, now)
        {
            self.pace.next = now + CONVOY_PAUSE;
            return self.pace.next;
        }
        let reader = match purpose {
            Purpose::Deliver => self.reader.take(),
            Purpose::LookAhead => self.scout.take().or_else(|| self.reader.clone()),
        };
        let weight = lane.page_weight();
        let glances_after = Some(self.looked).filter(|_| purpose == Purpose::Deliver && now < self.pace.glances_until);
        self.running = reader.map(|mut reader| -> BoxFuture<'a, _> {
            Box::pin(async move {
                let mut attempts = Attempts::new("read the log");
                if let Some(after) = glances_after
                    && let Some(Some(at)) = attempts.make(reader.sees_nothing_new(feed, after)).await
                {
                    return Some(Poll::Glanced(reader, at));
                }
                loop {
                    if let Some(read) = attempts.make(reader.read(feed, weight)).await {
                        return Some(Poll::Read(Haul { purpose, reader, read: read? }));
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
        self.pace.hurry(now);
        self.reader.iter_mut().for_each(|reader| reader.expect_news(&self.site.feed));
    }

    pub fn stop(&mut self) {
        (self.running, self.held_back) = (None, None);
    }

    pub async fn next(&mut self) -> Option<Poll> {
        finished(&mut self.running).await
    }

    /// New orders have come.
    pub fn go_on(&mut self, lane: &mut Lane, orders: &Orders, clock: Clock) {
        if let Some(haul) = self.held_back.take() {
            self.hand_over(haul, lane, orders, clock);
        }
    }

    pub fn apply(&mut self, poll: Poll, lane: &mut Lane, orders: &Orders, clock: Clock) {
        match poll {
            Poll::Read(haul) => self.hand_over(haul, lane, orders, clock),
            Poll::Glanced(reader, at) => {
                (self.reader, self.looked) = (Some(reader), at);
                self.pace.after_glance(clock.moment(at), &self.site.budget);
            }
        }
    }

    /// Hands a finished read to the lane, once the lane has the filter for it and the page is whole.
    fn hand_over(&mut self, haul: Haul, lane: &mut Lane, orders: &Orders, clock: Clock) {
        let (Read { page, revision, at }, budget) = (&haul.read, &*self.site.budget);
        if haul.purpose == Purpose::LookAhead {
            self.scout_pace.after_read(page, clock.moment(*at), budget);
            lane.look_at(page);
            self.scout = Some(haul.reader);
        } else if *revision != orders.roster_revision && *at >= orders.asked {
            self.site.nudge.notify_one();
            self.held_back = Some(haul);
        } else if page.withheld.is_some() && page.events.last().is_some_and(|(seq, it)| lane.takes(*seq, it).is_some())
        {
            self.running = Some(Box::pin(complete(self.site, haul)));
        } else {
            self.pace.after_read(page, clock.moment(*at), budget);
            (self.mark, self.looked) = (page.mark, *at);
            if self.scout.as_ref().is_some_and(|scout| scout.mark().seq <= page.mark.seq) {
                self.look_ahead_afresh(lane);
            }
            let place = (page.more && lane.wants_slots()).then_some(page.mark.seq);
            self.site.convoy.note(lane.destination(), self.shard, place, clock.now());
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
async fn complete(site: &Site, mut haul: Haul) -> Option<Poll> {
    let (page, pool) = (&mut haul.read.page, &site.budget.large_fresh);
    let (room, (seq, event)) = (pool.reserve(page.withheld.take()?).await?, page.events.last_mut()?);
    let only = [*seq..seq.next()];
    let fetch = || async {
        let scan = site.outbox.store.scan(only[0].start, &only, ANY_WEIGHT).await?;
        Ok(scan.events.into_iter().next().map(|(_, event)| Arc::unwrap_or_clone(event)))
    };
    pool.fill(Arc::make_mut(event), room, fetch).await?;
    Some(Poll::Read(haul))
}
