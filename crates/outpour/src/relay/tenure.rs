//! Runs a lane for as long as its lease holds: one loop that feeds the engine and does what it asks.

use std::{future::pending, ops::Range, pin::pin, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{
    task::unconstrained,
    time::{Instant, sleep_until},
};

use super::{
    errands::{self, Done},
    journal::Journal,
    plan::Post,
    reading::Reading,
    resume::{Duty, Orders},
};
use crate::{
    Outcome,
    clock::Clock,
    engine::{Call, Lane, Mark, Moment, Reply, Request, Save},
    persist::persist,
    store::{LEASE_TERM, Lease, Reader},
};

/// Sending stops this long before the lease can have run out, in case the two clocks differ in speed.
const LEASE_MARGIN: Duration = Duration::from_secs(1);

pub(super) struct Tenure<'a> {
    duty: &'a Duty,
    orders: Orders,
    lane: Lane,
    lease: Lease,
    /// Since when the store has had the lease's token. `None` while a save may be changing it.
    token_since: Option<Instant>,
    may_send_until: Moment,
    clock: Clock,
    reading: Reading<'a>,
    journal: Journal,
    /// The one call to the store, other than a read of the log, that is running.
    errand: Option<BoxFuture<'a, Option<Done>>>,
}

impl<'a> Tenure<'a> {
    pub fn new(
        duty: &'a Duty,
        orders: Orders,
        lane: Lane,
        lease: Lease,
        claimed: Range<Instant>,
        clock: Clock,
        reader: Reader,
    ) -> Self {
        let (reading, journal) =
            (Reading::new(&duty.site, duty.shard, reader), Journal::new(&orders.post.destination.name));
        let (token_since, may_send_until) = (Some(claimed.end), Moment::default());
        let mut this =
            Self { duty, orders, lane, lease, token_since, may_send_until, clock, reading, journal, errand: None };
        this.renewed(claimed.start, LEASE_TERM);
        this
    }

    /// Returns how far the log was read.
    pub async fn run(mut self, first: Option<Save>) -> Mark {
        let held = async {
            self.save_now(first).await?;
            self.deliver().await?;
            self.lane.step_aside();
            if let Some(errand) = self.errand.take() {
                self.apply(errand.await?);
            }
            let last = self.lane.last_save(self.clock.now());
            self.save_now(last).await
        };
        let held = held.await;
        let Self { duty, lease, lane, reading, .. } = self;
        // Its slots are for the other lanes, however long the database takes.
        drop(lane);
        match held {
            Some(()) => persist("release the lease", || duty.store().release(&lease)).await,
            None => tracing::warn!("another relay has taken over, or the database has gone back in time"),
        }
        reading.mark
    }

