//! The suite on HTTPS.

use testkit::{Proxy, Receiver, Request};

use super::*;
use crate::{consume, sink::Http};

const SECRET: &str = "whsec_b3V0cG91cg==";

struct Webhook(Http, Proxy, Receiver);

impl Rig for Webhook {
    async fn start() -> Self {
        let receiver = Receiver::with_tls().await;
        let proxy = Proxy::to(receiver.port).await;
        let sink = Http::new(&format!("https://localhost:{}/", proxy.port)).unwrap();
        Self(sink.ca_file(testkit::certificate("ca.pem")).unwrap(), proxy, receiver)
    }

    fn sink(&self) -> &dyn Sink {
        &self.0
    }

    fn set_reachable(&self, reachable: bool) {
        self.1.set_open(reachable);
    }

    async fn received(&self) -> Vec<Event> {
        let event = |request: Request| {
            let decoded =
                |name| percent_encoding::percent_decode_str(request.header(name)).decode_utf8().unwrap().into_owned();
            let mut event = Event::new(decoded("ce-type")).key(decoded("ce-subject")).tenant(decoded("ce-tenant"));
            event.id = request.header("webhook-id").parse().unwrap();
            let own = request
                .headers
                .keys()
                .map(|name| name.as_str())
                .filter(|name| name.starts_with("x-") || name.starts_with("trace"));
            event.headers = own.map(|name| (name.into(), request.header(name).into())).collect();
            event.data = Some(request.body).filter(|body| !body.is_empty());
            event
        };
        self.2.requests().into_iter().map(event).collect()
    }
}

conformance!(Webhook);

/// With CloudEvents in the body, read back by the library's verifier.
struct Structured<const IN_BATCHES: bool>(Webhook);

impl<const IN_BATCHES: bool> Rig for Structured<IN_BATCHES> {
    async fn start() -> Self {
        let Webhook(sink, proxy, receiver) = Webhook::start().await;
        let sink = if IN_BATCHES { sink.batch(10).unwrap() } else { sink.cloudevents() };
        Self(Webhook(sink.secret(SECRET).unwrap(), proxy, receiver))
    }

    fn sink(&self) -> &dyn Sink {
        self.0.sink()
    }

    fn set_reachable(&self, reachable: bool) {
        self.0.set_reachable(reachable);
    }

    async fn received(&self) -> Vec<Event> {
        let (verifier, Webhook(.., receiver)) = (consume::Webhook::new([SECRET]).unwrap(), &self.0);
        let read = |request: Request| verifier.verify_all(&request.headers, request.body).unwrap();
        receiver.requests().into_iter().flat_map(read).map(|received| received.event).collect()
    }
}

mod structured {
    use super::*;

    conformance!(Structured<false>);
}

mod in_batches {
    use super::*;

    conformance!(Structured<true>);
}
