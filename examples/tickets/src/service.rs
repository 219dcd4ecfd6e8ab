//! The HTTP service. Each change and its event commit together, so a broker that is away costs no request and no event.

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    routing::{post, put},
};
use outpour::{Destination, Event, Outbox, Relay, sink::Amqp};
use serde_json::{Value, json};
use sqlx::PgPool;

use crate::{
    EXCHANGE, Error,
    ticket::{Change, Ticket, TicketEvent},
};

#[derive(Clone)]
struct Service {
    pool: PgPool,
    outbox: Outbox,
}

type Answer = Result<(StatusCode, Json<Value>), StatusCode>;

/// Without a `routing_key`, messages go by their type: `ticket.created`, `ticket.updated` or `ticket.deleted`.
pub async fn start(database: &str, broker: &str, routing_key: Option<&str>) -> Result<(Router, Relay), Error> {
    let (pool, outbox) = (PgPool::connect(database).await?, Outbox::connect(database).await?);
    let table = "create table if not exists tickets (id bigint generated always as identity primary key, ticket jsonb not null)";
    sqlx::query(table).execute(&pool).await?;

    let rabbit = Amqp::new(broker)?.exchange(EXCHANGE)?.routing_key(routing_key.unwrap_or("{type}"))?;
    let relay = outbox.relay().destination(Destination::new("rabbit", rabbit)).start().await?;
    let routes = Router::new().route("/tickets", post(create)).route("/tickets/{id}", put(update).delete(delete));
    Ok((routes.with_state(Service { pool, outbox }), relay))
}

async fn create(State(service): State<Service>, Json(ticket): Json<Ticket>) -> Answer {
    answer(service.apply(Change::Created, None, Some(ticket)).await, StatusCode::CREATED)
}

async fn update(State(service): State<Service>, Path(id): Path<i64>, Json(ticket): Json<Ticket>) -> Answer {
    answer(service.apply(Change::Updated, Some(id), Some(ticket)).await, StatusCode::OK)
}

async fn delete(State(service): State<Service>, Path(id): Path<i64>) -> Answer {
    answer(service.apply(Change::Deleted, Some(id), None).await, StatusCode::OK)
}

fn answer(result: Result<Option<i64>, Error>, success: StatusCode) -> Answer {
    let id = result
        .inspect_err(|error| tracing::error!("can't change a ticket: {error}"))
        .or(Err(StatusCode::INTERNAL_SERVER_ERROR))?;
    Ok((success, Json(json!({"ticketId": id.ok_or(StatusCode::NOT_FOUND)?}))))
}

impl Service {
    /// Returns the ticket's id, if there is such a ticket.
    async fn apply(&self, change: Change, id: Option<i64>, ticket: Option<Ticket>) -> Result<Option<i64>, Error> {
        let (event_type, write) = match change {
            Change::Created => {
                ("ticket.created", "insert into tickets (ticket) values ($2::jsonb) returning id, ticket::text")
            }
            Change::Updated => {
                ("ticket.updated", "update tickets set ticket = $2::jsonb where id = $1 returning id, ticket::text")
            }
            Change::Deleted => ("ticket.deleted", "delete from tickets where id = $1 returning id, ticket::text"),
        };
        let mut tx = self.pool.begin().await?;
        // The row first: its lock puts this ticket's events in order.
        let row = sqlx::query_as(write).bind(id).bind(serde_json::to_string(&ticket)?).fetch_optional(&mut *tx).await?;
        let Some((ticket_id, stored)): Option<(i64, String)> = row else { return Ok(None) };

        let event = Event::new(event_type).key(ticket_id).header("__TypeId__", "TicketEvent");
        let timestamp = event.time.strftime("%Y-%m-%dT%H:%M:%S%.6f").to_string();
        let body = TicketEvent { event_type: change, ticket_id, ticket: serde_json::from_str(&stored)?, timestamp };
        self.outbox.emit(&mut tx, event.json(&body)?).await?;
        tx.commit().await?;
        Ok(Some(ticket_id))
    }
}
