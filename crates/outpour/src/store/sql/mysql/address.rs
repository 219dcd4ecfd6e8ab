//! Reads a MySQL URL, and connects to it. The TLS parameters mean what they do to MySQL's own clients.

use std::{num::NonZero, path::PathBuf, time::Duration};

use mysql_async::{ClientIdentity, Conn, DriverError, OptsBuilder, SslOpts};
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use crate::{
    Error, Result,
    tls::{self, Trust},
};

const CONNECTIONS: usize = 8;
/// The protocol's own limit. The server's setting only limits what it is sent.
const LARGEST_ANSWER: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum SslMode {
    Disabled,
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

pub(super) struct Address {
    options: OptsBuilder,
    mode: SslMode,
    tls: SslOpts,
    /// The URL without its password and parameters.
    pub shown: String,
    /// The most connections to open.
    pub connections: usize,
}

/// `problem` must not quote the URL, any part of which may be a misplaced password.
fn invalid(problem: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the MySQL URL is not valid: {problem}"))
}

impl SslMode {
    fn parse(text: &str) -> Result<Self> {
        Ok(match &*text.to_ascii_uppercase().replace('-', "_") {
            "DISABLED" => Self::Disabled,
            "PREFERRED" => Self::Preferred,
            "REQUIRED" => Self::Required,
            "VERIFY_CA" => Self::VerifyCa,
            "VERIFY_IDENTITY" => Self::VerifyIdentity,
            _ => return Err(invalid("ssl-mode must be DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")),
        })
    }
}

#[derive(Default)]
struct Parameters {
    mode: Option<SslMode>,
    ca: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    connections: Option<NonZero<usize>>,
}

impl Parameters {
    fn of(url: &Url) -> Result<Self> {
        let mut this = Self::default();
        for (name, value) in url.query_pairs() {
            // Each driver spells them in its own way.
            match &*name.to_ascii_lowercase().replace(['-', '_'], "") {
                "sslmode" => this.mode = Some(SslMode::parse(&value)?),
                "sslca" => this.ca = Some((&*value).into()),
                "sslcert" => this.certificate = Some((&*value).into()),
                "sslkey" => this.key = Some((&*value).into()),
                "poolsize" => {
                    this.connections = Some(value.parse().map_err(|_| invalid("pool_size must be 1 or more"))?)
                }
                // Applications' URLs often have it. Outpour always speaks utf8mb4.
                "charset" => {}
                _ => return Err(invalid("its parameters can be ssl-mode, ssl-ca, ssl-cert, ssl-key and pool_size")),
            }
        }
        Ok(this)
    }

    fn tls(self) -> Result<(SslMode, SslOpts)> {
        let mode = self.mode.unwrap_or(if self.ca.is_some() { SslMode::VerifyCa } else { SslMode::Preferred });
        let ca = self.ca.filter(|_| mode >= SslMode::VerifyCa);
        // Any site can get a certificate from a public issuer.
        if mode == SslMode::VerifyCa && ca.is_none() {
            return Err(invalid("ssl-mode=VERIFY_CA needs ssl-ca, the file with the issuer's certificate"));
        }
        // This checks the file now. The driver takes the process's provider, and panics if two are built in and none is chosen.
        let ours = tls::client(if ca.is_some() { Trust::Issuer } else { Trust::Anyone }, ca.as_deref())?;
        let _ = (**ours.crypto_provider()).clone().install_default();

        let identity = match (self.certificate, self.key) {
            (Some(certificate), Some(key)) => Some(ClientIdentity::new(certificate.into(), key.into())),
            (None, None) => None,
            _ => return Err(invalid("ssl-cert and ssl-key go together")),
        };
        let options = SslOpts::default()
            .with_client_identity(identity)
            .with_danger_accept_invalid_certs(mode < SslMode::VerifyCa)
            .with_danger_skip_domain_validation(mode == SslMode::VerifyCa)
            .with_disable_built_in_roots(ca.is_some())
            .with_root_certs(ca.into_iter().map(Into::into).collect());
        Ok((mode, options))
    }
}

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        // In these cases part of a password could be taken for the host or the database, and shown.
        let rest = text.split_once("://").unwrap_or_default().1;
        let (credentials, place) = rest.split_once('@').unwrap_or(("", rest));
        if place.contains('@') || credentials.contains(['/', '?', '#']) {
            return Err(invalid("in a user name or password, write @ as %40, / as %2F, ? as %3F and # as %23"));
        }
        let url = Url::parse(text).map_err(invalid)?;
        if url.path().contains(['&', '=', ';']) {
            return Err(invalid("its parameters must start with ?"));
        }
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let database = decoded(url.path().trim_start_matches('/'));
        let host = match url.host() {
            Some(Host::Ipv6(address)) if !database.is_empty() => address.to_string(),
            Some(host) if !database.is_empty() => host.to_string(),
            _ => return Err(invalid("it must name a host and a database, as in mysql://user:password@host/database")),
        };
        let options = OptsBuilder::default()
            .ip_or_hostname(host)
            .tcp_port(url.port().unwrap_or(3306))
            .user(Some(decoded(url.username())))
            .pass(url.password().map(decoded).or_else(|| std::env::var("MYSQL_PWD").ok()))
            .db_name(Some(database))
            // Or the driver would leave the address that it was given for a socket that the server names.
            .prefer_socket(false)
            // So that an update counts the rows that it matched, changed or not.
            .client_found_rows(true)
            .tcp_keepalive(Some(Duration::from_secs(15)))
            .max_allowed_packet(Some(LARGEST_ANSWER))
            .stmt_cache_size(8);

        let parameters = Parameters::of(&url)?;
        let connections = parameters.connections.map_or(CONNECTIONS, NonZero::get);
        let (mode, tls) = parameters.tls()?;
        let user = if url.username().is_empty() { String::new() } else { format!("{}@", url.username()) };
        let shown = format!("{}://{user}{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath]);
        Ok(Self { options, mode, tls, shown, connections })
    }

    pub async fn connect(&self) -> mysql_async::Result<Conn> {
        let with = |tls: Option<SslOpts>| Conn::new(self.options.clone().ssl_opts(tls));
        match with((self.mode != SslMode::Disabled).then(|| self.tls.clone())).await {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                if self.mode == SslMode::Preferred =>
            {
                with(None).await
            }
            // The driver's way to skip the name looks for words that rustls no longer uses. Expecting the name that the
            // certificate has comes to the same: its issuer is checked again.
            Err(error) if self.mode == SslMode::VerifyCa => match presented_name(&error.to_string()) {
                Some(name) => with(Some(self.tls.clone().with_danger_tls_hostname_override(Some(name)))).await,
                None => Err(error),
            },
            result => result,
        }
    }
}

/// The first name that a certificate is valid for, from the complaint that it is not the expected one.
fn presented_name(complaint: &str) -> Option<String> {
    let names = complaint.split_once("is only valid for ")?.1;
    Some(names.split(['(', ')']).nth(1)?.trim_matches('"').replace('*', "any"))
}
