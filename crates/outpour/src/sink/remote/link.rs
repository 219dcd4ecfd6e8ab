//! A broker's one connection, made when it is first needed and again after it has failed; and the defaults that brokers share.

use std::{
    borrow::Cow,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use tokio::{sync::Mutex, time::Instant};

use crate::{
    Message,
    sink::Manner,
    wire::attributes::{ATTRIBUTES, REPLAY, attribute_values, is_outpours},
};

pub(crate) fn broker_manner(batch: usize) -> Manner {
    Manner { batch, concurrency: 1024, ..Manner::default() }
}

/// The attributes under `names`, which follow [`ATTRIBUTES`]; the count of replays; and the event's own headers.
#[cfg_attr(not(any(feature = "amqp", feature = "kafka", feature = "nats")), expect(dead_code))]
pub(crate) fn broker_headers<'a>(
    message: &'a Message,
    names: &'static [&'static str; ATTRIBUTES.len()],
) -> impl Iterator<Item = (&'a str, Cow<'a, str>)> {
    let attributes = names.iter().zip(attribute_values(message)).filter_map(|(name, value)| Some((*name, value?)));
    let replay = (message.replay() > 0).then(|| (REPLAY, message.replay().to_string().into()));
    let own = message.event().headers.iter().filter(|(name, _)| !is_outpours(name));
    attributes.chain(replay).chain(own.map(|(name, value)| (name.as_str(), value.into())))
}

pub(crate) struct Link<C>(Mutex<Option<Attempt<C>>>);

/// The latest connection, or when and why it could not be made.
type Attempt<C> = Result<Arc<Line<C>>, (Instant, String)>;

struct Line<C> {
    connection: C,
    spoilt: AtomicBool,
}

/// A use of the connection. Unless it ends with [`Use::went_well`], the next one gets a new connection: a call that is dropped
/// has most likely timed out, on one that has died without a word.
pub(crate) struct Use<C> {
    line: Arc<Line<C>>,
    went_well: bool,
}

impl<C> Default for Link<C> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<C> Link<C> {
    /// The error is a reason to retry. Calls that were waiting for an attempt to connect share its failure.
    pub async fn get<F>(&self, is_open: fn(&C) -> bool, connect: impl FnOnce() -> F) -> Result<Use<C>, String>
    where
        F: Future<Output = Result<C, String>>,
    {
        let asked = Instant::now();
        let mut state = self.0.lock().await;
        let line = match &*state {
            Some(Ok(line)) if !line.spoilt.load(Relaxed) && is_open(&line.connection) => line.clone(),
            Some(Err((failed, reason))) if *failed > asked => return Err(reason.clone()),
            _ => {
                *state = None;
                let made =
                    Box::pin(connect()).await.map_err(|reason| (Instant::now(), format!("can't connect: {reason}")));
                let made = made.map(|connection| Arc::new(Line { connection, spoilt: AtomicBool::new(false) }));
                state.insert(made).clone().map_err(|(_, reason)| reason)?
            }
        };
        Ok(Use { line, went_well: false })
    }
}

impl<C> Use<C> {
    /// The broker has answered, whatever it said.
    pub fn went_well(&mut self) {
        self.went_well = true;
    }
}

impl<C> std::ops::Deref for Use<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.line.connection
    }
}

impl<C> Drop for Use<C> {
    fn drop(&mut self) {
        if !self.went_well {
            self.line.spoilt.store(true, Relaxed);
        }
    }
}
