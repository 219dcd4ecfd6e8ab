//! For testing code that publishes. With an outbox in memory it all works under paused `tokio` time, so retries take no time.
//!
//! ```
//! use outpour::{Destination, Event, Outbox, Outcome, testing::{self, Recorder}};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> outpour::Result<()> {
//! let billing = Recorder::new().answers([Outcome::status(503), Outcome::status(503)]);
//! let outbox = Outbox::in_memory();
//! let _relay = outbox.relay().destination(Destination::new("billing", billing.clone())).start().await?;
//!
//! outbox.publisher().publish(Event::new("ticket.created"))?;
//! testing::until_idle(&outbox).await?;
//! assert_eq!((billing.attempts().len(), billing.delivered().len()), (3, 1));
//! # Ok(())
//! # }
//! ```

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use tokio::time::Instant;

use crate::{Error, Event, Message, Outbox, Outcome, Result, sink::Sink};

/// Longer than any test's retries take, and not so long that paused time can't get there.
const PATIENCE: Duration = Duration::from_mins(10);

/// A sink that remembers what it is sent, and answers as it is told. Clones share their memory.
#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Tape>>);

type Rule = Arc<dyn Fn(&Message) -> Outcome + Send + Sync>;

#[derive(Default)]
struct Tape {
    script: VecDeque<Outcome>,
    rule: Option<Rule>,
    attempts: Vec<Attempt>,
}

/// One message that a [`Recorder`] was sent.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Attempt {
    /// What it was sent.
    pub message: Message,
    /// What it answered.
    pub outcome: Outcome,
    /// When, by `tokio`'s clock.
    pub at: Instant,
}

impl Recorder {
    /// One that accepts everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives these answers to the next messages, one each.
    #[must_use]
    pub fn answers(self, outcomes: impl IntoIterator<Item = Outcome>) -> Self {
        self.tape().script.extend(outcomes);
        self
    }

    /// Decides the answer once those of [`Recorder::answers`] are used up.
    #[must_use]
    pub fn otherwise(self, rule: impl Fn(&Message) -> Outcome + Send + Sync + 'static) -> Self {
        self.tape().rule = Some(Arc::new(rule));
        self
    }

    /// Everything that it was sent, in order.
    pub fn attempts(&self) -> Vec<Attempt> {
        self.tape().attempts.clone()
    }

    /// The events that it accepted, in order.
    pub fn delivered(&self) -> Vec<Event> {
        let tape = self.tape();
        tape.attempts
            .iter()
            .filter(|attempt| attempt.outcome == Outcome::Delivered)
            .map(|attempt| attempt.message.event().clone())
            .collect()
    }

    fn tape(&self) -> MutexGuard<'_, Tape> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Sink for Recorder {
    async fn send(&self, batch: &[Message]) -> Vec<Outcome> {
        let answer = |message: &Message| {
            // The rule runs without the lock, since it may look at this recorder.
            let (scripted, rule) = {
                let mut tape = self.tape();
                (tape.script.pop_front(), tape.rule.clone())
            };
            let outcome = scripted.or_else(|| rule.map(|rule| rule(message))).unwrap_or(Outcome::Delivered);
            self.tape().attempts.push(Attempt {
                message: message.clone(),
                outcome: outcome.clone(),
                at: Instant::now(),
            });
            outcome
        };
        batch.iter().map(answer).collect()
    }
}

/// Waits until the publisher's queue is written and every destination has settled every event, those that handlers publish
/// meanwhile included. It is an error if that takes ten minutes.
pub async fn until_idle(outbox: &Outbox) -> Result<()> {
    let never = |_| {
        Error::invalid("the outbox didn't become idle in ten minutes; is a relay running, and can its events succeed?")
    };
    tokio::time::timeout(PATIENCE, outbox.idle()).await.map_err(never)?
}
