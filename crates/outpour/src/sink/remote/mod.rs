//! What the sinks that reach another server share.

mod endpoint;
#[cfg(feature = "broker")]
mod link;

pub(crate) use endpoint::Endpoint;
pub use endpoint::default_name;
#[cfg(any(feature = "amqp", feature = "kafka", feature = "nats"))]
pub(crate) use link::broker_headers;
#[cfg(feature = "broker")]
pub(crate) use link::{Link, broker_manner};
