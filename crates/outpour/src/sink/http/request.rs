//! Builds the request for a message.

use std::{fmt::Write, time::SystemTime};

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri, header};
use http_body_util::Full;
use hyper_util::client::proxy::matcher::Intercept;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::{
    Message,
    wire::{self, SigningKey},
};

/// What the CloudEvents HTTP binding escapes, beside all that isn't ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');

/// Headers that describe the event or steer the connection. An event can't set them even when Outpour doesn't.
pub(super) fn is_reserved(name: &HeaderName) -> bool {
    let name = name.as_str();
    ["webhook-", "outpour-", "proxy-"].iter().any(|prefix| name.starts_with(prefix))
        || matches!(
            name,
            "host" | "content-type" | "content-length" | "transfer-encoding" | "connection" | "keep-alive"
        )
        || matches!(name, "upgrade" | "expect" | "te" | "trailer")
        || name.strip_prefix("ce-").is_some_and(|attribute| {
            matches!(
                attribute,
                "specversion"
                    | "id"
                    | "type"
                    | "source"
                    | "time"
                    | "subject"
                    | "tenant"
                    | "sequence"
                    | "datacontenttype"
            )
        })
}

/// All of a request that is the same for every event.
pub(super) struct Template {
    target: Uri,
    pub headers: HeaderMap,
    pub keys: Vec<SigningKey>,
}

impl Template {
    pub fn new(uri: &Uri, proxy: Option<&Intercept>) -> Self {
        let mut headers = HeaderMap::new();
        headers.extend(uri.authority().and_then(|host| Some((header::HOST, host.as_str().parse().ok()?))));
        headers.extend(proxy.and_then(|proxy| Some((header::PROXY_AUTHORIZATION, proxy.basic_auth()?.clone()))));
        headers.insert(header::USER_AGENT, HeaderValue::from_static(concat!("outpour/", env!("CARGO_PKG_VERSION"))));
        headers.insert("ce-specversion", HeaderValue::from_static("1.0"));
        let path = uri.path_and_query().filter(|_| proxy.is_none());
        Self { target: path.map_or_else(|| uri.clone(), |path| path.clone().into()), headers, keys: Vec::new() }
    }

    /// The error is the reason why this event can never be sent.
    pub fn request(&self, message: &Message) -> Result<Request<Full<Bytes>>, String> {
        let event = message.event();
        let body = event.data.clone().unwrap_or_default();
        let mut headers = HeaderMap::with_capacity(self.headers.len() + event.headers.len() + 12);
        for (name, value) in &self.headers {
            headers.insert(name, value.clone());
        }

        // One buffer for all the values, which share it.
        let mut text = BytesMut::with_capacity(256);
        macro_rules! set {
            ($name:literal, $($format:tt)+) => {{
                let _ = write!(text, $($format)+);
                let value = HeaderValue::from_maybe_shared(text.split().freeze());
                let value = value.map_err(|_| concat!("the event's ", $name, " can't be an HTTP header"))?;
                headers.insert(const { HeaderName::from_static($name) }, value);
            }};
        }
        let escaped = |text| utf8_percent_encode(text, ESCAPED);
        let mut id = [0; 36];
        let id = &*event.id.hyphenated().encode_lower(&mut id);
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        set!("content-length", "{}", body.len());
        set!("content-type", "{}", event.media_type());
        set!("webhook-id", "{id}");
        set!("webhook-timestamp", "{timestamp}");
        if !self.keys.is_empty() {
            set!("webhook-signature", "{}", wire::signatures(&self.keys, id, timestamp, &body));
        }
        set!("ce-id", "{id}");
        set!("ce-type", "{}", escaped(&event.event_type));
        set!("ce-source", "{}", message.source());
        set!("ce-time", "{}", event.time);
        if let Some(sequence) = message.sequence() {
            set!("ce-sequence", "{sequence}");
        }
        // CloudEvents forbids an empty subject.
        if let Some(key) = event.key.as_deref().filter(|key| !key.is_empty()) {
            set!("ce-subject", "{}", escaped(key));
        }
        if let Some(tenant) = &event.tenant {
            set!("ce-tenant", "{}", escaped(tenant));
        }
        if message.replay() > 0 {
            set!("outpour-replay", "{}", message.replay());
        }
        for (name, value) in &event.headers {
            let unusable = || format!("the event's header {name:?} can't be an HTTP header");
            let name: HeaderName = name.parse().map_err(|_| unusable())?;
            if !is_reserved(&name) && !self.headers.contains_key(&name) {
                headers.append(name, HeaderValue::from_bytes(value.as_bytes()).map_err(|_| unusable())?);
            }
        }

        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (Method::POST, self.target.clone(), headers);
        Ok(request)
    }
}
