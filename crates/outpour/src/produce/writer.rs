//! Commits events in groups: a worker waits for one job, takes whatever else is ready, and commits once.
//!
//! There are two, so that a caller who waits never stands behind a `Publisher` that is sitting out an outage.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures_util::FutureExt;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep, timeout_at},
};
use uuid::Uuid;

use super::{
    fallback::Fallback,
    publish::{Reply, UnderWay, Unfinished},
    publisher::Counters,
    room::{Place, Room},
};
use crate::{
    Error, ErrorKind, Event, Options, Result,
    persist::persist,
    store::{Queued, Store},
};

const GROUP_EVENTS: usize = 5000;
const GROUP_BYTES: usize = 4 << 20;
const LOOKS_BEFORE_PARKING: usize = 250;
const BETWEEN_REPEATS: Duration = Duration::from_millis(10);

/// From `publish`, `deferred` or `record_all`. Once sent to the worker it is seen through, whatever becomes of the caller.
pub(super) struct Awaited {
    pub events: Vec<Event>,
    pub deadline: Instant,
    pub reply: Reply,
    pub under_way: UnderWay,
}

/// From a `Publisher`.
#[expect(clippy::large_enum_variant, reason = "nearly all are events, and a box would cost each an allocation")]
pub(super) enum Background {
    Event(Event, Place),
    /// Answered once all that came before it is written.
    Flush(oneshot::Sender<()>),
}

/// The workers end when the last of these is dropped and their queues are empty.
pub(crate) struct Writer {
    pub(super) awaited: mpsc::UnboundedSender<Awaited>,
    pub(super) background: mpsc::UnboundedSender<Background>,
    pub(super) shared: Arc<Shared>,
    pub(super) timeout: Duration,
    pub(crate) unfinished: watch::Sender<Unfinished>,
    unstarted: Mutex<Option<Queues>>,
}

type Queues = (mpsc::UnboundedReceiver<Awaited>, mpsc::UnboundedReceiver<Background>);

pub(super) struct Shared {
    store: Arc<dyn Store>,
    committed: watch::Sender<()>,
    pub fallback: Arc<Fallback>,
    pub room: Room,
    pub counters: Counters,
    /// Jobs that wait for another transaction's idempotency key take turns, so that together they use one connection.
    repeating: tokio::sync::Mutex<()>,
}

