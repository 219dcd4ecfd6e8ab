//! Turns a receiver's answer into an outcome that is safe to log and store.

use std::time::{Duration, SystemTime};

use http::{header, response::Parts};
use hyper_util::client::proxy::matcher::Intercept;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::Outcome;

pub(super) struct Answer {
    pub head: Parts,
    /// Its start, at least.
    pub body: Vec<u8>,
}

impl Answer {
    pub fn outcome(&self, secrets: &Secrets) -> Outcome {
        let status = self.head.status;
        if status.is_success() {
            return Outcome::Delivered;
        }
        let header = |name| self.head.headers.get(name).and_then(|value| value.to_str().ok());
        let body = String::from_utf8_lossy(&self.body);
        let detail = match header(header::LOCATION).filter(|_| status.is_redirection()) {
            // Its query may hold a token that is new to us.
            Some(location) => {
                format!(": redirects are not followed; Location: {}", location.split('?').next().unwrap_or_default())
            }
            None if body.trim().is_empty() => String::new(),
            None => format!(": {}", body.trim()),
        };
        let reason = format!("HTTP {} {}", status.as_u16(), status.canonical_reason().unwrap_or_default());
        Outcome::Status {
            code: status.as_u16(),
            reason: reason.trim_end().to_owned() + &secrets.hide(&detail),
            retry_after: header(header::RETRY_AFTER).and_then(retry_after),
        }
    }
}

fn retry_after(value: &str) -> Option<Duration> {
    let date = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    value.parse().ok().map(Duration::from_secs).or_else(date)
}

/// What a receiver might echo from a request, and must not end up in a reason.
pub(super) struct Secrets(Vec<SecretString>);

impl Secrets {
    /// Anything shorter is a setting such as `v=2`, and hiding it would garble the reason.
    const SHORTEST_VALUE: usize = 4;
    /// A part of a path is taken for a token, rather than a word, from this length.
    const SHORTEST_PATH_TOKEN: usize = 12;

    pub fn of_url(url: &Url) -> Self {
        let mut this = Self(Vec::new());
        let raw_values = url
            .query()
            .unwrap_or_default()
            .split('&')
            .map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        raw_values.for_each(|value| this.add_value(value));
        url.query_pairs().for_each(|(_, value)| this.add_value(&value));
        url.path().split('/').filter(|part| part.len() >= Self::SHORTEST_PATH_TOKEN).for_each(|part| this.add(part));
        this
    }

    pub fn add(&mut self, secret: &str) {
        // As it is, and as a receiver would quote it in JSON or in a URL.
        let in_json = serde_json::json!(secret).to_string();
        let in_url: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
        let forms = [secret, &in_json[1..in_json.len() - 1], &secret.replace('/', "\\/"), &in_url];
        self.0.extend(forms.into_iter().filter(|form| !form.is_empty()).map(SecretString::from));
        // Longest first, so that none is left in part.
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.expose_secret().len()));
    }

    fn add_value(&mut self, value: &str) {
        if value.len() >= Self::SHORTEST_VALUE {
            self.add(value);
        }
    }

    pub fn add_header(&mut self, value: &str) {
        self.add_value(value);
        // The token alone, without `Bearer` or the like.
        self.add_value(value.rsplit([' ', '=']).find(|part| !part.is_empty()).unwrap_or_default());
    }

    pub fn add_proxy(&mut self, proxy: Option<&Intercept>) {
        if let Some(Ok(value)) = proxy.and_then(Intercept::basic_auth).map(|value| value.to_str()) {
            self.add_header(value);
        }
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret.expose_secret(), "***"))
    }
}
