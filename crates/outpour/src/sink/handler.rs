//! An async function as a sink.

use async_trait::async_trait;
use tokio_util::task::AbortOnDropHandle;

use super::Sink;
use crate::{Destination, Message, Outcome, error::with_causes};

/// Why a [handler](Destination::handler) didn't finish. Any error converts into it with `?`, and then means "try again".
#[derive(Debug)]
pub struct HandlerError(Outcome);

impl HandlerError {
    /// The event can never be handled, so it becomes a dead letter at once.
    pub fn reject(reason: impl ToString) -> Self {
        Self(Outcome::Reject(reason.to_string()))
    }
}

impl<E: Into<Box<dyn std::error::Error>>> From<E> for HandlerError {
    fn from(error: E) -> Self {
        Self(Outcome::Retry(with_causes(&*error.into())))
    }
}

struct Handler<F>(F);

impl Destination {
    /// A destination inside this process, with the same options, order, retries and dead letters as any other.
    ///
    /// `?` means retry, and so do a panic and a time-out; [`HandlerError::reject`] gives up. Each call is a task of its own.
    ///
    /// **With several replicas of your service, an event is handled on one of them**: whichever holds the destination's lease.
    /// So a handler suits work that is to be done once, and not, say, clearing each replica's cache.
    ///
    /// ```
    /// use outpour::{Destination, sink::HandlerError};
    ///
    /// let mailer = Destination::handler("mailer", async |message| {
    ///     let address: String = message.event().parse().map_err(HandlerError::reject)?;
    ///     send_welcome(&address).await?;
    ///     Ok(())
    /// });
    /// # async fn send_welcome(_: &str) -> std::io::Result<()> { Ok(()) }
    /// ```
    pub fn handler<F, Handling>(name: impl Into<String>, handle: F) -> Self
    where
        F: Fn(Message) -> Handling + Send + Sync + 'static,
        Handling: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        Self::new(name, Handler(handle))
    }
}

#[async_trait]
impl<F, Handling> Sink for Handler<F>
where
    F: Fn(Message) -> Handling + Send + Sync + 'static,
    Handling: Future<Output = Result<(), HandlerError>> + Send + 'static,
{
    async fn send(&self, batch: &[Message]) -> Vec<Outcome> {
        // Spawned, so that handlers use every core and a busy one can't hold up the lane.
        let handle =
            async |message: &Message| match AbortOnDropHandle::new(tokio::spawn((self.0)(message.clone()))).await {
                Ok(result) => result.map_err(|HandlerError(outcome)| outcome),
                Err(_) => Err(Outcome::Retry("the handler panicked".into())),
            };
        super::each(batch, &handle).await
    }
}
