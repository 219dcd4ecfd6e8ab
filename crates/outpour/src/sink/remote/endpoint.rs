//! A destination's URL, with its user and password taken out.

use percent_encoding::percent_decode_str;
use url::Url;

use crate::{Error, Result};

pub(crate) struct Endpoint {
    /// With the first host alone.
    pub url: Url,
    /// Each host with its port, as written. Only a cluster has more than one.
    pub hosts: Vec<String>,
    pub user: Option<String>,
    pub password: Option<String>,
}

impl Endpoint {
    /// Errors never quote the URL, which may be a secret.
    pub fn parse(text: &str, schemes: &[&str]) -> Result<Self> {
        let invalid = |problem: &dyn std::fmt::Display| {
            Error::invalid(format!("not a valid {}:// URL: {problem}", schemes.join(":// or ")))
        };
        let (scheme, rest) = text.split_once("://").ok_or_else(|| invalid(&"it has no ://"))?;
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (who, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let hosts: Vec<_> = hosts.split(',').map(String::from).collect();
        let parse = |host: &str| Url::parse(&format!("{scheme}://{who}{host}{tail}")).map_err(|error| invalid(&error));
        let mut url = parse(&hosts[0])?;
        if !schemes.contains(&url.scheme()) {
            return Err(invalid(&"it starts with something else"));
        }
        if hosts.iter().any(|host| host.is_empty() || parse(host).is_err()) {
            return Err(invalid(&"a host is missing or misspelt"));
        }
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) =
            (Some(url.username()).filter(|user| !user.is_empty()).map(decoded), url.password().map(decoded));
        let _ = (url.set_username(""), url.set_password(None), url.set_fragment(None));
        Ok(Self { url, hosts, user, password })
    }

    /// For a protocol without clusters.
    #[cfg_attr(not(any(feature = "http", feature = "amqp", feature = "redis")), expect(dead_code))]
    pub fn single(self) -> Result<Self> {
        if self.hosts.len() > 1 { Err(Error::invalid("this kind of URL can have only one host")) } else { Ok(self) }
    }

    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }
}

/// A name for a destination that has none: the URL's host, and a short hash of the URL without its user and password.
#[doc(hidden)]
pub fn default_name(url: &str) -> Result<String> {
    let scheme = url.split(':').next().unwrap_or_default().to_lowercase();
    let endpoint = Endpoint::parse(url, &[&scheme])?;
    let hash = xxhash_rust::xxh3::xxh3_64(endpoint.url.as_str().as_bytes()) as u32;
    Ok(format!("{}-{hash:08x}", endpoint.host().replace(':', ".")))
}
