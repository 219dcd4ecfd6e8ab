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
#[expect(missing_docs)]
pub struct Version<'a> {
    pub source: Option<&'a str>,
    pub tenant: Option<&'a str>,
    pub key: Option<&'a str>,
    pub sequence: Option<&'a str>,
}
