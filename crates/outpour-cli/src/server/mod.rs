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

use std::{sync::Arc, time::Duration};

pub use access::{Token, Tokens};
pub use listen::{Listen, bind};
use outpour::Outbox;
use tokio::{net::TcpListener, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// A little more than the writer gives a publish.
const GRACE: Duration = Duration::from_millis(5900);

pub struct Server {
    listener: TcpListener,
    state: Arc<state::Shared>,
}

pub struct Running {
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Server {
    pub fn new(listener: TcpListener, outbox: Outbox, tokens: Tokens) -> Self {
        Self { listener, state: Arc::new(state::Shared::new(outbox, tokens)) }
    }

    pub fn start(self) -> Running {
        if let Ok(address) = self.listener.local_addr() {
            tracing::info!("listening on http://{address}");
        }
        let (stopping, tasks) = (CancellationToken::new(), TaskTracker::new());
        let front = front::Front::new(self.state);
        tasks.spawn(connections::accept(self.listener, front, stopping.clone(), tasks.clone()));
        Running { stopping, tasks }
    }
}

impl Running {
    /// Takes no new request, and answers those that have started.
    pub async fn stop(self) {
        self.stopping.cancel();
        self.tasks.close();
        if timeout(GRACE, self.tasks.wait()).await.is_err() {
            tracing::warn!(connections = self.tasks.len(), "stopped without answering some slow clients");
        }
    }
}
