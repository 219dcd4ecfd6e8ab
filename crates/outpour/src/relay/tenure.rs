//! Runs a lane for as long as its lease holds: one loop that feeds the engine and does what it asks.

use std::{future::pending, pin::pin, time::Duration};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{
    task::unconstrained,
    time::{Instant, sleep_until},
};

use super::{
    acquire::Post,
    journal::{self, Journal},
    reading::Reading,
};
use crate::{
    Destination, Outcome,
    clock::Clock,
    engine::{Call, Lane, Mark, Moment, Reply, Request, Save},
    persist::{Attempts, persist},
    store::{LEASE_TERM, Lease, Reader, Store, Token},
};

const RENEW_EVERY: Duration = Duration::from_secs(1);
/// Sending stops this long before the lease can have run out, in case the two clocks differ in speed.
const LEASE_MARGIN: Duration = Duration::from_secs(1);

pub(super) struct Tenure<'a> {
    post: &'a Post,
    lane: Lane,
    lease: Lease,
    revision: i64,
    clock: Clock,
    reading: Reading<'a>,
    journal: Journal,
    /// The one call to the store, other than a read of the log, that is running.
    errand: Option<BoxFuture<'a, Done>>,
    renew_at: Moment,
    may_send_until: Moment,
}

enum Done {
    Renewed {
        asked_at: Moment,
        revision: i64,
    },
    Saved(Token),
    Answered(Reply),
    /// What is stored is no longer this lane's doing.
    Lost,
}

impl<'a> Tenure<'a> {
    pub fn new(post: &'a Post, lane: Lane, lease: Lease, revision: i64, clock: Clock, reader: Reader) -> Self {
        let (journal, renew_at, may_send_until) = Default::default();
        let reading = Reading::new(post.store(), reader);
        Self { post, lane, lease, revision, clock, reading, journal, errand: None, renew_at, may_send_until }
    }

    /// Returns how far the log was read.
    pub async fn run(mut self, first: Option<Save>) -> Mark {
        let held = async {
            self.save_now(first).await?;
            self.deliver().await?;
            if let Some(errand) = self.errand.take() {
                self.apply(errand.await)?;
            }
            let last = self.lane.last_save(self.clock.now());
            self.save_now(last).await
        };
        match held.await {
            Some(()) => persist("release the lease", || self.post.store().release(&self.lease)).await,
            None => {
                tracing::warn!("another relay has taken over, or the database has gone back in time; starting again")
            }
        }
        self.reading.mark
    }

