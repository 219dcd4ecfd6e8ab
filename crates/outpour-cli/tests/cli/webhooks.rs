//! GitHub's real payloads, checked by independent libraries.

use std::collections::HashMap;

use cloudevents::AttributesReader;
use serde_json::value::RawValue;
use testkit::{Checker, Receiver};

use crate::{on_each_database, shell::Shell};

const SECRETS: [&str; 2] = ["whsec_b3V0cG91ci10ZXN0LXNlY3JldC1vbmU=", "whsec_b3V0cG91ci10ZXN0LXNlY3JldC10d28="];

#[derive(serde::Deserialize)]
struct Webhook<'a> {
    name: String,
    #[serde(borrow)]
    examples: Vec<&'a RawValue>,
}

async fn github_payloads_arrive_byte_for_byte_signed_and_as_cloudevents(shell: Shell) {
    let file = std::fs::read_to_string(testkit::setting("OUTPOUR_TEST_WEBHOOKS")).unwrap();
    let (mut input, mut checker, mut sent) = (String::new(), Checker::default(), HashMap::new());
    for Webhook { name, examples } in serde_json::from_str::<Vec<Webhook>>(&file).unwrap() {
        for payload in examples {
            let id = uuid::Uuid::now_v7().to_string();
            input += &format!(
                "{{\"id\": \"{id}\", \"type\": \"github.{name}\", \"key\": \"{name}\", \"data\": {payload}}}\n"
            );
            checker.committed(&name, &id);
            sent.insert(id, (name.clone(), payload.get()));
        }
    }
    assert!(sent.len() > 300);

    let receiver = Receiver::with_tls().await;
    shell.write("github.json", input);
    shell.configure(&receiver.url, &format!("secret = {SECRETS:?}\nca_file = {:?}", testkit::certificate("ca.pem")));
    shell.run("publish github.json").await.ok();
    shell.run("run --until-idle --listen off").await.ok();

    let requests = receiver.requests();
    checker.check(&Vec::from_iter(requests.iter().map(|request| request.header("webhook-id").to_owned())));
    assert!(requests.len() == sent.len() && receiver.connections() <= 64);
    let mut sequences = HashMap::new();
    for request in &requests {
        let (name, payload) = &sent[request.header("webhook-id")];
        assert_eq!(request.text(), *payload);
        for secret in SECRETS {
            let webhook = standardwebhooks::Webhook::new(secret).unwrap();
            webhook.verify(&request.body, &request.headers).unwrap();
            assert!(webhook.verify(&request.body[1..], &request.headers).is_err());
        }
        let event = cloudevents::binding::http::to_event(&request.headers, request.body.to_vec()).unwrap();
        assert_eq!(
            (event.id(), event.ty(), event.subject()),
            (request.header("webhook-id"), &*format!("github.{name}"), Some(&**name))
        );
        assert!(event.time().is_some() && event.datacontenttype() == Some("application/json"));
        assert!(sequences.insert(name, request.header("ce-sequence")) < Some(request.header("ce-sequence")));
    }
}

on_each_database!(github_payloads_arrive_byte_for_byte_signed_and_as_cloudevents);
