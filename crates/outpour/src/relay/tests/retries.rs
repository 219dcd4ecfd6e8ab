//! Backoff, outages, giving up, and replays.

use super::*;
use crate::{Retry, admin::State};

#[tokio::test(start_paused = true)]
async fn a_minute_away_makes_no_dead_letter_and_the_backlog_flows_within_two_seconds() {
    for (events, keys, hangs) in
        [(1, 1, false), (5, 5, false), (20_000, 1000, false), (20_000, 20_000, false), (500, 100, true)]
    {
        let sink = Script::new(move |a| match a.at < secs(60) {
            true => (if hangs { secs(99) } else { ms(1) }, Outcome::Retry("refused".into())),
            false => (ms(1), Outcome::Delivered),
        });
        let outbox = Outbox::for_test();
        outbox.record((0..events).map(|n| event(n % keys, n))).await.unwrap();
        let _relay = start(&outbox, sink.destination().retry(Retry::default().give_up_after(secs(5)))).await;

        sleep(secs(60)).await;
        assert_eq!(status_of(&outbox).await.state, State::Down);
        let probes = sink.attempts(|a| a.at >= secs(35)).len();
        assert!((24..=250).contains(&probes), "{probes} probes in 25 s");
        assert!(parked(&outbox).await < 400, "the backlog stays in the log");

        sleep(secs(2)).await;
        // Probes that hang keep their keys until they time out.
        assert!(sink.delivered().len() >= if hangs { 300 } else { events }, "{events} events on {keys} keys");
        sink.wait_for(events).await;
        assert!(dead(&outbox).await.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_relay_that_starts_as_an_outage_ends_does_not_sit_out_its_backoffs() {
    let (outbox, sink) = (Outbox::for_test(), Script::failing(503, |a| a.at < secs(600)));
    outbox.record((0..30).map(|n| event(n, n))).await.unwrap();
    let relay = start(&outbox, sink.destination()).await;
    sleep(secs(599)).await;
    relay.shutdown().await;
    sleep(secs(1)).await;
    let _relay = start(&outbox, sink.destination()).await;
    sleep(secs(2)).await;
    assert_eq!(sink.delivered().len(), 30);
}

#[tokio::test(start_paused = true)]
async fn waits_stay_at_the_cap_for_500_attempts_and_then_it_is_a_dead_letter() {
    let (outbox, sink) = (Outbox::for_test(), Script::failing(500, |a| a.number == 0));
    outbox.record([event("bad", 0), event("bad", 1)]).await.unwrap();
    let _relay =
        start(&outbox, sink.destination().retry(Retry::default().first(ms(1)).max(ms(20)).attempts(500))).await;
    with_traffic(&outbox, ms(50), secs(15)).await;

    let waits = sink.waits("bad");
    assert_eq!(waits.len(), 500, "500 attempts, and the next event");
    assert!(waits[6..499].iter().all(|wait| (ms(15)..=ms(28)).contains(wait)), "{waits:?}");
    assert_eq!(dead(&outbox).await[0].attempts, 500);
    assert!(sink.delivered().contains(&1));
}

#[tokio::test(start_paused = true)]
async fn an_event_is_given_up_only_while_others_succeed() {
    let (outbox, sink) = (Outbox::for_test(), Script::failing(500, |a| a.number == 0));
    outbox.record([event("bad", 0)]).await.unwrap();
    let _relay = start(&outbox, sink.destination().retry(Retry::default().max(secs(5)).give_up_after(secs(20)))).await;
    sleep(secs(300)).await;
    with_traffic(&outbox, secs(1), secs(15)).await;
    assert!(dead(&outbox).await.is_empty(), "the time for which nothing succeeded doesn't count");
    with_traffic(&outbox, secs(1), secs(15)).await;
    assert_eq!(dead(&outbox).await.len(), 1);
    assert_eq!(status_of(&outbox).await.state, State::Running);
}

#[tokio::test(start_paused = true)]
async fn attempts_and_backoff_survive_a_restart() {
    let (outbox, sink) = (Outbox::for_test(), Script::failing(500, |_| true));
    let destination = sink.destination().retry(Retry::default().first(secs(100)).attempts(2));
    outbox.record([event("k", 0)]).await.unwrap();
    let relay = start(&outbox, destination.clone()).await;
    sleep(secs(1)).await;
    relay.shutdown().await;
    let _relay = start(&outbox, destination).await;
    sleep(secs(200)).await;
    assert!(matches!(sink.waits("k")[..], [wait] if wait >= secs(75)), "no early probe uses up a call");
    assert_eq!(dead(&outbox).await[0].attempts, 2);
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_obeyed_in_full_up_to_an_hour_even_by_probes() {
    let sink = Script::new(|a| {
        let retry_after = Some(if a.key == "long" { secs(86_400) } else { secs(90) });
        let busy = Outcome::Status { code: 429, reason: "busy".into(), retry_after };
        (ms(1), if a.number < 2 && a.at < secs(1) { busy } else { Outcome::Delivered })
    });
    let outbox = Outbox::for_test();
    outbox.record([event("short", 0), event("long", 1)]).await.unwrap();
    let _relay = start(&outbox, sink.destination()).await;
    sleep(secs(60)).await;
    outbox.record([event("ends the outage", 2)]).await.unwrap();
    sleep(secs(3600)).await;
    assert!(matches!(sink.waits("short")[..], [wait] if wait.as_secs() == 90));
    assert!(matches!(sink.waits("long")[..], [wait] if wait.as_secs() == 3600));
}

#[tokio::test(start_paused = true)]
async fn rejected_events_die_at_once_and_are_replayed_in_order() {
    let (outbox, sink) = (Outbox::for_test(), Script::failing(400, |a| a.replay == 0));
    outbox.record((0..6000).map(|n| event(n % 3, n))).await.unwrap();
    let _relay = start(&outbox, sink.destination()).await;
    eventually("all are dead", async || status_of(&outbox).await.dead == 6000).await;
    assert_eq!(sink.attempts(|_| true).len(), 6000);
    assert_eq!(status_of(&outbox).await.state, State::Running, "rejections are no outage");

    assert_eq!(outbox.dead_letters().matching(DeadFilter::default()).await.unwrap().replay().await.unwrap(), 6000);
    sink.wait_for(6000).await;
    sleep(secs(1)).await;
    assert!(sink.attempts(|a| a.delivered && a.key == "1").iter().map(|a| a.number).eq((1..6000).step_by(3)));
    assert_eq!(sink.delivered().len(), 6000);
    let status = status_of(&outbox).await;
    assert_eq!((status.pending, status.dead, status.last_error), (0, 0, None));
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_panics_or_hangs_is_tried_again() {
    let sink = Script::new(|a| match a.at {
        at if at < ms(500) => panic!("a sink's own bug"),
        at if at < secs(2) => (secs(99), status(500)),
        _ => (ms(1), Outcome::Delivered),
    });
    let outbox = Outbox::for_test();
    outbox.record([event("k", 0)]).await.unwrap();
    let _relay = start(&outbox, sink.destination().timeout(secs(3))).await;
    for reason in ["the sink panicked", "timed out after 3s"] {
        eventually(reason, async || status_of(&outbox).await.last_error.as_deref() == Some(reason)).await;
    }
    sink.wait_for(1).await;
}

#[tokio::test(start_paused = true)]
async fn a_rejection_ends_an_outage_and_an_idle_destination_is_not_down() {
    let sink = Script::new(|a| (ms(1), status([503, 400, 204][a.number / 100])));
    let outbox = Outbox::for_test();
    let _relay = start(&outbox, sink.destination().retry(Retry::default().attempts(1))).await;
    for (failing, state) in [(0..1, State::Running), (1..30, State::Down)] {
        outbox.record(failing.map(|n| event(n, n))).await.unwrap();
        sleep(secs(60)).await;
        assert_eq!(status_of(&outbox).await.state, state);
    }
    outbox.record((150..=200).map(|n| event("k", n))).await.unwrap();
    sleep(secs(1)).await;
    assert_eq!(sink.delivered(), [200]);
}
