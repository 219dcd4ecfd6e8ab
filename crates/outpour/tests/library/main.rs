//! The library as an application sees it.

mod adopting;
mod consumers;
mod durable;
mod emit;
mod examples;
mod handlers;
mod in_memory;
mod logs;
mod repeats;
mod repeats_on_mysql;
mod traces;

use outpour::{Destination, Event, Outbox, Relay, testing::Recorder};
use tempfile::TempDir;
use testkit::{Mysql, Postgres};

/// A database of one test's own.
enum Place {
    Sqlite(TempDir),
    Postgres(Postgres),
    Mysql(Mysql),
}

impl Place {
    async fn sqlite() -> Self {
        Self::Sqlite(tempfile::tempdir().unwrap())
    }

    async fn postgres() -> Self {
        Self::Postgres(Postgres::fresh().await)
    }

    async fn mysql() -> Self {
        Self::Mysql(Mysql::fresh().await)
    }

    fn address(&self) -> String {
        match self {
            Self::Sqlite(directory) => format!("sqlite:{}", directory.path().join("app.db").display()),
            Self::Postgres(postgres) => postgres.url(),
            Self::Mysql(mysql) => mysql.url(),
        }
    }

    /// For the application's drivers, which are built without TLS here.
    fn plain_address(&self) -> String {
        match self {
            Self::Sqlite(_) => self.address(),
            Self::Mysql(Mysql { port, name }) => format!("mysql://admin@127.0.0.1:{port}/{name}?ssl-mode=disabled"),
            Self::Postgres(Postgres { port, name }) => {
                format!("postgres://postgres@127.0.0.1:{port}/{name}?sslmode=disable")
            }
        }
    }

    async fn outbox(&self) -> Outbox {
        Outbox::connect(&self.address()).await.unwrap()
    }
}

async fn relay(outbox: &Outbox, sink: &Recorder) -> Relay {
    outbox.relay().destination(Destination::new("d", sink.clone())).start().await.unwrap()
}

fn numbered(number: usize) -> Event {
    Event::new("test").key("k").data(number.to_string())
}

fn numbers(events: &[Event]) -> Vec<usize> {
    events.iter().map(|event| event.parse().unwrap()).collect()
}
