//! Verifies a webhook's signature, and reads its event.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::HeaderMap;
use percent_encoding::percent_decode;

use super::Version;
use crate::{
    Error, Event, Result,
    sink::is_reserved_header,
    wire::{SigningKey, attributes::REPLAY, is_signed_by},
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

/// A request whose signature is good. That covers the event's id and data; for the rest, trust the connection.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Received {
    /// The event. Its headers are the request's, less those of Outpour, of the connection and of authentication.
    pub event: Event,
    /// The outbox that it came from.
    pub source: Option<String>,
    /// Text that sorts in the order of the key's events.
    pub sequence: Option<String>,
    /// How many times it has been replayed.
    pub replay: u32,
}

impl Received {
    /// For `Inbox::is_newer`.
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

    /// Pass the body exactly as it arrived. Answer an error with 401, which the relay retries.
    pub fn verify(&self, headers: &HeaderMap, body: impl Into<Bytes>) -> Result<Received> {
        let body = body.into();
        let plain = |name| headers.get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok());
        let decoded =
            |name| headers.get(name).map(|value| percent_decode(value.as_bytes()).decode_utf8_lossy().into_owned());
        let bad = |name| Error::invalid(format!("the request's {name} header is missing or malformed"));

        let id = plain("webhook-id").ok_or_else(|| bad("webhook-id"))?;
        let timestamp = plain("webhook-timestamp")
            .and_then(|seconds| seconds.parse().ok())
            .ok_or_else(|| bad("webhook-timestamp"))?;
        if SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().abs_diff(timestamp) > TOLERANCE.as_secs() {
            return Err(Error::invalid("the request's webhook-timestamp is more than five minutes from now"));
        }
        if !is_signed_by(
            &self.0,
            plain("webhook-signature").ok_or_else(|| bad("webhook-signature"))?,
            id,
            timestamp,
            &body,
        ) {
            return Err(Error::invalid("the request's signature doesn't match its body and any secret"));
        }

        let own = headers.iter().filter(|(name, _)| {
            !is_reserved_header(name) && !matches!(name.as_str(), "authorization" | "cookie" | "user-agent")
        });
        let event = Event {
            id: id.parse().map_err(|_| bad("webhook-id"))?,
            time: plain("ce-time").and_then(|time| time.parse().ok()).ok_or_else(|| bad("ce-time"))?,
            event_type: decoded("ce-type").ok_or_else(|| bad("ce-type"))?,
            key: decoded("ce-subject"),
            tenant: decoded("ce-tenant"),
            headers: own
                .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()))
                .collect(),
            content_type: plain("content-type")
                .filter(|&content_type| content_type != crate::event::JSON)
                .map(String::from),
            data: Some(body).filter(|body| !body.is_empty()),
        };
        let replay = plain(REPLAY).and_then(|count| count.parse().ok()).unwrap_or(0);
        Ok(Received { event, source: decoded("ce-source"), sequence: decoded("ce-sequence"), replay })
    }
}
