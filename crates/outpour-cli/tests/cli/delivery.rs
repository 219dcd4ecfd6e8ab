//! `outpour run`, on each database.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use serde_json::json;
use testkit::{Answer, Checker, Receiver, eventually};

use crate::{
    on_each_database,
    shell::{Shell, TICKETS},
};

const QUICK_RETRIES: &str = "retry = { first = '10ms', max = '50ms' }";

async fn each_destination_gets_its_types_and_a_dead_one_holds_up_no_other(shell: Shell) {
    let (created, all, away) =
        (Receiver::accepting().await, Receiver::accepting().await, Receiver::answering(|_| 503).await);
    let others = format!(
        "[destinations.e]\nurl = '{}'\ntypes = ['*.created']\n[destinations.f]\nurl = '{}'",
        created.url, all.url
    );
    shell.configure(&away.url, &format!("types = 'ticket.up*'\n{QUICK_RETRIES}\n{others}"));
    shell.run(&format!("publish {TICKETS}")).await.ok();
    let relay = shell.spawn("run");
    all.wait_for_accepted(7).await;
    created.wait_for_accepted(3).await;
    eventually("it is down", async || shell.status().await["state"] == "down").await;
    let status = shell.status().await;
    assert_eq!(json!([status["pending"], status["exact"], status["retrying"], status["dead"]]), json!([3, true, 2, 0]));
    assert_eq!(status["last_error"], "HTTP 503 Service Unavailable");

    assert!(relay.terminate().await.ok().stderr.lines().count() < 12, "a summary, not a line for each attempt");
    assert_eq!(shell.status().await["state"], "stopped");
    assert!(
        created.count() == 3 && created.requests().iter().all(|request| request.header("ce-type") == "ticket.created")
    );
}

async fn fifty_events_of_one_key_go_in_order_one_at_a_time(shell: Shell) {
    // An event that comes before the last one's delay is over was sent while that one was in flight.
    let busy_until = Mutex::new((Instant::now(), fastrand::Rng::with_seed(3)));
    let receiver = Receiver::answering(move |_| {
        let (until, random) = &mut *busy_until.lock().unwrap();
        let (status, delay) =
            (if Instant::now() < *until { 400 } else { 204 }, Duration::from_millis(random.u64(0..=50)));
        *until = Instant::now() + delay;
        Answer { delay, ..status.into() }
    })
    .await;
    // Payloads this large make each read take only a few.
    let event = |n| format!("{{\"type\": \"t\", \"key\": \"k\", \"data\": [{n}, \"{}\"]}}", "x".repeat(600_000));
    shell.write("in", (0..50).map(event).collect::<String>());
    shell.run(&format!("publish in --to {}", receiver.url)).await.ok();
    assert!(
        receiver.accepted().iter().map(|body| body[1..].split(',').next().unwrap().parse::<usize>().unwrap()).eq(0..50)
    );
}

async fn a_request_in_flight_at_sigterm_finishes_and_is_not_sent_again(shell: Shell) {
    let receiver = Receiver::answering(|_| Answer { delay: Duration::from_secs(3), ..204.into() }).await;
    shell.configure(&receiver.url, "");
    shell.publish([(1, 1)]).await;
    let relay = shell.spawn("run");
    receiver.wait_for_accepted(1).await;
    relay.terminate().await.ok();
    shell.run("run --until-idle").await.exits(0, "delivered 0 events");
    assert_eq!(receiver.count(), 1);
}

