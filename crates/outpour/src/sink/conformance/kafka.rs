//! The suites on librdkafka's mock cluster, which speaks the protocol over TCP but has no TLS, SASL or limits of its own.

use std::{sync::Arc, time::Duration};

use rdkafka::{
    ClientConfig, Message as _, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::KafkaError,
    message::{Headers, OwnedMessage},
    mocking::MockCluster,
    producer::DefaultProducerContext,
    types::{RDKafkaApiKey, RDKafkaRespErr},
};
use testkit::{Receiver, certificate};

use super::{brokers::*, *};
use crate::sink::Kafka;

struct Cluster {
    sink: Arc<Kafka>,
    mock: MockCluster<'static, DefaultProducerContext>,
    partitions: i32,
}

fn impatient(url: &str) -> Kafka {
    Kafka::new(url).unwrap().property("message.timeout.ms", "1500").unwrap()
}

impl Cluster {
    fn with(partitions: i32) -> Self {
        let mock = MockCluster::new(1).unwrap();
        mock.create_topic("events", partitions, 1).unwrap();
        Self { sink: impatient(&format!("kafka://{}", mock.bootstrap_servers())).into(), mock, partitions }
    }

    fn records(&self) -> Vec<OwnedMessage> {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", self.mock.bootstrap_servers())
            .set("group.id", "test")
            .set("enable.partition.eof", "true");
        let consumer: BaseConsumer =
            config.set("enable.auto.commit", "false").set("fetch.wait.max.ms", "10").create().unwrap();
        let mut partitions = TopicPartitionList::new();
        (0..self.partitions)
            .for_each(|partition| partitions.add_partition_offset("events", partition, Offset::Beginning).unwrap());
        consumer.assign(&partitions).unwrap();
        let (mut records, mut unfinished) = (Vec::new(), self.partitions);
        while unfinished > 0 {
            match consumer.poll(Duration::from_secs(30)).unwrap() {
                Err(KafkaError::PartitionEOF(_)) => unfinished -= 1,
                record => records.push(record.unwrap().detach()),
            }
        }
        records
    }

    fn refuse_as_too_large(&self, requests: usize) {
        self.mock.request_errors(
            RDKafkaApiKey::Produce,
            &vec![RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE; requests],
        );
    }
}

impl Rig for Cluster {
    async fn start() -> Self {
        Self::with(1)
    }

    fn sink(&self) -> &dyn Sink {
        &*self.sink
    }

    fn set_reachable(&self, reachable: bool) {
        if reachable { self.mock.broker_up(1) } else { self.mock.broker_down(1) }.unwrap();
    }

    async fn received(&self) -> Vec<Event> {
        let event = |record: &OwnedMessage| {
            let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
            let headers = record
                .headers()
                .unwrap()
                .iter()
                .map(|header| (header.key.into(), text(header.value.unwrap_or_default())));
            let event = event_from(headers.collect(), "ce_", record.payload());
            assert_eq!(record.key().map(text), event.key);
            event
        };
        self.records().iter().map(event).collect()
    }
}

impl BrokerRig for Cluster {
    async fn start_alone() -> Self {
        Self::with(4)
    }

    fn shared_sink(&self) -> Arc<dyn Sink> {
        self.sink.clone()
    }

    fn cause(&mut self, fault: Fault) {
        if fault == Fault::Silence {
            self.mock.broker_round_trip_time(1, Duration::from_secs(3600)).unwrap();
        } else {
            self.set_reachable(false);
        }
    }

    /// After a silence, the answers that are held back still block their connection.
    fn mend(&mut self, _: Fault) {
        self.mock.broker_round_trip_time(1, Duration::ZERO).unwrap();
        self.set_reachable(true);
    }

    fn expect_oversized(&self) -> bool {
        self.refuse_as_too_large(2);
        true
    }
}

broker_conformance!(Cluster);

