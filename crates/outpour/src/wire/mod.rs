//! Forms of an event that leave or enter the process.

#[cfg(feature = "remote")]
pub(crate) mod attributes;
mod json;
#[cfg(feature = "http")]
mod signature;
#[cfg(feature = "broker")]
pub(crate) mod template;

#[cfg(feature = "http")]
pub(crate) use signature::{SigningKey, is_signed_by, signatures};
