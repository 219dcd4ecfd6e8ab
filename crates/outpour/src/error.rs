//! The one error type of the library.

use std::fmt::Display;

/// What went wrong, in words for a person. It never holds a password or a secret.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// Who can put an [`Error`] right.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An event, a setting or an argument is wrong. Trying again won't help.
    Invalid,
    /// The outbox's tables are missing, or their version doesn't suit this build.
    Schema,
    /// The database couldn't be reached, or refused.
    Database,
}

/// A result whose error is this library's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Who can put this right.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn database(message: impl Display) -> Self {
        Self::new(ErrorKind::Database, message)
    }
}

/// An error with its causes, which drivers tend to leave out of their own message.
#[cfg(feature = "tls")]
pub(crate) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut parts: Vec<_> = std::iter::successors(Some(error), |e| e.source()).map(ToString::to_string).collect();
    parts.dedup();
    parts.join(": ")
}
