//! Several relays on one database, reloading their config, and a schema that changes under them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use testkit::{Answer, Checker, Receiver, eventually};

use crate::{
    on_each_database,
    shell::{Running, Shell},
};

async fn lanes_of_each(shell: &Shell, fewest: i64, relays: i64) {
    let even =
        format!("select count(*) from (select 1 from outpour.lanes group by owner having count(*) >= {fewest}) owners");
    eventually("the lanes are spread", async || shell.number(&even).await == relays).await;
}

async fn relays_share_the_shards_and_changing_them_repeats_nothing(shell: Shell) {
    let receiver = Receiver::answering(|_| Answer { delay: Duration::from_millis(5), ..204.into() }).await;
    let (shell, mut checker) = (shell.migrated().await, Checker::default());
    shell.configure(&receiver.url, "shards = 6\nconcurrency = 6");
    let mut relays: Vec<_> = (0..3).map(|_| shell.spawn("run")).collect();
    lanes_of_each(&shell, 2, 3).await;
    (0..1500).for_each(|n| checker.committed(n % 50, n));
    shell.publish((0..1500).map(|n| (n % 50, n))).await;

    receiver.wait_for_accepted(300).await;
    shell.configure(&receiver.url, "shards = 4\nconcurrency = 6");
    relays[0].reload().await;
    relays.pop().unwrap().terminate().await.ok();
    eventually("there are four shards", async || shell.status().await["shards"] == 4).await;
    lanes_of_each(&shell, 2, 2).await;
    eventually("nothing is pending", async || shell.status().await["pending"] == 0).await;
    checker.check(&receiver.accepted());
    assert_eq!((receiver.count(), shell.number("select needs from outpour.meta").await), (1500, 2));
}

async fn eight_relays_that_start_together_retry_each_event_once(shell: Shell) {
    let away = Arc::new(AtomicBool::new(true));
    let is_away = away.clone();
    let receiver = Receiver::answering(move |_| if is_away.load(Ordering::Relaxed) { 500 } else { 204 }).await;
    shell.configure(&receiver.url, "shards = 4\nretry = { first = '2s' }");
    shell.publish((0..10).map(|n| (n, n))).await;
    let first = shell.spawn("run");
    eventually("all await a retry", async || shell.status().await["retrying"] == 10).await;
    first.terminate().await.ok();

    away.store(false, Ordering::Relaxed);
    let (failed, relays) = (receiver.count(), Vec::from_iter((0..8).map(|_| shell.spawn("run"))));
    eventually("all are settled", async || {
        let status = shell.status().await;
        status["pending"] == 0 && status["relays"] == 8
    })
    .await;
    for relay in relays {
        relay.terminate().await.ok();
    }
    assert_eq!(receiver.count() - failed, 10);
}

async fn a_reload_takes_effect_and_a_bad_config_changes_nothing(shell: Shell) {
    let (first, second) = (Receiver::accepting().await, Receiver::accepting().await);
    shell.configure(&first.url, "types = ['other']");
    shell.publish([(1, 1)]).await;
    let relay = shell.spawn("run");
    eventually("it is passed over", async || {
        shell.number("select coalesce(max(mark), 0) from outpour.lanes").await == 1
    })
    .await;

    shell.configure(&second.url, "");
    relay.reload().await;
    let command = "replay --destination d --passed-over";
    relay.logs(&format!("outpour {command}")).await;
    shell.configure(&first.url, "shards = 0");
    relay.signal("HUP");
    relay.logs("the old config stays: outpour.toml:3: \"shards\"").await;
    shell.configure(&second.url, "");
    shell.publish([(1, 2)]).await;
    eventually("it is delivered", async || shell.status().await["delivered"] == 1).await;
    shell.run(&format!("{command} --yes")).await.exits(0, "1 has moved on since");
    assert_eq!((second.wait_for_accepted(2).await, first.count()), (vec!["2".into(), "1".into()], 0));
}

async fn a_relay_carries_on_with_newer_tables_unless_they_say_otherwise(shell: Shell) {
    let (shell, receiver) = (shell.migrated().await, Receiver::accepting().await);
    shell.configure(&receiver.url, "");
    let relay = shell.spawn("run");
    relay.logs("delivering").await;
    let emit = |data| format!("insert into outpour.events (type, data) values ('t', '{data}');");
    let upgrade = "alter table outpour.events add extra text; alter table outpour.lanes add extra text;
                   update outpour.meta set version = version + 1;";
    shell.sql(&(upgrade.to_owned() + &emit(1))).await.unwrap();
    receiver.wait_for_accepted(1).await;

    shell.sql("update outpour.meta set needs = version").await.unwrap();
    relay.logs("need a newer outpour").await;
    eventually("it has let go", async || {
        shell.number("select count(*) from outpour.lanes where lease_until = 0 and mark = 1").await == 1
    })
    .await;
    shell.sql(&(emit(2) + "update outpour.meta set needs = 1")).await.unwrap();
    assert_eq!(receiver.wait_for_accepted(2).await, ["1", "2"]);
}

