//! Producers, relays and receivers under a seeded schedule of faults, checked against the first three promises.
//!
//! `OUTPOUR_SEEDS=100..5000` runs other seeds.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    sync::{MutexGuard, atomic::Ordering},
};

use fastrand::Rng;
use tokio::task::JoinSet;
use uuid::Uuid;

use super::{flaky::Flaky, *};
use crate::{
    OnDead, Retry,
    admin::{Action, EventFilter, Until},
    store::Log,
};

const POISON: &str = "poison";
const SLOW: &str = "slow";

/// What is known of an event from outside the relay. Ticks order emits and commits.
struct Fact {
    key: Option<String>,
    transaction: usize,
    emitted: usize,
    committed: Option<(usize, Instant)>,
    /// The database has lost its commit, so it may or may not arrive.
    lost: bool,
    wanted: bool,
    delivered: Option<Instant>,
}

#[derive(Default)]
struct World {
    facts: Vec<Fact>,
    tick: usize,
    by_key: HashMap<String, Vec<usize>>,
    in_flight: HashSet<String>,
    faults: Vec<String>,
    /// The receiver fails everything.
    away: bool,
    /// The receiver accepts everything.
    healed: bool,
}

#[derive(Clone)]
struct Simulation {
    world: Arc<Mutex<World>>,
    store: Flaky,
    keys: usize,
    failures_in_100: u32,
    /// Crashes and rewinds, after which two relays may overlap and delays are not bounded.
    stormy: bool,
}

fn id_of(number: usize) -> Uuid {
    Uuid::from_u128(number as u128)
}

impl Simulation {
    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    fn random<T>(&self, draw: impl FnOnce(&mut Rng) -> T) -> T {
        draw(&mut self.store.random.lock().unwrap())
    }

    fn emit(&self, transaction: usize, key: Option<String>) -> (usize, Event) {
        let (wanted, padding) = self.random(|random| {
            (random.u8(..10) > 0, if random.u8(..50) == 0 { [40_000, 80_000][random.usize(..2)] } else { 0 })
        });
        let mut world = self.world();
        world.tick += 1;
        let (number, emitted) = (world.facts.len(), world.tick);
        let mut event =
            Event::new(if wanted { "wanted" } else { "other" }).data(format!("{number}{}", " ".repeat(padding)));
        (event.id, event.key) = (id_of(number), key.clone());
        key.iter().for_each(|key| world.by_key.entry(key.clone()).or_default().push(number));
        world.facts.push(Fact { key, transaction, emitted, committed: None, lost: false, wanted, delivered: None });
        (number, event)
    }

    async fn transact(&self, keys: Vec<Option<String>>, pause: Duration, commits: bool) {
        let transaction = {
            let mut world = self.world();
            world.tick += 1;
            world.tick
        };
        let (mut append, mut numbers) = (self.store.memory.append().await.unwrap(), Vec::new());
        for key in keys {
            let (number, event) = self.emit(transaction, key);
            append.add(vec![event]).await.unwrap();
            numbers.push(number);
            if !pause.is_zero() {
                sleep(pause).await;
            }
        }
        if commits && append.commit().await.is_ok() {
            let mut world = self.world();
            world.tick += 1;
            let committed = Some((world.tick, Instant::now()));
            numbers.into_iter().for_each(|number| world.facts[number].committed = committed);
        }
    }

    async fn produce(self) {
        for _ in 0..25 {
            let (keys, pause, commits, rest) = self.random(|random| {
                let key = |random: &mut Rng| match random.u8(..20) {
                    0 => None,
                    1 => Some(POISON.into()),
                    _ => Some(random.usize(..self.keys).to_string()),
                };
                let keys = (0..random.usize(1..5)).map(|_| key(random)).collect();
                let pause = if random.u8(..60) == 0 { random.u64(500..3000) } else { random.u64(..20) };
                (keys, ms(pause), random.u8(..10) > 0, ms(random.u64(..400)))
            });
            self.transact(keys, pause, commits).await;
            sleep(rest).await;
        }
    }

