//! `POST /v1/events`.

use testkit::{Proxy, Receiver, eventually};
use tokio::{io::AsyncWriteExt, task::JoinSet};

use crate::{
    api::{Api, EVENT, rest_of},
    on_each_database,
    shell::Shell,
};

const COUNT: &str = "select count(*) from outpour.events";

fn numbered(number: usize) -> String {
    format!(r#"{{"type": "t", "key": 1, "data": {number}}}"#)
}

async fn every_form_of_body_is_recorded_and_delivered_in_order(shell: Shell) {
    let receiver = Receiver::accepting().await;
    let (api, _relay) = Api::start(&shell, "", &receiver.url).await;
    let utf16 = format!("\u{feff}{}", numbered(5)).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let bodies: [Vec<u8>; 6] = [
        numbered(0).into(),
        format!("[{}, {}]", numbered(1), numbered(2)).into(),
        format!("\u{feff}{}\r\n{}\r\n", numbered(3), numbered(4)).into(),
        utf16,
        "[]".into(),
        (6..10).map(|number| numbered(number) + &"\n".repeat(50_000)).collect::<String>().into(),
    ];
    let mut ids = Vec::new();
    for body in bodies {
        ids.extend(api.publish(body).await.ids());
    }
    assert_eq!(receiver.wait_for_accepted(10).await, Vec::from_iter((0..10).map(|number| number.to_string())));
    assert!(receiver.requests().iter().map(|request| request.header("webhook-id")).eq(&ids));
}

async fn what_was_acknowledged_survives_a_kill_and_a_bad_neighbour(shell: Shell) {
    let (api, relay) = Api::start(&shell, "", "stdout").await;
    let mut clients = JoinSet::new();
    for client in 0..100 {
        let api = api.clone();
        let last = if client % 10 == 0 { "{}" } else { EVENT };
        clients.spawn(async move { api.publish(format!("[{EVENT}, {last}]")).await.status });
    }
    let statuses = clients.join_all().await;
    drop(relay);
    assert_eq!(statuses.iter().filter(|status| **status == 202).count(), 90);
    assert_eq!(shell.number(COUNT).await, 180);
}

on_each_database!(
    every_form_of_body_is_recorded_and_delivered_in_order
    what_was_acknowledged_survives_a_kill_and_a_bad_neighbour
);

#[tokio::test]
async fn a_bad_event_is_named_with_its_field_and_nothing_is_recorded() {
    let shell = Shell::new();
    let (api, _relay) = Api::start(&shell, "", "stdout").await;
    for (bad, message) in [
        ("{}".into(), "\"type\" is missing"),
        (format!(r#"{{"type": "t", "key": "{}"}}"#, "k".repeat(2000)), "\"key\" is 2000 bytes"),
        (r#"{"type": "t", "headers": {"a": 1}}"#.into(), "\"headers\" must be"),
        (r#"{"type": "t", "#.into(), "the record that starts here is not valid JSON"),
        (
            format!(r#"{{"type": "t", "headers": {{{}"b":""}}}}"#, r#""a":"","#.repeat(50_000)),
            "\"headers\" is 350008 bytes",
        ),
        (format!(r#"{{"type": "t", {}"b": 1}}"#, r#""a":1,"#.repeat(50_000)), "unknown field \"a\""),
        ("7".into(), "expected a JSON object"),
    ] {
        let reply = api.publish(format!("{EVENT}\n\n{bad}")).await;
        assert_eq!(reply.refused(400, &format!("event 2, line 3: {message}")).json()["index"], 1);
    }
    api.publish(format!("[{EVENT}")).await.refused(400, "no closing ]");
    api.publish(" \n").await.refused(400, "the body is empty");
    assert_eq!(shell.number(COUNT).await, 0);
}

#[tokio::test]
async fn too_much_at_once_is_refused() {
    let shell = Shell::new();
    let (api, _relay) = Api::start(&shell, "", "stdout").await;
    assert!(rest_of(api.begin_publish("content-length: 40000000").await).await.starts_with("HTTP/1.1 413"));
    // Many clients send all before they read.
    for head in ["content-length: 40000000", "transfer-encoding: chunked"] {
        let mut stream = api.begin_publish(head).await;
        stream.write_all(format!("{:x}\r\n{}", 40_000_000, " ".repeat(39_000_000)).as_bytes()).await.unwrap();
        assert!(rest_of(stream).await.starts_with("HTTP/1.1 413"));
    }
    api.publish(r#"{"type":"t"}"#.repeat(100_001)).await.refused(413, "100000 events");
    assert_eq!(shell.number(COUNT).await, 0);
}

#[tokio::test]
async fn large_bodies_beyond_the_room_are_told_to_retry_while_small_ones_pass() {
    let shell = Shell::new();
    let (api, _relay) = Api::start(&shell, "", "stdout").await;
    let mut unfinished = Vec::new();
    for _ in 0..2 {
        let mut stream = api.begin_publish(&format!("content-length: {}", 32 << 20)).await;
        stream.write_all(&vec![b' '; (32 << 20) - 1]).await.unwrap();
        unfinished.push(stream);
    }
    // The server may not have read them yet. A blank body records nothing.
    let blank = " ".repeat(100_000);
    eventually("the room is taken", async || api.publish(&blank).await.status == 429).await;
    let large = format!("{EVENT}{blank}");
    assert_eq!(api.publish(&large).await.refused(429, "send it again").headers["retry-after"], "1");
    assert!(api.get("/metrics").await.text.contains("outpour_dropped_total{reason=\"overload\"} 2\n"));
    api.publish(EVENT).await.ids();
    assert_eq!(shell.number(COUNT).await, 1);
    drop(unfinished);
    eventually("there is room again", async || api.publish(&large).await.status == 202).await;
}

#[tokio::test]
async fn without_its_database_it_is_not_ready_and_sends_nothing_directly() {
    let (shell, receiver) = (Shell::on_postgres().await.migrated().await, Receiver::accepting().await);
    let proxy = Proxy::to(shell.pg().port).await;
    let url = shell.pg().url().replace(&format!(":{}/", shell.pg().port), &format!(":{}/", proxy.port));
    let relay = shell.spawn(&format!("run --database {url} --to {} --listen 127.0.0.1:0", receiver.url));
    let api = Api::of(&relay).await;

    proxy.set_open(false);
    eventually("it isn't ready", async || api.get("/readyz").await.status == 503).await;
    assert_eq!(api.get("/healthz").await.status, 200);
    let refusal = api.publish(numbered(1)).await.refused(503, "database");
    assert!(refusal.headers.contains_key("retry-after") && !refusal.text.contains(testkit::Postgres::PASSWORD));

    proxy.set_open(true);
    eventually("it is ready", async || api.get("/readyz").await.status == 200).await;
    eventually("it records", async || api.publish(numbered(2)).await.status == 202).await;
    assert_eq!(receiver.wait_for_accepted(1).await, ["2"]);
}

#[tokio::test]
async fn events_without_a_trace_take_the_requests() {
    const OURS: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let (shell, receiver) = (Shell::new(), Receiver::accepting().await);
    let (api, _relay) = Api::start(&shell, "", &receiver.url).await;
    let with_own = r#"{"type": "t", "key": 1, "headers": {"TraceParent": "own"}}"#;
    let full = format!(r#"{{"type": "t", "key": 1, "headers": {{"a": "{}"}}}}"#, "x".repeat((16 << 10) - 20));
    let headers = [("traceparent", OURS), ("tracestate", "a=1"), ("tracestate", "b=2")];
    api.ask("POST /v1/events", &headers, numbered(0) + with_own + &full).await.ids();
    api.ask("POST /v1/events", &[("traceparent", "00-malformed"), ("tracestate", "a=1")], numbered(3)).await.ids();

    receiver.wait_for_accepted(4).await;
    let requests = receiver.requests();
    let traces =
        Vec::from_iter(requests.iter().map(|request| (request.header("traceparent"), request.header("tracestate"))));
    assert_eq!(traces, [(OURS, "a=1,b=2"), ("own", ""), ("", ""), ("", "")]);
}
