//! Reads a PostgreSQL URL, with the parameters that the driver doesn't know. Those for TLS mean what they do to libpq.

use std::{num::NonZero, path::PathBuf, time::Duration};

use percent_encoding::percent_decode_str;
use tokio_postgres::{Config, config::SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{
    Error, Result,
    error::with_causes,
    tls::{self, Trust},
};

const CONNECTIONS: usize = 8;

pub(super) struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    /// The URL without its password and parameters.
    pub shown: String,
    /// The most connections to open.
    pub connections: usize,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let invalid = |problem: &str| Error::invalid(format!("the PostgreSQL URL is not valid: {problem}"));
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let (credentials, place) = rest.split_once('@').unwrap_or(("", rest));
        // In these cases part of a password could be taken for the host or the database, and shown.
        if place.contains('@') || credentials.contains(['/', '?']) {
            return Err(invalid("in a user name or password, write @ as %40, / as %2F and ? as %3F"));
        }
        let (place, query) = place.split_once('?').unwrap_or((place, ""));
        if place.contains(['&', '=']) {
            return Err(invalid("its parameters must start with ?"));
        }

        let (mut mode, mut root, mut connections, mut others) = ("prefer", None, CONNECTIONS, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", value)) => mode = value,
                Some(("sslrootcert", value)) => root = Some(percent_decode_str(value).decode_utf8_lossy()),
                Some(("pool_size", value)) => {
                    connections =
                        value.parse().map(NonZero::get).map_err(|_| invalid("pool_size must be 1 or more"))?;
                }
                // Prisma's, for the application's own tables.
                Some(("schema", _)) => {
                    return Err(invalid("leave out the parameter schema; the outbox's own is set apart from the URL"));
                }
                _ => others.push(pair),
            }
        }
        let ca_file = root.as_deref().filter(|root| *root != "system").map(PathBuf::from);
        let (ssl_mode, trust) = match mode {
            "disable" => (SslMode::Disable, Trust::Anyone),
            "allow" | "prefer" if root.is_none() => (SslMode::Prefer, Trust::Anyone),
            "require" if root.is_none() => (SslMode::Require, Trust::Anyone),
            "allow" | "prefer" | "require" | "verify-ca" if ca_file.is_some() => (SslMode::Require, Trust::Issuer),
            // Any site can get a certificate from the system's roots, so with those the name is always checked.
            "allow" | "prefer" | "require" | "verify-ca" | "verify-full" => (SslMode::Require, Trust::IssuerAndName),
            _ => return Err(invalid("sslmode must be disable, prefer, require, verify-ca or verify-full")),
        };

        let at = |who: &str| if who.is_empty() { String::new() } else { format!("{who}@") };
        let plain = format!("{scheme}://{}{place}?{}", at(credentials), others.join("&"));
        let mut config: Config = plain.parse().map_err(|error| invalid(&with_causes(&error)))?;
        config.ssl_mode(ssl_mode);
        if config.get_password().is_none()
            && let Ok(password) = std::env::var("PGPASSWORD")
        {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("outpour");
        }
        if config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(Duration::from_secs(15));
        }
        let user = credentials.split(':').next().unwrap_or_default();
        let tls = MakeRustlsConnect::new(tls::client(trust, ca_file.as_deref())?);
        Ok(Self { config, tls, connections, shown: format!("{scheme}://{}{place}", at(user)) })
    }
}
