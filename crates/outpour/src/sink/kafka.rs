//! Produces each event to a Kafka topic.

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use async_trait::async_trait;
use rdkafka::{
    ClientConfig, ClientContext,
    config::RDKafkaLogLevel,
    error::{KafkaError, RDKafkaErrorCode as Code},
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord, Producer},
};

use super::{
    Manner, Sink,
    remote::{Endpoint, Link, broker_headers, broker_manner},
};
use crate::{
    Error, Message, Outcome, Result,
    tls::{self, Trust},
    wire::template::{Naming, Template},
};

const NAMING: Naming = Naming {
    setting: "topic",
    max_bytes: 249,
    allows: |c| c.is_ascii_alphanumeric() || "._-".contains(c),
    has_levels: false,
    reserved: &["_"],
};
const NAMES: [&str; 8] =
    ["ce_specversion", "ce_id", "ce_type", "ce_source", "ce_time", "ce_subject", "ce_tenant", "ce_sequence"];

const DEFAULTS: [(&str, &str); 8] = [
    ("client.id", "outpour"),
    ("acks", "all"),
    ("enable.idempotence", "true"),
    // Keys land in the same partitions as Java's.
    ("partitioner", "murmur2_random"),
    // Each key waits for its last event's acknowledgement, so lingering would only slow it.
    ("linger.ms", "0"),
    // The broker's limit is to decide, not the client's.
    ("message.max.bytes", "20000000"),
    // Before the relay's own time-out, so that the reason can say what is wrong.
    ("message.timeout.ms", "15000"),
    ("reconnect.backoff.max.ms", "1000"),
];
/// With these an event could count as delivered that the brokers don't have.
const FIXED: [&str; 5] =
    ["acks", "request.required.acks", "enable.idempotence", "transactional.id", "delivery.report.only.error"];

/// Kafka: the event's key is the record's, and an event without data is a tombstone. All replicas must acknowledge.
#[must_use]
pub struct Kafka {
    config: ClientConfig,
    topic: Template,
    link: Link<Client>,
    /// Sends records one to a request.
    lone_link: Link<Client>,
    trouble: Trouble,
}

/// Dropping a producer waits for its threads, so that is done on another.
struct Client(Option<FutureProducer<Trouble>>);

impl Client {
    fn producer(&self) -> &FutureProducer<Trouble> {
        self.0.as_ref().expect("only taken when it is dropped")
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let producer = self.0.take();
        std::thread::spawn(move || drop(producer));
    }
}

/// The client's latest complaint. A record's own error is only ever "timed out".
#[derive(Clone, Default)]
struct Trouble(Arc<Mutex<String>>);

impl Trouble {
    fn latest(&self) -> std::sync::MutexGuard<'_, String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for Trouble {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(Code::AllBrokersDown) {
            *self.latest() = reason.into();
        }
    }
}

impl Kafka {
    /// Takes `kafka://host:port`, or `kafkas://` for TLS. Hosts may be a list, with commas. `user:password@` logs in with SASL:
    /// `PLAIN`, unless the property `sasl.mechanism` says `SCRAM-SHA-256` or `SCRAM-SHA-512`.
    pub fn new(url: &str) -> Result<Self> {
        let Endpoint { url, hosts, user, password } = Endpoint::parse(url, &["kafka", "kafkas"])?;
        if !matches!(url.path(), "" | "/") || url.query().is_some() {
            return Err(Error::invalid("a Kafka URL has only hosts; set the topic and properties apart from it"));
        }
        let mut config: ClientConfig = DEFAULTS.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let transport = if url.scheme() == "kafkas" { "ssl" } else { "plaintext" };
        config.set("bootstrap.servers", hosts.join(",")).set("security.protocol", transport);
        if let Some(user) = user {
            config.set("security.protocol", format!("sasl_{transport}")).set("sasl.mechanisms", "PLAIN");
            config.set("sasl.username", user).set("sasl.password", password.unwrap_or_default());
        }
        let (link, lone_link, trouble) = Default::default();
        Ok(Self { config, topic: Template::parse("events", &NAMING)?, link, lone_link, trouble })
    }

    /// The topic, `events` by default. It may hold `{type}`, `{key}`, `{tenant}` and `{header.NAME}`.
    pub fn topic(self, template: &str) -> Result<Self> {
        Ok(Self { topic: Template::parse(template, &NAMING)?, ..self })
    }

    /// Sets one of librdkafka's properties, other than those that would weaken an acknowledgement.
    pub fn property(mut self, name: &str, value: &str) -> Result<Self> {
        if FIXED.contains(&name.trim_start_matches("topic.")) && self.config.get(name) != Some(value) {
            return Err(Error::invalid(format!("the property {name} can't be changed: delivery depends on it")));
        }
        // The client's own message would quote the value.
        ClientConfig::new().set(name, value).create_native_config().map_err(|error| match error {
            KafkaError::ClientConfig(_, why, ..) if why.starts_with("No such") => {
                Error::invalid(format!("{name:?} is not a Kafka property"))
            }
            _ => Error::invalid(format!("the property {name} can't have that value")),
        })?;
        // Under both of its names, the client would pick either.
        let name = match name {
            "sasl.mechanism" => "sasl.mechanisms",
            "queue.buffering.max.ms" => "linger.ms",
            "delivery.timeout.ms" => "message.timeout.ms",
            name => name,
        };
        self.config.set(name, value);
        Ok(self)
    }

