//! The suites on a real RabbitMQ.

use std::{sync::Arc, time::Duration};

use lapin::{
    Channel, Connection, ConnectionProperties, ExchangeKind,
    message::Delivery,
    options::{BasicGetOptions, ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use testkit::{Broker, Proxy, certificate, eventually};
use tokio::sync::Mutex;

use super::{brokers::*, *};
use crate::{
    Destination, Outbox, Retry,
    admin::State,
    sink::{Amqp, Unroutable},
};

/// An exchange and a queue of the same name, which no other test uses.
struct Rabbit {
    sink: Arc<Amqp>,
    name: String,
    port: u16,
    proxy: Proxy,
    broker: Option<Broker>,
    taken: Mutex<Vec<Delivery>>,
}

fn sink(url: &str, ca: &str) -> Amqp {
    Amqp::new(url).unwrap().ca_file(certificate(ca)).unwrap()
}

impl Rabbit {
    async fn without_a_queue(broker: Option<Broker>) -> Self {
        let &Broker { port, tls_port, .. } = broker.as_ref().unwrap_or_else(|| Broker::shared_rabbitmq());
        let (name, proxy) = (uuid::Uuid::now_v7().to_string(), Proxy::to(tls_port).await);
        let sink = sink(&Broker::url("amqps", proxy.port), "ca.pem").exchange(&name).unwrap().into();
        Self { sink, name, port, proxy, broker, taken: Mutex::default() }
    }

    fn another_sink(&self, parameters: &str) -> Amqp {
        Amqp::new(&format!("{}/%2f{parameters}", Broker::url("amqp", self.port))).unwrap().exchange(&self.name).unwrap()
    }

    async fn channel(&self) -> Channel {
        let connection =
            Connection::connect(&Broker::url("amqp", self.port), ConnectionProperties::default()).await.unwrap();
        connection.create_channel().await.unwrap()
    }

    async fn bind(self, exchange: ExchangeKind, queue: &str, pattern: &str) -> Self {
        let (channel, name) = (self.channel().await, || self.name.as_str().into());
        let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
        channel.exchange_declare(name(), exchange, durable, FieldTable::default()).await.unwrap();
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString(queue.into()));
        channel
            .queue_declare(name(), QueueDeclareOptions { durable: true, ..Default::default() }, arguments)
            .await
            .unwrap();
        channel
            .queue_bind(name(), name(), pattern.into(), QueueBindOptions::default(), FieldTable::default())
            .await
            .unwrap();
        self
    }
}

impl Rig for Rabbit {
    async fn start() -> Self {
        Self::without_a_queue(None).await.bind(ExchangeKind::Topic, "classic", "#").await
    }

    fn sink(&self) -> &dyn Sink {
        &*self.sink
    }

    fn set_reachable(&self, reachable: bool) {
        self.proxy.set_open(reachable);
    }

    async fn received(&self) -> Vec<Event> {
        let (channel, mut taken) = (self.channel().await, self.taken.lock().await);
        while let Some(got) =
            channel.basic_get(self.name.as_str().into(), BasicGetOptions { no_ack: true }).await.unwrap()
        {
            taken.push(got.delivery);
        }
        let event = |delivery: &Delivery| {
            let table = delivery.properties.headers().as_ref().unwrap().inner();
            let headers =
                table.iter().filter_map(|(name, value)| Some((name.to_string(), value.as_long_string()?.to_string())));
            event_from(headers.collect(), "cloudEvents_", Some(&delivery.data[..]).filter(|data| !data.is_empty()))
        };
        taken.iter().map(event).collect()
    }
}

impl BrokerRig for Rabbit {
    async fn start_alone() -> Self {
        Self::without_a_queue(Some(Broker::rabbitmq())).await.bind(ExchangeKind::Topic, "quorum", "#").await
    }

    real_faults!();
}

broker_conformance!(Rabbit);

#[tokio::test(flavor = "multi_thread")]
async fn a_message_has_what_spring_reads_and_an_existing_exchange_is_left_alone() {
    let rig = Rabbit::without_a_queue(None).await.bind(ExchangeKind::Direct, "quorum", "fixed").await;
    let event = Event::new("ticket.created").header("__TypeId__", "TicketEvent").header("CC", "elsewhere").data("{}");
    assert_eq!(
        rig.another_sink("").routing_key("fixed").unwrap().send(&[message(event.clone())]).await,
        [Outcome::Delivered]
    );
    rig.received().await;
    let properties = rig.taken.lock().await[0].properties.clone();
    let texts = [properties.content_type(), properties.message_id(), properties.kind()]
        .map(|text| text.clone().unwrap().to_string());
    assert_eq!(texts, ["application/json".into(), event.id.to_string(), event.event_type]);
    assert_eq!(
        (*properties.delivery_mode(), *properties.timestamp()),
        (Some(2), Some(event.time.as_second().unsigned_abs()))
    );
    assert_eq!(
        properties.headers().as_ref().unwrap().inner()["__TypeId__"],
        AMQPValue::LongString("TicketEvent".into())
    );
    logins_and_certificates_are_checked(&Broker::url("amqps", rig.proxy.port), sink).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn headers_too_large_for_a_frame_sink_only_their_event() {
    let rig = Rabbit::start().await;
    let batch = [Event::new("t"), Event::new("t").header("x-big", "x".repeat(10_000)), Event::new("t")].map(message);
    let outcomes = rig.another_sink("?frame_max=8192").send(&batch).await;
    assert!(
        matches!(&outcomes[..], [Outcome::Delivered, Outcome::Reject(reason), Outcome::Delivered] if reason.contains("frame_max"))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn what_no_queue_takes_waits_for_a_binding_and_is_no_outage() {
    let (rig, outbox) = (Rabbit::without_a_queue(None).await, Outbox::for_test());
    let destination =
        Destination::new("d", rig.another_sink("")).retry(Retry::default().first(Duration::from_millis(50)));
    let _relay = outbox.relay().destination(destination).start().await.unwrap();
    outbox.record((0..50).map(|n| Event::new("t").key(n))).await.unwrap();
    let status = async || outbox.status_of("d").await.unwrap();
    eventually("all have come back", async || status().await.retrying == 50).await;
    assert_eq!(status().await.state, State::Running);

    // Declaring it again would fail, had the sink not made it a durable topic exchange.
    let rig = rig.bind(ExchangeKind::Topic, "classic", "#").await;
    eventually("all are delivered", async || status().await.pending == 0).await;
    assert_eq!((rig.received().await.len(), status().await.dead), (50, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn in_a_mixed_batch_exactly_the_unwanted_types_are_unroutable() {
    let rig = Rabbit::without_a_queue(None).await.bind(ExchangeKind::Topic, "quorum", "ticket.updated").await;
    let batch: Vec<_> =
        (0..100).map(|n| message(Event::new(["ticket.updated", "ticket.created"][usize::from(n % 3 == 1)]))).collect();
    for unroutable in [Unroutable::DeadAfter(Duration::ZERO), Unroutable::Retry, Unroutable::Ignore] {
        let sink = rig.another_sink("").unroutable(unroutable);
        for (n, outcome) in
            join_all(batch.chunks(25).map(|batch| sink.send(batch))).await.concat().into_iter().enumerate()
        {
            match (n % 3 == 1, unroutable, outcome) {
                (false, _, Outcome::Delivered)
                | (true, Unroutable::Ignore, Outcome::Delivered)
                | (true, Unroutable::Retry, Outcome::NotYet(_)) => {}
                (true, Unroutable::DeadAfter(_), Outcome::Reject(reason)) => {
                    assert!(reason.contains("`unroutable`") && reason.contains("ticket.created"))
                }
                unexpected => panic!("{n}: {unexpected:?}"),
            }
        }
    }
    assert_eq!(rig.received().await.len(), 3 * 67);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broker_that_blocks_publishers_is_said_to_and_is_used_again_afterwards() {
    let rig = Rabbit::without_a_queue(Some(Broker::rabbitmq())).await.bind(ExchangeKind::Topic, "classic", "#").await;
    let control = |arguments| tokio::task::block_in_place(|| rig.broker.as_ref().unwrap().control(arguments));
    control("set_vm_memory_high_watermark 0");
    let is_blocked =
        async || matches!(send(&rig, &Event::new("t")).await, Outcome::Retry(reason) if reason.contains("blocked"));
    eventually("it is blocked", is_blocked).await;
    control("set_vm_memory_high_watermark 0.4");
    eventually("it flows", async || send(&rig, &Event::new("t")).await == Outcome::Delivered).await;
}