async fn failures_by_status_time_out_and_reset_drain_in_order(shell: Shell) {
    let (calls, mut checker) = (AtomicUsize::new(0), Checker::default());
    let receiver = Receiver::answering(move |_| match calls.fetch_add(1, Ordering::Relaxed) {
        200.. => 204.into(),
        n if n % 6 == 1 => Answer { body: "x".repeat(1 << 20), ..500.into() },
        n if n % 6 == 3 => Answer { delay: Duration::from_secs(60), ..500.into() },
        n if n % 6 == 5 => 0.into(),
        _ => 204.into(),
    })
    .await;
    (0..400).for_each(|n| checker.committed(n % 80, n));
    shell.publish((0..400).map(|n| (n % 80, n))).await;
    shell.configure(&receiver.url, &format!("timeout = '1s'\n{QUICK_RETRIES}"));

    let small_pool = shell.postgres.as_ref().map(|postgres| format!("--database '{}?pool_size=2'", postgres.url()));
    let relay = shell.spawn(&format!("run {}", small_pool.unwrap_or_default()));
    eventually("all have arrived", async || checker.all_arrived(&receiver.accepted())).await;
    checker.check(&receiver.accepted());
    if let Some(postgres) = &shell.postgres {
        let sessions = format!("select count(*) from pg_stat_activity where usename = '{}'", postgres.name);
        assert!(shell.number(&sessions).await <= 2);
        assert_eq!(
            shell.number(&format!("{sessions} and state like 'idle in%' and now() - state_change > '1s'")).await,
            0
        );
    }
    assert!(relay.terminate().await.ok().stderr.len() < 5000, "reasons are cut short");
    assert_eq!(shell.number("select count(*) from outpour.parked where state = 'dead'").await, 0);
}

async fn retention_deletes_only_what_every_destination_has(shell: Shell) {
    let away = Arc::new(AtomicBool::new(true));
    let is_away = away.clone();
    let receiver = Receiver::answering(move |_| if is_away.load(Ordering::Relaxed) { 503 } else { 204 }).await;
    shell.write(
        "outpour.toml",
        format!("retention = '1ms'\n[destinations.d]\nurl = '{}'\n{QUICK_RETRIES}", receiver.url),
    );
    shell.run("publish --to stdout < /dev/null").await.ok();
    shell.publish((0..5).map(|n| (0, n))).await;
    let relay = shell.spawn("run");
    relay.logs("outpour forget stdout").await;
    relay.logs("is down").await;
    let retained = async || shell.number("select count(*) from outpour.events").await;
    assert_eq!(retained().await, 5);

    shell.run("forget d --yes").await.exits(2, "a relay is running");
    shell.run("forget stdout").await.exits(2, "5 pending events and 0 dead letters; add --yes");
    shell.run("forget stdout --yes").await.ok();
    eventually("the log is trimmed", async || retained().await < 5).await;
    away.store(false, Ordering::Relaxed);
    assert_eq!(receiver.wait_for_accepted(5).await, ["0", "1", "2", "3", "4"]);
    eventually("only the row at the mark is left", async || retained().await == 1).await;
}

async fn rows_deleted_by_hand_do_not_stop_the_relay(shell: Shell) {
    let receiver = Receiver::accepting().await;
    shell.configure(&receiver.url, "");
    shell.publish((0..3).map(|n| (0, n))).await;
    shell.run("run --until-idle").await.ok();
    shell.sql("delete from outpour.events where seq = 3").await.unwrap();
    shell.publish([(0, 3)]).await;
    shell.run("run --until-idle").await.exits(0, "deleted by hand");

    let emptied = match shell.mysql {
        Some(_) => "truncate outpour_log; update outpour_log_head set seq = 0",
        None => "delete from outpour.events; delete from sqlite_sequence",
    };
    shell
        .sql(if shell.postgres.is_some() { "truncate outpour.events restart identity" } else { emptied })
        .await
        .unwrap();
    shell.publish((4..10).map(|n| (0, n))).await;
    shell.run("run --until-idle").await.ok();
    assert_eq!(receiver.accepted().concat(), "0123456789");
}

on_each_database! {
    each_destination_gets_its_types_and_a_dead_one_holds_up_no_other
    fifty_events_of_one_key_go_in_order_one_at_a_time
    a_request_in_flight_at_sigterm_finishes_and_is_not_sent_again
    failures_by_status_time_out_and_reset_drain_in_order
    retention_deletes_only_what_every_destination_has
    rows_deleted_by_hand_do_not_stop_the_relay
}