    /// Promise 2, and the part of promise 1 about rollbacks.
    fn check_send(&self, message: &Message, number: usize) {
        let buried = self.store.seen.buried.lock().unwrap();
        let World { facts, by_key, faults, .. } = &mut *self.world();
        let fact = &facts[number];
        if fact.committed.is_none() || !fact.wanted {
            faults.push(format!("{number} was sent, but wasn't committed or wanted"));
        }
        for &other in fact.key.iter().flat_map(|key| &by_key[key]).filter(|_| message.replay() == 0 && !fact.lost) {
            let before = &facts[other];
            let precedes = before.committed.is_some_and(|(tick, _)| tick < fact.emitted)
                || (before.transaction == fact.transaction && other < number);
            if precedes
                && before.wanted
                && !before.lost
                && before.delivered.is_none()
                && !buried.contains(&id_of(other))
            {
                faults.push(format!("{number} was sent before {other} was settled"));
            }
        }
    }

    async fn relay(&self, window: usize) -> Relay {
        let retry = Retry::default().first(ms(20)).max(secs(2)).give_up_after(secs(4));
        let concurrency = if self.stormy { self.random(|random| [1, 3, 64][random.usize(..3)]) } else { 16 };
        let (shards, holds) = self.random(|random| ([1, 1, 2, 5][random.usize(..4)], random.u8(..4) == 0));
        let mut main =
            Destination::new("d", self.clone()).types(["want*"]).retry(retry).concurrency(concurrency).timeout(secs(2));
        if self.stormy {
            main = main.shards(shards).on_dead(if holds { OnDead::Hold } else { OnDead::Continue });
        }
        loop {
            let mut builder =
                Outbox::on(self.store.clone(), &Outbox::options()).relay().destination(main.clone()).retention(ms(300));
            if !self.stormy {
                builder = builder.destination(Destination::new("never", Script::failing(503, |_| true)));
            }
            builder.seed = self.random(|random| random.u64(..));
            if let Ok(relay) = builder.window(window).start().await {
                return relay;
            }
        }
    }

    async fn storm(&self, relays: &mut Vec<Relay>, window: usize) {
        for _ in 0..8 {
            let (pause, fault) = self.random(|random| (ms(random.u64(..2000)), random.u8(..8)));
            sleep(pause).await;
            match fault {
                0 | 1 => {
                    let relay = relays.remove(0);
                    if fault == 0 {
                        drop(relay);
                    } else {
                        relay.shutdown().await;
                    }
                    relays.push(self.relay(window).await);
                }
                2 => {
                    self.store.seen.unreachable.store(true, Ordering::Relaxed);
                    sleep(pause * 5).await;
                    self.store.seen.unreachable.store(false, Ordering::Relaxed);
                }
                3 => {
                    self.world().away = true;
                    sleep(pause * 3).await;
                    self.world().away = false;
                }
                4 => self.replay().await,
                5 => {
                    self.operator().console().pause("d").await.unwrap();
                    sleep(pause).await;
                    self.operator().console().resume("d").await.unwrap();
                }
                6 => {
                    // It fails if no relay can let go, which changes nothing.
                    let (console, all) = (self.operator().console(), EventFilter::default());
                    let _ = console.plan(Action::Retry, "d", &all).await.unwrap().run().await;
                }
                _ => {
                    let (backup, tick) = (self.store.memory.backup(), self.world().tick);
                    sleep(pause / 4).await;
                    self.store.memory.restore(backup);
                    let mut world = self.world();
                    world
                        .facts
                        .iter_mut()
                        .for_each(|fact| fact.lost |= fact.committed.is_some_and(|(at, _)| at > tick));
                }
            }
        }
    }

    /// Reaches the store without fail.
    fn operator(&self) -> Outbox {
        Outbox::on(self.store.memory.clone(), &Outbox::options())
    }

    async fn replay(&self) {
        let outbox = self.operator();
        outbox.dead_letters().matching(DeadFilter::default()).await.unwrap().replay().await.unwrap();
    }

    /// Replays what dies. Returns false if the relay never finishes.
    async fn drains(&self) -> bool {
        let watch = self.operator().watch(&["d"], Until::Idle).await.unwrap();
        for _ in 0..600 {
            sleep(secs(1)).await;
            self.replay().await;
            if watch.progress().await.unwrap().done {
                return true;
            }
        }
        false
    }
}

/// Clears a key's place in flight, even when the call is dropped.
struct InFlight<'a>(&'a Simulation, String);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.world().in_flight.remove(&self.1);
    }
}

