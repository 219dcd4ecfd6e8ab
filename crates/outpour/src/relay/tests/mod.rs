//! The real relay on the memory store, under paused time.

mod backlog;
pub(crate) mod flaky;
mod isolation;
mod lifecycle;
mod retries;
mod schedule;
mod sharing;
mod simulation;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use testkit::eventually;
use tokio::time::{Instant, sleep};

use crate::{
    Destination, Event, Message, Outbox, Outcome, Relay,
    admin::{DeadFilter, DeadSummary, DestinationStatus},
    sink::Sink,
};

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn event(key: impl ToString, number: usize) -> Event {
    Event::new("test").key(key).data(number.to_string())
}

fn status(code: u16) -> Outcome {
    Outcome::status(code)
}

#[derive(Debug, Clone)]
struct Attempt {
    key: String,
    number: usize,
    replay: u32,
    sequence: String,
    /// Since the script was made.
    at: Duration,
    delivered: bool,
}

type Answer = dyn Fn(&Attempt) -> (Duration, Outcome) + Send + Sync;

/// A sink that answers each attempt as told, after a delay.
#[derive(Clone)]
struct Script {
    answer: Arc<Answer>,
    attempts: Arc<Mutex<Vec<Attempt>>>,
    started: Instant,
}

impl Script {
    fn new(answer: impl Fn(&Attempt) -> (Duration, Outcome) + Send + Sync + 'static) -> Self {
        Self { answer: Arc::new(answer), attempts: Arc::default(), started: Instant::now() }
    }

    /// Fails with `code` when told to, and takes a millisecond.
    fn failing(code: u16, fails: impl Fn(&Attempt) -> bool + Send + Sync + 'static) -> Self {
        Self::new(move |attempt| (ms(1), if fails(attempt) { status(code) } else { Outcome::Delivered }))
    }

    fn accepting() -> Self {
        Self::failing(500, |_| false)
    }

    fn destination(&self) -> Destination {
        Destination::new("d", self.clone())
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn attempts(&self, wanted: impl Fn(&Attempt) -> bool) -> Vec<Attempt> {
        self.attempts.lock().unwrap().iter().filter(|attempt| wanted(attempt)).cloned().collect()
    }

    fn delivered(&self) -> Vec<usize> {
        self.attempts.lock().unwrap().iter().filter(|attempt| attempt.delivered).map(|attempt| attempt.number).collect()
    }

    async fn wait_for(&self, count: usize) {
        eventually(&format!("{count} events were delivered"), async || self.delivered().len() >= count).await;
    }

    /// The time between one attempt of this key and the next.
    fn waits(&self, key: &str) -> Vec<Duration> {
        self.attempts(|attempt| attempt.key == key).windows(2).map(|pair| pair[1].at - pair[0].at).collect()
    }
}

#[async_trait]
impl Sink for Script {
    async fn send(&self, batch: &[Message]) -> Vec<Outcome> {
        let (message, event) = (&batch[0], batch[0].event());
        let attempt = Attempt {
            key: event.key.clone().unwrap_or_default(),
            number: serde_json::from_slice(event.data.as_ref().unwrap()).unwrap(),
            replay: message.replay(),
            sequence: message.sequence().unwrap(),
            at: self.now(),
            delivered: false,
        };
        let (delay, outcome) = (self.answer)(&attempt);
        self.attempts.lock().unwrap().push(Attempt { delivered: outcome == Outcome::Delivered, ..attempt });
        sleep(delay).await;
        vec![outcome]
    }
}

async fn start(outbox: &Outbox, destination: Destination) -> Relay {
    outbox.relay().destination(destination).start().await.unwrap()
}

async fn status_of(outbox: &Outbox) -> DestinationStatus {
    outbox.status_of("d").await.unwrap()
}

async fn dead(outbox: &Outbox) -> Vec<DeadSummary> {
    outbox.dead_letters().matching(DeadFilter::default()).await.unwrap().next_page().await.unwrap()
}

async fn parked(outbox: &Outbox) -> u64 {
    let lane = outbox.store.roster().await.unwrap().destinations[0].lanes[0].id;
    outbox.store.tally_rows(lane, usize::MAX, 0).await.unwrap().parked.count
}

/// Records an event of a new key every so often, numbered from a million, for as long as the future lives.
async fn traffic(outbox: &Outbox, every: Duration) {
    for number in 1_000_000.. {
        outbox.record([event(number, number)]).await.unwrap();
        sleep(every).await;
    }
}

async fn with_traffic(outbox: &Outbox, every: Duration, duration: Duration) {
    let _ = tokio::time::timeout(duration, traffic(outbox, every)).await;
}