on_each_database! {
    relays_share_the_shards_and_changing_them_repeats_nothing
    eight_relays_that_start_together_retry_each_event_once
    a_reload_takes_effect_and_a_bad_config_changes_nothing
    a_relay_carries_on_with_newer_tables_unless_they_say_otherwise
}

#[tokio::test]
async fn a_relay_that_was_frozen_past_its_lease_sends_nothing_and_overwrites_nothing() {
    // Each relay says who it is. One key at a time, so that the frozen one has events in memory and one in flight.
    let receiver = Receiver::answering(|_| Answer { delay: Duration::from_millis(20), ..204.into() }).await;
    let shell = Shell::on_postgres().await;
    shell.publish((0..150).map(|n| (0, n))).await;
    shell.write("relay.toml", format!("[destinations.d]\nurl = '{}'\nheaders.relay = '${{WHO}}'", receiver.url));
    let start =
        |who: &str| -> Running { shell.spawn_script(&format!("WHO={who} exec $OUTPOUR run --config relay.toml")) };
    let frozen = start("frozen");
    receiver.wait_for_accepted(5).await;
    frozen.signal("STOP");
    let _others = [start("second"), start("third")];
    let sent_by = |who: &str| receiver.requests().iter().filter(|request| request.header("relay") == who).count();
    eventually("another has taken over", async || sent_by("second") + sent_by("third") > 20).await;

    let before = sent_by("frozen");
    frozen.signal("CONT");
    frozen.logs("another relay has taken over").await;
    eventually("nothing is pending", async || shell.status().await["pending"] == 0).await;
    assert_eq!((sent_by("frozen"), &shell.status().await["delivered"]), (before, &150.into()));
}

#[tokio::test]
async fn a_schema_that_is_dropped_and_installed_again_is_picked_up_from_its_start() {
    let (shell, receiver) = (Shell::on_postgres().await.migrated().await, Receiver::accepting().await);
    shell.configure(&receiver.url, "start = 'now'");
    let relay = shell.spawn("run");
    relay.logs("delivering").await;
    shell.publish((0..3).map(|n| (0, n))).await;
    receiver.wait_for_accepted(3).await;
    eventually("the schema is dropped", async || shell.sql("drop schema outpour cascade").await.is_ok()).await;
    relay.logs("tables don't exist yet; run `outpour migrate`").await;

    relay.signal("STOP");
    shell.publish((3..8).map(|n| (0, n))).await;
    relay.signal("CONT");
    assert_eq!(receiver.wait_for_accepted(8).await.concat(), "01234567");
    let sources: Vec<_> = receiver.requests().iter().map(|request| request.header("ce-source").to_owned()).collect();
    assert!(sources[2] != sources[3] && sources[3] == sources[7], "its numbers start again, so it is another source");
}

#[tokio::test]
async fn a_sequence_that_is_reset_hands_out_no_number_twice() {
    let (shell, receiver) = (Shell::on_postgres().await.migrated().await, Receiver::accepting().await);
    shell.write("outpour.toml", format!("retention = '1ms'\n[destinations.d]\nurl = '{}'", receiver.url));
    let _relay = shell.spawn("run");
    let resets = [
        "select",
        "alter sequence outpour.events_seq restart",
        "select setval('outpour.events_seq', (select max(seq) - 2 from outpour.events))",
        // As after logical replication, which copies tables and no sequence.
        "select setval(oid, 1, false) from pg_class where relkind = 'S'",
    ];
    for (nth, reset) in resets.into_iter().enumerate() {
        shell.pg().execute(reset).await;
        let emit = format!(
            "select outpour.emit('t', n::text, key => 'k') from generate_series({}, {}) n",
            4 * nth,
            4 * nth + 3
        );
        shell.pg().execute(&emit).await;
        receiver.wait_for_accepted(4 * nth + 4).await;
        eventually("the log is trimmed", async || shell.number("select count(*) from outpour.events").await == 1).await;
    }
    assert_eq!(receiver.accepted(), Vec::from_iter((0..16).map(|n| n.to_string())));
}