    /// Returns at shutdown, or with `None` when the lane is lost. Calls still in flight then are dropped.
    async fn deliver(&mut self) -> Option<()> {
        let (destination, clock) = (&self.post.destination, self.clock);
        let mut committed = self.post.outbox.committed.subscribe();
        let mut calls = FuturesUnordered::new();
        let mut stop = pin!(self.post.stop.signal.cancelled());
        let (mut alarm, mut alarm_at) = (pin!(sleep_until(clock.instant(Moment::NEVER))), Moment::NEVER);
        let mut deadline = None;
        loop {
            let now = clock.now();
            let mut wake = match deadline {
                Some(deadline) if calls.is_empty() || now >= deadline => return Some(()),
                Some(deadline) => deadline,
                None => {
                    while now < self.may_send_until
                        && let Some(call) = self.lane.next_call(now)
                    {
                        calls.push(make(destination, call));
                    }
                    self.reading.start(&self.lane, now)
                }
            };
            if self.errand.is_none() {
                self.errand = self.next_errand(now);
            }
            if self.errand.is_none() {
                wake = wake.min(self.renew_at);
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
                                let left = self.post.stop.deadline.get().map_or(Duration::ZERO, |end| end.duration_since(Instant::now()));
            deadline = Some(clock.now() + left);
                                self.reading.stop();
                            }
                            Ok(()) = committed.changed(), if !self.reading.is_running() => self.reading.hurry(clock.now()),
                            done = finished(&mut self.errand) => self.apply(done)?,
                            read = self.reading.next() => self.reading.apply(read, &mut self.lane, clock.now())?,
                            // Under tokio's budget, all but the first few calls would be woken only to be put off.
                            Some(first) = unconstrained(calls.next()) => {
                                let mut answered = Some(first);
                                while let Some((call, outcomes)) = answered {
                                    self.journal.count(&outcomes);
                                    self.lane.finish(call, outcomes, clock.now());
                                    answered = unconstrained(calls.next()).now_or_never().flatten();
                                }
                                tokio::task::consume_budget().await;
                            }
                            () = &mut alarm, if alarm_at < Moment::NEVER => alarm_at = Moment::NEVER,
                        }
        }
    }

    fn next_errand(&mut self, now: Moment) -> Option<BoxFuture<'a, Done>> {
        let (store, clock) = (self.post.store(), self.clock);
        if now >= self.renew_at {
            return Some(Box::pin(renew(store, self.lease.clone(), clock)));
        }
        let request = self.lane.next_request(now)?;
        Some(Box::pin(ask(self.post, self.lease.clone(), request)))
    }

    fn apply(&mut self, done: Done) -> Option<()> {
        let now = self.clock.now();
        match done {
            Done::Lost => return None,
            Done::Answered(reply) => self.lane.reply(reply, now),
            Done::Saved(token) => {
                self.lease.token = token;
                self.lane.reply(Reply::Done, now);
            }
            Done::Renewed { asked_at, revision } => {
                self.may_send_until =
                    if self.lease.lock.is_some() { Moment::NEVER } else { asked_at + (LEASE_TERM - LEASE_MARGIN) };
                self.renew_at = now + RENEW_EVERY;
                if std::mem::replace(&mut self.revision, revision) != revision {
                    self.lane.look_for_replays();
                }
            }
        }
        Some(())
    }

    async fn save_now(&mut self, save: Option<Save>) -> Option<()> {
        if let Some(save) = save {
            self.lease.token = store_save(self.post, &self.lease, &save).await?;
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

async fn make(destination: &Destination, call: Call) -> (Call, Vec<Outcome>) {
    let outcomes = destination.send(&call.messages).await;
    (call, outcomes)
}

async fn renew(store: &dyn Store, lease: Lease, clock: Clock) -> Done {
    let renewing = || async {
        let asked_at = clock.now();
        Ok(store.renew(&lease).await?.map_or(Done::Lost, |revision| Done::Renewed { asked_at, revision }))
    };
    persist("renew the lease", renewing).await
}

async fn ask(post: &Post, lease: Lease, request: Request) -> Done {
    const LOAD: &str = "load parked events";
    let store = post.store();
    let reply = match request {
        Request::Save(save) => return store_save(post, &lease, &save).await.map_or(Done::Lost, Done::Saved),
        Request::EndOutage(since) => {
            persist("make parked events due", || store.end_outage(lease.lane, since)).await;
            Some(Reply::Done)
        }
        Request::Keys(query) => persist(LOAD, || store.parked_keys(&lease, &query)).await.map(Reply::Keys),
        Request::Parked { keys, weight } => {
            persist(LOAD, || store.parked_rows(&lease, &keys, weight)).await.map(Reply::Rows)
        }
        Request::Replays { after, weight } => {
            persist(LOAD, || store.replay_rows(&lease, after, weight)).await.map(Reply::Rows)
        }
    };
    reply.map_or(Done::Lost, Done::Answered)
}

/// Returns the lease's new token.
async fn store_save(post: &Post, lease: &Lease, save: &Save) -> Option<Token> {
    let (next, mut attempts, mut untold) = (Token::random(), Attempts::new("save progress"), &save.deaths[..]);
    loop {
        match attempts.make(post.store().save_if_held(lease, next, save)).await {
            Some(false) => return None,
            Some(true) => break,
            None => std::mem::take(&mut untold)
                .iter()
                .for_each(|death| journal::dead_letter(death, "can't store a dead letter yet")),
        }
    }
    save.deaths.iter().for_each(|death| journal::announce(post, death));
    Some(next)
}
