//! The one place where TLS client settings are made.

use std::{
    path::Path,
    sync::{Arc, LazyLock},
};

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature},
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

/// With a `ca_file`, only its certificates are trusted as issuers.
pub(crate) fn client(trust: Trust, ca_file: Option<&Path>) -> Result<ClientConfig> {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange; it is kept as the one small provider that all our clients share"
    )]
    let provider = Arc::new(ring::default_provider());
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
        current.ok_or_else(needless_ca_file)?;
        Ok(Some(Self(client(Trust::IssuerAndName, Some(ca_file))?.into())))
    }
}

/// Whoever sets one believes that the connection is encrypted.
#[cfg(feature = "remote")]
pub(crate) fn needless_ca_file() -> Error {
    Error::invalid("a CA file needs a URL that uses TLS: https://, amqps://, kafkas://, tls:// or rediss://")
}

fn read_roots(path: &Path) -> Result<Arc<RootCertStore>> {
    let unusable =
        |why: &dyn std::fmt::Display| Error::invalid(format!("can't use the CA file {}: {why}", path.display()));
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(path).map_err(|error| unusable(&error))? {
        roots.add(certificate.map_err(|error| unusable(&error))?).map_err(|error| unusable(&error))?;
    }
    if roots.is_empty() { Err(unusable(&"it holds no PEM certificate")) } else { Ok(roots.into()) }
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
