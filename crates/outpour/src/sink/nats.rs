//! Publishes each event to NATS JetStream.

use std::{path::Path, sync::Arc};

use async_nats::{
    Client, ConnectOptions, HeaderMap, HeaderName, HeaderValue, Request, RequestError, RequestErrorKind,
    jetstream::{ErrorCode, publish::PublishAck, response::Response},
};
use async_trait::async_trait;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;

use super::{
    Manner, Sink,
    remote::{Endpoint, Link, broker_headers, broker_manner},
};
use crate::{
    Error, Message, Outcome, Result,
    tls::Tls,
    wire::{
        attributes::{after, escaped, is_outpours},
        template::{Naming, Template},
    },
};

const NAMING: Naming = Naming {
    setting: "subject",
    // The server hangs up on a protocol line of over 4 KiB.
    max_bytes: 2048,
    allows: |c| !c.is_whitespace() && !c.is_control() && c != '*' && c != '>',
    has_levels: true,
    reserved: &["$", "_INBOX"],
};
const NAMES: [&str; 8] =
    ["ce-specversion", "ce-id", "ce-type", "ce-source", "ce-time", "ce-subject", "ce-tenant", "ce-sequence"];

/// NATS JetStream: an event is delivered once a stream has acknowledged it. Make the stream yourself.
///
/// `Nats-Msg-Id` lets the stream drop a duplicate, but not a replay or another destination's copy.
#[must_use]
pub struct Nats {
    endpoint: Endpoint,
    credentials: Option<SecretString>,
    tls: Option<Tls>,
    subject: Template,
    link: Link<Connection>,
}

struct Connection {
    client: Client,
    /// The client would reconnect and buffer meanwhile, and leave requests that were in flight waiting for ever.
    lost: CancellationToken,
    /// The server's complaints. It answers a publish that isn't permitted with one of these, and never the request itself.
    complaints: broadcast::Sender<Arc<str>>,
}

impl Connection {
    async fn ask(
        &self,
        subject: String,
        request: Request,
    ) -> Result<Result<async_nats::Message, RequestError>, Outcome> {
        let mut complaints = self.complaints.subscribe();
        let denied = async {
            // The client may have changed its case.
            let is_ours =
                |complaint: &str| complaint.to_lowercase().contains(&format!("publish to {subject:?}").to_lowercase());
            while !complaints.recv().await.is_ok_and(|complaint| is_ours(&complaint)) {}
        };
        tokio::select! {
            biased;
            answer = self.client.send_request(subject.clone(), request) => Ok(answer),
            () = self.lost.cancelled() => Err(Outcome::Retry("the connection was lost".into())),
            () = denied => Err(Outcome::Retry(format!("this NATS user isn't permitted to publish to {subject:?}"))),
        }
    }
}

impl Nats {
    /// Takes `nats://host:port`, or `tls://` for TLS, with `user:password@` or `token@` if needed. Hosts may be a list, with commas.
    pub fn new(url: &str) -> Result<Self> {
        let endpoint = Endpoint::parse(url, &["nats", "tls"])?;
        let tls = Tls::for_url(endpoint.url.scheme() == "tls")?;
        Ok(Self {
            endpoint,
            credentials: None,
            tls,
            subject: Template::parse("events.{type}", &NAMING)?,
            link: Link::default(),
        })
    }

    /// The subject, `events.{type}` by default. It may also hold `{key}`, `{tenant}` and `{header.NAME}`.
    pub fn subject(self, template: &str) -> Result<Self> {
        Ok(Self { subject: Template::parse(template, &NAMING)?, ..self })
    }

    /// Logs in with the text of a `.creds` file, or with an NKey seed.
    pub fn credentials(self, credentials: &str) -> Result<Self> {
        let this = Self { credentials: Some(credentials.trim().into()), ..self };
        this.options()
            .map_err(|_| Error::invalid("the credentials are neither a .creds file's text nor an NKey seed"))?;
        Ok(this)
    }