#[tokio::test]
async fn keys_land_where_javas_do_and_no_data_is_a_tombstone() {
    // Java's `murmur2` of these keys is -973932308, -790332482 and 479470107.
    let (rig, keys) = (Cluster::with(7), [("21", -973_932_308), ("foobar", -790_332_482), ("abc", 479_470_107)]);
    let batch = keys.map(|(key, _)| Event::new("t").key(key).content_type("text/plain"));
    let batch = batch.map(|event| message(if event.key.as_deref() == Some("abc") { event.data("") } else { event }));
    assert_eq!(rig.sink.send(&batch).await, vec![Outcome::Delivered; 3]);
    let records = rig.records();
    for (key, hash) in keys {
        let record = records.iter().find(|record| record.key() == Some(key.as_bytes())).unwrap();
        assert_eq!((record.partition(), record.payload().is_some()), ((hash & i32::MAX) % 7, key == "abc"));
    }
}

#[tokio::test]
async fn a_record_is_not_blamed_for_the_request_that_it_was_in() {
    let rig = Cluster::with(1);
    rig.refuse_as_too_large(1);
    assert_eq!(send(&rig, &Event::new("t")).await, Outcome::Delivered);
    let by_type = impatient(&format!("kafka://{}", rig.mock.bootstrap_servers())).topic("{type}").unwrap();
    let outcomes = by_type.send(&["__consumer_offsets", "a b"].map(|name| message(Event::new(name)))).await;
    assert!(matches!(outcomes[..], [Outcome::Reject(_), Outcome::Reject(_)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_certificate_is_checked_and_settings_cannot_weaken_delivery() {
    // It isn't Kafka, but the handshake comes first.
    let server = Receiver::with_tls().await;
    let url = format!("kafkas://me:password-4711@localhost:{}", server.port);
    for (ca, is_refused) in [("other-ca.pem", true), ("ca.pem", false)] {
        let sink =
            impatient(&url).property("sasl.mechanism", "SCRAM-SHA-512").unwrap().ca_file(certificate(ca)).unwrap();
        let Outcome::Retry(reason) = sink.send(&[message(Event::new("t"))]).await.remove(0) else { panic!() };
        assert!(
            reason.contains("certificate") == is_refused && reason.contains("timed out") && !reason.contains("4711"),
            "{reason}"
        );
    }
    for (name, value) in
        [("acks", "1"), ("enable.idempotence", "false"), ("no.such", "1"), ("linger.ms", "password-4711")]
    {
        assert!(impatient(&url).property(name, value).is_err_and(|error| !error.to_string().contains("4711")));
    }
}

/// Plays a broker as far as the login. Returns the mechanism that the client chose, and its first SASL message.
async fn hear_a_login(listener: tokio::net::TcpListener) -> (String, String) {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let (mut stream, mut mechanism) = (listener.accept().await.unwrap().0, String::new());
    loop {
        let mut request = vec![0; stream.read_u32().await.unwrap() as usize];
        stream.read_exact(&mut request).await.unwrap();
        let (api, correlation, body) = (request[1], &request[4..8], &request[10 + usize::from(request[9])..]);
        let answer: &[u8] = match api {
            // ApiVersions: no error; SaslHandshake and SaslAuthenticate, each in versions 0 to 1.
            18 => &[0, 0, 3, 0, 17, 0, 0, 0, 1, 0, 0, 36, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0],
            17 => {
                mechanism = String::from_utf8(body[2..].into()).unwrap();
                &[0, 0, 0, 0, 0, 0]
            }
            36 => return (mechanism, String::from_utf8(body[4..].into()).unwrap()),
            other => panic!("request {other} came before the login"),
        };
        stream.write_all(&[&(4 + answer.len() as u32).to_be_bytes(), correlation, answer].concat()).await.unwrap();
    }
}

#[tokio::test]
async fn the_urls_user_and_password_log_in_with_the_chosen_sasl_mechanism() {
    for (chosen, mechanism, start) in
        [(None, "PLAIN", "\0me\0p@ss"), (Some("SCRAM-SHA-512"), "SCRAM-SHA-512", "n,,n=me,r=")]
    {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let sink = impatient(&format!("kafka://me:p%40ss@{}", listener.local_addr().unwrap()));
        let sink = chosen.into_iter().fold(sink, |sink, name| sink.property("sasl.mechanism", name).unwrap());
        let batch = [message(Event::new("t"))];
        let (heard, first) = tokio::select! {
            login = hear_a_login(listener) => login,
            outcome = sink.send(&batch) => panic!("it never logged in: {outcome:?}"),
        };
        assert!(heard == mechanism && first.starts_with(start), "{heard}: {first:?}");
    }
}