#[async_trait]
impl Sink for Simulation {
    async fn send(&self, batch: &[Message]) -> Vec<Outcome> {
        let event = batch[0].event();
        let (number, key) = (event.id.as_u128() as usize, event.key.clone().unwrap_or(event.id.to_string()));
        self.check_send(&batch[0], number);
        if !self.world().in_flight.insert(key.clone()) && !self.stormy {
            self.world().faults.push(format!("{number} was sent while its key had an event in flight"));
        }
        let _in_flight = InFlight(self, key.clone());
        let (delay, luck, kind) = self.random(|random| (random.u64(..10), random.u32(..100), random.u8(..8)));
        let (away, healed) = {
            let world = self.world();
            (world.away, world.healed)
        };
        sleep(if key == SLOW && !healed { secs(1) } else { ms(delay) }).await;
        if !healed && (away || key == POISON || luck < self.failures_in_100) {
            return vec![match kind {
                0 if !away => status(422),
                1 => std::future::pending().await,
                _ => status(500),
            }];
        }
        self.world().facts[number].delivered.get_or_insert(Instant::now());
        vec![Outcome::Delivered]
    }
}

async fn simulate(seed: u64, stormy: bool) -> Vec<String> {
    let mut random = Rng::with_seed(seed);
    let mut pick = |choices: &[usize]| choices[random.usize(..choices.len())];
    let simulation = Simulation {
        world: Arc::default(),
        store: Flaky::new(seed, if stormy { pick(&[0, 2, 10]) as u32 } else { 0 }),
        keys: if stormy { pick(&[2, 10, 300]) } else { pick(&[10, 300]) },
        failures_in_100: if stormy { pick(&[0, 10, 50]) as u32 } else { 0 },
        stormy,
    };
    let window = if stormy { pick(&[20_000, 100_000, 1 << 20]) } else { pick(&[400_000, 1 << 20]) };
    let mut relays = Vec::new();
    for _ in 0..pick(&[1, 2]) {
        relays.push(simulation.relay(window).await);
    }

    // Handing a lane over waits for its slowest call, so the relays share out the lanes first.
    sleep(secs(2) * u32::from(!stormy)).await;

    let mut producers: JoinSet<()> = (0..6).map(|_| simulation.clone().produce()).collect();
    let (slow, open) = (simulation.clone(), simulation.clone());
    producers.spawn(async move { slow.transact(vec![Some(SLOW.into()); 300], Duration::ZERO, true).await });
    producers.spawn(async move { open.transact(vec![Some("open".into())], secs(8), seed.is_multiple_of(2)).await });
    if stormy {
        simulation.storm(&mut relays, window).await;
    }
    producers.join_all().await;
    sleep(secs(2)).await;

    simulation.world().healed = true;
    let drained = simulation.drains().await;

    let World { facts, faults, .. } = &mut *simulation.world();
    faults.extend((!drained).then(|| "the relay never finished".into()));
    for (number, fact) in facts.iter().enumerate().filter(|(_, fact)| fact.wanted && !fact.lost) {
        let is_healthy = !stormy && !matches!(fact.key.as_deref(), Some(POISON | SLOW));
        match (fact.committed, fact.delivered) {
            (Some(_), None) => faults.push(format!("{number} was lost")),
            (Some((_, committed)), Some(delivered)) if is_healthy && delivered - committed > ms(500) => {
                faults.push(format!("{number} waited {:?} for a stranger", delivered - committed));
            }
            _ => {}
        }
    }
    std::mem::take(faults)
}

fn run(usual: Range<u64>, stormy: bool) {
    let parse = |seeds: String| seeds.split_once("..").map(|(from, to)| from.parse().unwrap()..to.parse().unwrap());
    for seed in std::env::var("OUTPOUR_SEEDS").ok().and_then(parse).unwrap_or(usual) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let faults = runtime.block_on(simulate(seed, stormy));
        assert!(faults.is_empty(), "seed {seed}: {} faults: {:?}", faults.len(), &faults[..faults.len().min(5)]);
    }
}

#[test]
fn nothing_is_lost_or_reordered_whatever_fails() {
    run(0..40, true);
}

#[test]
fn nobody_waits_for_a_failing_key_a_slow_key_a_dead_destination_or_an_open_transaction() {
    run(0..10, false);
}
