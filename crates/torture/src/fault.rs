//! The faults, and the schedule that a seed makes of them.

use std::fmt;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::database::Engine;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Fault {
    Kill,
    Term,
    Freeze,
    Reload,
    BadReload,
    Shards,
    MixedConfigs,
    ShortRetention,
    ReceiverFailing,
    ReceiverSlow,
    ReceiverAway,
    Crash,
    Failover,
    Restore,
    SequenceJump,
    SequenceReset,
    Pgbouncer,
    PgbouncerRestart,
    Silence,
    OtherWriters,
    HeldLock,
    MinuteLock,
    FullDisk,
}

impl Fault {
    pub fn applies_to(self, engine: Engine) -> bool {
        use Fault::*;
        match self {
            Crash | Restore | SequenceJump | SequenceReset | Silence => engine != Engine::Sqlite,
            Failover | Pgbouncer | PgbouncerRestart => engine == Engine::Postgres,
            OtherWriters | HeldLock | MinuteLock | FullDisk => engine == Engine::Sqlite,
            _ => true,
        }
    }

    /// Whether it is no excuse for a duplicate.
    pub fn is_clean(self) -> bool {
        matches!(self, Self::Term | Self::Reload | Self::BadReload | Self::Shards)
    }

    /// Whether it takes away numbers that a relay may have read.
    pub fn rewinds(self) -> bool {
        matches!(self, Self::Crash | Self::Failover | Self::Restore | Self::SequenceReset)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// A schedule this long has time for one [`Fault::MinuteLock`].
const LONG: usize = 50;

/// Deals from a shuffled deck, so that no fault comes twice before all have come once.
pub fn schedule(
    seed: u64,
    count: Option<u32>,
    engine: Engine,
    only: &[Fault],
    without: &[Fault],
) -> Result<Vec<Fault>> {
    let applies = |fault: &Fault| fault.applies_to(engine);
    for fault in only {
        ensure!(applies(fault), "{fault} is a fault of another database");
    }
    let mut deck = if only.is_empty() { Fault::value_variants() } else { only }.to_vec();
    deck.retain(|fault| applies(fault) && !without.contains(fault));
    let once = deck.iter().position(|&fault| fault == Fault::MinuteLock && only.is_empty()).map(|at| deck.remove(at));
    let count = count.map_or(deck.len(), |count| count as usize);
    ensure!(count == 0 || !deck.is_empty(), "no fault is left to inflict");

    let (mut random, mut schedule) = (fastrand::Rng::with_seed(seed), Vec::new());
    while schedule.len() < count {
        random.shuffle(&mut deck);
        schedule.extend(deck.iter().take(count - schedule.len()));
    }
    if let Some(fault) = once.filter(|_| count >= LONG) {
        schedule[count / 2] = fault;
    }
    Ok(schedule)
}

#[test]
fn a_long_schedule_has_every_fault_and_depends_only_on_the_seed() {
    let long = |seed, engine| schedule(seed, Some(200), engine, &[], &[]).unwrap();
    assert_eq!(long(1, Engine::Postgres), long(1, Engine::Postgres));
    assert_ne!(long(1, Engine::Postgres), long(2, Engine::Postgres));
    let both = [long(1, Engine::Postgres), long(1, Engine::Sqlite)].concat();
    assert!(Fault::value_variants().iter().all(|fault| both.contains(fault)));
}
