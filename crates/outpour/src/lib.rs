//! A transactional outbox. An application records an event in the transaction that caused it, and a relay delivers it
//! at least once, in order for each key, with retries and dead letters that can be replayed.
//!
//! ```no_run
//! # #[cfg(feature = "http")]
//! # async fn example() -> outpour::Result<()> {
//! use outpour::{Destination, Event, Outbox, sink::Http};
//!
//! let outbox = Outbox::connect("postgres://app@localhost/app").await?;
//! let billing = Destination::new("billing", Http::new("https://billing.example.com/hooks")?).types(["ticket.*"]);
//! let relay = outbox.relay().destination(billing).start().await?;
//!
//! outbox.record([Event::new("ticket.created").key(101).data(r#"{"ticketId": 101}"#)]).await?;
//!
//! relay.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! The features `postgres` and `http` are on by default; `sqlite` and `stdout` are not.

#![warn(missing_docs)]

pub mod admin;
mod clock;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod database;
mod destination;
mod engine;
mod error;
mod event;
mod message;
mod outbox;
mod relay;
pub mod sink;
mod store;
#[cfg(feature = "tls")]
mod tls;
mod wire;

pub use async_trait::async_trait;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use database::{Access, Database, Migrated};
pub use destination::{Destination, Start};
pub use engine::Retry;
pub use error::{Error, ErrorKind, Result};
pub use event::Event;
pub use message::{Message, Outcome};
pub use outbox::{Outbox, Recording};
pub use relay::{Relay, RelayBuilder};
