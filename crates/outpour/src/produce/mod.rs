//! The ways in: `emit` in the caller's transaction, and `publish`, `deferred` and the `Publisher` through the writer.

mod activity;
mod deferred;
#[cfg(feature = "sql")]
pub(crate) mod emit;
mod fallback;
mod publish;
mod publisher;
mod room;
#[cfg(test)]
mod tests;
mod writer;

pub use deferred::Deferred;
pub(crate) use fallback::Fallback;
pub use publish::{Fate, PublishError, Receipt};
pub use publisher::{Publisher, Stats};
pub(crate) use room::Place;
pub(crate) use writer::Writer;
