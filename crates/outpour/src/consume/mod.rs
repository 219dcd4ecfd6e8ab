//! For those who receive events: checking a webhook, and making a duplicate harmless.

#[cfg(feature = "sql")]
mod inbox;
#[cfg(feature = "http")]
mod webhook;

#[cfg(feature = "sql")]
pub use inbox::Inbox;
use serde::Serialize;
#[cfg(feature = "http")]
pub use webhook::{Received, Webhook};

/// Which state of which thing an event describes: its `source`, `tenant`, `subject` and `sequence` attributes.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Version<'a> {
    /// The outbox that the event came from.
    pub source: Option<&'a str>,
    /// The event's tenant.
    pub tenant: Option<&'a str>,
    /// The event's key, which arrives as `subject`.
    pub key: Option<&'a str>,
    /// Text that sorts in the order of the key's events.
    pub sequence: Option<&'a str>,
}
