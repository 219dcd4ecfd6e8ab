//! The application: it writes rows, then emits, in transactions of many shapes.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use fastrand::Rng;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    database::{Database, Session, Style},
    event::Key,
    ledger::{Outcome, SharedLedger},
};

const QUICK_PRODUCERS: u16 = 4;
const SLOW_PRODUCERS: u16 = 2;
const HOT_KEYS: Range<u16> = 1..9;
/// Four for each slow producer, so that its locks stop no other.
const SLOW_KEYS: Range<u16> = HOT_KEYS.end..HOT_KEYS.end + 4 * SLOW_PRODUCERS;
const COLD_KEYS: Range<u16> = SLOW_KEYS.end..10_000;
pub const LAST_KEY: u16 = COLD_KEYS.end - 1;
/// More events a second make larger transactions, not more of them.
const TRANSACTIONS_A_SECOND: f32 = 150.0;
/// A key has one request in flight, which limits how hot it can be without falling behind for good.
const HOT_EVENTS_A_SECOND: f32 = 200.0;

pub fn is_hot(key: Key) -> bool {
    HOT_KEYS.contains(&key.get())
}

pub struct Producers {
    tasks: JoinSet<()>,
    stop: Arc<AtomicBool>,
}

impl Producers {
    /// Together they commit `rate` events a second, and catch up after an outage.
    pub fn start(database: &Arc<dyn Database>, ledger: &SharedLedger, rate: f32, random: &mut Rng) -> Self {
        let (mut tasks, stop) = (JoinSet::new(), Arc::new(AtomicBool::new(false)));
        let slow_keys = SLOW_KEYS.step_by(4).map(|first| Some(first..first + 4));
        for slow_keys in slow_keys.chain((0..QUICK_PRODUCERS).map(|_| None)) {
            let (database, ledger) = (database.clone(), ledger.clone());
            tasks.spawn(Producer { database, ledger, rate, slow_keys, random: random.fork() }.work(stop.clone()));
        }
        Self { tasks, stop }
    }

    /// Returns once their last transactions have ended.
    pub async fn stop(self) {
        self.stop.store(true, Ordering::Relaxed);
        self.tasks.join_all().await;
    }
}

struct Producer {
    database: Arc<dyn Database>,
    ledger: SharedLedger,
    rate: f32,
    /// Only one that keeps its transactions open has these.
    slow_keys: Option<Range<u16>>,
    random: Rng,
}

impl Producer {
    async fn work(mut self, stop: Arc<AtomicBool>) {
        let (started, before, mut session) = (Instant::now(), self.ledger.lock().committed, None);
        while !stop.load(Ordering::Relaxed) {
            if self.slow_keys.is_some() {
                sleep(Duration::from_millis(self.random.u64(..500))).await;
            } else if (self.ledger.lock().committed - before) as f32 > self.rate * started.elapsed().as_secs_f32() {
                sleep(Duration::from_millis(self.random.u64(1..20))).await;
                continue;
            }
            let Some(connected) = &mut session else {
                sleep(Duration::from_millis(50)).await;
                session = self.database.connect().await.ok();
                continue;
            };
            if self.transact(connected.as_mut()).await.is_err() && connected.roll_back().await.is_err() {
                session = None;
            }
        }
    }

    async fn transact(&mut self, session: &mut dyn Session) -> Result<()> {
        let (keys, style) = (self.choose_keys(), self.choose_style());
        let mut rows: Vec<_> = keys.iter().flatten().copied().collect();
        rows.sort();
        rows.dedup();
        session.begin(style, &rows).await?;

        let intended = if style.commits { Outcome::InDoubt } else { Outcome::RolledBack };
        let (transaction, events) = self.ledger.lock().enter(&keys, intended);
        let emitted = session.emit(style, transaction, &events).await;
        let outcome = if emitted.is_ok() { session.end(style, transaction).await } else { Outcome::RolledBack };
        self.ledger.lock().conclude(transaction, events.len(), outcome);
        emitted
    }

    /// One for each event.
    fn choose_keys(&mut self) -> Vec<Option<Key>> {
        let random = &mut self.random;
        if let Some(keys) = &self.slow_keys {
            return (0..random.u8(1..=4)).map(|_| Key::new(random.u16(keys.clone()))).collect();
        }
        let usual_size = (self.rate / TRANSACTIONS_A_SECOND).clamp(2.0, 500.0) as usize;
        let (size, hot_share) = (random.usize(1..2 * usual_size), (HOT_EVENTS_A_SECOND / self.rate).min(0.3));
        let mut keys = Vec::new();
        while keys.len() < size {
            let key = match random.f32() {
                share if share < hot_share => Key::new(random.u16(HOT_KEYS)),
                share if share < 0.98 => Key::new(random.u16(COLD_KEYS)),
                _ => None,
            };
            keys.extend(std::iter::repeat_n(key, random.usize(1..=usual_size.min(4))));
        }
        random.shuffle(&mut keys);
        keys
    }

    fn choose_style(&mut self) -> Style {
        let (random, slow) = (&mut self.random, self.slow_keys.is_some());
        let stays_open = match (slow, random.u8(..10)) {
            (true, ..5) => self.database.longest_transaction().mul_f32(random.f32().powi(2)),
            (false, 0) => Duration::from_millis(random.u64(..10)),
            _ => Duration::ZERO,
        };
        Style {
            stays_open,
            commits: random.u8(..10) > 0,
            prepared: random.u8(..if slow { 3 } else { 20 }) == 0,
            serializable: random.u8(..5) == 0,
            plain_insert: random.bool(),
        }
    }
}
