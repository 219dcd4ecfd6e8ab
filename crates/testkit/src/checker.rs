//! Compares what producers committed with what a receiver accepted.

use std::collections::{BTreeMap, HashSet};

/// Events are known by their bodies, which must differ.
#[derive(Default)]
pub struct Checker {
    committed: BTreeMap<String, Vec<String>>,
}

impl Checker {
    /// For one key, call it in the order that must be kept.
    pub fn committed(&mut self, key: impl ToString, body: impl ToString) {
        self.committed.entry(key.to_string()).or_default().push(body.to_string());
    }

    pub fn count(&self) -> usize {
        self.committed.values().map(Vec::len).sum()
    }

    pub fn all_arrived(&self, accepted: &[String]) -> bool {
        let accepted: HashSet<_> = accepted.iter().collect();
        self.committed.values().flatten().all(|body| accepted.contains(body))
    }

    /// Every event that is lost, was never committed, or first arrived out of order. Duplicates are allowed.
    pub fn faults(&self, accepted: &[String]) -> Vec<String> {
        let mut first_arrivals: BTreeMap<_, _> =
            accepted.iter().enumerate().rev().map(|(nth, body)| (body, nth)).collect();
        let mut faults = Vec::new();
        for bodies in self.committed.values() {
            let mut previous = None;
            for body in bodies {
                match first_arrivals.remove(body) {
                    None => faults.push(format!("lost: {body}")),
                    arrival if arrival < previous => faults.push(format!("out of order: {body}")),
                    arrival => previous = arrival,
                }
            }
        }
        faults.extend(first_arrivals.keys().map(|body| format!("phantom: {body}")));
        faults
    }

    #[track_caller]
    pub fn check(&self, accepted: &[String]) {
        let faults = self.faults(accepted);
        assert!(faults.is_empty(), "{} faults, the first being {:?}", faults.len(), &faults[..faults.len().min(5)]);
    }
}

#[test]
fn finds_each_kind_of_fault() {
    let mut checker = Checker::default();
    [("a", "1"), ("a", "2"), ("b", "3")].into_iter().for_each(|(key, body)| checker.committed(key, body));
    let faults = |accepted: &str| checker.faults(&accepted.chars().map(String::from).collect::<Vec<_>>());
    assert!(faults("31212").is_empty());
    assert_eq!(faults("2134"), ["out of order: 2", "phantom: 4"]);
    assert_eq!(faults("13"), ["lost: 2"]);
}
