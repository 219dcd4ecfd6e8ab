//! What a sink receives, and what it answers.

use std::{sync::Arc, time::Duration};

use crate::{Event, engine::Seq};

/// An event on its way to one destination. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Message {
    pub(crate) event: Arc<Event>,
    pub(crate) route: Arc<Route>,
    pub(crate) epoch: i64,
    pub(crate) seq: Seq,
    pub(crate) replay: u32,
}

#[derive(Debug)]
pub(crate) struct Route {
    pub source: String,
    pub destination: String,
}

impl Message {
    /// The event as it was recorded.
    pub fn event(&self) -> &Event {
        &self.event
    }

    /// A URI that names the outbox which the event came from.
    pub fn source(&self) -> &str {
        &self.route.source
    }

    /// The name of the destination that it is going to.
    pub fn destination(&self) -> &str {
        &self.route.destination
    }

    /// Text that sorts in the order of the key's events, even after the database has gone back in time.
    /// An event that was sent directly, because it couldn't be recorded, has none.
    pub fn sequence(&self) -> Option<String> {
        // Every request has one, and `format!` would pad it a character at a time.
        let mut text = String::from("0000000000-0000000000000000000");
        for (number, end) in [(self.seq.0, text.len()), (self.epoch, 10)] {
            let mut buffer = itoa::Buffer::new();
            let digits = buffer.format(number);
            text.replace_range(end.saturating_sub(digits.len())..end, digits);
        }
        (self.seq != Seq::UNRECORDED).then_some(text)
    }

    /// How many times the event has been replayed to this destination.
    pub fn replay(&self) -> u32 {
        self.replay
    }
}

/// What became of one message. Reasons are logged and stored, so they must hold no secret.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The destination has it.
    Delivered,
    /// It may work later: a network error, say.
    Retry(String),
    /// The destination is up, but has no place for this event yet. It is retried, and doesn't count towards an outage.
    NotYet(String),
    /// It can never work, so the event becomes a dead letter at once.
    Reject(String),
    /// The receiver answered with an HTTP status other than 2xx, and the [`Retry`](crate::Retry) policy decides.
    Status {
        /// The status code.
        code: u16,
        /// The receiver's answer, in short.
        reason: String,
        /// How long the receiver asked to be left alone.
        retry_after: Option<Duration>,
    },
}

impl Outcome {
    /// What an HTTP status with no body means.
    pub fn status(code: u16) -> Self {
        match code {
            200..300 => Self::Delivered,
            _ => Self::Status { code, reason: format!("HTTP {code}"), retry_after: None },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sequence_is_two_padded_numbers() {
        let route = Arc::new(Route { source: String::new(), destination: String::new() });
        for (epoch, seq) in [(0, 1), (1_798_000_000, 120), (i64::MAX, i64::MAX)] {
            let message =
                Message { event: Event::new("t").into(), route: route.clone(), epoch, seq: Seq(seq), replay: 0 };
            assert_eq!(message.sequence().unwrap(), format!("{epoch:010}-{seq:019}"));
        }
    }
}
