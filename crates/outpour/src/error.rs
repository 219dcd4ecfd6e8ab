//! The one error type of the library.

use std::{
    borrow::Cow,
    fmt::{self, Display},
    sync::Arc,
};

/// What went wrong, in words for a person. It never holds a password or a secret.
///
/// From `emit`, its [`source`](std::error::Error::source) is your driver's error.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    message: Cow<'static, str>,
    /// It gave up waiting for another transaction, and has changed nothing.
    pub(crate) is_contention: bool,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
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
    /// The database is a read-only replica.
    ReadOnly,
    /// The queue is full.
    Full,
    /// The publisher has been shut down, or the runtime that the outbox was opened on has.
    Closed,
}

/// A result whose error is this library's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Who can put this right.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string().into(), is_contention: false, source: None }
    }

    pub(crate) fn full() -> Self {
        Self { kind: ErrorKind::Full, message: "the outbox's queue is full".into(), is_contention: false, source: None }
    }

    pub(crate) fn closed() -> Self {
        Self {
            kind: ErrorKind::Closed,
            message: "the outbox's writer has been shut down".into(),
            is_contention: false,
            source: None,
        }
    }

    #[cfg(feature = "sql")]
    pub(crate) fn caused_by(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn database(message: impl Display) -> Self {
        Self::new(ErrorKind::Database, message)
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

/// An error with its causes, which drivers tend to leave out of their own message.
pub(crate) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut parts: Vec<_> = std::iter::successors(Some(error), |e| e.source()).map(ToString::to_string).collect();
    parts.dedup();
    parts.join(": ")
}
