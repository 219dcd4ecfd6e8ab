//! Posts each event to a URL.

mod answer;
mod connect;
mod pool;
mod request;
#[cfg(test)]
mod tests;

use std::path::Path;

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderName, HeaderValue, header};
use percent_encoding::percent_decode_str;
use url::Url;

use self::{answer::Secrets, connect::Connector, pool::Pool, request::Template};
use super::Sink;
use crate::{Error, Message, Outcome, Result, wire::SigningKey};

/// A webhook: one `POST` for each event, over HTTP or HTTPS, on connections that are kept alive.
///
/// Requests carry [Standard Webhooks](https://www.standardwebhooks.com/) and CloudEvents headers. Redirects are not
/// followed. `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY` are obeyed, except for loopback addresses.
#[must_use]
pub struct Http {
    connector: Connector,
    template: Template,
    secrets: Secrets,
    pool: Pool,
    name: String,
}

impl Http {
    /// A user and password in the URL are sent as Basic authentication. Errors never quote the URL, which may be a secret.
    pub fn new(url: &str) -> Result<Self> {
        let invalid =
            |problem: &dyn std::fmt::Display| Error::invalid(format!("not a valid http:// or https:// URL: {problem}"));
        let mut url = Url::parse(url).map_err(|error| invalid(&error))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(invalid(&"it starts with something else"));
        }
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) = (decoded(url.username()), url.password().map(decoded));
        let mut secrets = Secrets::of_url(&url);
        let _ = (url.set_username(""), url.set_password(None), url.set_fragment(None));

        let hash = xxhash_rust::xxh3::xxh3_64(url.as_str().as_bytes()) as u32;
        let host = url.host_str().unwrap_or_default().replace(['[', ']'], "").replace(':', ".");
        let uri = url.as_str().parse().map_err(|error| invalid(&error))?;
        let connector = Connector::new(&uri)?;
        let template = Template::new(&uri, connector.forwarding_proxy());
        secrets.add_proxy(connector.forwarding_proxy());
        let mut this = Self { connector, template, secrets, pool: Pool::default(), name: format!("{host}-{hash:08x}") };
        if !user.is_empty() || password.is_some() {
            this.secrets.add(password.as_ref().unwrap_or(&user));
            let credentials = BASE64_STANDARD.encode(format!("{user}:{}", password.unwrap_or_default()));
            this = this.header(header::AUTHORIZATION.as_str(), &format!("Basic {credentials}"))?;
        }
        Ok(this)
    }

    /// A name for a destination that has none: the host, and a short hash of the URL without its user and password.
    pub fn default_name(&self) -> &str {
        &self.name
    }

    /// Signs requests with a Standard Webhooks secret (`whsec_…`). With several, requests carry a signature for each.
    pub fn secret(mut self, secret: &str) -> Result<Self> {
        self.template.keys.push(SigningKey::parse(secret)?);
        self.secrets.add(secret.trim_start_matches("whsec_"));
        Ok(self)
    }

    /// Adds a header to every request. Its value is treated as a secret.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self> {
        let invalid = |problem| Error::invalid(format!("the header {name:?} {problem}"));
        // Not quoted: a whole "Name: value" line is the likeliest mistake.
        let name: HeaderName =
            name.parse().map_err(|_| Error::invalid("a header's name has a character that isn't allowed"))?;
        let mut header =
            HeaderValue::from_bytes(value.as_bytes()).map_err(|_| invalid("has a control character in its value"))?;
        if request::is_reserved(&name) && name != header::HOST {
            return Err(invalid("is set by Outpour"));
        }
        header.set_sensitive(true);
        self.secrets.add_header(value);
        self.template.headers.insert(name, header);
        Ok(self)
    }

    /// Trusts the certificates in this PEM file as issuers, in place of the system's.
    pub fn ca_file(mut self, path: impl AsRef<Path>) -> Result<Self> {
        self.connector.trust(path.as_ref())?;
        Ok(self)
    }

    async fn post(&self, message: &Message) -> Outcome {
        let request = match self.template.request(message) {
            Ok(request) => request,
            Err(reason) => return Outcome::Reject(reason),
        };
        match self.pool.exchange(&self.connector, request).await {
            Ok(answer) => answer.outcome(&self.secrets),
            Err(error) => Outcome::Retry(self.secrets.hide(&crate::error::with_causes(&*error))),
        }
    }
}

#[async_trait]
impl Sink for Http {
    async fn send(&self, batch: &[Message]) -> Vec<Outcome> {
        let mut outcomes = Vec::with_capacity(batch.len());
        for message in batch {
            outcomes.push(self.post(message).await);
        }
        outcomes
    }
}

type BoxError = Box<dyn std::error::Error + Send + Sync>;
