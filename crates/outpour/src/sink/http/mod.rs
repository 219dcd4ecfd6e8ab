//! Posts events to a URL.

mod answer;
mod batch;
mod connect;
mod pool;
mod request;
mod socket;
#[cfg(test)]
mod tests;

use std::path::Path;

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::future::join_all;
use http::{HeaderName, HeaderValue, header};

pub(crate) use self::request::is_reserved_header;
use self::{
    answer::Secrets,
    connect::Connector,
    pool::Pool,
    request::{Built, Template},
};
use super::{Manner, Sink, remote::Endpoint};
use crate::{Error, Message, Outcome, Result, wire::SigningKey};

/// The relay keeps no more events than this in flight.
const MAX_BATCH: usize = 10_000;
const BATCHES_IN_FLIGHT: usize = 4;

#[derive(Clone, Copy)]
enum Format {
    Binary,
    Structured,
    Batches(usize),
}

/// A webhook: one `POST` for each event or [batch](Http::batch), over HTTP or HTTPS, on connections that are kept alive.
///
/// Requests carry [Standard Webhooks](https://www.standardwebhooks.com/) and CloudEvents headers. Redirects are not
/// followed. `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY` are obeyed, except for loopback addresses.
#[must_use]
pub struct Http {
    connector: Connector,
    template: Template,
    secrets: Secrets,
    pool: Pool,
    format: Format,
}

impl Http {
    /// A user and password in the URL are sent as Basic authentication. Errors never quote the URL, which may be a secret.
    pub fn new(url: &str) -> Result<Self> {
        let endpoint = Endpoint::parse(url, &["http", "https"])?.single()?;
        let mut secrets = Secrets::of_url(&endpoint.url);
        let uri = endpoint.url.as_str().parse().map_err(|error| Error::invalid(format!("not a valid URL: {error}")))?;
        let connector = Connector::new(&uri)?;
        let template = Template::new(&uri, connector.forwarding_proxy());
        secrets.add_proxy(connector.forwarding_proxy());
        let mut this = Self { connector, template, secrets, pool: Pool::default(), format: Format::Binary };
        if let Some(secret) = endpoint.password.as_ref().or(endpoint.user.as_ref()) {
            this.secrets.add(secret);
            let credentials =
                BASE64_STANDARD.encode([endpoint.user, endpoint.password].map(Option::unwrap_or_default).join(":"));
            this = this.header(header::AUTHORIZATION.as_str(), &format!("Basic {credentials}"))?;
        }
        Ok(this)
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
        if is_reserved_header(&name) && name != header::HOST {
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

    /// Shows this certificate to a server that asks for one. Both files are PEM, and may be the same.
    pub fn client_certificate(mut self, cert_file: impl AsRef<Path>, key_file: impl AsRef<Path>) -> Result<Self> {
        self.connector.present(cert_file.as_ref(), key_file.as_ref())?;
        Ok(self)
    }

    /// Sends each event as a CloudEvent in structured mode, so that the signature covers its attributes and headers too.
    pub fn cloudevents(self) -> Self {
        match self.format {
            Format::Binary => Self { format: Format::Structured, ..self },
            Format::Structured | Format::Batches(_) => self,
        }
    }

    /// Sends arrays of up to so many [structured CloudEvents](Http::cloudevents), and of up to 1 MiB unless one event is larger.
    /// It never waits for a batch to fill.
    pub fn batch(self, most: usize) -> Result<Self> {
        if !(1..=MAX_BATCH).contains(&most) {
            return Err(Error::invalid(format!("a batch must have from 1 to {MAX_BATCH} events")));
        }
        Ok(Self { format: Format::Batches(most), ..self })
    }

    fn post(&self, message: &Message) -> impl Future<Output = Outcome> {
        self.exchange(match self.format {
            Format::Binary => self.template.binary(message),
            Format::Structured | Format::Batches(_) => self.template.structured(message),
        })
    }

    /// Each message gets the outcome of the request that it was in.
    async fn post_batches(&self, messages: &[Message]) -> Vec<Outcome> {
        let batches = match batch::pack(messages) {
            Ok(batches) => batches,
            Err(error) => return vec![Outcome::Reject(request::unwritable(error)); messages.len()],
        };
        // Side by side, since they share one time-out. No two messages have the same key.
        let posts = batches.into_iter().map(|batch| async {
            let count = batch.messages.len();
            vec![self.exchange(self.template.batch(batch)).await; count]
        });
        join_all(posts).await.concat()
    }

    async fn exchange(&self, request: Built) -> Outcome {
        let request = match request {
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
    async fn check(&self) -> Result<(), String> {
        self.connector.connect().await.map(drop).map_err(|error| self.secrets.hide(&crate::error::with_causes(&*error)))
    }

    async fn send(&self, batch: &[Message]) -> Vec<Outcome> {
        match self.format {
            // Boxed, like all that is rare, to keep the future of a single request small.
            Format::Batches(_) => Box::pin(self.post_batches(batch)).await,
            _ => super::each(batch, |message| async { Err(self.post(message).await) }).await,
        }
    }

    fn manner(&self) -> Manner {
        let usual = Manner::default();
        let Format::Batches(batch) = self.format else { return usual };
        let concurrency = (BATCHES_IN_FLIGHT * batch).clamp(usual.concurrency, MAX_BATCH);
        Manner { batch, concurrency, all_or_none: true, ..usual }
    }
}

type BoxError = Box<dyn std::error::Error + Send + Sync>;
