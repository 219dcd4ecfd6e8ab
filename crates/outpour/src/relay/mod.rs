//! The tasks that drive the engine.
//!
//! A dispatcher keeps one steward for each outbox of the plan. A steward keeps the relay known in that outbox, and runs
//! a tenure for each lane that falls to it.

mod budget;
mod convoy;
mod declare;
mod dispatcher;
mod errands;
mod journal;
pub(crate) mod member;
mod pace;
mod plan;
mod precedent;
mod reading;
mod register;
mod reshard;
mod resume;
mod retention;
mod schedule;
mod shutdown;
#[cfg(feature = "sql")]
mod source;
mod steward;
mod tenure;
#[cfg(test)]
pub(crate) mod tests;

#[cfg(feature = "sql")]
pub use self::source::Source;
pub use self::{
    dispatcher::Outboxes,
    plan::RelayBuilder,
    shutdown::{Left, Relay},
};
pub(crate) use self::{register::cursor_at_head, shutdown::GRACE};