impl Writer {
    pub fn new(
        store: Arc<dyn Store>,
        committed: watch::Sender<()>,
        fallback: Arc<Fallback>,
        options: &Options,
    ) -> Self {
        let ((awaited, awaited_queue), (background, background_queue)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let room = Room::new(options.capacity, options.capacity_bytes);
        let (counters, repeating) = Default::default();
        let shared = Arc::new(Shared { store, committed, fallback, room, counters, repeating });
        let unstarted = Mutex::new(Some((awaited_queue, background_queue)));
        let writer = Self {
            awaited,
            background,
            shared,
            timeout: options.publish_timeout,
            unfinished: watch::Sender::default(),
            unstarted,
        };
        writer.start();
        writer
    }

    /// An outbox in memory may be made before any runtime, so whatever is first used inside one starts the workers.
    pub fn start(&self) {
        let Ok(runtime) = Handle::try_current() else { return };
        if let Some((awaited, background)) = self.unstarted.lock().unwrap_or_else(PoisonError::into_inner).take() {
            runtime.spawn(self.shared.clone().serve_awaited(awaited));
            runtime.spawn(self.shared.clone().serve_background(background));
        }
    }
}

/// Waits for a job, and adds those that are ready until the group is large enough. Empty when the senders are gone.
async fn next_group<T>(
    queue: &mut mpsc::UnboundedReceiver<T>,
    most_events: usize,
    events: fn(&T) -> &[Event],
) -> Vec<T> {
    let (mut group, mut count, mut bytes) = (Vec::new(), 0, 0);
    let mut next = queue.recv().await;
    while let Some(job) = next.take() {
        count += events(&job).len();
        bytes += events(&job).iter().map(Event::size).sum::<usize>();
        group.push(job);
        if count < most_events && bytes < GROUP_BYTES {
            next = queue.try_recv().ok();
        }
    }
    group
}

impl Shared {
    /// A panic ends only this attempt. The worker goes on, and still has the events.
    async fn commit(&self, events: &[Queued<'_>]) -> Result<Vec<Uuid>> {
        let attempt = AssertUnwindSafe(async { self.store.record(events).await }).catch_unwind().await;
        let ids = attempt.unwrap_or_else(|_| {
            tracing::error!("the outbox's writer crashed, and starts again");
            Err(Error::database("the writer crashed"))
        })?;
        self.committed.send_replace(());
        Ok(ids)
    }

    async fn serve_awaited(self: Arc<Self>, mut queue: mpsc::UnboundedReceiver<Awaited>) {
        // In memory each job waits for room, which a group that held some already might wait for in vain.
        let most_events = if self.store.is_durable() { GROUP_EVENTS } else { 1 };
        loop {
            let group = next_group(&mut queue, most_events, |job| &job.events).await;
            if group.is_empty() {
                return;
            }
            let mut together = self.commit_awaited(&group).await.map(Vec::into_iter);
            let is_shared = group.len() > 1;
            for job in group {
                let result = match &mut together {
                    Ok(ids) => Ok(ids.take(job.events.len()).collect()),
                    // Someone's event is refused, or has to wait, which mustn't sink the others.
                    Err(error) if is_shared && (error.kind() == ErrorKind::Invalid || error.is_contention) => {
                        self.commit_awaited(std::slice::from_ref(&job)).await
                    }
                    Err(error) => Err(error.clone()),
                };
                match result {
                    Err(error) if error.is_contention => drop(tokio::spawn(self.clone().wait_aside(job))),
                    result => self.fallback.conclude(job, result),
                }
            }
        }
    }

    /// Tries a job until the transaction that has its idempotency key ends, while the worker goes on with others.
    async fn wait_aside(self: Arc<Self>, job: Awaited) {
        let trying = async {
            loop {
                let _turn = self.repeating.lock().await;
                sleep(BETWEEN_REPEATS).await;
                match self.commit(&Vec::from_iter(job.events.iter().map(|event| Queued { event, place: None }))).await {
                    Err(error) if error.is_contention => {}
                    result => return result,
                }
            }
        };
        let timed_out =
            "recording timed out waiting for an open transaction, such as one with the same idempotency key; try again";
        let result = timeout_at(job.deadline, trying).await.unwrap_or_else(|_| Err(Error::database(timed_out)));
        self.fallback.conclude(job, result);
    }

    async fn commit_awaited(&self, jobs: &[Awaited]) -> Result<Vec<Uuid>> {
        let Some(first) = jobs.first() else { return Ok(Vec::new()) };
        let mut place = None;
        if !self.store.is_durable() {
            place = timeout_at(first.deadline, self.room.take(&first.events)).await.map_err(|_| Error::full())?;
        }
        let events: Vec<_> =
            jobs.iter().flat_map(|job| &job.events).map(|event| Queued { event, place: place.as_ref() }).collect();
        // The first job is the oldest, so nobody waits past their own deadline.
        timeout_at(first.deadline, self.commit(&events)).await.map_err(|_| Error::database("recording timed out"))?
    }

    async fn serve_background(self: Arc<Self>, mut queue: mpsc::UnboundedReceiver<Background>) {
        fn events(job: &Background) -> &[Event] {
            if let Background::Event(event, _) = job { std::slice::from_ref(event) } else { &[] }
        }
        loop {
            // Waking a parked thread would cost a caller some microseconds, so while events flow the worker looks by itself.
            for _ in (0..LOOKS_BEFORE_PARKING).take_while(|_| queue.is_empty()) {
                sleep(Duration::from_millis(1)).await;
            }
            let group = next_group(&mut queue, GROUP_EVENTS, events).await;
            if group.is_empty() {
                return;
            }
            let queued = group.iter().filter_map(|job| match job {
                Background::Event(event, place) => Some(Queued { event, place: Some(place) }),
                Background::Flush(_) => None,
            });
            self.write(&queued.collect::<Vec<_>>()).await;
            for job in group {
                if let Background::Flush(done) = job {
                    let _ = done.send(());
                }
            }
        }
    }

    /// Keeps trying through any outage. Only an event that the database itself refuses is given up.
    async fn write(&self, events: &[Queued<'_>]) {
        let mut parts = vec![events];
        while let Some(part) = parts.pop().filter(|part| !part.is_empty()) {
            let attempt = || async {
                match self.commit(part).await {
                    Err(error) if error.kind() != ErrorKind::Invalid => Err(error),
                    answer => Ok(answer),
                }
            };
            match (persist("record the publisher's events", attempt).await, part) {
                (Ok(_), _) => self.counters.recorded(part.len()),
                (Err(error), [refused]) => self.counters.refused(refused.event, &error),
                (Err(_), _) => parts.extend([&part[part.len() / 2..], &part[..part.len() / 2]]),
            }
        }
    }
}
