//! A real HTTP server on loopback that answers as a test tells it to, and remembers what it was sent.

use std::{
    convert::Infallible,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::BoxBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    task::{JoinHandle, JoinSet},
};
use tokio_rustls::TlsAcceptor;

#[derive(Debug, Clone)]
pub struct Request {
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The status that it gets, or 0 for none.
    pub status: u16,
}

impl Request {
    /// Empty if it is missing.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| str::from_utf8(value.as_bytes()).unwrap())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

#[derive(Default)]
pub struct Answer {
    /// With 0 the connection is closed instead.
    pub status: u16,
    pub delay: Duration,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
    /// The body is repeated for ever.
    pub endless: bool,
}

impl From<u16> for Answer {
    fn from(status: u16) -> Self {
        Self { status, ..Self::default() }
    }
}

struct Shared {
    answer: Box<dyn Fn(&Request) -> Answer + Send + Sync>,
    requests: Mutex<Vec<Request>>,
    connections: AtomicUsize,
}

pub struct Receiver {
    pub port: u16,
    pub url: String,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

impl Receiver {
    pub async fn accepting() -> Self {
        Self::answering(|_| 204).await
    }

    pub async fn answering<A: Into<Answer>>(answer: impl Fn(&Request) -> A + Send + Sync + 'static) -> Self {
        Self::start(None, Box::new(move |request| answer(request).into())).await
    }

    /// Accepts everything, over HTTPS.
    pub async fn with_tls() -> Self {
        Self::secure(None).await
    }

    /// Like [`Receiver::with_tls`], but only from a client whose certificate `ca.pem` has signed.
    pub async fn demanding_a_certificate() -> Self {
        let mut issuers = RootCertStore::empty();
        issuers.add(CertificateDer::from_pem_file(crate::certificate("ca.pem")).unwrap()).unwrap();
        Self::secure(Some(issuers)).await
    }

    async fn secure(client_issuers: Option<RootCertStore>) -> Self {
        let chain = vec![CertificateDer::from_pem_file(crate::certificate("localhost.pem")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(crate::certificate("localhost.key")).unwrap();
        #[expect(deprecated, reason = "the same provider as the library's")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let clients = client_issuers.map_or_else(WebPkiClientVerifier::no_client_auth, |issuers| {
            WebPkiClientVerifier::builder_with_provider(issuers.into(), provider.clone()).build().unwrap()
        });
        let builder =
            rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let config = builder.with_client_cert_verifier(clients).with_single_cert(chain, key).unwrap();
        Self::start(Some(Arc::new(config).into()), Box::new(|_| 204.into())).await
    }

    async fn start(tls: Option<TlsAcceptor>, answer: Box<dyn Fn(&Request) -> Answer + Send + Sync>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let url = if tls.is_some() {
            format!("https://localhost:{port}/hook")
        } else {
            format!("http://127.0.0.1:{port}/hook")
        };
        let shared = Arc::new(Shared { answer, requests: Mutex::default(), connections: AtomicUsize::new(0) });
        Self { port, url, shared: shared.clone(), task: tokio::spawn(accept(listener, tls, shared)) }
    }

    /// In order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap().clone()
    }

    /// The bodies of the requests that got a 2xx.
    pub fn accepted(&self) -> Vec<String> {
        let requests = self.shared.requests.lock().unwrap();
        requests.iter().filter(|request| request.status / 100 == 2).map(|request| request.text().into()).collect()
    }

    pub fn count(&self) -> usize {
        self.shared.requests.lock().unwrap().len()
    }

    pub fn connections(&self) -> usize {
        self.shared.connections.load(Ordering::Relaxed)
    }

    pub async fn wait_for_accepted(&self, count: usize) -> Vec<String> {
        crate::eventually(&format!("{count} requests were accepted"), async || self.accepted().len() >= count).await;
        self.accepted()
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        shared.connections.fetch_add(1, Ordering::Relaxed);
        let _ = stream.set_nodelay(true);
        let (tls, shared) = (tls.clone(), shared.clone());
        connections.spawn(async move {
            match tls {
                Some(tls) => serve(tls.accept(stream).await.ok()?, &shared).await,
                None => serve(stream, &shared).await,
            }
        });
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, shared: &Shared) -> Option<()> {
    http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service_fn(|request| respond(request, shared)))
        .await
        .ok()
}

async fn respond(
    request: http::Request<Incoming>,
    shared: &Shared,
) -> Result<Response<BoxBody<Bytes, Infallible>>, &'static str> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(|_| "the body was cut short")?.to_bytes();
    let request = Request { target: head.uri.to_string(), headers: head.headers, body, status: 0 };
    let Answer { status, delay, headers, body, endless } = (shared.answer)(&request);
    shared.requests.lock().unwrap().push(Request { status, ..request });
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    let body = Bytes::from(body);
    let body = match endless {
        true => StreamBody::new(stream::repeat_with(move || Ok(Frame::data(body.clone())))).boxed(),
        false => Full::new(body).boxed(),
    };
    let response = headers
        .into_iter()
        .fold(Response::builder().status(status), |response, (name, value)| response.header(name, value));
    response.body(body).map_err(|_| "told to hang up")
}
