//! Publishes each event to a RabbitMQ exchange.

mod connection;

use std::{path::Path, time::Duration};

use async_trait::async_trait;
use futures_util::future::join_all;
use lapin::{
    BasicProperties, Channel, Confirmation,
    message::BasicReturnMessage,
    options::BasicPublishOptions,
    protocol::AMQPSoftError,
    types::{AMQPValue, FieldTable, ShortString},
    uri::AMQPUri,
};

use self::connection::{Connection, is_refusal};
use super::{
    Manner, Sink,
    remote::{Endpoint, Link, broker_headers, broker_manner},
};
use crate::{
    Error, Message, Outcome, Result,
    tls::Tls,
    wire::template::{Naming, Template},
};

const NAMING: Naming = Naming {
    setting: "routing_key",
    max_bytes: 255,
    allows: |c| !c.is_control(),
    has_levels: true,
    reserved: &["amq."],
};
const NAMES: [&str; 8] = [
    "cloudEvents_specversion",
    "cloudEvents_id",
    "cloudEvents_type",
    "cloudEvents_source",
    "cloudEvents_time",
    "cloudEvents_subject",
    "cloudEvents_tenant",
    "cloudEvents_sequence",
];
const PERSISTENT: u8 = 2;
/// More than a header frame needs beside its table: three short strings and some numbers.
const FRAME_OVERHEAD: usize = 700;

/// What becomes of an event that no queue takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unroutable {
    /// It is retried for this long after connecting, while consumers may still be binding their queues. Then it is a dead letter.
    DeadAfter(Duration),
    /// It is retried.
    Retry,
    /// It counts as delivered.
    Ignore,
}

impl Default for Unroutable {
    /// Dead after a minute.
    fn default() -> Self {
        Self::DeadAfter(Duration::from_mins(1))
    }
}

/// RabbitMQ: persistent messages, each delivered once the broker has confirmed that a queue has it.
///
/// `content_type`, `message_id`, `type` and `timestamp` are set, and the event's headers pass through.
#[must_use]
pub struct Amqp {
    uri: AMQPUri,
    tls: Option<Tls>,
    exchange: ShortString,
    routing_key: Template,
    unroutable: Unroutable,
    link: Link<Connection>,
}