    /// Returns when it is told to stop, or with `None` when the lane is lost. Calls still in flight then are dropped.
    async fn deliver(&mut self) -> Option<()> {
        let (duty, clock, bell) = (self.duty, self.clock, self.lane.bell());
        let (mut committed, mut orders) = (duty.site.outbox.committed.subscribe(), duty.orders.clone());
        let mut calls = FuturesUnordered::new();
        // These outlive a turn of the loop, which saves signing up for each of them again.
        let (mut stop, mut rung) = (pin!(duty.stop.signal.cancelled()), pin!(bell.notified()));
        let (mut alarm, mut alarm_at) = (pin!(sleep_until(clock.instant(Moment::NEVER))), Moment::NEVER);
        let mut deadline = None;
        loop {
            let now = clock.now();
            self.reading.size_window(&mut self.lane);
            if deadline.is_some() || now >= self.may_send_until {
                self.lane.step_aside();
            } else {
                while let Some(call) = self.lane.next_call(now) {
                    calls.push(make(self.orders.post.clone(), call));
                }
            }
            let mut wake = match deadline {
                Some(deadline) if calls.is_empty() || now >= deadline => return Some(()),
                Some(deadline) => deadline,
                None => self.reading.start(&self.lane, now),
            };
            if self.errand.is_none() {
                self.errand = self.lane.next_request(now).map(|request| self.begin(request));
            }
            if self.journal.update(&self.lane, now) {
                self.reading.look_ahead_afresh(&mut self.lane);
            }
            wake = wake.min(self.lane.next_wake(now));
            if wake < alarm_at {
                alarm.as_mut().reset(clock.instant(wake));
                alarm_at = wake;
            }

            tokio::select! {
                biased;
                () = &mut stop, if deadline.is_none() => {
                    deadline = Some(clock.moment(duty.stop.deadline()));
                    self.reading.stop();
                }
                Ok(()) = orders.changed() => self.obey(orders.borrow_and_update().clone())?,
                Ok(()) = committed.changed(), if !self.reading.is_running() => self.reading.hurry(clock.now()),
                done = finished(&mut self.errand) => self.apply(done?),
                read = self.reading.next() => self.reading.apply(read?, &mut self.lane, &self.orders, clock),
                // Under tokio's budget, all but the first few calls would be woken only to be put off.
                Some(first) = unconstrained(calls.next()) => {
                    let mut answered = Some(first);
                    while let Some((call, outcomes)) = answered {
                        let now = clock.now();
                        self.journal.count(&call, &outcomes, now);
                        self.lane.finish(call, outcomes, now);
                        answered = unconstrained(calls.next()).now_or_never().flatten();
                    }
                    tokio::task::consume_budget().await;
                }
                () = &mut rung => rung.set(bell.notified()),
                () = &mut alarm, if alarm_at < Moment::NEVER => alarm_at = Moment::NEVER,
            }
        }
    }

    fn renewed(&mut self, asked: Instant, term: Duration) {
        let until = self.clock.moment(asked) + term.saturating_sub(LEASE_MARGIN);
        self.may_send_until = if self.lease.lock.is_some() { Moment::NEVER } else { self.may_send_until.max(until) };
    }

    /// Returns `None` if the orders show that the lane is lost.
    fn obey(&mut self, orders: Orders) -> Option<()> {
        if orders.token == self.lease.token {
            self.renewed(orders.asked, orders.lease_left);
        } else if self.token_since.is_some_and(|since| since < orders.asked) {
            return None;
        }
        if orders.revision != self.orders.revision {
            self.lane.look_for_changes();
        }
        self.lane.set(orders.settings(self.duty.store()));
        self.orders = orders;
        self.reading.go_on(&mut self.lane, &self.orders, self.clock);
        Some(())
    }

    fn begin(&mut self, request: Request) -> BoxFuture<'a, Option<Done>> {
        self.token_since.take_if(|_| matches!(request, Request::Save(_)));
        Box::pin(errands::run(self.duty, self.lease.clone(), request))
    }

    fn apply(&mut self, done: Done) {
        let reply = self.note(done);
        self.lane.reply(reply, self.clock.now());
    }

    fn note(&mut self, done: Done) -> Reply {
        match done {
            Done::Answered(reply) => reply,
            Done::Saved(token, asked) => {
                (self.lease.token, self.token_since) = (token, Some(Instant::now()));
                self.renewed(asked, LEASE_TERM);
                Reply::Done
            }
        }
    }

    /// For a save that the lane hasn't asked for.
    async fn save_now(&mut self, save: Option<Save>) -> Option<()> {
        if let Some(save) = save {
            let done = self.begin(Request::Save(save.into())).await?;
            self.note(done);
        }
        Some(())
    }
}

/// Waits for the future in `slot`, and empties it. An empty slot never finishes.
pub(super) async fn finished<T>(slot: &mut Option<BoxFuture<'_, T>>) -> T {
    let Some(future) = slot else { return pending().await };
    let output = future.await;
    *slot = None;
    output
}

async fn make(post: Arc<Post>, call: Call) -> (Call, Vec<Outcome>) {
    let outcomes = post.destination.send(&call.messages).await;
    (call, outcomes)
}
