//! What an orchestrator asks: whether the process is alive, and whether it can do its work.

use std::{sync::Arc, time::Duration};

use axum::extract::State;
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
        state.outbox().ping().await
    };
    match timeout(PATIENCE, asking).await {
        Ok(Ok(())) => Ok("ok\n"),
        // The cause names hosts and roles, and anyone may ask.
        _ => Err(Problem::unavailable("the database can't be reached; see the relay's log")),
    }
}
