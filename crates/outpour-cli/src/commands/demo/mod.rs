//! `outpour demo`: a small shop, a flaky receiver and the dashboard, on a throw-away database.

mod receiver;
mod shop;

use std::{fmt::Display, net::Ipv4Addr, time::Duration};

use outpour::{Destination, Outbox, Retry, sink::Http};
use tokio::net::TcpListener;

use super::signals::Signals;
use crate::{
    Failure, output,
    server::{Server, Tokens},
};

/// One past the relay's, so that the demo never takes its port, nor the events that are meant for it.
const USUAL_PORT: u16 = 7312;

#[derive(clap::Args)]
pub struct Demo {
    /// The dashboard's port on 127.0.0.1 [default: 7312, or else a free one]
    #[arg(long)]
    port: Option<u16>,
}

pub async fn demo(args: &Demo) -> Result<(), Failure> {
    // A hang-up counts too, so that closing the terminal leaves nothing behind.
    let mut signals = Signals::listen(true)?;
    let listener = match (listen(args.port.unwrap_or(USUAL_PORT)).await, args.port) {
        (Err(_), None) => listen(0).await?,
        (listener, _) => listener?,
    };
    let address = listener.local_addr().map_err(cant("listen"))?;
    let server = Server::new(listener, Tokens { admin: None, publish: None })?;

    let directory = tempfile::Builder::new().prefix("outpour-demo-").tempdir().map_err(cant("make a database"))?;
    let database = directory.path().join("shop.db").display().to_string();
    let outbox = Outbox::connect(&database).await?;

    let hooks = listen(0).await?;
    let base = format!("http://{}", hooks.local_addr().map_err(cant("listen"))?);
    tokio::spawn(receiver::serve(hooks));
    let to = |name| Http::new(&format!("{base}/{name}")).map(|http| Destination::new(name, http));
    let relay = (outbox.relay().retention(Duration::from_hours(1)))
        .destination(to("analytics")?)
        .destination(to("billing")?.types(["order.paid"]))
        .destination(to("warehouse")?.types(["order.*"]).retry(Retry::default().max(Duration::from_secs(30))))
        .start()
        .await?;
    let server = server.start(relay.outboxes());

    let running = async {
        output::print(format_args!(
            "The dashboard is at http://{address}\n\n\
             A shop is taking orders. Analytics accepts everything, the warehouse is flaky, and billing rejects\n\
             some payments until you replay them. Try to find out what became of order {}.\n\n\
             Other commands can look too: outpour status --database {database}\n\
             Ctrl-C ends the demo and removes that database.\n",
            shop::TROUBLED_ORDER
        ))?;
        Ok(shop::trade(&outbox).await?)
    };
    let result = tokio::select! {
        result = running => result,
        _ = signals.next() => Ok(()),
    };
    tokio::join!(server.stop(), relay.shutdown());
    drop(outbox);
    directory.close().map_err(cant(format!("remove {database}"))).and(result)
}

async fn listen(port: u16) -> Result<TcpListener, Failure> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .map_err(|error| Failure::failed(format!("can't listen on 127.0.0.1:{port}: {error}; choose another --port")))
}

fn cant(what: impl Display) -> impl FnOnce(std::io::Error) -> Failure {
    move |error| Failure::failed(format!("the demo can't {what}: {error}"))
}
