//! Sends activity to a webhook without ever slowing a request, and with no database.
//!
//!     cargo run --example activity -- http://localhost:8080/events

use outpour::{Destination, Outbox, sink::Http};
use serde_json::json;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let url = std::env::args().nth(1).ok_or("usage: activity URL")?;

    let outbox = Outbox::in_memory();
    let relay = outbox.relay().destination(Destination::new("activity", Http::new(&url)?)).start().await?;

    let publisher = outbox.publisher();
    publisher.activity("page.viewed", "user-7", json!({"path": "/pricing"}))?;
    publisher.audit("login", "user-7", "account-3")?;

    let lost = relay.shutdown().await.total() + outbox.dead_letters().total_recorded().await?;
    if lost > 0 { Err(format!("{lost} of 2 events were not delivered").into()) } else { Ok(()) }
}
