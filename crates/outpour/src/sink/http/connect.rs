//! Opens a stream to the receiver: directly or through a proxy, with or without TLS.

use std::{net::IpAddr, path::Path};

use http::{Uri, uri::Scheme};
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::{Intercept, Matcher},
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;
use tower_service::Service;

use super::{BoxError, socket::Socket};
use crate::{Error, Result, tls::Tls};

pub(super) type Stream = Either<Socket, Box<TlsStream<Socket>>>;

pub(super) struct Connector {
    uri: Uri,
    tcp: HttpConnector,
    proxy: Option<Intercept>,
    host: String,
    tls: Option<Tls>,
}

impl Connector {
    pub fn new(uri: &Uri) -> Result<Self> {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        let proxy = Matcher::from_env().intercept(uri).filter(|_| !is_local);
        if proxy.as_ref().is_some_and(|proxy| proxy.uri().scheme() != Some(&Scheme::HTTP)) {
            return Err(Error::invalid(
                "the proxy named in the environment must be an http:// one; or add this host to NO_PROXY",
            ));
        }
        let tls = Tls::for_url(uri.scheme() == Some(&Scheme::HTTPS))?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        Ok(Self { uri: uri.clone(), host: host.into(), tcp, proxy, tls })
    }

    pub fn trust(&mut self, ca_file: &Path) -> Result<()> {
        self.tls = Tls::trusting(self.tls.as_ref(), ca_file)?;
        Ok(())
    }

    pub fn present(&mut self, cert_file: &Path, key_file: &Path) -> Result<()> {
        self.tls = Tls::presenting(self.tls.as_ref(), cert_file, key_file)?;
        Ok(())
    }

    /// The proxy to which requests are addressed, as opposed to one that they tunnel through.
    pub fn forwarding_proxy(&self) -> Option<&Intercept> {
        self.proxy.as_ref().filter(|_| self.tls.is_none())
    }

    pub async fn connect(&self) -> Result<Stream, BoxError> {
        let mut tcp = self.tcp.clone();
        let stream = match &self.proxy {
            None => tcp.call(self.uri.clone()).await?,
            Some(proxy) if self.tls.is_none() => tcp.call(proxy.uri().clone()).await?,
            Some(proxy) => {
                let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth).call(self.uri.clone()).await?
            }
        };
        let socket = Socket(stream.into_inner());
        Ok(match &self.tls {
            None => Either::Left(socket),
            Some(Tls(config)) => Either::Right(Box::new(
                TlsConnector::from(config.clone()).connect(self.host.clone().try_into()?, socket).await?,
            )),
        })
    }
}