    /// Trusts the certificates in this PEM file as issuers, in place of the system's.
    pub fn ca_file(self, path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { tls: Tls::trusting(self.tls.as_ref(), path.as_ref())?, ..self })
    }

    /// Shows this certificate to a server that asks for one. Both files are PEM, and may be the same.
    pub fn client_certificate(self, cert_file: impl AsRef<Path>, key_file: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { tls: Tls::presenting(self.tls.as_ref(), cert_file.as_ref(), key_file.as_ref())?, ..self })
    }

    fn options(&self) -> std::io::Result<ConnectOptions> {
        let options = match (
            self.credentials.as_ref().map(ExposeSecret::expose_secret),
            self.endpoint.user.clone(),
            self.endpoint.password.clone(),
        ) {
            (Some(seed), ..) if seed.starts_with("SU") => ConnectOptions::with_nkey(seed.into()),
            (Some(file), ..) => ConnectOptions::with_credentials(&format!("{file}\n"))?,
            (None, Some(user), Some(password)) => ConnectOptions::with_user_and_password(user, password),
            (None, Some(token), None) | (None, None, Some(token)) => ConnectOptions::with_token(token),
            (None, None, None) => ConnectOptions::new(),
        };
        let with_tls = |options: ConnectOptions, Tls(config): &Tls| {
            options.require_tls(true).tls_client_config(Arc::unwrap_or_clone(config.clone()))
        };
        Ok(self.tls.iter().fold(options, with_tls).name("outpour").request_timeout(None).max_reconnects(1))
    }

    async fn connect(&self) -> Result<Connection, String> {
        let (lost, complaints) = (CancellationToken::new(), broadcast::Sender::new(256));
        let on_event = {
            let (lost, complaints) = (lost.clone(), complaints.clone());
            move |event| {
                match event {
                    async_nats::Event::Disconnected | async_nats::Event::Closed => lost.cancel(),
                    async_nats::Event::ServerError(error) => _ = complaints.send(error.to_string().into()),
                    _ => {}
                }
                async {}
            }
        };
        let options = self.options().map_err(|error| error.to_string())?.event_callback(on_event);
        Ok(Connection {
            client: options.connect(&self.endpoint.hosts[..]).await.map_err(|error| error.to_string())?,
            lost,
            complaints,
        })
    }

    fn request(&self, message: &Message) -> Result<(String, Request), String> {
        let event = message.event();
        let id = format!("{} {} {} {}", message.source(), message.destination(), event.id, message.replay());
        // `Nats-` headers are commands: one of them empties the stream.
        let passed = broker_headers(message, &NAMES).filter(|(name, _)| after("nats-", name).is_none());
        let mut headers = HeaderMap::new();
        for (name, value) in passed.chain([("Nats-Msg-Id", id.into()), ("content-type", event.media_type().into())]) {
            let value = if name.starts_with("ce-") && is_outpours(name) { escaped(value) } else { value };
            // Parsed, since the client panics on what it can't convert.
            let unusable = || format!("the event's header {name:?} can't be a NATS header");
            headers.append(
                name.parse::<HeaderName>().map_err(|_| unusable())?,
                value.parse::<HeaderValue>().map_err(|_| unusable())?,
            );
        }
        Ok((
            self.subject.render(event)?,
            Request::new().headers(headers).payload(event.data.clone().unwrap_or_default()),
        ))
    }

    async fn publish(&self, message: &Message) -> Result<(), Outcome> {
        let (subject, request) = self.request(message).map_err(Outcome::Reject)?;
        let mut connection = self
            .link
            .get(|connection| !connection.lost.is_cancelled(), || self.connect())
            .await
            .map_err(Outcome::Retry)?;
        let answer = connection.ask(subject, request).await;
        if !matches!(&answer, Ok(Err(error)) if error.kind() == RequestErrorKind::Other) {
            connection.went_well();
        }
        let answer = answer?.map_err(|error| match error.kind() {
            RequestErrorKind::MaxPayloadExceeded | RequestErrorKind::InvalidSubject => {
                Outcome::Reject(error.to_string())
            }
            RequestErrorKind::NoResponders => Outcome::Retry("no JetStream stream takes this subject".into()),
            _ => Outcome::Retry(error.to_string()),
        })?;
        match serde_json::from_slice::<Response<PublishAck>>(&answer.payload) {
            Ok(Response::Ok(_)) => Ok(()),
            Ok(Response::Err { error }) => Err(match error.error_code() {
                ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM | ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM => {
                    Outcome::Reject(error.to_string())
                }
                _ => Outcome::Retry(error.to_string()),
            }),
            Err(_) => Err(Outcome::Retry("something other than JetStream answered on this subject".into())),
        }
    }
}

#[async_trait]
impl Sink for Nats {
    async fn check(&self) -> Result<(), String> {
        self.connect().await.map(drop)
    }

    async fn send(&self, batch: &[Message]) -> Vec<Outcome> {
        super::each(batch, |message| self.publish(message)).await
    }

    /// Not in batches, or one stream that is slow to answer would hold up the others' events.
    fn manner(&self) -> Manner {
        broker_manner(1)
    }
}
