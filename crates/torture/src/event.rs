//! An event's type and payload follow from its number, so that millions can be verified without being stored.

use std::{fmt, num::NonZeroU16};

pub type Key = NonZeroU16;

#[derive(Clone, Copy, Debug)]
pub struct Event {
    /// Counts from 0 through the whole run. Among the events of a key, it is their order.
    pub number: u32,
    pub key: Option<Key>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Destination {
    All,
    /// Has a `types` filter.
    Orders,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Yes,
    /// Only by the relays that [`crate::fault::Fault::MixedConfigs`] starts.
    ByOtherConfig,
    No,
}

impl Event {
    pub fn type_name(self) -> &'static str {
        match fastrand::Rng::with_seed(self.number.into()).u8(..10) {
            0 | 1 => "order.created",
            2 => "order.paid",
            3 => "refund.made",
            _ => "audit.noted",
        }
    }

    /// With the spacing, escapes and order of fields that a round trip through a JSON parser would change.
    pub fn payload(self) -> String {
        let padding = "x".repeat(if self.number % 5000 == 4999 { 50_000 } else { self.number as usize % 40 });
        format!(r#"{{"n":{},  "a":"é\u00e9\\n{padding}", "f":1.0}}"#, self.number)
    }

    pub fn number_in(payload: &[u8]) -> Option<u32> {
        let digits = payload.strip_prefix(br#"{"n":"#)?.split(|&byte| byte == b',').next()?;
        str::from_utf8(digits).ok()?.parse().ok()
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "event {} ({}, ", self.number, self.type_name())?;
        match self.key {
            Some(key) => write!(f, "key {key})"),
            None => write!(f, "no key)"),
        }
    }
}

impl Destination {
    pub const BOTH: [Self; 2] = [Self::All, Self::Orders];

    pub fn wants(self, event: Event) -> Wanted {
        match (self, event.type_name()) {
            (Self::All, _) | (Self::Orders, "order.created" | "order.paid") => Wanted::Yes,
            (Self::Orders, "refund.made") => Wanted::ByOtherConfig,
            (Self::Orders, _) => Wanted::No,
        }
    }
}
