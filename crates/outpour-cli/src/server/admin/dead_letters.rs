//! `/v1/dead-letters`: listing, grouping, replaying and purging them.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State},
};
use jiff::{SignedDuration, Timestamp};
use outpour::admin::{Console, DeadDetail, DeadFilter, DeadSummary, Reasons};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::{
    destinations::{Changed, Count},
    events::Identified,
    parameters::{At, Consent, Events, Limit, Parameters, Scope, Start},
};
use crate::{
    dead_letters,
    server::{problem::Problem, state::Shared},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Letters {
    /// Of this destination.
    destination: Option<String>,
    /// With this text in the reason.
    reason: Option<String>,
    /// In this group of `/v1/dead-letters/reasons`.
    group: Option<String>,
}

async fn pick(
    state: &Shared,
    scope: Scope,
    letters: Letters,
    events: Events,
) -> Result<(Console, DeadFilter), Problem> {
    let console = scope.console(state, letters.destination.as_deref()).await?;
    let mut filter = dead_letters::filter(events.filter());
    (filter.destination, filter.reason, filter.group) = (letters.destination, letters.reason, letters.group);
    Ok((console, filter))
}

fn not_found(id: Uuid) -> Problem {
    Problem::not_found(format_args!(
        "there is no such dead letter with the id {id}; it may have been replayed or purged"
    ))
}

/// Some dead letters, newest first.
#[derive(Serialize, ToSchema)]
pub struct DeadPage {
    dead_letters: Vec<DeadSummary>,
    /// What to pass as `from` for the next page. After a full page, that may be empty.
    next: Option<String>,
}

/// List dead letters, newest first.
#[utoipa::path(
    get, path = "/v1/dead-letters", tag = "dead letters", operation_id = "dead_letters",
    params(Scope, Letters, Events, Limit, Start),
    responses((status = 200, description = "A page of them", body = DeadPage)),
)]
pub async fn list(
    State(state): State<Arc<Shared>>,
    Parameters((scope, letters, events, limit, start)): Parameters<(Scope, Letters, Events, Limit, Start)>,
) -> Result<Json<DeadPage>, Problem> {
    let ((console, mut filter), limit) = (pick(&state, scope, letters, events).await?, limit.get()?);
    filter.limit = Some(limit);
    let mut selection = console.dead_letters().matching(filter).await?;
    if let Some(place) = &start.from {
        selection = selection.after(place)?;
    }
    let dead_letters = selection.next_page().await?;
    Ok(Json(DeadPage { next: dead_letters.get(limit - 1).map(DeadSummary::place), dead_letters }))
}

/// Group dead letters by destination and reason.
#[utoipa::path(
    get, path = "/v1/dead-letters/reasons", tag = "dead letters", params(Scope, Letters, Events),
    responses((status = 200, description = "The commonest first", body = Reasons)),
)]
pub async fn reasons(
    State(state): State<Arc<Shared>>,
    Parameters((scope, letters, events)): Parameters<(Scope, Letters, Events)>,
) -> Result<Json<Reasons>, Problem> {
    let (console, filter) = pick(&state, scope, letters, events).await?;
    Ok(Json(console.dead_letters().matching(filter).await?.reasons().await?))
}

/// Show a dead letter with its event.
#[utoipa::path(
    get, path = "/v1/dead-letters/{id}", tag = "dead letters", operation_id = "dead_letter",
    params(Identified, Scope, At),
    responses((status = 200, description = "One for each destination at which it died", body = Vec<DeadDetail>)),
)]
pub async fn show(
    State(state): State<Arc<Shared>>,
    Path(Identified { id }): Path<Identified>,
    Parameters((scope, At { destination })): Parameters<(Scope, At)>,
) -> Result<Json<Vec<DeadDetail>>, Problem> {
    let console = scope.console(&state, destination.as_deref()).await?;
    let details = dead_letters::details(&console, id, destination).await?;
    if details.is_empty() { Err(not_found(id)) } else { Ok(Json(details)) }
}

/// A change to dead letters.
#[derive(Serialize, ToSchema)]
pub struct DeadChanged {
    #[serde(flatten)]
    changed: Changed,
    /// Of a dry run. Pass it on, and those that have died since the count are left alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    until: Option<Timestamp>,
}

type Chosen = (Scope, Letters, Events, Consent);

/// Have dead letters sent again.
#[utoipa::path(
    post, path = "/v1/dead-letters/replay", tag = "dead letters", operation_id = "replay_dead_letters",
    params(Scope, Letters, Events, Consent),
    responses((status = 200, description = "`replayed` says how many", body = DeadChanged)),
)]
pub async fn replay(
    State(state): State<Arc<Shared>>,
    Parameters(chosen): Parameters<Chosen>,
) -> Result<Json<DeadChanged>, Problem> {
    change(&state, chosen, Change::Replay).await.map(Json)
}

/// Delete dead letters.
#[utoipa::path(
    post, path = "/v1/dead-letters/purge", tag = "dead letters", params(Scope, Letters, Events, Consent),
    responses((status = 200, description = "`purged` says how many", body = DeadChanged)),
)]
pub async fn purge(
    State(state): State<Arc<Shared>>,
    Parameters(chosen): Parameters<Chosen>,
) -> Result<Json<DeadChanged>, Problem> {
    change(&state, chosen, Change::Purge).await.map(Json)
}

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Replay,
    Purge,
}

async fn change(state: &Shared, (scope, letters, events, consent): Chosen, to: Change) -> Result<DeadChanged, Problem> {
    let (console, filter) = pick(state, scope, letters, events).await?;
    consent.check(filter != DeadFilter::default())?;
    let (id, dry_run) = (filter.id, consent.dry_run);
    let selection = console.dead_letters().matching(filter).await?;
    let newest = selection.clone().next_page().await?.first().map(|letter| letter.failed_at);
    if let (None, Some(id)) = (newest, id) {
        return Err(not_found(id));
    }
    let keys = if to == Change::Replay { Some(selection.moved_on().await?) } else { None };
    let count = match to {
        _ if dry_run => selection.count().await?,
        Change::Replay => selection.replay().await?,
        Change::Purge => selection.purge().await?,
    };
    let count = if to == Change::Replay { Count::Replayed(count) } else { Count::Purged(count) };
    let until = newest.filter(|_| dry_run).and_then(|at| at.checked_add(SignedDuration::from_micros(1)).ok());
    Ok(DeadChanged { changed: Changed { count, keys, dry_run }, until })
}
