//! `outpour dead`.

use serde_json::json;
use testkit::{Answer, Receiver, eventually};

use crate::{on_each_database, shell::Shell};

/// Rejects everything but replays.
async fn picky() -> Receiver {
    Receiver::answering(|request| match request.header("outpour-replay") {
        "" => Answer { body: "no\x1b[2J way".into(), ..422.into() },
        _ => 204.into(),
    })
    .await
}

async fn dead_letters_are_listed_shown_replayed_and_purged(shell: Shell) {
    let receiver = picky().await;
    shell.configure(&receiver.url, "");
    shell.write(
        "in",
        r#"{"type": "a", "key": "\u001b[2J", "data": {"n": 1}} {"type": "b", "key": "\u001b[2J", "data": 2}"#,
    );
    let run = shell.run("publish in --to d").await.exits(3, "2 events could not be delivered, and are safe");
    assert_eq!(run.stderr.matches("dead letter id=").count(), 2);

    let letters = shell.run("dead list --json").await.ok().json();
    let (id, reason) = (letters[1]["id"].as_str().unwrap(), "HTTP 422 Unprocessable Entity: no [2J way");
    let (key, failed_at) = ("\x1b[2J", letters[1]["failed_at"].as_str().unwrap());
    let expected = json!({"id": id, "destination": "d", "type": "a", "key": key, "attempts": 1, "reason": reason, "failed_at": failed_at});
    assert_eq!((&letters[0]["type"], &letters[1]), (&json!("b"), &expected));
    assert_eq!(shell.run(&format!("dead show {id} --json")).await.ok().json()["event"]["data"], json!({"n": 1}));
    let shown = shell.script(&format!("$OUTPOUR dead list --since 1h && $OUTPOUR dead show {id}")).await.ok().stdout
        + &run.stderr;
    assert!(shown.contains(reason) && shown.contains("{\"n\": 1}") && !shown.contains('\x1b'), "{shown}");

    shell.run("dead purge").await.exits(2, "say which");
    shell.run("dead purge --all").await.exits(2, "purge 2 dead letters; add --yes");
    shell.run("dead purge --all --dry-run").await.exits(0, "would purge 2");
    shell.run("dead list --destination e").await.exits(2, "there is no destination \"e\"");
    shell.run(&format!("dead replay {id} {}", uuid::Uuid::nil())).await.exits(2, "no such dead letter");
    shell.run(&format!("dead replay {id}")).await.exits(0, "replayed 1 dead letter");
    assert_eq!(shell.run("dead purge --reason 422 --yes --json").await.ok().json()["purged"], 1);
    shell.run("run --until-idle").await.exits(0, "delivered 1 event");

    let requests = receiver.requests();
    assert_eq!((requests.len(), requests[2].header("outpour-replay")), (3, "1"));
    assert!(
        ["webhook-id", "ce-time", "ce-sequence"]
            .iter()
            .all(|name| requests[0].header(name) == requests[2].header(name))
    );
    assert_eq!(shell.run("dead list --json").await.ok().json(), json!([]));
}

async fn thousands_are_listed_in_pages_and_replayed_under_a_running_relay(shell: Shell) {
    let (receiver, mut checker) = (picky().await, testkit::Checker::default());
    shell.configure(&receiver.url, "");
    (0..2500).for_each(|n| checker.committed(n % 100, n));
    shell.publish((0..2500).map(|n| (n % 100, n))).await;
    shell.run("run --until-idle").await.exits(3, "2,500 events");

    let count =
        async |flags| shell.run(&format!("dead list --json {flags}")).await.ok().json().as_array().unwrap().len();
    assert_eq!(
        [count("").await, count("--limit 1200").await, count("--all").await, count("--key 7").await],
        [100, 1200, 2500, 25]
    );
    let relay = shell.spawn("run");
    relay.logs("delivering").await;
    shell.run("dead replay --all --yes").await.exits(0, "replayed 2,500");
    checker.check(&receiver.wait_for_accepted(2500).await);
    relay.terminate().await.ok();
    assert_eq!((receiver.count(), shell.number("select count(*) from outpour.parked").await), (5000, 0));
}

async fn a_key_is_no_longer_shown_as_held_once_its_dead_letter_is_gone(shell: Shell) {
    let receiver = picky().await;
    shell.configure(&receiver.url, "on_dead = 'hold'");
    shell.publish((0..9).map(|n| (n % 3, n))).await;
    let states = async |key: usize| {
        let found = shell.run(&format!("trace --key {key} --json")).await.ok().json();
        json!(Vec::from_iter(found.as_array().unwrap().iter().rev().map(|event| &event["destinations"][0]["state"])))
    };
    let (relay, held) = (shell.spawn("run"), json!(["dead", "held", "held"]));
    for key in 0..3 {
        eventually("the key is held", async || states(key).await == held).await;
    }
    relay.terminate().await.ok();

    shell.run("dead replay --key 0 --yes").await.ok();
    shell.run("dead purge --key 1 --yes").await.ok();
    assert_eq!(states(0).await, json!(["replaying", "waiting", "waiting"]));
    assert_eq!(states(1).await, json!(["purged", "pending", "waiting"]));
    assert_eq!(states(2).await, held);
}

on_each_database! {
    a_key_is_no_longer_shown_as_held_once_its_dead_letter_is_gone
    dead_letters_are_listed_shown_replayed_and_purged
    thousands_are_listed_in_pages_and_replayed_under_a_running_relay
}
