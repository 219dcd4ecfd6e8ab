//! Builds the request for a message.

use std::time::SystemTime;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri, header};
use http_body_util::Full;
use hyper_util::client::proxy::matcher::Intercept;

use crate::{
    Message,
    wire::{self, SigningKey, attributes},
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

    /// The error is the reason why this event can never be sent.
    pub fn request(&self, message: &Message) -> Result<Request<Full<Bytes>>, String> {
        let event = message.event();
        let body = event.data.clone().unwrap_or_default();
        let mut headers = HeaderMap::with_capacity(self.headers.len() + event.headers.len() + 12);
        for (name, value) in &self.headers {
            headers.insert(name, value.clone());
        }

        let mut set = |name: HeaderName, value: &str| match HeaderValue::from_bytes(value.as_bytes()) {
            Ok(value) => Ok(_ = headers.insert(name, value)),
            Err(_) => Err(format!("the event's {name} can't be an HTTP header")),
        };
        let values = attributes::attribute_values(message);
        for (name, value) in NAMES.iter().zip(&values).filter_map(|(name, value)| Some((name, value.as_ref()?))) {
            set(name.clone(), &attributes::escaped(value))?;
        }
        let (id, timestamp) =
            (values[1].as_deref().unwrap_or_default(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        set(header::CONTENT_TYPE, event.media_type())?;
        set(const { HeaderName::from_static("webhook-id") }, id)?;
        if !self.keys.is_empty() {
            set(
                const { HeaderName::from_static("webhook-signature") },
                &wire::signatures(&self.keys, id, timestamp, &body),
            )?;
        }
        headers.insert(const { HeaderName::from_static("webhook-timestamp") }, timestamp.into());
        headers.insert(header::CONTENT_LENGTH, body.len().into());
        if message.replay() > 0 {
            headers.insert(attributes::REPLAY, message.replay().into());
        }
        for (name, value) in &event.headers {
            let unusable = || format!("the event's header {name:?} can't be an HTTP header");
            let name: HeaderName = name.parse().map_err(|_| unusable())?;
            if !is_reserved_header(&name) && !self.headers.contains_key(&name) {
                headers.append(name, HeaderValue::from_bytes(value.as_bytes()).map_err(|_| unusable())?);
            }
        }

        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (Method::POST, self.target.clone(), headers);
        Ok(request)
    }
}
