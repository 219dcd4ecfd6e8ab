//! Why a command ends badly, and with which exit code.

use std::{fmt::Display, process::ExitCode};

use crate::{logs, output};

#[derive(Debug)]
pub struct Failure {
    code: u8,
    pub message: String,
}

impl Failure {
    pub fn failed(message: impl Display) -> Self {
        Self { code: 1, message: message.to_string() }
    }

    /// Bad usage, config or input.
    pub fn invalid(message: impl Display) -> Self {
        Self { code: 2, message: message.to_string() }
    }

    /// Events are recorded and safe, but not all were delivered.
    pub fn undelivered(message: impl Display) -> Self {
        Self { code: 3, message: message.to_string() }
    }

    /// Whoever read the report has seen enough, as `head` has.
    pub fn unread() -> Self {
        Self { code: 0, message: String::new() }
    }

    /// Puts the place in front of the message.
    pub fn at(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    pub fn report(self) -> ExitCode {
        match &*self.message {
            "" => {}
            message if logs::are_json() => logs::write_json(tracing::Level::ERROR, message),
            message => output::note(format_args!("error: {message}")),
        }
        self.code.into()
    }
}

impl From<outpour::Error> for Failure {
    fn from(error: outpour::Error) -> Self {
        if error.kind() == outpour::ErrorKind::Invalid { Self::invalid(error) } else { Self::failed(error) }
    }
}
