//! The suites on a real NATS server.

use std::sync::Arc;

use async_nats::jetstream::{self, stream};
use testkit::{Broker, Proxy, certificate};

use super::{brokers::*, *};
use crate::{message::Route, sink::Nats};

struct JetStream {
    sink: Arc<Nats>,
    proxy: Proxy,
    broker: Option<Broker>,
}

fn sink(url: &str, ca: &str) -> Nats {
    Nats::new(url).unwrap().ca_file(certificate(ca)).unwrap().subject("events.all").unwrap()
}

impl JetStream {
    async fn stream(&self, name: &str, max_message_size: i32) -> stream::Stream {
        let options = async_nats::ConnectOptions::with_user_and_password(Broker::USER.into(), Broker::PASSWORD.into());
        let options = options.require_tls(true).add_root_certificates(certificate("ca.pem"));
        let client = options.connect(format!("localhost:{}", self.broker.as_ref().unwrap().port)).await.unwrap();
        let subjects = vec![format!("{name}.>")];
        let config =
            stream::Config { name: name.into(), subjects, max_message_size, allow_rollup: true, ..Default::default() };
        jetstream::new(client).get_or_create_stream(config).await.unwrap()
    }
}

impl Rig for JetStream {
    async fn start() -> Self {
        let broker = Broker::nats();
        let proxy = Proxy::to(broker.port).await;
        let this = Self { sink: sink(&Broker::url("tls", proxy.port), "ca.pem").into(), proxy, broker: Some(broker) };
        this.stream("events", -1).await;
        this
    }

    fn sink(&self) -> &dyn Sink {
        &*self.sink
    }

    fn set_reachable(&self, reachable: bool) {
        self.proxy.set_open(reachable);
    }

    async fn received(&self) -> Vec<Event> {
        let (stream, mut events) = (self.stream("events", -1).await, Vec::new());
        let state = &stream.cached_info().state;
        for number in state.first_sequence.max(1)..=state.last_sequence {
            let stored = stream.get_raw_message(number).await.unwrap();
            let headers = stored.headers.iter().map(|(name, values)| {
                let (name, value) = (name.to_string(), values[0].as_str());
                let value = if name.starts_with("ce-") {
                    percent_encoding::percent_decode_str(value).decode_utf8_lossy()
                } else {
                    value.into()
                };
                (name, value.into_owned())
            });
            events.push(event_from(
                headers.collect(),
                "ce-",
                Some(&stored.payload[..]).filter(|data| !data.is_empty()),
            ));
        }
        events
    }
}

impl BrokerRig for JetStream {
    async fn start_alone() -> Self {
        Self::start().await
    }

    real_faults!();
}

broker_conformance!(JetStream);

#[tokio::test]
async fn a_duplicate_is_dropped_but_not_a_replay_or_another_destinations_copy() {
    let rig = JetStream::start().await;
    let first = message(Event::new("t").header("Nats-Msg-Id", "same").header("Nats-Rollup", "all"));
    let elsewhere =
        Message { route: Route { source: "urn:test".into(), destination: "e".into() }.into(), ..first.clone() };
    let batch = [first.clone(), first.clone(), Message { replay: 1, ..first }, elsewhere];
    assert_eq!(rig.sink.send(&batch).await, vec![Outcome::Delivered; 4]);
    assert_eq!(rig.received().await.len(), 3);
}

#[tokio::test]
async fn a_subject_needs_a_stream_and_an_event_cannot_make_it_a_command() {
    let rig = JetStream::start().await;
    rig.stream("small", 1000).await;
    let url = Broker::url("tls", rig.proxy.port);
    let by_type = sink(&url, "ca.pem").subject("{type}").unwrap();
    let events = ["nowhere", "$JS.API.STREAM.DELETE.events", "events.>", "small.a"]
        .map(|name| message(Event::new(name).data("1".repeat(2000))));
    let outcomes = by_type.send(&events).await;
    assert!(
        matches!(outcomes[..], [Outcome::Retry(_), Outcome::Reject(_), Outcome::Reject(_), Outcome::Reject(_)]),
        "{outcomes:?}"
    );
    let denied = by_type.send(&[message(Event::new("events.Denied"))]).await;
    assert!(matches!(&denied[..], [Outcome::Retry(reason)] if reason.contains("isn't permitted")), "{denied:?}");
    logins_and_certificates_are_checked(&url, sink).await;
}

#[tokio::test]
async fn a_token_or_an_nkey_logs_in() {
    // These servers have no streams, so that is what a client hears once it is in.
    let is_let_in = async |sink: Nats| match sink.send(&[message(Event::new("t"))]).await.remove(0) {
        Outcome::Retry(reason) => reason.contains("no JetStream stream"),
        other => panic!("{other:?}"),
    };
    let broker = Broker::nats_wanting("token: right");
    let with_token = |token| Nats::new(&format!("nats://{token}@localhost:{}", broker.port)).unwrap();
    assert!(is_let_in(with_token("right")).await && !is_let_in(with_token("wrong")).await);

    let (known, stranger) = (nkeys::KeyPair::new_user(), nkeys::KeyPair::new_user());
    let broker = Broker::nats_wanting(&format!("users: [{{ nkey: {} }}]", known.public_key()));
    let with_seed = |pair: &nkeys::KeyPair| {
        Nats::new(&format!("nats://localhost:{}", broker.port)).unwrap().credentials(&pair.seed().unwrap()).unwrap()
    };
    assert!(is_let_in(with_seed(&known)).await && !is_let_in(with_seed(&stranger)).await);
}
