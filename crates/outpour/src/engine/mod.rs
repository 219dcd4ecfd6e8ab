//! The rules of delivery as pure state. Time and randomness are handed in; nothing here does I/O.

mod cursor;
mod filter;
mod gate;
mod health;
mod keys;
mod lane;
mod ledger;
mod lookahead;
mod parked_keys;
mod retry;
mod roster;
mod shards;
mod units;

pub(crate) use cursor::{Cursor, CursorChange, Mark, Progress};
pub(crate) use filter::Filter;
pub(crate) use gate::{Gate, Limits, Seat};
pub(crate) use lane::{Call, Lane, Resumed, Settings};
pub(crate) use ledger::*;
pub(crate) use parked_keys::ParkedKeys;
pub use retry::Retry;
pub(crate) use roster::*;
pub(crate) use shards::*;
pub(crate) use units::*;
