//! Appends each event to a Redis stream.

use std::{collections::HashMap, path::Path, sync::Arc};

use async_trait::async_trait;
use redis::{AsyncConnectionConfig, Cmd, RedisConnectionInfo, Value, aio::MultiplexedConnection};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::{either::Either, task::AbortOnDropHandle};

use super::{
    Manner, Sink,
    remote::{Endpoint, Link, broker_manner},
};
use crate::{
    Error, Message, Outcome, Result,
    error::with_causes,
    tls::Tls,
    wire::{
        attributes::attribute_values,
        template::{Naming, Template},
    },
};

const NAMING: Naming =
    Naming { setting: "stream", max_bytes: 2048, allows: |c| !c.is_control(), has_levels: false, reserved: &[] };
const FIELDS: [&str; 8] = ["specversion", "id", "type", "source", "time", "key", "tenant", "sequence"];

/// Redis Streams: one `XADD` for each event, pipelined.
///
/// An entry has the fields `id`, `type`, `time`, `source`, `sequence`, `specversion` and `content_type` and, where the event has
/// them, `key`, `tenant`, `data`, `headers` (as JSON) and `replay`. It is as durable as the server's settings make it.
#[must_use]
pub struct Redis {
    address: (String, u16),
    login: RedisConnectionInfo,
    tls: Option<Tls>,
    stream: Template,
    max_length: Option<u64>,
    link: Link<Connection>,
}

struct Connection {
    commands: MultiplexedConnection,
    driver: AbortOnDropHandle<()>,
    /// Redis hangs up on anything larger, without always saying why.
    max_bytes: usize,
}

impl Redis {
    /// Takes `redis://[user]:password@host:port/database`, or `rediss://` for TLS.
    pub fn new(url: &str) -> Result<Self> {
        let endpoint = Endpoint::parse(url, &["redis", "rediss"])?.single()?;
        if endpoint.url.query().is_some() || (endpoint.user.is_some() && endpoint.password.is_none()) {
            return Err(Error::invalid(
                "a Redis URL is redis://user:password@host:port/database, with no parameters; the user may be empty",
            ));
        }
        let database = match endpoint.url.path().trim_matches('/') {
            "" => 0,
            number => number.parse().map_err(|_| Error::invalid("a Redis URL's path must be a database's number"))?,
        };
        let login = endpoint
            .user
            .iter()
            .fold(RedisConnectionInfo::default().set_db(database), RedisConnectionInfo::set_username);
        Ok(Self {
            address: (endpoint.host().into(), endpoint.url.port().unwrap_or(6379)),
            login: endpoint.password.iter().fold(login, RedisConnectionInfo::set_password),
            tls: Tls::for_url(endpoint.url.scheme() == "rediss")?,
            stream: Template::parse("events", &NAMING)?,
            max_length: None,
            link: Link::default(),
        })
    }

    /// The stream's name, `events` by default. It may hold `{type}`, `{key}`, `{tenant}` and `{header.NAME}`.
    pub fn stream(self, template: &str) -> Result<Self> {
        Ok(Self { stream: Template::parse(template, &NAMING)?, ..self })
    }

    /// Trims each stream to about this many entries, whether or not they have been read.
    pub fn max_length(self, entries: u64) -> Result<Self> {
        if entries == 0 || i64::try_from(entries).is_err() {
            return Err(Error::invalid("max_length must be 1 or more"));
        }
        Ok(Self { max_length: Some(entries), ..self })
    }

