//! The routes that do what the operator's commands do.

use serde_json::{Value, json};
use testkit::{Answer, Receiver, eventually};

use crate::{
    api::{Api, Reply},
    on_each_database,
    shell::Shell,
};

async fn ask(api: &Api, line: &str) -> Reply {
    api.ask(line, &[], "").await
}

async fn ok(api: &Api, line: &str) -> Value {
    let reply = ask(api, line).await;
    assert_eq!(reply.status, 200, "{line}: {reply:?}");
    reply.json()
}

async fn until_status(api: &Api, field: &str, value: impl Into<Value>) {
    let value = value.into();
    let holds = async || ok(api, "GET /v1/destinations").await["destinations"][0][field] == value;
    eventually(&format!("{field} is {value}"), holds).await;
}

/// Answers with the status that an event's type names, and accepts replays.
async fn obliging() -> Receiver {
    Receiver::answering(|request| match (request.header("ce-type").parse::<u16>(), request.header("outpour-replay")) {
        (Ok(status), "") => {
            Answer { body: "no".into(), headers: vec![("retry-after", "3600".into())], ..status.into() }
        }
        _ => 204.into(),
    })
    .await
}

async fn dead_letters_are_paged_grouped_replayed_and_purged(shell: Shell) {
    let receiver = obliging().await;
    let (api, _relay) = Api::start(&shell, "", &receiver.url).await;
    let events = r#"{"type": "422", "key": 1, "data": 12345678901234567890} {"type": "fine", "key": 1}
        {"type": "422", "key": 2} {"type": "400", "key": 3}"#;
    let ids = api.publish(events).await.ids();
    until_status(&api, "dead", 3).await;
    until_status(&api, "pending", 0).await;

    let first = ok(&api, "GET /v1/dead-letters?limit=2&since=1h").await;
    let second = ok(&api, &format!("GET /v1/dead-letters?limit=2&from={}", first["next"].as_str().unwrap())).await;
    let listed = json!([first["dead_letters"][0], first["dead_letters"][1], second["dead_letters"][0]]);
    assert_eq!((listed, &second["next"]), (shell.run("dead list --json").await.ok().json(), &Value::Null));
    let commonest = ok(&api, "GET /v1/dead-letters/reasons").await["reasons"][0].take();
    assert_eq!((&commonest["reason"], &commonest["count"]), (&json!("HTTP 422 Unprocessable Entity"), &json!(2)));
    assert!(api.get(&format!("/v1/dead-letters/{}", ids[0])).await.text.contains(r#""data":12345678901234567890"#));

    let plan = ok(&api, "POST /v1/dead-letters/replay?reason=422&dry_run=true").await;
    assert_eq!((&plan["replayed"], &plan["keys"]), (&json!(2), &json!({"total": 2, "moved_on": 1, "exact": true})));
    assert_eq!(ok(&api, "POST /v1/dead-letters/replay?reason=422").await["replayed"], 2);
    receiver.wait_for_accepted(3).await;

    let plan = ok(&api, "POST /v1/dead-letters/purge?all=true&dry_run=true").await;
    let latecomer = api.publish(r#"{"type": "400"}"#).await.ids().remove(0);
    until_status(&api, "dead", 2).await;
    let purged = ok(&api, &format!("POST /v1/dead-letters/purge?until={}", plan["until"].as_str().unwrap())).await;
    assert_eq!(purged, json!({"purged": 1, "keys": null, "dry_run": false}));
    assert_eq!(ok(&api, "GET /v1/dead-letters").await["dead_letters"][0]["id"], latecomer);
}

async fn events_are_found_retried_skipped_and_replayed(shell: Shell) {
    let receiver = obliging().await;
    let (api, _relay) = Api::start(&shell, "", &receiver.url).await;
    let ids = api.publish(r#"{"type": "fine", "key": 7, "data": [1]} {"type": "503", "key": 7}"#).await.ids();
    until_status(&api, "retrying", 1).await;
    assert_eq!(ok(&api, "GET /v1/events/retrying").await[0]["reason"], "HTTP 503 Service Unavailable: no");

    let newest = ok(&api, "GET /v1/events?key=7&limit=1").await;
    let older = ok(&api, &format!("GET /v1/events?key=7&from={}", newest["next"].as_str().unwrap())).await;
    assert_eq!(json!([newest["events"][0], older["events"][0]]), shell.run("trace --key 7 --json").await.ok().json());
    let seq = older["events"][0]["seq"].as_i64().unwrap();
    for hint in [String::new(), format!("?seq={seq}")] {
        let event = ok(&api, &format!("GET /v1/events/{}{hint}", ids[0])).await;
        assert_eq!((&event["event"]["data"], &event["destinations"][0]["state"]), (&json!([1]), &json!("delivered")));
    }
    api.get(&format!("/v1/events/{}?seq={seq}", ids[1])).await.refused(404, "no event");

    assert_eq!(ok(&api, "POST /v1/destinations/d/retry?all=true").await["retried"], 1);
    eventually("it was tried again", async || receiver.count() == 3).await;
    assert_eq!(ok(&api, "POST /v1/destinations/d/skip?key=7&dry_run=true").await["skipped"], 1);
    assert_eq!(ok(&api, "GET /v1/destinations/d").await["dead"], 0);
    assert_eq!(ok(&api, "POST /v1/destinations/d/skip?key=7").await["skipped"], 1);
    until_status(&api, "dead", 1).await;
    let replayed = ok(&api, "POST /v1/destinations/d/replay?type=fine").await;
    assert_eq!(replayed, json!({"replayed": 1, "keys": {"total": 1, "moved_on": 0, "exact": true}, "dry_run": false}));
    assert_eq!(receiver.wait_for_accepted(2).await, ["[1]", "[1]"]);
}

on_each_database! {
    dead_letters_are_paged_grouped_replayed_and_purged
    events_are_found_retried_skipped_and_replayed
}

#[tokio::test]
async fn destinations_are_paused_resumed_renamed_and_forgotten() {
    let shell = Shell::new().migrated().await;
    shell.run("run --to stdout --name old --until-idle").await.ok();
    let (api, _relay) = Api::start(&shell, "", "stdout").await;
    until_status(&api, "name", "d").await;
    assert_eq!(ok(&api, "POST /v1/destinations/d/pause").await, json!({"destination": "d", "paused": true}));
    assert_eq!(ok(&api, "GET /v1/destinations").await["destinations"][0]["state"], "paused");
    ok(&api, "POST /v1/destinations/d/resume").await;
    until_status(&api, "state", "running").await;
    ask(&api, "DELETE /v1/destinations/d").await.refused(409, "a relay is running");

    api.publish(r#"{"type": "t"}"#).await.ids();
    ok(&api, "POST /v1/destinations/old/rename?to=older").await;
    assert_eq!(
        ok(&api, "GET /v1/events?destination=old").await["events"][0]["destinations"][0]["destination"],
        "older"
    );
    assert_eq!(ok(&api, "DELETE /v1/destinations/old").await["pending"], 0, "only the former name goes");
    assert_eq!(ok(&api, "DELETE /v1/destinations/older?dry_run=true").await["pending"], 1);
    ask(&api, "DELETE /v1/destinations/older").await.refused(400, "all=true");
    ok(&api, "DELETE /v1/destinations/older?all=true").await;
    api.get("/v1/destinations/older").await.refused(404, "this outbox has: d");
}

#[tokio::test]
async fn with_sources_it_covers_all_or_the_one_that_is_named() {
    let (shell, receiver) = (Shell::new(), obliging().await);
    let sources = "[sources.a]\ndatabase = 'a.db'\n[sources.b]\ndatabase = 'b.db'";
    shell.configure(&receiver.url, &format!("tenants = ['*']\n{sources}"));
    shell.run("migrate").await.ok();
    let relay = shell.spawn("run --listen 127.0.0.1:0");
    let api = Api::of(&relay).await;
    for tenant in ["a", "b"] {
        let event = json!({"type": "422", "tenant": tenant, "data": tenant}).to_string();
        eventually("the source is served", async || api.publish(&event).await.status == 202).await;
    }
    until_status(&api, "dead", 2).await;
    let found = ok(&api, "GET /v1/events?source=b").await["events"][0].take();
    for hint in [String::new(), format!("?source=b&seq={}", found["seq"])] {
        let line = format!("GET /v1/events/{}{hint}", found["id"].as_str().unwrap());
        assert_eq!(ok(&api, &line).await["event"]["data"], "b");
    }
    assert_eq!(ok(&api, "POST /v1/dead-letters/purge?all=true&source=a").await["purged"], 1);
    assert_eq!(ok(&api, "GET /v1/destinations?source=b").await["destinations"][0]["dead"], 1);
}

#[tokio::test]
async fn a_slip_changes_nothing() {
    let (shell, receiver) = (Shell::new(), obliging().await);
    let (api, _relay) = Api::start(&shell, "", &receiver.url).await;
    api.publish(r#"{"type": "422"}"#).await.ids();
    until_status(&api, "dead", 1).await;
    let nobody = uuid::Uuid::nil();
    for (line, status, saying) in [
        ("POST /v1/dead-letters/purge", 400, "all=true"),
        ("POST /v1/dead-letters/purge?all=false", 400, "all=true"),
        ("POST /v1/dead-letters/purge?reason=", 400, "`reason` is empty"),
        ("POST /v1/dead-letters/purge?all=true&dryrun=true", 400, "unknown parameter `dryrun`"),
        ("POST /v1/dead-letters/purge?all=true&dry_run=yes", 400, "dry_run"),
        ("POST /v1/dead-letters/purge?all=true&dry_run=true&dry_run=false", 400, "dry_run"),
        ("POST /v1/dead-letters/purge?since=yesterday", 400, "since: write a time"),
        ("POST /v1/dead-letters/purge?destination=e", 404, "no destination"),
        ("POST /v1/dead-letters/purge?all=true&source=acme", 404, "no source"),
        (&format!("POST /v1/dead-letters/purge?id={nobody}"), 404, "no such dead letter"),
        ("POST /v1/destinations/d/skip", 400, "all=true"),
        ("POST /v1/destinations/d/replay", 400, "all=true"),
        ("POST /v1/destinations/d/pause?dry_run=true", 400, "unknown parameter"),
        ("POST /v1/destinations/e/pause", 404, "no destination"),
        ("GET /v1/dead-letters?limit=1001", 400, "at most 1000"),
        ("GET /v1/dead-letters?from=here", 400, "place"),
        (&format!("GET /v1/dead-letters/{nobody}"), 404, "no such dead letter"),
        ("GET /v1/events/1234", 400, "UUID"),
    ] {
        ask(&api, line).await.refused(status, saying);
    }
    api.ask("POST /v1/dead-letters/purge?all=true", &[], r#"{"dry_run": true}"#).await.refused(400, "no body");
    let status = ok(&api, "GET /v1/destinations/d").await;
    assert_eq!((&status["dead"], &status["state"]), (&json!(1), &json!("running")));
}

#[tokio::test]
async fn every_described_route_needs_the_admin_token() {
    let shell = Shell::new();
    let (api, _relay) = Api::start(&shell, "token = 'admin'\npublish_token = 'publisher'", "stdout").await;
    let description = api.ask("GET /openapi.json", &[("authorization", "Bearer admin")], "").await.json();
    let mut operations = std::collections::BTreeSet::new();
    for (path, methods) in description["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            assert!(operations.insert(operation["operationId"].as_str().unwrap()), "{method} {path}");
            let line = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            if !["GET /healthz", "GET /readyz", "POST /v1/events"].contains(&&*line) {
                ask(&api, &line).await.refused(401, "token");
                api.ask(&line, &[("authorization", "Bearer publisher")], "").await.refused(403, "can only publish");
            }
        }
    }
    assert!(["purge", "forget", "search", "scrape"].iter().all(|name| operations.contains(name)), "{operations:?}");
}

#[tokio::test]
async fn a_change_is_seen_through_after_its_client_has_hung_up() {
    let shell = Shell::on_postgres().await;
    let receiver = obliging().await;
    let (api, _relay) = Api::start(&shell, "", &receiver.url).await;
    api.publish(r#"{"type": "422"}"#).await.ids();
    until_status(&api, "dead", 1).await;

    // The purge's first look at the dead letters waits for this lock, so it has changed nothing when the client leaves.
    let holder = shell.pg().connect().await;
    holder.batch_execute("begin; lock table outpour.parked").await.unwrap();
    let mut client = api.send_raw("POST /v1/dead-letters/purge?all=true HTTP/1.1\r\nhost: localhost\r\n\r\n").await;
    let waiting = "select count(*) from pg_stat_activity
        where datname = current_database() and wait_event_type = 'Lock' and query like '%failed_at%desc%'";
    eventually("the purge waits", async || shell.number(waiting).await > 0).await;
    tokio::io::AsyncWriteExt::shutdown(&mut client).await.unwrap();
    assert_eq!(crate::api::rest_of(client).await, "");
    holder.batch_execute("commit").await.unwrap();
    until_status(&api, "dead", 0).await;
}
