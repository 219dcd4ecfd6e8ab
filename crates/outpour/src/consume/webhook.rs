//! Verifies a webhook's signature, and reads its events.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::HeaderMap;
use percent_encoding::percent_decode;

use super::Version;
use crate::{
    Error, Event, Result,
    sink::is_reserved_header,
    wire::{
        SigningKey,
        attributes::REPLAY,
        envelope::{self, Envelope},
        is_signed_by,
    },
};

/// How far a request's timestamp may be from now, which limits how long a captured request can be sent again.
const TOLERANCE: Duration = Duration::from_mins(5);

/// The receiving end of an [`Http`](crate::sink::Http) destination with a secret.
///
/// ```
/// fn receive(headers: &http::HeaderMap, body: bytes::Bytes) -> outpour::Result<()> {
///     let webhook = outpour::consume::Webhook::new(["whsec_b3V0cG91ci1leGFtcGxlLXNlY3JldA=="])?;
///     let received = webhook.verify(headers, body)?;
///     println!("{} for {:?}", received.event.event_type, received.event.key);
///     Ok(())
/// }
/// # assert!(receive(&http::HeaderMap::new(), "{}".into()).is_err());
/// ```
pub struct Webhook(Vec<SigningKey>);

/// An event from a request whose signature is good.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Received {
    /// The event. Unless it is wholly signed, its headers are the request's, less those of Outpour, of the connection and of authentication.
    pub event: Event,
    /// The outbox that it came from.
    pub source: Option<String>,
    /// Text that sorts in the order of the key's events.
    pub sequence: Option<String>,
    /// 0 unless it is a replay. It is higher for each replay of the event, and may skip numbers.
    pub replay: u32,
    /// Whether it came as a structured CloudEvent. If not, the signature covers only its id and data.
    pub is_wholly_signed: bool,
}

impl Received {
    /// For the inbox's `is_newer`.
    pub fn version(&self) -> Version<'_> {
        let Self { event, source, sequence, .. } = self;
        Version {
            source: source.as_deref(),
            tenant: event.tenant.as_deref(),
            key: event.key.as_deref(),
            sequence: sequence.as_deref(),
        }
    }
}

impl Webhook {
    /// Accepts a signature by any of the secrets, so that they can be rotated.
    pub fn new(secrets: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let keys = secrets.into_iter().map(|secret| SigningKey::parse(secret.as_ref())).collect::<Result<Vec<_>>>()?;
        if keys.is_empty() { Err(Error::invalid("a webhook needs a secret")) } else { Ok(Self(keys)) }
    }

    /// Reads a request with one event. Pass the body exactly as it arrived. Answer an error with 401, which the relay retries.
    pub fn verify(&self, headers: &HeaderMap, body: impl Into<Bytes>) -> Result<Received> {
        let body = body.into();
        let id = self.signed_id(headers, &body)?;
        match structured_type(headers) {
            Some(envelope::BATCH) => Err(Error::invalid("the request is a batch; read it with `verify_all`")),
            Some(envelope::ONE) => {
                let received = serde_json::from_slice(&body).and_then(Envelope::open).map_err(not_cloudevents)?;
                belongs_to(id, &received.event.id.to_string()).map(|()| received)
            }
            _ => read_binary(id, headers, body),
        }
    }

    /// Like [`Webhook::verify`], for a request in any format, batches included.
    pub fn verify_all(&self, headers: &HeaderMap, body: impl Into<Bytes>) -> Result<Vec<Received>> {
        let body = body.into();
        if structured_type(headers) != Some(envelope::BATCH) {
            return self.verify(headers, body).map(|received| vec![received]);
        }
        let id = self.signed_id(headers, &body)?;
        let envelopes: Vec<Envelope<'_>> = serde_json::from_slice(&body).map_err(not_cloudevents)?;
        let all: Vec<_> =
            envelopes.into_iter().map(Envelope::open).collect::<Result<_, _>>().map_err(not_cloudevents)?;
        belongs_to(id, &envelope::batch_id(all.iter().map(|received| (received.event.id, received.replay))))
            .map(|()| all)
    }

    fn signed_id<'a>(&self, headers: &'a HeaderMap, body: &[u8]) -> Result<&'a str> {
        let required = |name| plain(headers, name).ok_or_else(|| bad(name));
        let id = required("webhook-id")?;
        let timestamp = required("webhook-timestamp")?.parse().map_err(|_| bad("webhook-timestamp"))?;
        if SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().abs_diff(timestamp) > TOLERANCE.as_secs() {
            return Err(Error::invalid("the request's webhook-timestamp is more than five minutes from now"));
        }
        if !is_signed_by(&self.0, required("webhook-signature")?, id, timestamp, body) {
            return Err(Error::invalid("the request's signature doesn't match its body and any secret"));
        }
        Ok(id)
    }
}

fn plain<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

fn bad(name: &str) -> Error {
    Error::invalid(format!("the request's {name} header is missing or malformed"))
}

/// `None` in binary mode, where the data may itself be a CloudEvent.
fn structured_type(headers: &HeaderMap) -> Option<&str> {
    plain(headers, "content-type").filter(|_| !headers.contains_key("ce-id"))?.split(';').next().map(str::trim)
}

fn not_cloudevents(error: serde_json::Error) -> Error {
    Error::invalid(format!("the request's body is not CloudEvents as Outpour writes them: {error}"))
}

/// The content type isn't signed, so without this an event's data could be passed off as other events.
fn belongs_to(signed_id: &str, id_of_body: &str) -> Result<()> {
    if signed_id == id_of_body {
        Ok(())
    } else {
        Err(Error::invalid("the request's webhook-id is not that of its body"))
    }
}

fn read_binary(id: &str, headers: &HeaderMap, body: Bytes) -> Result<Received> {
    let decoded =
        |name| headers.get(name).map(|value| percent_decode(value.as_bytes()).decode_utf8_lossy().into_owned());
    let own = headers.iter().filter(|(name, _)| {
        !is_reserved_header(name) && !matches!(name.as_str(), "authorization" | "cookie" | "user-agent")
    });
    let event = Event {
        id: id.parse().map_err(|_| bad("webhook-id"))?,
        time: plain(headers, "ce-time").and_then(|time| time.parse().ok()).ok_or_else(|| bad("ce-time"))?,
        event_type: decoded("ce-type").ok_or_else(|| bad("ce-type"))?,
        key: decoded("ce-subject"),
        tenant: decoded("ce-tenant"),
        headers: own
            .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()))
            .collect(),
        content_type: plain(headers, "content-type")
            .filter(|&content_type| content_type != crate::event::JSON)
            .map(String::from),
        data: Some(body).filter(|body| !body.is_empty()),
        deliver_at: None,
        idempotency_key: None,
    };
    let replay = plain(headers, REPLAY).and_then(|count| count.parse().ok()).unwrap_or(0);
    Ok(Received {
        event,
        source: decoded("ce-source"),
        sequence: decoded("ce-sequence"),
        replay,
        is_wholly_signed: false,
    })
}
