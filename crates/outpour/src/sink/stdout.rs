//! Prints each event as a line of JSON.

use std::{
    io::{ErrorKind, Write},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::{Manner, Sink};
use crate::{Message, Outcome};

/// Writes one line of JSON for each event, in the form of [`Event::to_json`](crate::Event::to_json) and in the order of the log.
#[derive(Clone)]
pub struct Stdout {
    out: Arc<Mutex<dyn Write + Send>>,
    used: Arc<AtomicBool>,
    closed: CancellationToken,
}

impl Default for Stdout {
    fn default() -> Self {
        Self::to(std::io::stdout())
    }
}

impl Stdout {
    pub(crate) fn to(out: impl Write + Send + 'static) -> Self {
        Self { out: Arc::new(Mutex::new(out)), used: Arc::default(), closed: CancellationToken::new() }
    }

    /// Whether it, or a clone of it, has been given anything to print.
    #[doc(hidden)]
    pub fn has_written(&self) -> bool {
        self.used.load(Ordering::Relaxed)
    }

    /// Finishes when whoever read the output has gone, as `head` does. No retry can succeed after that.
    #[doc(hidden)]
    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }
}

#[async_trait]
impl Sink for Stdout {
    async fn send(&self, batch: &[Message]) -> Vec<Outcome> {
        let lines: String = batch.iter().map(|message| message.event().to_json() + "\n").collect();
        self.used.store(true, Ordering::Relaxed);
        let out = self.out.clone();
        // On another thread, since a full pipe blocks.
        let written = tokio::task::spawn_blocking(move || {
            let mut out = out.lock().unwrap_or_else(PoisonError::into_inner);
            out.write_all(lines.as_bytes()).and_then(|()| out.flush())
        });
        let outcome = match written.await.unwrap_or_else(|error| Err(error.into())) {
            Ok(()) => Outcome::Delivered,
            Err(error) => {
                if error.kind() == ErrorKind::BrokenPipe {
                    self.closed.cancel();
                }
                Outcome::Retry(format!("can't write to standard output: {error}"))
            }
        };
        vec![outcome; batch.len()]
    }

    fn manner(&self) -> Manner {
        // A write can't be taken back, so timing out on a pager would only print its lines twice.
        Manner { batch: 512, concurrency: 512, timeout: Duration::MAX, in_log_order: true, all_or_none: false }
    }
}
