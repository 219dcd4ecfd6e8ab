//! The suites on a real Redis.

use std::{collections::BTreeMap, sync::Arc};

use testkit::{Broker, Proxy, certificate};

use super::{brokers::*, *};
use crate::sink::Redis;

struct Streams {
    sink: Arc<Redis>,
    proxy: Proxy,
    broker: Option<Broker>,
}

fn sink(url: &str, ca: &str) -> Redis {
    Redis::new(&format!("{url}/3")).unwrap().ca_file(certificate(ca)).unwrap()
}

impl Streams {
    async fn entries(&self, stream: &str) -> Vec<BTreeMap<String, Vec<u8>>> {
        let client = ::redis::Client::open(Broker::url("redis", self.broker.as_ref().unwrap().port) + "/3").unwrap();
        let mut connection = client.get_multiplexed_async_connection().await.unwrap();
        let entries: Vec<(String, _)> =
            ::redis::cmd("XRANGE").arg(&[stream, "-", "+"]).query_async(&mut connection).await.unwrap();
        entries.into_iter().map(|(_, fields)| fields).collect()
    }
}

impl Rig for Streams {
    async fn start() -> Self {
        let broker = Broker::redis();
        let proxy = Proxy::to(broker.tls_port).await;
        Self { sink: sink(&Broker::url("rediss", proxy.port), "ca.pem").into(), proxy, broker: Some(broker) }
    }

    fn sink(&self) -> &dyn Sink {
        &*self.sink
    }

    fn set_reachable(&self, reachable: bool) {
        self.proxy.set_open(reachable);
    }

    async fn received(&self) -> Vec<Event> {
        let event = |mut fields: BTreeMap<String, Vec<u8>>| {
            let (data, own) = (fields.remove("data"), fields.remove("headers"));
            let mut headers: BTreeMap<_, _> =
                own.map(|json| serde_json::from_slice(&json).unwrap()).unwrap_or_default();
            headers.extend(
                fields
                    .into_iter()
                    .map(|(name, value)| (name.replace("key", "subject"), String::from_utf8(value).unwrap())),
            );
            event_from(headers, "", data.as_deref())
        };
        self.entries("events").await.into_iter().map(event).collect()
    }
}

impl BrokerRig for Streams {
    async fn start_alone() -> Self {
        Self::start().await
    }

    real_faults!();
}

broker_conformance!(Streams);

#[tokio::test]
async fn a_stream_is_named_by_its_template_and_can_be_capped() {
    let rig = Streams::start().await;
    let url = Broker::url("rediss", rig.proxy.port);
    let capped = sink(&url, "ca.pem").stream("s:{tenant}").unwrap().max_length(10).unwrap();
    let batch: Vec<_> =
        (0..500).map(|_| message(Event::new("t").tenant("a FLUSHALL"))).chain([message(Event::new("t"))]).collect();
    let outcomes = capped.send(&batch).await;
    assert_eq!(
        outcomes[499..],
        [Outcome::Delivered, Outcome::Reject("stream needs the event's tenant, which it lacks".into())]
    );
    assert!((10..200).contains(&rig.entries("s:a FLUSHALL").await.len()));
    logins_and_certificates_are_checked(&url, sink).await;
}

#[tokio::test]
async fn an_oversized_event_is_rejected_even_if_the_limit_cannot_be_asked_for() {
    let broker = Broker::redis();
    let limited = Redis::new(&Broker::url("redis", broker.port).replace(Broker::USER, "limited")).unwrap();
    let large = [message(Event::new("t").data("1".repeat(2 << 20)))];
    // The server hangs up at once, and now and then its reason is lost with the connection.
    testkit::eventually("it is rejected", async || matches!(limited.send(&large).await[..], [Outcome::Reject(_)]))
        .await;

    let anonymous = Redis::new(&format!("redis://localhost:{}", broker.port)).unwrap();
    assert!(
        matches!(&anonymous.send(&large).await[..], [Outcome::Retry(reason)] if reason.contains("wants a password"))
    );
    assert!(["redis://localhost?db=3", "redis://password@localhost"].iter().all(|url| Redis::new(url).is_err()));
}

#[tokio::test]
async fn a_server_that_demands_a_certificate_gets_ours() {
    let broker = Broker::redis();
    let client = ::redis::Client::open(Broker::url("redis", broker.port)).unwrap();
    let mut demand = ::redis::cmd("CONFIG");
    demand.arg(&["SET", "tls-auth-clients", "yes", "tls-ca-cert-file", certificate("ca.pem").to_str().unwrap()]);
    demand.exec_async(&mut client.get_multiplexed_async_connection().await.unwrap()).await.unwrap();

    let (url, batch) = (Broker::url("rediss", broker.tls_port), [message(Event::new("t"))]);
    assert!(matches!(sink(&url, "ca.pem").send(&batch).await[..], [Outcome::Retry(_)]));
    let known =
        Redis::new(&url).unwrap().client_certificate(certificate("localhost.pem"), certificate("localhost.key"));
    assert_eq!(known.unwrap().ca_file(certificate("ca.pem")).unwrap().send(&batch).await, [Outcome::Delivered]);
}
