//! `/v1/destinations`: how each is doing, and changes to one or to its events.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use outpour::{
    ErrorKind,
    admin::{Action, DestinationStatus, Effect, EventFilter, MovedOn, Status},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::parameters::{Consent, Events, Parameters, Scope};
use crate::server::{problem::Problem, state::Shared};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct Named {
    /// The destination.
    name: String,
}

/// Show each destination's state, backlog and last error.
#[utoipa::path(
    get, path = "/v1/destinations", tag = "destinations", operation_id = "status", params(Scope),
    responses((status = 200, description = "As `outpour status --json`", body = Status)),
)]
pub async fn list(
    State(state): State<Arc<Shared>>,
    Parameters((scope,)): Parameters<(Scope,)>,
) -> Result<Json<Status>, Problem> {
    Ok(Json(match scope.source {
        None => state.status.of(&state.outboxes).await?,
        Some(_) => scope.console(&state, None).await?.status().await?,
    }))
}

/// Show one destination.
#[utoipa::path(
    get, path = "/v1/destinations/{name}", tag = "destinations", operation_id = "destination", params(Named, Scope),
    responses((status = 200, description = "Its status", body = DestinationStatus)),
)]
pub async fn show(
    State(state): State<Arc<Shared>>,
    Path(Named { name }): Path<Named>,
    Parameters((scope,)): Parameters<(Scope,)>,
) -> Result<Json<DestinationStatus>, Problem> {
    Ok(Json(scope.console(&state, Some(&name)).await?.status_of(&name).await?))
}

/// Whether a destination is paused now.
#[derive(Serialize, ToSchema)]
pub struct Paused {
    destination: String,
    paused: bool,
}

/// Stop sending to a destination; its events wait.
#[utoipa::path(
    post, path = "/v1/destinations/{name}/pause", tag = "destinations", params(Named, Scope),
    responses((status = 200, description = "Relays stop within seconds", body = Paused)),
)]
pub async fn pause(
    State(state): State<Arc<Shared>>,
    Path(Named { name }): Path<Named>,
    Parameters((scope,)): Parameters<(Scope,)>,
) -> Result<Json<Paused>, Problem> {
    scope.whole_console(&state, &name).await?.pause(&name).await?;
    Ok(Json(Paused { destination: name, paused: true }))
}

/// Send to a paused destination again.
#[utoipa::path(
    post, path = "/v1/destinations/{name}/resume", tag = "destinations", params(Named, Scope),
    responses((status = 200, description = "Relays go on within seconds", body = Paused)),
)]
pub async fn resume(
    State(state): State<Arc<Shared>>,
    Path(Named { name }): Path<Named>,
    Parameters((scope,)): Parameters<(Scope,)>,
) -> Result<Json<Paused>, Problem> {
    scope.whole_console(&state, &name).await?.resume(&name).await?;
    Ok(Json(Paused { destination: name, paused: false }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct NewName {
    /// The name that it is to have.
    to: String,
}

/// A destination's new name, and its old one.
#[derive(Serialize, ToSchema)]
pub struct Renamed {
    destination: String,
    formerly: String,
}

/// Give a destination a new name, keeping its place and its dead letters.
#[utoipa::path(
    post, path = "/v1/destinations/{name}/rename", tag = "destinations", params(Named, Scope, NewName),
    responses((status = 200, description = "Relays go on under the name in their config", body = Renamed)),
)]
pub async fn rename(
    State(state): State<Arc<Shared>>,
    Path(Named { name }): Path<Named>,
    Parameters((scope, NewName { to })): Parameters<(Scope, NewName)>,
) -> Result<Json<Renamed>, Problem> {
    scope.whole_console(&state, &name).await?.rename(&name, &to).await?;
    Ok(Json(Renamed { destination: to, formerly: name }))
}

/// What goes with a destination that is forgotten.
#[derive(Serialize, ToSchema)]
pub struct Forgotten {
    destination: String,
    pending: u64,
    dead: u64,
    dry_run: bool,
}

/// Forget a destination, so that it stops holding back retention.
///
/// If it has pending events or dead letters, this needs `all=true`.
#[utoipa::path(
    delete, path = "/v1/destinations/{name}", tag = "destinations", params(Named, Scope, Consent),
    responses(
        (status = 200, description = "What was dropped, or would be", body = Forgotten),
        (status = 409, description = "A relay is running it", body = Problem, content_type = crate::server::problem::MEDIA_TYPE),
    ),
)]
pub async fn forget(
    State(state): State<Arc<Shared>>,
    Path(Named { name }): Path<Named>,
    Parameters((scope, Consent { all, dry_run })): Parameters<(Scope, Consent)>,
) -> Result<Json<Forgotten>, Problem> {
    let console = scope.whole_console(&state, &name).await?;
    let status = console.status_of(&name).await?;
    // Of a name from before a rename, only the name goes.
    let (pending, dead) = if status.name == name { (status.pending, status.dead) } else { (0, 0) };
    if !dry_run {
        if pending + dead > 0 && !all {
            return Err(Problem::invalid(format!(
                "this would drop what {name:?} has: {pending} pending, {dead} dead; add `all=true` to go ahead"
            )));
        }
        console.forget(&name).await.map_err(|error| match error.kind() {
            ErrorKind::Invalid => Problem::new(StatusCode::CONFLICT, error),
            _ => error.into(),
        })?;
    }
    Ok(Json(Forgotten { destination: name, pending, dead, dry_run }))
}

