//! The one place where TLS client settings are made.

use std::{
    fs::File,
    io::Read,
    path::Path,
    sync::{Arc, LazyLock},
};

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};

use crate::{Error, Result};

/// What a server must prove. The weaker two are for PostgreSQL's `sslmode`.
#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) enum Trust {
    Anyone,
    Issuer,
    IssuerAndName,
}

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.into()
});

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange; it is kept as the one small provider that all our clients share"
)]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// With a `ca_file`, only its certificates are trusted as issuers.
pub(crate) fn client(trust: Trust, ca_file: Option<&Path>) -> Result<ClientConfig> {
    let provider = Arc::new(provider());
    let algorithms = provider.signature_verification_algorithms;
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().map_err(Error::invalid)?;
    let roots = || ca_file.map_or_else(|| Ok(SYSTEM_ROOTS.clone()), read_roots);
    let builder = match trust {
        Trust::IssuerAndName => builder.with_root_certificates(roots()?),
        Trust::Issuer | Trust::Anyone => {
            let roots = (trust == Trust::Issuer).then(roots).transpose()?;
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyName { roots, algorithms }))
        }
    };
    Ok(builder.with_no_client_auth())
}

/// The settings of a sink that uses TLS, which always checks issuer and name.
#[cfg(any(feature = "http", feature = "amqp", feature = "nats", feature = "redis"))]
#[derive(Clone)]
pub(crate) struct Tls(pub Arc<ClientConfig>);

#[cfg(any(feature = "http", feature = "amqp", feature = "nats", feature = "redis"))]
impl Tls {
    pub fn for_url(is_secure: bool) -> Result<Option<Self>> {
        is_secure.then(|| Ok(Self(client(Trust::IssuerAndName, None)?.into()))).transpose()
    }

    pub fn trusting(current: Option<&Self>, ca_file: &Path) -> Result<Option<Self>> {
        let Self(current) = current.ok_or_else(|| needless("a CA file"))?;
        let mut config = client(Trust::IssuerAndName, Some(ca_file))?;
        config.client_auth_cert_resolver = current.client_auth_cert_resolver.clone();
        Ok(Some(Self(config.into())))
    }

    pub fn presenting(current: Option<&Self>, cert_file: &Path, key_file: &Path) -> Result<Option<Self>> {
        let Self(current) = current.ok_or_else(|| needless("a client certificate"))?;
        let mut config = ClientConfig::clone(current);
        config.client_auth_cert_resolver =
            Arc::new(rustls::sign::SingleCertAndKey::from(identity(cert_file, key_file)?));
        Ok(Some(Self(config.into())))
    }
}

/// Whoever gives such a setting believes that the connection is encrypted.
#[cfg(feature = "remote")]
pub(crate) fn needless(setting: &str) -> Error {
    Error::invalid(format!("{setting} needs a URL that uses TLS: https://, amqps://, kafkas://, tls:// or rediss://"))
}

/// A client's certificate chain, and the key that belongs to it.
#[cfg(feature = "remote")]
pub(crate) fn identity(cert_file: &Path, key_file: &Path) -> Result<rustls::sign::CertifiedKey> {
    use rustls::pki_types::PrivateKeyDer;

    let chain = read_certificates("certificate", cert_file)?;
    let key = PrivateKeyDer::from_pem_slice(&read_pem("key", key_file)?)
        // The parser's own message may quote the key.
        .map_err(|_| unusable("key", key_file, "it holds no PEM private key without a passphrase"))?;
    rustls::sign::CertifiedKey::from_der(chain, key, &provider()).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => unusable(
            "key",
            key_file,
            format_args!("it is not the key of the first certificate in {}", cert_file.display()),
        ),
        rustls::Error::InvalidCertificate(_) => {
            unusable("certificate", cert_file, format_args!("{error}; it must be X.509 v3"))
        }
        error => unusable("key", key_file, error),
    })
}

fn unusable(kind: &str, path: &Path, why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("can't use the {kind} file {}: {why}", path.display()))
}

fn read_pem(kind: &str, path: &Path) -> Result<Vec<u8>> {
    const MAX_BYTES: u64 = 8 << 20;
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(count) if count as u64 > MAX_BYTES => Err(unusable(kind, path, "it is over the limit of 8 MiB")),
        Ok(_) => Ok(bytes),
        Err(error) => Err(unusable(kind, path, error)),
    }
}

fn read_certificates(kind: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_slice_iter(&read_pem(kind, path)?).collect::<Result<_, _>>();
    let certificates: Vec<_> = read.map_err(|error| unusable(kind, path, error))?;
    if certificates.is_empty() { Err(unusable(kind, path, "it holds no PEM certificate")) } else { Ok(certificates) }
}

fn read_roots(path: &Path) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    for certificate in read_certificates("CA", path)? {
        roots.add(certificate).map_err(|error| unusable("CA", path, error))?;
    }
    Ok(roots.into())
}

#[derive(Debug)]
struct AnyName {
    roots: Option<Arc<RootCertStore>>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verified<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Verified<ServerCertVerified> {
        if let Some(roots) = &self.roots {
            verify_server_cert_signed_by_trust_anchor(
                &certificate.try_into()?,
                roots,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        verify_tls12_signature(message, by, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        verify_tls13_signature(message, by, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
