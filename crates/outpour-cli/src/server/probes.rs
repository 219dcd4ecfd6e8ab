//! What an orchestrator asks: whether the process is alive, and whether it can do its work.

use std::{sync::Arc, time::Duration};

use axum::extract::State;
use futures_util::{StreamExt, stream::FuturesUnordered};
use outpour::Outbox;
use tokio::time::timeout;

use super::{
    problem::{MEDIA_TYPE, Problem},
    state::Shared,
};

const PATIENCE: Duration = Duration::from_secs(2);

/// Say that the process is alive.
#[utoipa::path(
    get, path = "/healthz", tag = "server", security(()),
    responses((status = 200, description = "It is", body = str)),
)]
pub async fn healthz() -> &'static str {
    "ok\n"
}

/// Say whether the database can be reached.
#[utoipa::path(
    get, path = "/readyz", tag = "server", security(()),
    responses(
        (status = 200, description = "It can", body = str),
        (status = 503, description = "It can't", body = Problem, content_type = MEDIA_TYPE),
    ),
)]
pub async fn readyz(State(state): State<Arc<Shared>>) -> Result<&'static str, Problem> {
    let asking = async {
        let _turn = state.probing.lock().await;
        // With sources, any one will do: a tenant that is away mustn't take the relay out of service for the others.
        let outboxes = state.outboxes.all();
        let mut pings: FuturesUnordered<_> = outboxes.iter().map(Outbox::ping).collect();
        while let Some(answer) = pings.next().await {
            if answer.is_ok() {
                return true;
            }
        }
        outboxes.is_empty()
    };
    match timeout(PATIENCE, asking).await {
        Ok(true) => Ok("ok\n"),
        // The cause names hosts and roles, and anyone may ask.
        _ => Err(Problem::unavailable("the database can't be reached; see the relay's log")),
    }
}
