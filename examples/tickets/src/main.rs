//! `tickets serve` and `tickets consume`. See the README beside this crate.

use std::env;

use tickets::{Error, consumer::Consumer, service};

#[tokio::main]
async fn main() -> Result<(), Error> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let setting = |name| env::var(name).map_err(|_| format!("set {name}"));
    let (database, broker) = (setting("DATABASE_URL")?, setting("AMQP_URL")?);
    match env::args().nth(1).as_deref() {
        Some("serve") => {
            let (routes, relay) = service::start(&database, &broker, env::var("ROUTING_KEY").ok().as_deref()).await?;
            let listener = tokio::net::TcpListener::bind(setting("LISTEN").unwrap_or("127.0.0.1:8080".into())).await?;
            axum::serve(listener, routes).with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await }).await?;
            relay.shutdown().await;
        }
        Some("consume") => Consumer::new(&database, &broker).await?.run().await,
        _ => return Err("usage: tickets serve|consume".into()),
    }
    Ok(())
}
