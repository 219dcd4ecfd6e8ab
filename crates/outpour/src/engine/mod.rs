//! The rules of delivery as pure state. Time and randomness are handed in; nothing here does I/O.

mod cursor;
mod filter;
mod health;
mod keys;
mod lane;
mod ledger;
mod lookahead;
mod parked_keys;
mod retry;
mod units;

pub(crate) use cursor::{Cursor, CursorChange, Mark};
pub(crate) use filter::Filter;
pub(crate) use lane::{Call, Lane, Settings};
pub(crate) use ledger::*;
pub(crate) use parked_keys::ParkedKeys;
pub use retry::Retry;
pub(crate) use units::*;
