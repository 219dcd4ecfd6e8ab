//! What every handler shares. They ask it on each request, so its answers may change while the server runs.

use outpour::Outbox;

use super::{Tokens, intake::Intake};

pub struct Shared {
    outbox: Outbox,
    tokens: Tokens,
    pub intake: Intake,
    /// Held while `/readyz` asks the database. Anyone may call that, and it mustn't use up the relay's connections.
    pub probing: tokio::sync::Mutex<()>,
}

impl Shared {
    pub fn new(outbox: Outbox, tokens: Tokens) -> Self {
        Self { outbox, tokens, intake: Intake::default(), probing: Default::default() }
    }

    pub fn outbox(&self) -> Outbox {
        self.outbox.clone()
    }

    pub fn tokens(&self) -> Tokens {
        self.tokens
    }
}
