//! Forms of an event that leave or enter the process.

#[cfg(feature = "remote")]
pub(crate) mod attributes;
#[cfg(feature = "http")]
pub(crate) mod envelope;
mod json;
#[cfg(feature = "http")]
mod signature;
#[cfg(feature = "broker")]
pub(crate) mod template;
mod trace;

#[cfg(feature = "http")]
pub(crate) use signature::{SigningKey, is_signed_by, signatures};