    /// Trusts the certificates in this PEM file as issuers, in place of the system's.
    pub fn ca_file(self, path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { tls: Tls::trusting(self.tls.as_ref(), path.as_ref())?, ..self })
    }

    /// Shows this certificate to a server that asks for one. Both files are PEM, and may be the same.
    pub fn client_certificate(self, cert_file: impl AsRef<Path>, key_file: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { tls: Tls::presenting(self.tls.as_ref(), cert_file.as_ref(), key_file.as_ref())?, ..self })
    }

    async fn connect(&self) -> Result<Connection, Box<dyn std::error::Error + Send + Sync>> {
        let tcp = TcpStream::connect(&self.address).await?;
        tcp.set_nodelay(true)?;
        let stream = match &self.tls {
            Some(Tls(config)) => Either::Left(
                TlsConnector::from(Arc::clone(config)).connect(self.address.0.clone().try_into()?, tcp).await?,
            ),
            None => Either::Right(tcp),
        };
        // Time-outs are the relay's.
        let config = AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
        let (mut commands, driver) = MultiplexedConnection::new_with_config(&self.login, stream, config).await?;
        let driver = AbortOnDropHandle::new(tokio::spawn(driver));
        // Asking may be forbidden.
        let limit = redis::cmd("CONFIG")
            .arg("GET")
            .arg("proto-max-bulk-len")
            .query_async::<HashMap<String, usize>>(&mut commands)
            .await;
        if limit.as_ref().is_err_and(|error| error.code() == Some("NOAUTH")) {
            return Err("Redis wants a password; write the URL as redis://:password@host".into());
        }
        let max_bytes = limit.ok().and_then(|limit| limit.into_values().next()).unwrap_or(usize::MAX);
        Ok(Connection { commands, driver, max_bytes })
    }

    fn command(&self, message: &Message, max_bytes: usize) -> Result<Cmd, String> {
        let event = message.event();
        if let Some(data) = event.data.as_ref().filter(|data| data.len() > max_bytes) {
            return Err(format!("the data is {} bytes, and Redis's proto-max-bulk-len is {max_bytes}", data.len()));
        }
        let mut command = Cmd::with_capacity(32, event.size() + 400);
        command
            .arg("XADD")
            .arg(self.stream.render(event)?)
            .arg(self.max_length.map(|entries| ("MAXLEN", "~", entries)))
            .arg("*");
        for (field, value) in FIELDS.iter().zip(attribute_values(message)) {
            command.arg(value.as_deref().map(|value| (field, value)));
        }
        command.arg(("content_type", event.media_type())).arg(event.headers_json().map(|json| ("headers", json)));
        command.arg((message.replay() > 0).then(|| ("replay", message.replay())));
        if let Some(data) = &event.data {
            command.arg("data").arg(&data[..]);
        }
        Ok(command)
    }

    async fn append(&self, batch: &[Message]) -> Result<Vec<Outcome>, String> {
        let connect = || async { self.connect().await.map_err(|error| with_causes(&*error)) };
        let mut connection = self.link.get(|connection| !connection.driver.is_finished(), connect).await?;
        let mut pipeline = redis::Pipeline::with_capacity(batch.len());
        let mut add =
            |message| self.command(message, connection.max_bytes).map(|command| _ = pipeline.add_command(command));
        let added: Vec<_> = batch.iter().map(&mut add).collect();
        let mut replies = Vec::new();
        if !pipeline.is_empty() {
            let mut commands = connection.commands.clone();
            replies =
                commands.send_packed_commands(&pipeline, 0, pipeline.len()).await.map_err(|error| error.to_string())?;
        }
        // After a failover this server is a replica, and the same name may lead to the new primary.
        if !replies.iter().any(|reply| matches!(reply, Value::ServerError(error) if error.code() == "READONLY")) {
            connection.went_well();
        }
        let mut replies = replies.into_iter();
        let outcome = |added: Result<(), String>| match added.map(|()| replies.next()) {
            Err(reason) => Outcome::Reject(reason),
            Ok(Some(Value::BulkString(_) | Value::SimpleString(_))) => Outcome::Delivered,
            // From a server that wouldn't say its limit.
            Ok(Some(Value::ServerError(error)))
                if error.details().is_some_and(|why| why.contains("invalid bulk length")) =>
            {
                Outcome::Reject("the data has more bytes than Redis's proto-max-bulk-len".into())
            }
            Ok(Some(Value::ServerError(error))) => {
                Outcome::Retry(format!("{} {}", error.code(), error.details().unwrap_or_default()))
            }
            Ok(_) => Outcome::Retry("Redis gave no id for the entry".into()),
        };
        Ok(added.into_iter().map(outcome).collect())
    }
}

#[async_trait]
impl Sink for Redis {
    async fn check(&self) -> Result<(), String> {
        self.connect().await.map(drop).map_err(|error| with_causes(&*error))
    }

    async fn send(&self, batch: &[Message]) -> Vec<Outcome> {
        self.append(batch).await.unwrap_or_else(|reason| vec![Outcome::Retry(reason); batch.len()])
    }

    fn manner(&self) -> Manner {
        broker_manner(256)
    }
}
