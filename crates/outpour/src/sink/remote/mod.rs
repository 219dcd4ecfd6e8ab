//! What the sinks that reach another server share.

mod endpoint;
#[cfg(feature = "broker")]
mod link;

pub(crate) use endpoint::Endpoint;
pub use endpoint::default_name;
#[cfg(feature = "broker")]
pub(crate) use link::{Link, broker_headers, broker_manner};
