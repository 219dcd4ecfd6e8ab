//! Bugs planted between the relays and the ledger, to show that the checker finds them. Each strikes one event.

use bytes::Bytes;
use clap::ValueEnum;

use crate::{
    event::{Destination, Event, Wanted},
    ledger::{Ledger, Outcome},
    producer::is_hot,
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Bug {
    /// An event is acknowledged and dropped
    Lost,
    /// An event that was rolled back is sent
    Phantom,
    /// An event is sent to a destination that doesn't want it
    Unwanted,
    /// A byte of a payload changes
    Altered,
    /// An event is overtaken by the next of its key
    OutOfOrder,
    /// An event is sent twice
    Duplicate,
}

pub struct Plant {
    bug: Bug,
    victim: Option<Event>,
    spent: bool,
}

impl Plant {
    pub fn new(bug: Bug) -> Self {
        Self { bug, victim: None, spent: false }
    }

    /// What reaches the receivers in place of a request that [`Destination::All`] accepts. `None` leaves it alone.
    pub fn intercept(&mut self, ledger: &Ledger, payload: &Bytes) -> Option<Vec<(Destination, Bytes)>> {
        // A hot key is sure to have another event.
        let event = ledger.identify(payload).filter(|event| event.key.is_some_and(is_hot) && !self.spent)?;
        let to_all = |event: Event| (Destination::All, Bytes::from(event.payload()));
        let requests = match self.bug {
            Bug::Lost => return (self.victim.get_or_insert(event).number == event.number).then(Vec::new),
            Bug::Phantom => {
                let (rolled_back, ..) = ledger.events().find(|(.., of)| of.outcome == Outcome::RolledBack)?;
                vec![to_all(event), to_all(rolled_back)]
            }
            Bug::Unwanted if Destination::Orders.wants(event) != Wanted::No => return None,
            Bug::Unwanted => vec![to_all(event), (Destination::Orders, payload.clone())],
            Bug::Altered => vec![(Destination::All, event.payload().replace("1.0", "1.1").into())],
            Bug::OutOfOrder => match *self.victim.get_or_insert(event) {
                victim if victim.number == event.number => return Some(Vec::new()),
                victim if victim.key == event.key => vec![to_all(event), to_all(victim)],
                _ => return None,
            },
            Bug::Duplicate => vec![to_all(event), to_all(event)],
        };
        self.spent = true;
        Some(requests)
    }
}