impl Amqp {
    /// Takes `amqp://user:password@host:port/vhost`, or `amqps://` for TLS.
    pub fn new(url: &str) -> Result<Self> {
        let endpoint = Endpoint::parse(url, &["amqp", "amqps"])?.single()?;
        let invalid = |_| Error::invalid("not a valid AMQP URL: see its virtual host and parameters");
        let mut uri: AMQPUri = endpoint.url.as_str().parse().map_err(invalid)?;
        // A URL that ends in a slash names the empty virtual host, which nobody means.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        if let Some(username) = endpoint.user {
            uri.authority.userinfo =
                lapin::uri::AMQPUserInfo { username, password: endpoint.password.unwrap_or_default() };
        }
        Ok(Self {
            uri,
            tls: Tls::for_url(endpoint.url.scheme() == "amqps")?,
            exchange: "events".into(),
            routing_key: Template::parse("{type}", &NAMING)?,
            unroutable: Unroutable::default(),
            link: Link::default(),
        })
    }

    /// The exchange, `events` by default. If it is missing it is declared, as a durable topic exchange.
    pub fn exchange(self, name: &str) -> Result<Self> {
        Ok(Self {
            exchange: ShortString::try_new(name)
                .map_err(|_| Error::invalid("an exchange's name is at most 255 bytes"))?,
            ..self
        })
    }

    /// The routing key, `{type}` by default. It may be fixed, or hold `{key}`, `{tenant}` and `{header.NAME}`.
    pub fn routing_key(self, template: &str) -> Result<Self> {
        Ok(Self { routing_key: Template::parse(template, &NAMING)?, ..self })
    }

    /// What becomes of an event that no queue takes.
    pub fn unroutable(self, unroutable: Unroutable) -> Self {
        Self { unroutable, ..self }
    }

    /// Trusts the certificates in this PEM file as issuers, in place of the system's.
    pub fn ca_file(self, path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { tls: Tls::trusting(self.tls.as_ref(), path.as_ref())?, ..self })
    }

    /// Shows this certificate to a server that asks for one. Both files are PEM, and may be the same.
    pub fn client_certificate(self, cert_file: impl AsRef<Path>, key_file: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { tls: Tls::presenting(self.tls.as_ref(), cert_file.as_ref(), key_file.as_ref())?, ..self })
    }

    /// The error is the reason why this event can never be sent.
    fn envelope(&self, message: &Message, frame_max: usize) -> Result<(ShortString, BasicProperties), String> {
        let event = message.event();
        let short = |text: &str| {
            ShortString::try_new(text).map_err(|_| "a header's name is over AMQP's limit of 255 bytes".to_owned())
        };
        let (mut headers, mut size) = (FieldTable::default(), FRAME_OVERHEAD);
        // RabbitMQ takes these two for more routing keys.
        for (name, value) in broker_headers(message, &NAMES).filter(|(name, _)| !matches!(*name, "CC" | "BCC")) {
            size += name.len() + value.len() + 6;
            headers.insert(short(name)?, AMQPValue::LongString(value.into_owned().into()));
        }
        // Headers can't be split over frames, and the broker would close the connection.
        if frame_max != 0 && size > frame_max {
            return Err(format!("the headers need about {size} bytes, and the connection's frame_max is {frame_max}"));
        }
        let properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_content_type(short(event.media_type())?)
            .with_message_id(short(&event.id.to_string())?)
            .with_type(short(&event.event_type)?)
            .with_timestamp(event.time.as_second().try_into().unwrap_or(0))
            .with_headers(headers);
        Ok((short(&self.routing_key.render(event)?)?, properties))
    }

    async fn publish(
        &self,
        channel: &Channel,
        message: &Message,
        frame_max: usize,
    ) -> Result<lapin::Result<Confirmation>, String> {
        let (routing_key, properties) = self.envelope(message, frame_max)?;
        let options = BasicPublishOptions { mandatory: self.unroutable != Unroutable::Ignore, immediate: false };
        let body = message.event().data.as_deref().unwrap_or_default();
        Ok(async { channel.basic_publish(self.exchange.clone(), routing_key, options, body, properties).await?.await }
            .await)
    }

    fn returned(&self, returned: &BasicReturnMessage, connection: &Connection) -> Outcome {
        let reason = format!(
            "no queue is bound to {:?} for the routing key {:?}",
            self.exchange.as_str(),
            returned.routing_key.as_str()
        );
        match self.unroutable {
            Unroutable::DeadAfter(grace) if connection.opened.elapsed() >= grace => Outcome::Reject(format!(
                "{reason}; bind one, narrow `types`, or set `unroutable` to \"retry\" or \"ignore\""
            )),
            _ => Outcome::NotYet(reason),
        }
    }

    async fn open(&self) -> Result<Connection, String> {
        Connection::open(self.uri.clone(), self.tls.clone(), &self.exchange).await.map_err(|error| error.to_string())
    }

    async fn publish_all(&self, batch: &[Message]) -> Result<Vec<Outcome>, String> {
        let mut connection = self.link.get(|connection| connection.inner.status().connected(), || self.open()).await?;
        let publishing = async {
            // The client hangs a returned message on whichever confirmation comes next. With the channel to itself, a batch
            // gets all of its own returns and no others, and can match them by id.
            let _turn = connection.turns.acquire().await;
            let channel = connection.channel().await?;
            let frame_max = connection.inner.configuration().frame_max() as usize;
            let answers = join_all(batch.iter().map(|message| self.publish(&channel, message, frame_max))).await;
            connection.put_back(channel);
            lapin::Result::Ok(answers)
        };
        let answers = tokio::select! {
            biased;
            () = connection.blocked() => None,
            answers = publishing => Some(answers.map_err(|error| error.to_string())?),
        };
        let Some(answers) = answers else {
            // A new connection would only be blocked too, and the old one couldn't even be closed.
            connection.went_well();
            return Err("RabbitMQ has blocked publishers, as it does when short of memory or disk".into());
        };

        let returns: Vec<_> = answers
            .iter()
            .filter_map(|answer| match answer {
                Ok(Ok(Confirmation::Ack(returned) | Confirmation::Nack(returned))) => returned.as_ref(),
                _ => None,
            })
            .collect();
        let errors = || answers.iter().flatten().filter_map(|answer| answer.as_ref().err());
        // That is how the broker refuses a message, as for its size: by closing the channel on all that were in flight.
        let refusal = errors().find(|error| is_refusal(error, AMQPSoftError::PRECONDITIONFAILED));
        let outcome = |(message, answer): (&Message, &Result<lapin::Result<Confirmation>, String>)| {
            let is_its = |returned: &&&BasicReturnMessage| {
                returned
                    .properties
                    .message_id()
                    .as_ref()
                    .is_some_and(|id| id.as_str().parse() == Ok(message.event().id))
            };
            match (answer, returns.iter().find(is_its), refusal) {
                (Err(reason), ..) => Outcome::Reject(reason.clone()),
                (_, Some(returned), _) => self.returned(returned, &connection),
                // Its return may have been lost with the confirmations that never came.
                (Ok(Ok(Confirmation::Ack(_))), ..) if returns.is_empty() || errors().next().is_none() => {
                    Outcome::Delivered
                }
                (Ok(Err(_)), _, Some(refusal)) if batch.len() == 1 => Outcome::Reject(refusal.to_string()),
                // A retry is sent alone, which shows whose fault it was.
                (_, _, Some(refusal)) => Outcome::NotYet(format!("a message of its batch was refused: {refusal}")),
                (Ok(Err(error)), ..) => Outcome::Retry(error.to_string()),
                (Ok(Ok(_)), ..) => {
                    Outcome::Retry("RabbitMQ didn't take the message; a queue may be full or unavailable".into())
                }
            }
        };
        let outcomes = batch.iter().zip(&answers).map(outcome).collect();
        if refusal.is_some() || errors().next().is_none() {
            connection.went_well();
        }
        Ok(outcomes)
    }
}

#[async_trait]
impl Sink for Amqp {
    async fn check(&self) -> Result<(), String> {
        self.open().await.map(drop)
    }

    async fn send(&self, batch: &[Message]) -> Vec<Outcome> {
        self.publish_all(batch).await.unwrap_or_else(|reason| vec![Outcome::Retry(reason); batch.len()])
    }

    fn manner(&self) -> Manner {
        broker_manner(128)
    }
}
