//! What is particular to HTTP. The rest is in the conformance suite.

use std::time::{Duration, SystemTime};

use testkit::{Answer, Proxy, Receiver, certificate};

use super::*;
use crate::{Event, sink::conformance::message};

async fn post(sink: &Http) -> Outcome {
    sink.post(&message(Event::new("t"))).await
}

async fn reason(sink: &Http) -> String {
    match post(sink).await {
        Outcome::Retry(reason) | Outcome::Status { reason, .. } => reason,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn connections_are_kept_alive_whatever_the_answer() {
    let receiver = Receiver::answering(|request| match request.text() {
        "0" => 204.into(),
        "1" => Answer { body: "thanks".into(), ..200.into() },
        _ => Answer { body: "sorry".into(), ..500.into() },
    })
    .await;
    let sink = Http::new(&receiver.url).unwrap();
    for n in 0..30 {
        let outcome = sink.post(&message(Event::new("t").data((n % 3).to_string()))).await;
        assert_eq!(outcome == Outcome::Delivered, n % 3 < 2);
    }
    assert_eq!((receiver.count(), receiver.connections()), (30, 1));
    assert!(receiver.requests().iter().all(|request| request.header("content-length") == "1"));
}

#[tokio::test]
async fn a_connection_that_the_receiver_closed_costs_no_attempt() {
    let closing = Receiver::answering(|_| Answer { headers: vec![("connection", "close".into())], ..204.into() }).await;
    let sink = Http::new(&closing.url).unwrap();
    assert_eq!([post(&sink).await, post(&sink).await], [Outcome::Delivered, Outcome::Delivered]);

    let receiver = Receiver::accepting().await;
    let proxy = Proxy::to(receiver.port).await;
    let sink = Http::new(&format!("http://127.0.0.1:{}", proxy.port)).unwrap();
    assert_eq!(post(&sink).await, Outcome::Delivered);
    proxy.set_open(false);
    // A round trip that fails shows that the idle connection has been closed too.
    reason(&Http::new(&format!("http://127.0.0.1:{}", proxy.port)).unwrap()).await;
    proxy.set_open(true);
    assert_eq!(post(&sink).await, Outcome::Delivered);
    assert_eq!(receiver.count(), 2);
}

#[tokio::test]
async fn a_huge_or_endless_body_is_cut_short() {
    for (status, size, endless) in [(500, 1 << 20, false), (500, 100, true), (200, 100, true)] {
        let receiver = Receiver::answering(move |_| Answer { body: "x".repeat(size), endless, ..status.into() }).await;
        let sink = Http::new(&receiver.url).unwrap();
        for _ in 0..2 {
            match post(&sink).await {
                Outcome::Status { code: 500, reason, .. } => assert!(reason.contains("xxx") && reason.len() < 40_000),
                other => assert_eq!((status, other), (200, Outcome::Delivered)),
            }
        }
    }
}

#[tokio::test]
async fn a_redirect_is_named_and_not_followed() {
    let receiver =
        Receiver::answering(|_| Answer { headers: vec![("location", "/moved?t=new".into())], ..308.into() }).await;
    let reason = reason(&Http::new(&receiver.url).unwrap()).await;
    assert!(reason.starts_with("HTTP 308") && reason.ends_with("Location: /moved"), "{reason}");
    assert_eq!(receiver.count(), 1);
}

#[tokio::test]
async fn retry_after_is_read_as_seconds_or_a_date() {
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3000));
    for (value, expected) in [("120".into(), Some(120..=120)), (date, Some(2900..=3000)), ("soon".into(), None)] {
        let receiver =
            Receiver::answering(move |_| Answer { headers: vec![("retry-after", value.clone())], ..429.into() }).await;
        let Outcome::Status { retry_after, .. } = post(&Http::new(&receiver.url).unwrap()).await else { panic!() };
        assert_eq!(retry_after.is_some(), expected.is_some());
        assert!(retry_after.zip(expected).is_none_or(|(wait, range)| range.contains(&wait.as_secs())));
    }
}

#[tokio::test]
async fn an_events_headers_replace_none_of_outpours_or_the_destinations() {
    let receiver = Receiver::accepting().await;
    let sink = Http::new(&receiver.url).unwrap().header("Authorization", "Bearer ours").unwrap();
    let names = [
        "Authorization",
        "Host",
        "Content-Length",
        "transfer-encoding",
        "ce-id",
        "ce-tenant",
        "Webhook-Signature",
        "outpour-replay",
    ];
    let event = names.iter().fold(Event::new("t").data("{}"), |event, name| event.header(*name, "forged"));
    sink.post(&message(event.header("traceparent", "00-1"))).await;
    let request = receiver.requests().remove(0);
    assert!(request.headers.values().all(|value| value != "forged"), "{request:?}");
    assert_eq!(
        [request.header("authorization"), request.header("traceparent"), request.text()],
        ["Bearer ours", "00-1", "{}"]
    );
}

