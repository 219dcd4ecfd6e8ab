//! The service and its consumer, with RabbitMQ stopped in the middle of traffic.

use axum::{Router, body::Body, http::Request};
use http_body_util::BodyExt;
use lapin::{BasicProperties, Channel, Connection, options::BasicGetOptions, types::FieldTable};
use serde_json::{Value, json};
use testkit::{Broker, Postgres, eventually};
use tickets::{EXCHANGE, consumer, service};
use tower_service::Service;

async fn call(routes: &Router, method: &str, path: &str, body: &Value) -> (u16, Value) {
    let request = Request::builder().method(method).uri(path).header("content-type", "application/json");
    let response = routes.clone().call(request.body(Body::from(body.to_string())).unwrap()).await.unwrap();
    let (status, body) = (response.status().as_u16(), response.into_body().collect().await.unwrap().to_bytes());
    (status, serde_json::from_slice(&body).unwrap_or_default())
}

async fn traffic(routes: Router, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    for n in 0..300 {
        let (status, assignee) = (["OPEN", "IN_PROGRESS", "RESOLVED"][n % 3], random.bool().then_some("desk"));
        let ticket = json!({"title": format!("{seed}/{n}"), "status": status, "priority": "HIGH", "requesterEmail": "a@example.com", "assignedTo": assignee});
        let path = format!("/tickets/{}", random.usize(1..=n / 2 + 1));
        let (method, path) = [("POST", "/tickets"), ("POST", "/tickets"), ("DELETE", &*path)]
            .get(random.usize(..8))
            .copied()
            .unwrap_or(("PUT", &path));
        assert!(
            matches!(call(&routes, method, path, &ticket).await.0, 200 | 201 | 404),
            "the broker's absence fails no request"
        );
    }
}

async fn channel(url: &str) -> Channel {
    Connection::connect(url, Default::default()).await.unwrap().create_channel().await.unwrap()
}

async fn next_in(channel: &Channel, queue: &str) -> (String, String) {
    let mut got = None;
    eventually(&format!("{queue} has a message"), async || {
        got = channel.basic_get(queue.into(), BasicGetOptions { no_ack: true }).await.unwrap();
        got.is_some()
    })
    .await;
    got.map(|got| (got.routing_key.to_string(), String::from_utf8(got.delivery.data).unwrap())).unwrap()
}

fn plain(postgres: &Postgres) -> String {
    format!("postgres://postgres@127.0.0.1:{}/{}?sslmode=disable", postgres.port, postgres.name)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_replica_ends_equal_to_the_table_although_rabbitmq_stops_midway() {
    let (mut broker, main, replica) = (Broker::rabbitmq(), Postgres::fresh().await, Postgres::fresh().await);
    let url = Broker::url("amqp", broker.port);
    let (routes, _relay) = service::start(&plain(&main), &url, None).await.unwrap();
    tokio::spawn(consumer::Consumer::new(&plain(&replica), &url).await.unwrap().run());
    let clients = |seeds: std::ops::Range<u64>| {
        seeds.map(|seed| traffic(routes.clone(), seed)).collect::<tokio::task::JoinSet<_>>()
    };

    let before = clients(0..4);
    eventually("messages flow", async || replica.scalar::<i64>("select count(*) from replica").await > 5).await;
    let during = clients(4..6);
    tokio::task::block_in_place(|| broker.stop("TERM"));
    for clients in [before, during, clients(6..7)] {
        clients.join_all().await;
    }
    tokio::task::block_in_place(|| broker.start());

    let events = main.scalar::<i64>("select count(*) from outpour.events").await;
    eventually("every event is in", async || {
        replica.scalar::<i64>("select count(*) from outpour.inbox").await == events
    })
    .await;
    let rows = |table| format!("select json_agg(t order by id)::text from {table} t");
    assert_eq!(replica.scalar::<String>(&rows("replica")).await, main.scalar::<String>(&rows("tickets")).await);

    let channel = channel(&url).await;
    let bad = channel.basic_publish(
        EXCHANGE.into(),
        "ticket.created".into(),
        Default::default(),
        b"{oops",
        BasicProperties::default(),
    );
    bad.await.unwrap();
    assert_eq!(next_in(&channel, consumer::DEAD_LETTERS).await.1, "{oops");

    messages_have_the_documented_body_and_routing_key(&routes, &channel, &url).await;
}

async fn messages_have_the_documented_body_and_routing_key(routes: &Router, channel: &Channel, url: &str) {
    let durable = lapin::options::QueueDeclareOptions { durable: true, ..Default::default() };
    channel.queue_declare("spy".into(), durable, FieldTable::default()).await.unwrap();
    channel
        .queue_bind("spy".into(), EXCHANGE.into(), "#".into(), Default::default(), FieldTable::default())
        .await
        .unwrap();
    let ticket = json!({"title": "t", "priority": "LOW", "requesterEmail": "a@example.com"});
    let id = call(routes, "POST", "/tickets", &ticket).await.1["ticketId"].clone();
    for method in ["PUT", "DELETE"] {
        assert_eq!(call(routes, method, &format!("/tickets/{id}"), &ticket).await.0, 200);
    }
    for change in ["CREATED", "UPDATED", "DELETED"] {
        let (routing_key, body) = next_in(channel, "spy").await;
        let body: Value = serde_json::from_str(&body).unwrap();
        let timestamp = body["timestamp"].as_str().unwrap();
        assert!(timestamp.len() == 26 && timestamp.parse::<jiff::civil::DateTime>().is_ok(), "{timestamp}");
        let expected = json!({"eventType": change, "ticketId": id, "title": "t", "status": "OPEN", "priority": "LOW",
            "requesterEmail": "a@example.com", "assignedTo": null, "timestamp": timestamp});
        assert_eq!((routing_key, &body), (format!("ticket.{}", change.to_lowercase()), &expected));
    }

    let (fixed, _relay) = service::start(&plain(&Postgres::fresh().await), url, Some("ticket.event")).await.unwrap();
    assert_eq!(call(&fixed, "POST", "/tickets", &json!({"title": "t", "priority": "URGENT"})).await.0, 422);
    call(&fixed, "POST", "/tickets", &ticket).await;
    assert_eq!(next_in(channel, "spy").await.0, "ticket.event");
}
