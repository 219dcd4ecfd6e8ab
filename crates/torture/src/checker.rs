//! Holds the ledger against the promises of `docs/promises.md`.

use std::{collections::HashMap, fmt};

use crate::{
    event::{Destination, Event, Wanted},
    ledger::{Arrival, Ledger, Outcome, Tally, Tick, Transaction},
};

/// What the schedule excuses.
#[derive(Clone, Copy)]
pub struct Allowed {
    pub duplicates: bool,
    pub types_of_other_config: bool,
}

pub struct Findings {
    lost: Tally,
    phantom: Tally,
    out_of_order: Tally,
    duplicate: Tally,
    allowed: Allowed,
}

fn is_missing(destination: Destination, event: Event, arrival: Arrival, transaction: &Transaction) -> bool {
    arrival.accepted.is_none() && is_owed(destination, event, transaction)
}

fn is_owed(destination: Destination, event: Event, transaction: &Transaction) -> bool {
    transaction.outcome == Outcome::Committed && destination.wants(event) == Wanted::Yes
}

/// How many deliveries are still owed.
pub fn missing(ledger: &Ledger) -> usize {
    let at =
        |to| ledger.events().filter(|&(event, arrivals, of)| is_missing(to, event, arrivals[to as usize], of)).count();
    Destination::BOTH.into_iter().map(at).sum()
}

pub fn check(ledger: &Ledger, allowed: Allowed) -> Findings {
    let mut findings = Findings {
        lost: Tally::default(),
        phantom: ledger.unrecognised.clone(),
        out_of_order: Tally::default(),
        duplicate: ledger.duplicates.clone(),
        allowed,
    };
    for destination in Destination::BOTH {
        findings.check_destination(ledger, destination);
    }
    findings
}

impl Findings {
    fn check_destination(&mut self, ledger: &Ledger, destination: Destination) {
        // For each key, which of the events so far was accepted last.
        let mut settled_last: HashMap<_, (Tick, u32)> = HashMap::new();
        for (event, arrivals, transaction) in ledger.events() {
            let arrival = arrivals[destination as usize];
            let describe =
                |what: &str| format!("{event}, emitted at {:.1}s, {what} {destination:?}", transaction.emitted_at);
            if is_missing(destination, event, arrival, transaction) {
                self.lost.add(|| describe("was never accepted by"));
            }
            let Some(seen) = arrival.seen else { continue };

            let wanted = match destination.wants(event) {
                Wanted::Yes => true,
                Wanted::ByOtherConfig => self.allowed.types_of_other_config,
                Wanted::No => false,
            };
            if transaction.outcome == Outcome::RolledBack {
                self.phantom.add(|| describe("was rolled back, but sent to"));
            } else if !wanted {
                self.phantom.add(|| describe("was sent against the filter of"));
            }

            // One that only another config wants may have been passed over, so it has no place in the order.
            let Some(key) = event.key.filter(|_| destination.wants(event) == Wanted::Yes) else { continue };
            if let Some(&(_, earlier)) = settled_last.get(&key).filter(|&&(accepted, _)| seen <= accepted) {
                self.out_of_order.add(|| describe(&format!("was sent before event {earlier} was accepted by")));
            }
            if let Some(accepted) = arrival.accepted.filter(|_| is_owed(destination, event, transaction)) {
                let last = settled_last.entry(key).or_insert((accepted, event.number));
                *last = (accepted, event.number).max(*last);
            }
        }
    }

    /// Each kind, and whether it fails the run.
    fn kinds(&self) -> [(&str, &Tally, bool); 4] {
        [
            ("lost", &self.lost, true),
            ("phantom", &self.phantom, true),
            ("out of order", &self.out_of_order, true),
            ("duplicate", &self.duplicate, !self.allowed.duplicates),
        ]
    }

    pub fn pass(&self) -> bool {
        self.kinds().iter().all(|&(_, tally, fails)| !fails || tally.count == 0)
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (kind, tally, fails) in self.kinds() {
            writeln!(f, "{kind}: {}{}", tally.count, if fails { "" } else { " (allowed after these faults)" })?;
            tally.examples.iter().filter(|_| fails).try_for_each(|example| writeln!(f, "    {example}"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{event::Key, ledger::SharedLedger};

    /// Events 0, 1 and 2 share a key and have a transaction each. In `requests` a digit is accepted, and a letter from `a` is
    /// refused. Returns the numbers of lost, phantom, out-of-order and duplicate events.
    fn counts(outcomes: [Outcome; 3], receipts: &[u32], requests: &str) -> [u64; 4] {
        let ledger = SharedLedger::new();
        let mut ledger = ledger.lock();
        let events = outcomes.map(|outcome| ledger.enter(&[Key::new(1)], outcome).1[0]);
        for request in requests.chars() {
            let payload = events[request.to_digit(16).unwrap() as usize % 10].payload();
            ledger.saw(Destination::All, payload.as_bytes());
            if request.is_ascii_digit() {
                ledger.accepted(Destination::All, payload.as_bytes());
            }
        }
        ledger.settle(receipts);
        let mut findings = check(&ledger, Allowed { duplicates: true, types_of_other_config: false });
        (findings.lost, findings.phantom, findings.out_of_order) = Default::default();
        findings.check_destination(&ledger, Destination::All);
        findings.kinds().map(|(_, tally, _)| tally.count)
    }

    const COMMITTED: [Outcome; 3] = [Outcome::Committed; 3];

    #[test]
    fn retries_and_late_duplicates_are_in_order() {
        assert_eq!(counts(COMMITTED, &[0, 1, 2], "aa0b120"), [0, 0, 0, 1]);
    }

    #[test]
    fn an_event_that_is_sent_too_early_is_out_of_order_even_if_it_is_refused() {
        assert_eq!(counts(COMMITTED, &[0, 1, 2], "ab012"), [0, 0, 1, 0]);
        assert_eq!(counts(COMMITTED, &[0, 1, 2], "120"), [0, 0, 2, 0]);
    }

    #[test]
    fn a_refused_event_is_still_owed() {
        assert_eq!(counts(COMMITTED, &[0, 1, 2], "01c"), [1, 0, 0, 0]);
    }

    #[test]
    fn a_commit_that_the_database_lost_may_or_may_not_arrive() {
        for requests in ["02", "012", "021"] {
            assert_eq!(counts(COMMITTED, &[0, 2], requests), [0; 4]);
        }
    }

    #[test]
    fn an_unanswered_commit_is_owed_if_the_application_has_it() {
        assert_eq!(counts([Outcome::InDoubt; 3], &[1], ""), [1, 0, 0, 0]);
    }

    #[test]
    fn a_rolled_back_event_is_a_phantom_even_if_it_is_refused() {
        assert_eq!(counts([Outcome::RolledBack; 3], &[], "a1"), [0, 2, 0, 0]);
    }
}
