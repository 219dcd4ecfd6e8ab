//! Builds the request for a message or a batch.

use std::{borrow::Cow, time::SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri, header};
use http_body_util::Full;
use hyper_util::client::proxy::matcher::Intercept;

use super::batch::Batch;
use crate::{
    Message,
    event::JSON,
    wire::{
        self, SigningKey,
        attributes::{self, SPEC_VERSION},
        envelope,
    },
};

/// They follow [`attributes::ATTRIBUTES`].
static NAMES: [HeaderName; 8] = {
    const fn name(text: &'static str) -> HeaderName {
        HeaderName::from_static(text)
    }
    [
        name("ce-specversion"),
        name("ce-id"),
        name("ce-type"),
        name("ce-source"),
        name("ce-time"),
        name("ce-subject"),
        name("ce-tenant"),
        name("ce-sequence"),
    ]
};

/// Headers that describe the event or steer the connection. An event can't set them even when Outpour doesn't.
pub(crate) fn is_reserved_header(name: &HeaderName) -> bool {
    let name = name.as_str();
    attributes::is_outpours(name)
        || ["webhook-", "proxy-"].iter().any(|prefix| name.starts_with(prefix))
        || matches!(name, "host" | "content-length" | "transfer-encoding" | "connection" | "keep-alive")
        || matches!(name, "upgrade" | "expect" | "te" | "trailer")
}

/// The error is the reason why it can never be sent.
pub(super) type Built = Result<Request<Full<Bytes>>, String>;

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

        let path = uri.path_and_query().filter(|_| proxy.is_none());
        Self { target: path.map_or_else(|| uri.clone(), |path| path.clone().into()), headers, keys: Vec::new() }
    }

    /// The data is the body, and the attributes are headers.
    pub fn binary(&self, message: &Message) -> Built {
        let (event, values) = (message.event(), attributes::attribute_values(message));
        let id = values[1].as_deref().unwrap_or_default();
        let mut request = self.signed(id, event.media_type(), event.data.clone().unwrap_or_default())?;
        for (name, value) in NAMES.iter().zip(values).filter_map(|(name, value)| Some((name, value?))) {
            set(request.headers_mut(), name, attributes::escaped(value))?;
        }
        self.pass_on(message, request.headers_mut(), |_| true)?;
        Ok(request)
    }

    pub fn structured(&self, message: &Message) -> Built {
        let body = envelope::write(message).map_err(unwritable)?;
        let mut request = self.signed(&message.event().id.to_string(), envelope::ONE, body.into())?;
        // A header such as content-encoding describes the data, which is no longer the body.
        self.pass_on(message, request.headers_mut(), |name| !name.as_str().starts_with("content-"))?;
        Ok(request)
    }

    pub fn batch(&self, batch: Batch<'_>) -> Built {
        let id = envelope::batch_id(batch.messages.iter().map(|message| (message.event().id, message.replay())));
        self.signed(&id, envelope::BATCH, batch.body.into())
    }

    fn signed(&self, id: &str, content_type: &str, body: Bytes) -> Built {
        let mut headers = HeaderMap::with_capacity(self.headers.len() + 16);
        for (name, value) in &self.headers {
            headers.insert(name, value.clone());
        }
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        set(&mut headers, &header::CONTENT_TYPE, content_type)?;
        set(&mut headers, &const { HeaderName::from_static("webhook-id") }, id)?;
        if !self.keys.is_empty() {
            let signatures = wire::signatures(&self.keys, id, timestamp, &body);
            set(&mut headers, &const { HeaderName::from_static("webhook-signature") }, signatures)?;
        }
        headers.insert(const { HeaderName::from_static("webhook-timestamp") }, timestamp.into());
        headers.insert(header::CONTENT_LENGTH, body.len().into());

        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (Method::POST, self.target.clone(), headers);
        Ok(request)
    }

    /// Adds the replay number, and those of the event's own headers that are free and that `fits` lets through.
    fn pass_on(&self, message: &Message, headers: &mut HeaderMap, fits: fn(&HeaderName) -> bool) -> Result<(), String> {
        if message.replay() > 0 {
            headers.insert(attributes::REPLAY, message.replay().into());
        }
        for (name, value) in &message.event().headers {
            let unusable = || format!("the event's header {name:?} can't be an HTTP header");
            let name: HeaderName = name.parse().map_err(|_| unusable())?;
            if fits(&name) && !is_reserved_header(&name) && !self.headers.contains_key(&name) {
                headers.append(name, HeaderValue::from_bytes(value.as_bytes()).map_err(|_| unusable())?);
            }
        }
        Ok(())
    }
}

fn set<'a>(headers: &mut HeaderMap, name: &HeaderName, value: impl Into<Cow<'a, str>>) -> Result<(), String> {
    let value = match value.into() {
        Cow::Borrowed(SPEC_VERSION) => Ok(const { HeaderValue::from_static(SPEC_VERSION) }),
        Cow::Borrowed(JSON) => Ok(const { HeaderValue::from_static(JSON) }),
        text => HeaderValue::try_from(text.into_owned()),
    };
    headers.insert(name, value.map_err(|_| format!("the event's {name} can't be an HTTP header"))?);
    Ok(())
}

pub(super) fn unwritable(error: serde_json::Error) -> String {
    format!("the event can't be written as a CloudEvent: {error}")
}
