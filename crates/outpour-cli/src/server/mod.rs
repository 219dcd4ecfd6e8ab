//! The HTTP server that runs beside the relay. To add a route, see `routes`.

mod access;
mod admin;
mod connections;
mod dashboard;
mod event_schema;
mod events;
mod front;
mod intake;
mod listen;
mod metrics;
mod probes;
mod problem;
mod routes;
mod state;
mod status;

use std::{net::SocketAddr, sync::Arc, time::Duration};

pub use access::{Token, Tokens};
pub use listen::{Listen, bind};
use outpour::Outboxes;
use tokio::{net::TcpListener, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::Failure;

/// A little more than the writer gives a publish.
const GRACE: Duration = Duration::from_millis(5900);

pub struct Server {
    listener: TcpListener,
    tokens: Tokens,
    metrics: metrics::Metrics,
}

pub struct Running {
    address: Option<SocketAddr>,
    state: Arc<state::Shared>,
    stopping: CancellationToken,
}

impl Server {
    /// Call it once, before the relay starts, since it sets up the process's metrics.
    pub fn new(listener: TcpListener, tokens: Tokens) -> Result<Self, Failure> {
        Ok(Self { listener, tokens, metrics: metrics::Metrics::install()? })
    }

    pub fn start(self, outboxes: Outboxes) -> Running {
        let address = self.listener.local_addr().ok();
        if let Some(address) = address {
            tracing::info!("listening on http://{address}");
        }
        let state = Arc::new(state::Shared::new(outboxes, self.tokens, self.metrics));
        let (front, stopping) = (front::Front::new(state.clone()), CancellationToken::new());
        state.tasks.spawn(connections::accept(self.listener, front, stopping.clone(), state.tasks.clone()));
        Running { address, state, stopping }
    }
}

impl Running {
    pub fn allows(&self, tokens: &Tokens) -> Result<(), Failure> {
        self.address.map_or(Ok(()), |address| listen::check(address, tokens))
    }

    pub fn set_tokens(&self, tokens: Tokens) {
        self.state.set_tokens(tokens);
    }

    /// Takes no new request, and answers those that have started.
    pub async fn stop(self) {
        self.stopping.cancel();
        let tasks = &self.state.tasks;
        tasks.close();
        if timeout(GRACE, tasks.wait()).await.is_err() {
            tracing::warn!(connections = tasks.len(), "stopped without answering some slow clients");
        }
    }
}
