//! What every handler shares. They ask it on each request, so its answers may change while the server runs.

use std::sync::{PoisonError, RwLock};

use outpour::{Outboxes, admin::Console};
use tokio_util::task::TaskTracker;

use super::{Tokens, intake::Intake, metrics::Metrics, status::SharedStatus};

pub struct Shared {
    pub outboxes: Outboxes,
    tokens: RwLock<Tokens>,
    pub intake: Intake,
    /// Held while `/readyz` asks the database. Anyone may call that, and it mustn't use up the relay's connections.
    pub probing: tokio::sync::Mutex<()>,
    pub status: SharedStatus,
    pub metrics: Metrics,
    /// Connections and operators' changes, which shutdown waits for.
    pub tasks: TaskTracker,
}

impl Shared {
    pub fn new(outboxes: Outboxes, tokens: Tokens, metrics: Metrics) -> Self {
        let (intake, probing, status, tasks) = Default::default();
        Self { outboxes, tokens: tokens.into(), intake, probing, status, metrics, tasks }
    }

    pub fn console(&self) -> Console {
        self.outboxes.console()
    }

    pub fn tokens(&self) -> Tokens {
        *self.tokens.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_tokens(&self, tokens: Tokens) {
        *self.tokens.write().unwrap_or_else(PoisonError::into_inner) = tokens;
    }
}
