//! Calls the store until it answers, without flooding the log.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::{Error, Result};

const FIRST_PATIENCE: Duration = Duration::from_secs(5);
const MOST_PATIENCE: Duration = Duration::from_mins(5);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const COMPLAIN_EVERY: Duration = Duration::from_secs(30);

/// `doing` completes "can't …".
pub(crate) async fn persist<T, F: Future<Output = Result<T>>>(doing: &str, mut call: impl FnMut() -> F) -> T {
    let mut attempts = Attempts::new(doing);
    loop {
        if let Some(answer) = attempts.make(call()).await {
            return answer;
        }
    }
}

/// The tries at one call.
pub(crate) struct Attempts<'a> {
    doing: &'a str,
    patience: Duration,
    pause: Duration,
    complained: Option<Instant>,
}

impl<'a> Attempts<'a> {
    pub fn new(doing: &'a str) -> Self {
        Self { doing, patience: FIRST_PATIENCE, pause: FIRST_PAUSE, complained: None }
    }

    /// After a failure it pauses, and returns `None`.
    pub async fn make<T>(&mut self, call: impl Future<Output = Result<T>>) -> Option<T> {
        let error = match timeout(self.patience, call).await {
            Ok(Ok(answer)) => {
                if self.complained.take().is_some() {
                    tracing::info!("able to {} again", self.doing);
                }
                return Some(answer);
            }
            Ok(Err(error)) => error,
            Err(_) => {
                // The connection may be dead, or the call just slow: the next try is new, and gets longer.
                let error = Error::database(format!("no answer in {} s", self.patience.as_secs()));
                self.patience = (self.patience * 2).min(MOST_PATIENCE);
                error
            }
        };
        if self.complained.is_none_or(|at| at.elapsed() >= COMPLAIN_EVERY) {
            tracing::warn!("can't {}, and will keep trying: {error}", self.doing);
            self.complained = Some(Instant::now());
        }
        sleep(self.pause).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        None
    }
}
