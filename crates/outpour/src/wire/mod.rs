//! Forms of an event that leave or enter the process.

mod json;
#[cfg(feature = "http")]
mod signature;

#[cfg(feature = "http")]
pub(crate) use signature::{SigningKey, signatures};
