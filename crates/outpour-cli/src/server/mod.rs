//! The HTTP server that runs beside the relay. To add a route, see `routes`.

mod access;
mod connections;
mod event_schema;
mod events;
mod front;
mod intake;
mod listen;
mod probes;
mod problem;
mod routes;
mod state;

use std::{net::SocketAddr, sync::Arc, time::Duration};

pub use access::{Token, Tokens};
pub use listen::{Listen, bind};
use outpour::Outboxes;
use tokio::{net::TcpListener, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::Failure;

/// A little more than the writer gives a publish.
const GRACE: Duration = Duration::from_millis(5900);

pub struct Server {
    listener: TcpListener,
    state: Arc<state::Shared>,
}

pub struct Running {
    address: Option<SocketAddr>,
    state: Arc<state::Shared>,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Server {
    pub fn new(listener: TcpListener, outboxes: Outboxes, tokens: Tokens) -> Self {
        Self { listener, state: Arc::new(state::Shared::new(outboxes, tokens)) }
    }

    pub fn start(self) -> Running {
        let address = self.listener.local_addr().ok();
        if let Some(address) = address {
            tracing::info!("listening on http://{address}");
        }
        let (stopping, tasks) = (CancellationToken::new(), TaskTracker::new());
        let front = front::Front::new(self.state.clone());
        tasks.spawn(connections::accept(self.listener, front, stopping.clone(), tasks.clone()));
        Running { address, state: self.state, stopping, tasks }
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
        self.tasks.close();
        if timeout(GRACE, self.tasks.wait()).await.is_err() {
            tracing::warn!(connections = self.tasks.len(), "stopped without answering some slow clients");
        }
    }
}
