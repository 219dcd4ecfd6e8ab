//! Keeps a replica of the tickets. The inbox makes duplicates harmless, and what can't be read goes to a dead-letter queue.

use std::time::Duration;

use futures_util::TryStreamExt;
use lapin::{
    Channel, Connection, ConnectionProperties, ExchangeKind,
    message::Delivery,
    options::{BasicRejectOptions, ExchangeDeclareOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use outpour::{Outbox, Uuid, consume::Version};
use sqlx::PgPool;

use crate::{
    EXCHANGE, Error,
    ticket::{Change, TicketEvent},
};

pub const QUEUE: &str = "tickets.replica";
pub const DEAD_LETTERS: &str = "tickets.replica.dead";

pub struct Consumer {
    pool: PgPool,
    /// Only for its inbox.
    outbox: Outbox,
    broker: String,
}

impl Consumer {
    pub async fn new(database: &str, broker: &str) -> Result<Self, Error> {
        let (pool, outbox) = (PgPool::connect(database).await?, Outbox::connect(database).await?);
        sqlx::query("create table if not exists replica (id bigint primary key, ticket jsonb not null)")
            .execute(&pool)
            .await?;
        Ok(Self { pool, outbox, broker: broker.into() })
    }

    /// Runs for ever. After any failure it connects again, and RabbitMQ sends again what wasn't acknowledged.
    pub async fn run(self) {
        loop {
            if let Err(error) = self.consume().await {
                tracing::warn!("can't consume, and will keep trying: {error}");
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn consume(&self) -> Result<(), Error> {
        let connection = Connection::connect(&self.broker, ConnectionProperties::default()).await?;
        let channel = connection.create_channel().await?;
        declare(&channel).await?;
        channel.basic_qos(100, Default::default()).await?;
        let mut deliveries =
            channel.basic_consume(QUEUE.into(), "".into(), Default::default(), FieldTable::default()).await?;
        while let Some(delivery) = deliveries.try_next().await? {
            match read(&delivery) {
                Ok((id, event)) => {
                    self.apply(id, &event, &delivery).await?;
                    delivery.ack(Default::default()).await?;
                }
                Err(error) => {
                    tracing::error!("rejecting a message: {error}");
                    delivery.reject(BasicRejectOptions { requeue: false }).await?;
                }
            }
        }
        Ok(())
    }

    async fn apply(&self, id: Uuid, event: &TicketEvent, delivery: &Delivery) -> Result<(), Error> {
        let attribute = |name| {
            let value = delivery.properties.headers().as_ref()?.inner().get(&*format!("cloudEvents_{name}"))?;
            str::from_utf8(value.as_long_string()?.as_bytes()).ok()
        };
        let version = Version {
            source: attribute("source"),
            tenant: None,
            key: attribute("subject"),
            sequence: attribute("sequence"),
        };
        let (inbox, mut tx) = (self.outbox.inbox("replica"), self.pool.begin().await?);
        // The first stops duplicates. The second stops a replayed dead letter from undoing later changes.
        if inbox.first_time(&mut tx, id).await? && inbox.is_newer(&mut tx, version).await? {
            let write = match event.event_type {
                Change::Deleted => "delete from replica where id = $1",
                _ => {
                    "insert into replica values ($1, $2::jsonb) on conflict (id) do update set ticket = excluded.ticket"
                }
            };
            sqlx::query(write)
                .bind(event.ticket_id)
                .bind(serde_json::to_string(&event.ticket)?)
                .execute(&mut *tx)
                .await?;
        }
        Ok(tx.commit().await?)
    }
}

fn read(delivery: &Delivery) -> Result<(Uuid, TicketEvent), Error> {
    let id = delivery.properties.message_id().as_ref().ok_or("it has no message_id")?.as_str().parse()?;
    let event: TicketEvent = serde_json::from_slice(&delivery.data)?;
    let ticket = &event.ticket;
    // PostgreSQL would refuse it on every try.
    if [&ticket.title, &ticket.requester_email].into_iter().chain(&ticket.assigned_to).any(|text| text.contains('\0')) {
        return Err("it has a NUL character".into());
    }
    Ok((id, event))
}

async fn declare(channel: &Channel) -> lapin::Result<()> {
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    channel.exchange_declare(EXCHANGE.into(), ExchangeKind::Topic, durable, FieldTable::default()).await?;
    let (durable, mut rejected_go) =
        (QueueDeclareOptions { durable: true, ..Default::default() }, FieldTable::default());
    rejected_go.insert("x-dead-letter-exchange".into(), AMQPValue::LongString("".into()));
    rejected_go.insert("x-dead-letter-routing-key".into(), AMQPValue::LongString(DEAD_LETTERS.into()));
    channel.queue_declare(DEAD_LETTERS.into(), durable, FieldTable::default()).await?;
    channel.queue_declare(QUEUE.into(), durable, rejected_go).await?;
    channel.queue_bind(QUEUE.into(), EXCHANGE.into(), "#".into(), Default::default(), FieldTable::default()).await
}
