//! The snippets of docs/library.md, as one program. It makes the table `tickets`.
//!
//!     cargo run --example tour --features sqlx-postgres -- postgres://app@localhost/scratch http://localhost:8080/hooks

use std::time::Duration;

use outpour::{
    Destination, Event, Outbox, Timestamp,
    sink::{HandlerError, Http},
    testing,
};
use serde_json::json;
use sqlx::PgPool;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [_, database_url, billing_url] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: tour POSTGRES_URL WEBHOOK_URL".into());
    };
    let pool = PgPool::connect(database_url).await?;
    sqlx::query("create table tickets (id bigint primary key)").execute(&pool).await?;
    emit(&pool, database_url, billing_url).await?;

    let outbox = Outbox::connect(database_url).await?;
    schedule(&outbox, &pool).await?;
    publish_and_handle(&outbox).await
}

async fn emit(pool: &PgPool, database_url: &str, billing_url: &str) -> Result<()> {
    let ticket = json!({"ticketId": 101});

    let outbox = Outbox::connect(database_url).await?;
    let billing = Destination::new("billing", Http::new(billing_url)?).types(["ticket.*"]);
    let relay = outbox.relay().destination(billing).start().await?;

    let mut tx = pool.begin().await?;
    sqlx::query("insert into tickets (id) values (101)").execute(&mut *tx).await?;
    outbox.emit(&mut tx, Event::new("ticket.created").key(101).json(&ticket)?).await?;
    tx.commit().await?;

    // A service would keep running; this one ends as soon as the event is delivered.
    testing::until_idle(&outbox).await?;
    let left = relay.shutdown().await;
    println!("lost {}", left.total());
    Ok(outbox.forget("billing").await?)
}

async fn schedule(outbox: &Outbox, pool: &PgPool) -> Result<()> {
    let (due, mut tx) = (Timestamp::now() + Duration::from_hours(72), pool.begin().await?);
    let reminder = Event::new("ticket.overdue").key(101).deliver_at(due).idempotency_key("overdue-101");
    let id = outbox.emit(&mut tx, reminder).await?;
    tx.commit().await?;

    let is_cancelled = outbox.cancel(id).await?;
    println!("cancelled: {is_cancelled}");
    Ok(())
}

async fn publish_and_handle(outbox: &Outbox) -> Result<()> {
    let mailer = Destination::handler("mailer", async |message| {
        let address: String = message.event().parse().map_err(HandlerError::reject)?;
        send_welcome(&address).await?;
        Ok(())
    });
    let relay = outbox.relay().destination(mailer.types(["user.*"])).start().await?;

    let event = Event::new("user.joined").json(&"a@example.com")?;
    let publisher = outbox.publisher();
    publisher.publish(event)?;
    publisher.activity("page.viewed", "user-7", json!({"path": "/pricing"}))?;
    publisher.audit("login", "user-7", "account-3")?;

    testing::until_idle(outbox).await?;
    relay.shutdown().await;
    Ok(())
}

async fn send_welcome(address: &str) -> std::io::Result<()> {
    println!("welcome, {address}");
    Ok(())
}