    /// Trusts the certificates in this PEM file as issuers, in place of the system's.
    pub fn ca_file(self, path: impl AsRef<Path>) -> Result<Self> {
        self.insist_on_tls("a CA file")?;
        tls::client(Trust::IssuerAndName, Some(path.as_ref()))?;
        self.property("ssl.ca.location", &path.as_ref().to_string_lossy())
    }

    /// Shows this certificate to a server that asks for one. Both files are PEM, and may be the same.
    pub fn client_certificate(self, cert_file: impl AsRef<Path>, key_file: impl AsRef<Path>) -> Result<Self> {
        self.insist_on_tls("a client certificate")?;
        tls::identity(cert_file.as_ref(), key_file.as_ref())?;
        self.property("ssl.certificate.location", &cert_file.as_ref().to_string_lossy())?
            .property("ssl.key.location", &key_file.as_ref().to_string_lossy())
    }

    fn insist_on_tls(&self, setting: &str) -> Result<()> {
        match self.config.get("security.protocol") {
            Some(protocol) if protocol.to_lowercase().ends_with("ssl") => Ok(()),
            _ => Err(tls::needless(setting)),
        }
    }

    async fn produce(&self, message: &Message, topic: &str, alone: bool) -> Result<(), (Option<Code>, String)> {
        let create = || async {
            let mut config = self.config.clone();
            if alone {
                config.set("batch.num.messages", "1");
            }
            config
                .create_with_context(self.trouble.clone())
                .map(|producer| Client(Some(producer)))
                .map_err(|error| error.to_string())
        };
        let link = if alone { &self.lone_link } else { &self.link };
        let mut client = link
            .get(|client| client.producer().client().fatal_error().is_none(), create)
            .await
            .map_err(|reason| (None, reason))?;
        // This client looks after its own connections.
        client.went_well();

        let event = message.event();
        let headers = broker_headers(message, &NAMES).chain([("content-type", event.media_type().into())]);
        let headers = headers.fold(OwnedHeaders::new_with_capacity(12), |all, (key, value)| {
            all.insert(Header { key, value: Some(&*value) })
        });
        let (key, payload) = (event.key.as_deref(), event.data.as_deref());
        let record = FutureRecord { topic, partition: None, payload, key, timestamp: None, headers: Some(headers) };
        let explain = |error: KafkaError| {
            let (code, trouble) = (error.rdkafka_error_code(), self.trouble.latest());
            let reason = code.map_or_else(|| error.to_string(), |code| code.to_string());
            (
                code,
                if code == Some(Code::MessageTimedOut) && !trouble.is_empty() {
                    format!("{reason}; last trouble: {trouble}")
                } else {
                    reason
                },
            )
        };
        let report = client.producer().send_result(record).map_err(|(error, _)| explain(error))?;
        report
            .await
            .map_err(|_| (None, "the producer was closed".into()))?
            .map(drop)
            .map_err(|(error, _)| explain(error))
    }

    async fn deliver(&self, message: &Message) -> Result<(), Outcome> {
        let topic = self.topic.render(message.event()).map_err(Outcome::Reject)?;
        let blames_a_record =
            |code| matches!(code, Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidRecord));
        match self.produce(message, &topic, false).await {
            // The broker refuses a whole request for one record in it. Only sending this one alone shows whether it is to blame.
            Err((code, _)) if blames_a_record(code) => Box::pin(self.produce(message, &topic, true)).await,
            result => result,
        }
        .map_err(|(code, reason)| if blames_a_record(code) { Outcome::Reject(reason) } else { Outcome::Retry(reason) })
    }
}

#[async_trait]
impl Sink for Kafka {
    async fn check(&self) -> Result<(), String> {
        let (config, trouble) = (self.config.clone(), self.trouble.clone());
        // The client blocks while it asks.
        let asking = tokio::task::spawn_blocking(move || {
            let producer: FutureProducer<_> =
                config.create_with_context(trouble.clone()).map_err(|error| error.to_string())?;
            let answer = producer.client().fetch_metadata(None, std::time::Duration::from_secs(3));
            answer.map(drop).map_err(|error| format!("{error}; last trouble: {}", trouble.latest()))
        });
        asking.await.map_err(|error| error.to_string())?
    }

    async fn send(&self, batch: &[Message]) -> Vec<Outcome> {
        super::each(batch, |message| self.deliver(message)).await
    }

    /// The client makes its own batches, and one partition without a leader mustn't hold up the others' events.
    fn manner(&self) -> Manner {
        broker_manner(1)
    }
}
