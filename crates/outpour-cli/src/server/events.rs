//! `POST /v1/events`: the durable publish, for any language.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Query, Request, State},
    http::{HeaderMap, StatusCode, header},
};
use outpour::{Event, Outbox, Outboxes};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    event_schema::{NewEvent, NewEvents},
    intake::Share,
    problem::{MEDIA_TYPE, Problem},
    state::Shared,
};
use crate::input;

const MAX_EVENTS: usize = 100_000;
/// A longer body is parsed on another thread, so that delivery goes on meanwhile.
const PARSED_IN_PLACE: usize = 32 << 10;
/// Roughly what an event, and each of its headers, takes in memory beyond its text.
const EVENT_BYTES: usize = 256;
const HEADER_BYTES: usize = 128;
/// What W3C Trace Context asks to be passed on. It is copied to every event.
const MAX_TRACESTATE: usize = 512;

/// The ids of the events, in their order.
#[derive(Serialize, ToSchema)]
pub struct Recorded {
    ids: Vec<Uuid>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoParameters {}

/// Record events, all or none.
///
/// The answer comes once they are on disk. Concurrent requests share commits.
#[utoipa::path(
    post, path = "/v1/events", tag = "events",
    params(
        ("Idempotency-Key" = Option<String>, Header, description = "The `idempotency_key` of a request's only event"),
        ("traceparent" = Option<String>, Header, description = "Given to the events that have none"),
        ("tracestate" = Option<String>, Header, description = "Goes with `traceparent`"),
    ),
    request_body(content((NewEvents = "application/json"), (NewEvent = "application/jsonl"))),
    responses(
        (status = 202, description = "They are recorded", body = Recorded),
        (status = 400, description = "An event is wrong", body = Problem, content_type = MEDIA_TYPE),
        (status = 413, description = "Over 32 MiB or 100,000 events", body = Problem, content_type = MEDIA_TYPE),
        (status = 429, description = "Overloaded; see Retry-After", body = Problem, content_type = MEDIA_TYPE),
        (status = 503, description = "The database is away", body = Problem, content_type = MEDIA_TYPE),
        (status = "default", description = "Refused", body = Problem, content_type = MEDIA_TYPE),
    ),
)]
pub async fn publish(
    State(state): State<Arc<Shared>>,
    _: Query<NoParameters>,
    request: Request,
) -> Result<(StatusCode, Json<Recorded>), Problem> {
    let (head, body) = request.into_parts();
    if head.headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the body without a Content-Encoding"));
    }
    let key = idempotency_key(&head.headers)?;
    let (body, share) = state.intake.read(body).await?;
    // A task of its own keeps the share while the writer has the events, even if the client hangs up.
    let ids = tokio::spawn(record(state, body, Trace::of(&head.headers), key, share)).await??;
    Ok((StatusCode::ACCEPTED, Json(Recorded { ids })))
}

async fn record(
    state: Arc<Shared>,
    body: Vec<u8>,
    trace: Option<Trace>,
    key: Option<String>,
    mut share: Share,
) -> Result<Vec<Uuid>, Problem> {
    let (outboxes, is_small) = (state.outboxes.clone(), body.len() <= PARSED_IN_PLACE);
    let queue = move || {
        let events = parse(body, trace.as_ref(), key.as_deref(), &mut share)?;
        Ok::<_, Problem>((outbox_for(&outboxes, &events)?.record_all(events), share))
    };
    let (recorded, _share) = if is_small {
        queue()?
    } else {
        let _turn = state.intake.parsing.lock().await;
        tokio::task::spawn_blocking(queue).await??
    };
    Ok(recorded.await?)
}

/// Some clients put it in quotes, as a structured field, and some don't.
fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, Problem> {
    let mut values = headers.get_all("idempotency-key").iter().map(|value| str::from_utf8(value.as_bytes()));
    match (values.next(), values.next()) {
        (None, _) => Ok(None),
        (Some(Ok(key)), None) => Ok(Some(serde_json::from_str(key).unwrap_or_else(|_| key.into()))),
        _ => Err(Problem::invalid("Idempotency-Key must be given once, in UTF-8. Nothing was recorded")),
    }
}

/// With sources, the first event's tenant says which. That outbox refuses the events of another.
fn outbox_for(outboxes: &Outboxes, events: &[Event]) -> Result<Outbox, Problem> {
    let tenant = events.first().and_then(|event| event.tenant.as_deref());
    outboxes.of(tenant).ok_or_else(|| {
        Problem::invalid("event 1: \"tenant\" must be the name of one of this relay's sources. Nothing was recorded")
            .of_event(0)
    })
}

fn parse(body: Vec<u8>, trace: Option<&Trace>, key: Option<&str>, share: &mut Share) -> Result<Vec<Event>, Problem> {
    if body.trim_ascii().is_empty() {
        return Err(Problem::invalid(r#"the body is empty; send an event, such as {"type": "ticket.created"}"#));
    }
    let mut records = input::Records::in_memory(body).map_err(|failure| Problem::invalid(failure.message))?;
    let mut events = Vec::new();
    while let Some(event) = records.next(|record| Ok(Event::from_json_with_key(record, key)?)).transpose() {
        let mut event = event.map_err(|failure| {
            let failure = failure.at(format_args!("event {}, line {}", events.len() + 1, records.line));
            Problem::invalid(input::nothing_recorded(failure).message).of_event(events.len())
        })?;
        if key.is_some() && !events.is_empty() {
            return Err(Problem::invalid(
                "Idempotency-Key is for a single event; give each of several its own \"idempotency_key\". Nothing was recorded",
            ));
        }
        if events.len() == MAX_EVENTS {
            return Err(Problem::too_large(format_args!("a request may have at most {MAX_EVENTS} events; split it")));
        }
        let copied = trace.map_or(0, |trace| trace.join(&mut event));
        share.grow(EVENT_BYTES + HEADER_BYTES * event.headers.len() + copied)?;
        events.push(event);
    }
    Ok(events)
}

/// The request's W3C Trace Context.
struct Trace {
    parent: String,
    state: String,
}

impl Trace {
    fn of(headers: &HeaderMap) -> Option<Self> {
        let parent = headers.get("traceparent")?.to_str().ok()?.into();
        let parts: Vec<_> = headers.get_all("tracestate").iter().filter_map(|part| part.to_str().ok()).collect();
        let state = Some(parts.join(",")).filter(|state| state.len() <= MAX_TRACESTATE);
        Some(Self { parent, state: state.unwrap_or_default() })
    }

    /// Returns the most bytes that this has added.
    fn join(&self, event: &mut Event) -> usize {
        event.join_trace(&self.parent, Some(&self.state));
        self.parent.len() + self.state.len()
    }
}
