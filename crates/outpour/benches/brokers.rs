//! Each broker's sink beside a bare loop on the same client. Run it with `scripts/bench brokers`.
//!
//! The loop sends the same payloads and headers with the same acknowledgements, and has as many in flight as the relay has keys.
//! It reads no database and keeps no order.

use std::time::{Duration, Instant};

use async_nats::jetstream;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use lapin::{
    BasicProperties, ExchangeKind,
    options::{BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use outpour::{
    Destination, Event, Outbox, Timestamp, Uuid,
    admin::Until,
    sink::{Amqp, Kafka, Nats, Redis, Sink},
};
use rdkafka::{
    message::{Header, OwnedHeaders},
    mocking::MockCluster,
    producer::{FutureProducer, FutureRecord},
};
use testkit::Broker;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const KEYS: usize = 1000;
static PAYLOAD: [u8; 500] = [b'1'; 500];

fn attributes(prefix: &str, number: usize) -> [(String, String); 7] {
    let (id, time) = (Uuid::now_v7(), Timestamp::now());
    let values = [
        ("specversion", "1.0".into()),
        ("id", id.to_string()),
        ("type", "bench".into()),
        ("source", id.urn().to_string()),
        ("time", time.to_string()),
        ("subject", (number % KEYS).to_string()),
        ("sequence", format!("{number:030}")),
    ];
    values.map(|(name, value)| ([prefix, name].concat(), value))
}

/// The two take turns on an emptied broker, twice, and each keeps its better rate.
/// `send` sends `group` messages and waits for them.
async fn compare<S: Sink>(
    name: &str,
    count: usize,
    group: usize,
    send: impl AsyncFn(usize),
    sink: impl Fn() -> S,
    empty: impl AsyncFn(),
) {
    let directory = tempfile::tempdir().unwrap();
    let outbox = Outbox::connect(directory.path().join("bench.db").to_str().unwrap()).await.unwrap();
    let mut recording = outbox.begin().await.unwrap();
    recording
        .add((0..count).map(|number| Event::new("bench").key(number % KEYS).data(&PAYLOAD[..])).collect())
        .await
        .unwrap();
    recording.commit().await.unwrap();

    let (mut bare, mut relayed) = (Duration::MAX, Duration::MAX);
    for round in ["first", "second"] {
        empty().await;
        let started = Instant::now();
        stream::iter((0..count).step_by(group)).for_each_concurrent(KEYS / group, |number| send(number)).await;
        bare = bare.min(started.elapsed());

        empty().await;

        let started = Instant::now();
        let relay = outbox.relay().destination(Destination::new(round, sink())).start().await.unwrap();
        let watch = outbox.watch(&[round], Until::Idle).await.unwrap();
        while !watch.progress().await.unwrap().done {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        relayed = relayed.min(started.elapsed());
        assert_eq!(watch.progress().await.unwrap().delivered, count as u64);
        relay.shutdown().await;
    }
    let [bare, relayed] = [bare, relayed].map(|time| count as f64 / time.as_secs_f64());
    println!("{name:18} bare loop {bare:7.0}/s   relay {relayed:7.0}/s   {:3.0}%", 100.0 * relayed / bare);
}

async fn rabbitmq(kind: &str) {
    let broker = Broker::rabbitmq();
    let url = Broker::url("amqp", broker.port);
    let connection = lapin::Connection::connect(&url, Default::default()).await.unwrap();
    let (channel, mut arguments) = (connection.create_channel().await.unwrap(), FieldTable::default());
    arguments.insert("x-queue-type".into(), AMQPValue::LongString(kind.into()));
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    channel.exchange_declare("events".into(), ExchangeKind::Topic, durable, FieldTable::default()).await.unwrap();
    channel
        .queue_declare("q".into(), QueueDeclareOptions { durable: true, ..Default::default() }, arguments)
        .await
        .unwrap();
    channel
        .queue_bind("q".into(), "events".into(), "#".into(), Default::default(), FieldTable::default())
        .await
        .unwrap();
    channel.confirm_select(Default::default()).await.unwrap();
    let send = async |number| {
        let mut headers = FieldTable::default();
        for (name, value) in attributes("cloudEvents_", number) {
            headers.insert(name.into(), AMQPValue::LongString(value.into()));
        }
        let properties =
            BasicProperties::default().with_delivery_mode(2).with_message_id(Uuid::now_v7().to_string().into());
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let published =
            channel.basic_publish("events".into(), "bench".into(), options, &PAYLOAD, properties.with_headers(headers));
        assert!(published.await.unwrap().await.unwrap().is_ack());
    };
    let empty = async || _ = channel.queue_purge("q".into(), Default::default()).await.unwrap();
    compare(&format!("RabbitMQ, {kind}"), 80_000, 1, send, || Amqp::new(&url).unwrap(), empty).await;
}

async fn nats() {
    let broker = Broker::nats();
    let options = async_nats::ConnectOptions::with_user_and_password(Broker::USER.into(), Broker::PASSWORD.into());
    let context = jetstream::new(options.connect(format!("localhost:{}", broker.port)).await.unwrap());
    let config =
        jetstream::stream::Config { name: "events".into(), subjects: vec!["events.>".into()], ..Default::default() };
    let empty = async || {
        let _ = context.delete_stream("events").await;
        context.create_stream(config.clone()).await.unwrap();
    };
    let send = async |number| {
        let mut headers = async_nats::HeaderMap::new();
        attributes("ce-", number).into_iter().for_each(|(name, value)| headers.insert(name, value));
        headers.insert("Nats-Msg-Id", Uuid::now_v7().to_string());
        context
            .publish_with_headers("events.bench", headers, Bytes::from_static(&PAYLOAD))
            .await
            .unwrap()
            .await
            .unwrap();
    };
    compare("NATS JetStream", 250_000, 1, send, || Nats::new(&Broker::url("nats", broker.port)).unwrap(), empty).await;
}

async fn redis() {
    const GROUP: usize = 250;
    let broker = Broker::redis();
    let url = Broker::url("redis", broker.port);
    let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
    let connection =
        redis::Client::open(&*url).unwrap().get_multiplexed_async_connection_with_config(&config).await.unwrap();
    let send = async |first: usize| {
        let mut pipeline = redis::pipe();
        for number in first..first + GROUP {
            pipeline.cmd("XADD").arg(&["events", "*"]).arg(&attributes("", number)).arg("data").arg(&PAYLOAD[..]);
        }
        pipeline.exec_async(&mut connection.clone()).await.unwrap();
    };
    let empty = async || redis::cmd("DEL").arg("events").exec_async(&mut connection.clone()).await.unwrap();
    compare("Redis Streams", 400_000, GROUP, send, || Redis::new(&url).unwrap(), empty).await;
}

async fn kafka() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("events", 4, 1).unwrap();
    let mut config = rdkafka::ClientConfig::new();
    config
        .set("bootstrap.servers", cluster.bootstrap_servers())
        .set("enable.idempotence", "true")
        .set("linger.ms", "0");
    let producer: FutureProducer = config.create().unwrap();
    let send = async |number: usize| {
        let (attributes, key) = (attributes("ce_", number), (number % KEYS).to_string());
        let headers = attributes
            .iter()
            .fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value: Some(value) }));
        producer
            .send(FutureRecord::to("events").key(&key).payload(&PAYLOAD).headers(headers), Duration::ZERO)
            .await
            .unwrap();
    };
    // The mock keeps only its last few megabytes anyway.
    let url = format!("kafka://{}", cluster.bootstrap_servers());
    compare("Kafka (mock)", 600_000, 1, send, || Kafka::new(&url).unwrap(), async || ()).await;
}

/// On one thread and with its allocator, like the binary.
#[tokio::main(flavor = "current_thread")]
async fn main() {
    rabbitmq("classic").await;
    rabbitmq("quorum").await;
    nats().await;
    redis().await;
    kafka().await;
}
