//! Structured CloudEvents, batches and client certificates, checked by independent libraries.

use cloudevents::{AttributesReader, Data};
use serde_json::json;
use testkit::{Receiver, Request, certificate};

use crate::shell::Shell;

const SECRET: &str = "whsec_b3V0cG91ci10ZXN0LXNlY3JldC1vbmU=";
const PAYLOAD: &str = "{\"z\": 1.50,\n \"a\": \"\\u00e9\"}";

async fn deliver(events: &str, settings: &str) -> Vec<Request> {
    let (shell, receiver) = (Shell::new(), Receiver::accepting().await);
    shell.write("events.json", events);
    shell.configure(&receiver.url, &format!("secret = '{SECRET}'\n{settings}"));
    shell.run("publish events.json").await.ok();
    shell.run("run --until-idle").await.ok();
    for request in receiver.requests() {
        standardwebhooks::Webhook::new(SECRET).unwrap().verify(&request.body, &request.headers).unwrap();
    }
    receiver.requests()
}

#[tokio::test]
async fn a_structured_event_has_everything_in_its_signed_body() {
    let events = format!(
        r#"{{"type": "größe", "key": "a b", "tenant": "acme", "headers": {{"traceparent": "00-1", "x-note": "é"}}, "data": {PAYLOAD}}}
        {{"type": "t", "key": "a b", "tenant": "acme", "content_type": "text/plain", "data": "two\nlines"}}
        {{"type": "t", "key": "a b", "tenant": "acme", "content_type": "image/png", "data_base64": "/wA="}}
        {{"type": "t", "key": "a b", "tenant": "acme"}}"#
    );
    let requests = deliver(&events, "format = 'cloudevents'").await;
    let read =
        |request: &Request| cloudevents::binding::http::to_event(&request.headers, request.body.to_vec()).unwrap();
    let events = Vec::from_iter(requests.iter().map(read));

    let (request, event) = (&requests[0], &events[0]);
    assert!(request.text().contains(PAYLOAD) && request.header("content-type") == "application/cloudevents+json");
    assert_eq!((event.id(), event.ty(), event.subject()), (request.header("webhook-id"), "größe", Some("a b")));
    let extension = |name| event.extension(name).unwrap().to_string();
    assert_eq!(
        [&extension("tenant"), &extension("traceparent"), request.header("traceparent")],
        ["acme", "00-1", "00-1"]
    );
    assert!(extension("outpourheaders").contains("\"x-note\":\"é\"") && !extension("sequence").is_empty());
    let data = [
        Some(Data::Json(json!({"z": 1.5, "a": "é"}))),
        Some(Data::String("two\nlines".into())),
        Some(Data::Binary(vec![255, 0])),
        None,
    ];
    assert_eq!(Vec::from_iter(events.iter().map(|event| event.data().cloned())), data);
}

#[tokio::test]
async fn a_batch_is_an_array_even_of_one_event() {
    for count in [1, 95] {
        let events: String =
            (0..count).map(|key| format!(r#"{{"type": "t", "key": {key}, "data": {PAYLOAD}}}"#)).collect();
        let sizes = Vec::from_iter(deliver(&events, "batch = 10").await.iter().map(|request| {
            assert_eq!(request.header("content-type"), "application/cloudevents-batch+json");
            let batch: Vec<cloudevents::Event> = serde_json::from_slice(&request.body).unwrap();
            assert_eq!(request.text().matches(PAYLOAD).count(), batch.len());
            batch.len()
        }));
        assert_eq!((sizes.iter().sum::<usize>(), sizes.iter().max()), (count, Some(&count.min(10))));
    }
}

#[tokio::test]
async fn a_receiver_that_demands_a_certificate_gets_ours() {
    let (shell, receiver) = (Shell::new(), Receiver::demanding_a_certificate().await);
    let (ca, ca_key) = (certificate("ca.pem"), certificate("ca.key"));
    let issue = format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=relay -CA {ca:?} -CAkey {ca_key:?} \
         -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=clientAuth -keyout relay.key -out relay.pem"
    );
    shell.script(&issue).await.ok();
    shell.publish([(1, 1)]).await;
    let configure =
        |more: &str| shell.configure(&receiver.url, &format!("ca_file = {ca:?}\nretry.first = '10ms'\n{more}"));

    configure("");
    shell.run("run --until-idle --wait 1s").await.exits(3, "last error");
    configure(&format!("cert_file = 'relay.pem'\nkey_file = {ca_key:?}"));
    shell.run("run --until-idle").await.exits(2, "is not the key of the first certificate in relay.pem");
    configure("cert_file = 'relay.pem'\nkey_file = 'relay.pem'");
    shell.run("run --until-idle").await.exits(2, "holds no PEM private key");
    assert_eq!(receiver.count(), 0);

    configure("cert_file = 'relay.pem'\nkey_file = 'relay.key'");
    shell.run("run --until-idle").await.ok();
    assert_eq!(receiver.accepted(), ["1"]);
    for url in [
        "http://localhost:1/",
        "amqp://localhost:1",
        "kafka://localhost:1",
        "nats://localhost:1",
        "redis://localhost:1",
    ] {
        shell.configure(url, "cert_file = 'relay.pem'\nkey_file = 'relay.key'");
        shell.run("status").await.exits(2, "a client certificate needs a URL that uses TLS");
    }
}