/// How many were changed, or in a dry run would be.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Count {
    Replayed(u64),
    Retried(u64),
    Skipped(u64),
    Purged(u64),
}

/// A change to events or dead letters.
#[derive(Serialize, ToSchema)]
pub struct Changed {
    #[serde(flatten)]
    pub count: Count,
    /// For a replay.
    pub keys: Option<MovedOn>,
    pub dry_run: bool,
}

/// Try now the events that wait for a retry.
#[utoipa::path(
    post, path = "/v1/destinations/{name}/retry", tag = "destinations", params(Named, Scope, Events, Consent),
    responses((status = 200, description = "`retried` says how many", body = Changed)),
)]
pub async fn retry(
    State(state): State<Arc<Shared>>,
    Path(Named { name }): Path<Named>,
    Parameters(parameters): Parameters<(Scope, Events, Consent)>,
) -> Result<Json<Changed>, Problem> {
    act(&state, &name, parameters, Action::Retry, Count::Retried).await
}

/// Make dead letters of pending events, so that their keys go on.
#[utoipa::path(
    post, path = "/v1/destinations/{name}/skip", tag = "destinations", params(Named, Scope, Events, Consent),
    responses((status = 200, description = "`skipped` says how many", body = Changed)),
)]
pub async fn skip(
    State(state): State<Arc<Shared>>,
    Path(Named { name }): Path<Named>,
    Parameters(parameters): Parameters<(Scope, Events, Consent)>,
) -> Result<Json<Changed>, Problem> {
    act(&state, &name, parameters, Action::Skip, Count::Skipped).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PassedOver {
    /// Only the events that it passed over under an earlier filter.
    #[serde(default)]
    passed_over: bool,
}

/// Send retained events to a destination again.
#[utoipa::path(
    post, path = "/v1/destinations/{name}/replay", tag = "destinations",
    params(Named, Scope, Events, Consent, PassedOver),
    responses((status = 200, description = "`replayed` says how many", body = Changed)),
)]
pub async fn replay(
    State(state): State<Arc<Shared>>,
    Path(Named { name }): Path<Named>,
    Parameters((scope, events, consent, only)): Parameters<(Scope, Events, Consent, PassedOver)>,
) -> Result<Json<Changed>, Problem> {
    let action = if only.passed_over { Action::ReplayPassedOver } else { Action::Replay };
    act(&state, &name, (scope, events, consent), action, Count::Replayed).await
}

async fn act(
    state: &Shared,
    name: &str,
    (scope, events, consent): (Scope, Events, Consent),
    action: Action,
    count: fn(u64) -> Count,
) -> Result<Json<Changed>, Problem> {
    let (console, filter) = (scope.console(state, Some(name)).await?, events.filter());
    consent.check(filter != EventFilter::default() || action == Action::ReplayPassedOver)?;
    let planned = console.plan(action, name, &filter).await?;
    let Effect { mut events, keys, .. } = planned.effect().await?;
    if !consent.dry_run && events > 0 {
        events = planned.run().await?;
    }
    Ok(Json(Changed { count: count(events), keys, dry_run: consent.dry_run }))
}
