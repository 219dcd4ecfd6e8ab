//! A transactional outbox. You record an event in the transaction that caused it, and a relay delivers it at least once, in
//! order for each key, with retries and dead letters that can be replayed. The relay runs inside your process, or as the
//! `outpour` binary.
//!
//! # Which way to publish
//!
//! | the event is | use | if the process dies |
//! |---|---|---|
//! | part of one write | [`Outbox::emit`]: it rides that write's transaction | it is delivered exactly if the write committed |
//! | an announcement that belongs to no write | [`Outbox::publish`], or [`Outbox::deferred`] after a chain of transactions | it is safe once the call has returned |
//! | activity that must never slow a request | the [`Publisher`] | what is still queued is lost |
//!
//! ```no_run
//! # #[cfg(all(feature = "http", feature = "sqlx-postgres"))]
//! # async fn example(pool: sqlx::PgPool, ticket: serde_json::Value) -> Result<(), Box<dyn std::error::Error>> {
//! use outpour::{Destination, Event, Outbox, sink::Http};
//!
//! let outbox = Outbox::connect("postgres://app@localhost/app").await?;
//! let billing = Destination::new("billing", Http::new("https://billing.example.com/hooks")?).types(["ticket.*"]);
//! let relay = outbox.relay().destination(billing).start().await?;
//!
//! let mut tx = pool.begin().await?;
//! sqlx::query("insert into tickets (id) values (101)").execute(&mut *tx).await?;
//! outbox.emit(&mut tx, Event::new("ticket.created").key(101).json(&ticket)?).await?;
//! tx.commit().await?;
//!
//! relay.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! A destination can also be [a function](Destination::handler) or [your own sink](sink::Sink). [`Outbox::in_memory`] needs no
//! database, and [`testing`] helps to test what you publish. [`consume`] is for the receiving end, and [`admin`] does what
//! the `outpour` commands do.
//!
//! # Features
//!
//! | feature | gives |
//! |---|---|
//! | `postgres` (default), `mysql`, `sqlite` | an outbox in that database |
//! | `http` (default), `stdout`, `amqp`, `kafka`, `nats`, `redis` | that sink |
//! | `sqlx-postgres`, `sqlx-mysql`, `sqlx-sqlite`, `tokio-postgres`, `rusqlite`, `diesel-async`, `sea-orm` | `emit` with that driver |
//! | `openapi` | `utoipa` schemas for what [`admin`] returns |
//! | `opentelemetry` | events take `traceparent` from the current span |

#![warn(missing_docs)]

// These come first since rustdoc lists a type's methods in the order of their modules.
#[cfg(feature = "sql")]
mod database;
mod destination;
mod outbox;
mod produce;

pub mod admin;
#[cfg(feature = "sql")]
pub mod capture;
mod clock;
pub mod consume;
mod dead_letter;
mod engine;
mod error;
mod event;
mod message;
mod options;
mod persist;
mod relay;
pub mod sink;
mod store;
pub mod testing;
#[cfg(feature = "tls")]
mod tls;
mod wire;

#[doc(no_inline)]
pub use async_trait::async_trait;
#[cfg(feature = "sql")]
pub use database::{Access, Database, Migrated};
pub use dead_letter::{DeadLetter, DeadLetterWindow};
pub use destination::{Destination, OnDead, Start};
pub use engine::Retry;
pub use error::{Error, ErrorKind, Result};
pub use event::Event;
pub use message::{Message, Outcome};
pub use options::Options;
pub use outbox::{Outbox, Recording};
#[cfg(feature = "sql")]
pub use produce::emit::Transaction;
pub use produce::{Deferred, Fate, PublishError, Publisher, Receipt, Stats};
#[cfg(feature = "sql")]
pub use relay::Source;
pub use relay::{Left, Outboxes, Relay, RelayBuilder};
#[doc(no_inline)]
pub use {jiff::Timestamp, uuid::Uuid};
