//! The commands with which an operator finds an event and gets it moving.

use serde_json::json;
use testkit::{Answer, Receiver, eventually};

use crate::{on_each_database, shell::Shell};

async fn an_event_is_traced_retried_skipped_and_replayed(shell: Shell) {
    let receiver = Receiver::answering(|request| match (request.text(), request.header("outpour-replay")) {
        ("1", "") => Answer { body: "<b>no</b>\u{1b}[2J".into(), ..500.into() },
        _ => 204.into(),
    })
    .await;
    shell.configure(&receiver.url, "retry = { first = '1h', max = '1h' }");
    shell.publish([(7, 1), (7, 2), (8, 3)]).await;
    let relay = shell.spawn("run");
    let states = async || {
        let found = shell.run("trace --key 7 --json").await.ok().json();
        json!([found[1]["destinations"][0]["state"], found[0]["destinations"][0]["state"]])
    };
    eventually("one is stuck", async || states().await == json!(["retrying", "waiting"])).await;
    let shown = shell.run("trace --key 7").await.ok().stdout;
    assert!(
        shown.contains("retrying after 1 attempt, next at 20")
            && shown.contains("<b>no</b>")
            && !shown.contains('\u{1b}')
    );
    assert!(shell.run("trace --key 9").await.ok().stdout.contains("There is no such event"));

    shell.run("retry e").await.exits(2, "there is no destination \"e\"; this outbox has: d");
    shell.run("retry d").await.exits(0, "retried 1 event at d");
    eventually("it was tried again", async || receiver.count() == 3).await;
    relay.terminate().await.ok();

    // The rest needs no relay.
    shell.run("skip d --key 7").await.exits(2, "this would skip 2 events at d; add --yes");
    let id = receiver.requests().iter().find(|request| request.text() == "1").unwrap().header("ce-id").to_owned();
    shell.run(&format!("skip d --id {id}")).await.exits(0, "skipped 1 event");
    shell.run("run --until-idle").await.ok();
    assert_eq!(states().await, json!(["dead", "delivered"]));
    shell.run(&format!("dead replay {id}")).await.exits(0, "of 1 key, 1 has moved on since");
    shell.run("replay --destination d").await.exits(2, "say which events");
    let counted = shell.run("replay --destination d --since 1h --key 8 --dry-run --json").await.ok().json();
    assert_eq!(counted, json!({"replayed": 1, "keys": {"total": 1, "moved_on": 0, "exact": true}, "dry_run": true}));
    shell.run("replay --destination d --since 1h --key 8 --yes").await.ok();
    shell.run("replay --destination d --until 1h --yes").await.exits(0, "replayed 0 events");
    shell.run("run --until-idle").await.exits(0, "delivered 2 events");
    assert_eq!(receiver.accepted().len(), 4);
}

async fn a_paused_destination_waits_and_a_renamed_one_keeps_its_place(shell: Shell) {
    let receiver = Receiver::accepting().await;
    shell.configure(&receiver.url, "rate_limit = '1000/s'\non_dead = 'hold'");
    shell.publish([(1, 1)]).await;
    shell.run("run --until-idle").await.ok();
    shell.run("pause d").await.ok();
    shell.publish([(1, 2)]).await;
    shell.run("run --until-idle --wait 300ms").await.exits(3, "it is paused; run `outpour resume d`");
    assert_eq!(shell.status().await["state"], "paused");

    shell.run("rename d 'no good'").await.exits(2, "a destination's name must be");
    shell.run("rename d billing").await.ok();
    let traced = shell.run("trace --destination d --json").await.ok().json();
    assert_eq!(traced[0]["destinations"][0]["destination"], "billing");
    shell.run("resume billing").await.ok();
    shell.write("outpour.toml", format!("[destinations.billing]\nurl = '{}'", receiver.url));
    shell.run("run --until-idle").await.ok();
    assert_eq!(receiver.accepted(), ["1", "2"]);
}

async fn tail_shows_new_events_as_text_and_moves_no_cursor(shell: Shell) {
    shell.publish([(1, 1)]).await;
    let tail = shell.spawn_script("exec $OUTPOUR tail --type 'a.*' >&2");
    tail.logs("following").await;
    let events =
        r#"{"type": "b"} {"type": "a.x", "key": "\u001b[2J", "content_type": "text/plain", "data": "x\ny\u001b"}"#;
    shell.write("in", events);
    shell.run("publish in").await.ok();
    tail.logs(r"a.x  key \u{1b}[2J  x\ny\u{1b}").await;
    assert_eq!((tail.log().lines().count(), shell.number("select count(*) from outpour.lanes").await), (3, 0));
}

on_each_database! {
    an_event_is_traced_retried_skipped_and_replayed
    a_paused_destination_waits_and_a_renamed_one_keeps_its_place
    tail_shows_new_events_as_text_and_moves_no_cursor
}
