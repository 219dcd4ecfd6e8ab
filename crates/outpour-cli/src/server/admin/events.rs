//! `GET /v1/events`: finding events, and where each stands.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State},
};
use outpour::{
    Event,
    admin::{Console, EventFilter, Retrying, Search, Traced},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::parameters::{At, Events, Limit, Parameters, Scope, Start};
use crate::server::{event_schema::NewEvent, problem::Problem, state::Shared};

/// Find events, newest first, and show where each stands at every destination.
///
/// An answer is one brief step backwards through the log. It may hold no event and still have a `next`.
#[utoipa::path(
    get, path = "/v1/events", tag = "events", params(Scope, At, Events, Limit, Start),
    responses((status = 200, description = "What this step found", body = Search)),
)]
pub async fn search(
    State(state): State<Arc<Shared>>,
    Parameters((scope, at, events, limit, start)): Parameters<(Scope, At, Events, Limit, Start)>,
) -> Result<Json<Search>, Problem> {
    let console = scope.console(&state, at.destination.as_deref()).await?;
    let mut step = console.search(&events.filter(), start.from.as_deref(), limit.get()?).await?;
    if let Some(name) = at.destination {
        let name = console.current_name(&name).await?;
        step.events.iter_mut().for_each(|event| event.destinations.retain(|it| it.destination == name));
    }
    Ok(Json(step))
}

/// List the events that wait for a retry, the soonest first.
#[utoipa::path(
    get, path = "/v1/events/retrying", tag = "events", params(Scope, At, Limit),
    responses((status = 200, description = "Why each failed, and when it is tried next", body = Vec<Retrying>)),
)]
pub async fn retrying(
    State(state): State<Arc<Shared>>,
    Parameters((scope, At { destination }, limit)): Parameters<(Scope, At, Limit)>,
) -> Result<Json<Vec<Retrying>>, Problem> {
    let console = scope.console(&state, destination.as_deref()).await?;
    Ok(Json(console.retrying(destination.as_deref(), limit.get()?).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct Identified {
    /// The event's id.
    pub id: Uuid,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Lookup {
    /// Its `seq`, from a search. That, with its `source` if it has one, saves searching the log again.
    seq: Option<i64>,
    /// With `false`, `event` is left out.
    payload: Option<bool>,
}

/// Where an event stands, and the whole of it.
#[derive(Serialize, ToSchema)]
pub struct EventDetail {
    #[serde(flatten)]
    traced: Traced,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<NewEvent>)]
    event: Option<Event>,
}

/// Show one event, with its payload.
#[utoipa::path(
    get, path = "/v1/events/{id}", tag = "events", operation_id = "event", params(Identified, Scope, Lookup),
    responses((status = 200, description = "The newest with this id", body = EventDetail)),
)]
pub async fn show(
    State(state): State<Arc<Shared>>,
    Path(Identified { id }): Path<Identified>,
    Parameters((scope, Lookup { seq, payload })): Parameters<(Scope, Lookup)>,
) -> Result<Json<EventDetail>, Problem> {
    let not_found = || {
        Problem::not_found(format_args!(
            "there is no event {id}; it may have rolled back, not have committed yet, or be past the retention"
        ))
    };
    let console = scope.console(&state, None).await?;
    // A search goes on below the number, and in the source, that its place names.
    let from = seq.map(|seq| format!("{}:{}", seq.saturating_add(1), scope.source.unwrap_or_default()));
    let traced = find(&console, id, from).await?.ok_or_else(not_found)?;
    let event = match payload {
        Some(false) => None,
        _ => Some(console.event(traced.source.as_deref(), traced.seq, id).await?.ok_or_else(not_found)?),
    };
    Ok(Json(EventDetail { traced, event }))
}

/// If it is told where the event is, it looks no further.
async fn find(console: &Console, id: Uuid, mut from: Option<String>) -> outpour::Result<Option<Traced>> {
    let (mut filter, is_told) = (EventFilter::default(), from.is_some());
    filter.id = Some(id);
    loop {
        let Search { events, next, .. } = console.search(&filter, from.as_deref(), 1).await?;
        if is_told || !events.is_empty() || next.is_none() {
            return Ok(events.into_iter().next());
        }
        from = next;
    }
}