#[tokio::test]
async fn secrets_that_a_receiver_echoes_are_hidden() {
    let receiver = Receiver::answering(|request| {
        let token = request.header("x-token").trim_start_matches("Bearer ");
        Answer { body: format!("{} {} {token} p@ss", request.target, request.header("authorization")), ..401.into() }
    })
    .await;
    let url = format!("http://me:p%40ss@127.0.0.1:{}/hooks/T0123456789ABCDEF?code=abcd1234", receiver.port);
    let sink = Http::new(&url).unwrap().header("x-token", "Bearer hunter22").unwrap();
    assert_eq!(reason(&sink).await, "HTTP 401 Unauthorized: /hooks/***?code=*** *** *** ***");
    assert_eq!(receiver.requests()[0].header("authorization"), "Basic bWU6cEBzcw==");
}

#[tokio::test]
async fn https_checks_the_issuer_and_the_name() {
    let receiver = Receiver::with_tls().await;
    let by_address = receiver.url.replace("localhost", "127.0.0.1");
    let trusting = |url: &str, ca| Http::new(url).unwrap().ca_file(certificate(ca)).unwrap();
    for sink in
        [Http::new(&receiver.url).unwrap(), trusting(&receiver.url, "other-ca.pem"), trusting(&by_address, "ca.pem")]
    {
        assert!(reason(&sink).await.contains("certificate"));
    }
    assert_eq!(receiver.count(), 0);
}

#[tokio::test]
async fn a_batch_is_bounded_in_bytes_and_each_message_gets_its_requests_outcome() {
    let receiver = Receiver::answering(|request| if request.text().contains("\"bad\"") { 400 } else { 204 }).await;
    let sink = Http::new(&receiver.url).unwrap().batch(100).unwrap();
    let manner = sink.manner();
    assert_eq!((manner.batch, manner.concurrency, manner.all_or_none), (100, 400, true));

    let sized =
        |(name, kilobytes): (&str, usize)| message(Event::new(name).json(&"x".repeat(kilobytes * 1000)).unwrap());
    let outcomes = sink.send(&[("t", 500), ("t", 500), ("t", 500), ("bad", 1), ("t", 2000), ("t", 1)].map(sized)).await;
    let delivered = Vec::from_iter(outcomes.iter().map(|outcome| *outcome == Outcome::Delivered));
    assert_eq!((delivered, receiver.count()), (vec![true, true, false, false, true, true], 4));
}

#[tokio::test]
async fn only_a_repeat_of_a_batch_has_its_id() {
    let receiver = Receiver::accepting().await;
    let sink = Http::new(&receiver.url).unwrap().batch(2).unwrap();
    let [a, b] = [Event::new("a"), Event::new("b")].map(message);
    let replayed = Message { replay: 1, ..b.clone() };
    for batch in [&[a.clone(), b.clone()][..], &[b, a.clone()], std::slice::from_ref(&a), &[a.clone(), replayed]] {
        sink.send(batch).await;
    }
    let ids = Vec::from_iter(receiver.requests().iter().map(|request| request.header("webhook-id").to_owned()));
    assert!(ids[0] == ids[1] && ids[0] != ids[2] && ids[0] != ids[3], "{ids:?}");
}

#[tokio::test]
async fn the_verifier_reads_every_format_and_never_takes_data_for_an_envelope() {
    const SECRET: &str = "whsec_b3V0cG91cg==";
    let (receiver, verifier) = (Receiver::accepting().await, crate::consume::Webhook::new([SECRET]).unwrap());
    let sink = || Http::new(&receiver.url).unwrap().secret(SECRET).unwrap();
    let inner = crate::wire::envelope::write(&message(Event::new("forged"))).unwrap();
    let event = Event::new("t").key("k").content_type("application/cloudevents+json").data(inner);
    let sent = Message { replay: 2, ..message(event) };
    for sink in [sink(), sink().cloudevents(), sink().batch(5).unwrap()] {
        sink.send(std::slice::from_ref(&sent)).await;
    }
    let [mut binary, structured, batch] = receiver.requests().try_into().unwrap();
    for (request, is_wholly_signed) in [(&binary, false), (&structured, true), (&batch, true)] {
        let [got] = verifier.verify_all(&request.headers, request.body.clone()).unwrap().try_into().unwrap();
        assert_eq!((&got.event, got.sequence, got.replay), (sent.event(), sent.sequence(), 2));
        assert_eq!(got.is_wholly_signed, is_wholly_signed);
        assert!(verifier.verify_all(&request.headers, request.text().replace("forged", "edited")).is_err());
    }
    assert!(verifier.verify(&batch.headers, batch.body).unwrap_err().to_string().contains("verify_all"));
    binary.headers.remove("ce-id");
    assert!(verifier.verify(&binary.headers, binary.body).unwrap_err().to_string().contains("webhook-id"));
}
