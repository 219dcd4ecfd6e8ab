//! The ways out: the [`Sink`] trait, and the sinks that come with Outpour.

#[cfg(feature = "amqp")]
mod amqp;
#[cfg(test)]
mod conformance;
mod handler;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "remote")]
mod remote;
#[cfg(feature = "stdout")]
mod stdout;

use std::time::Duration;

use async_trait::async_trait;

#[cfg(feature = "amqp")]
pub use self::amqp::{Amqp, Unroutable};
pub use self::handler::HandlerError;
#[cfg(feature = "http")]
pub use self::http::Http;
#[cfg(feature = "http")]
pub(crate) use self::http::is_reserved_header;
#[cfg(feature = "kafka")]
pub use self::kafka::Kafka;
#[cfg(feature = "nats")]
pub use self::nats::Nats;
#[cfg(feature = "redis")]
pub use self::redis::Redis;
#[cfg(feature = "remote")]
pub use self::remote::default_name;
#[cfg(feature = "stdout")]
pub use self::stdout::Stdout;
use crate::{Message, Outcome};

/// Sends messages somewhere, and says what became of them.
///
/// A sink connects when it is first used and again whenever it must. It never retries: time-outs, backoff and health
/// are the relay's business, and so is a panic. For a sink that is just a function, see [`Destination::handler`](crate::Destination::handler).
///
/// ```
/// use outpour::{Message, Outcome, sink::Sink};
///
/// struct Log;
///
/// #[outpour::async_trait]
/// impl Sink for Log {
///     async fn send(&self, batch: &[Message]) -> Vec<Outcome> {
///         batch.iter().for_each(|message| println!("{}", message.event().to_json()));
///         vec![Outcome::Delivered; batch.len()]
///     }
/// }
/// ```
#[async_trait]
pub trait Sink: Send + Sync + 'static {
    /// Returns one outcome for each message, in the same order. Say [`Outcome::Delivered`] only once the other side has it.
    ///
    /// Calls run concurrently, but no two messages in flight have the same key. A message may come again after it was
    /// delivered. The future may be dropped at any point, and must not block its thread.
    async fn send(&self, batch: &[Message]) -> Vec<Outcome>;

    /// For `doctor`: connects and logs in, but sends nothing. The error is a reason, and must hold no secret.
    async fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// How this sink likes to be called.
    fn manner(&self) -> Manner {
        Manner::default()
    }
}

/// For a sink that sends one message at a time.
async fn each<'a, F>(batch: &'a [Message], send: impl Fn(&'a Message) -> F) -> Vec<Outcome>
where
    F: Future<Output = Result<(), Outcome>>,
{
    let mut outcomes = Vec::with_capacity(batch.len());
    for message in batch {
        outcomes.push(send(message).await.err().unwrap_or(Outcome::Delivered));
    }
    outcomes
}

/// How a sink likes to be called.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Manner {
    /// The most messages in one call; 1 by default.
    pub batch: usize,
    /// The default for [`Destination::concurrency`](crate::Destination::concurrency).
    pub concurrency: usize,
    /// The default for [`Destination::timeout`](crate::Destination::timeout).
    pub timeout: Duration,
    /// Make one call at a time, and always with the oldest events that can go.
    pub in_log_order: bool,
    /// A call succeeds or fails as a whole, so the relay splits a batch that fails to find the event at fault.
    pub all_or_none: bool,
}

impl Default for Manner {
    fn default() -> Self {
        Self { batch: 1, concurrency: 64, timeout: Duration::from_secs(30), in_log_order: false, all_or_none: false }
    }
}
