//! `publish`, `deferred` and the `Publisher` when the store fails. Their ordinary use is tested from outside the crate.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::{FutureExt, future::join_all};
use tokio::time::{Instant, sleep};

use crate::{
    Destination, ErrorKind, Event, Fate, Options, Outbox, Outcome, Relay,
    relay::tests::flaky::Flaky,
    testing::{Recorder, until_idle},
};

async fn start(options: Options, sink: &Recorder) -> (Flaky, Outbox, Relay) {
    let store = Flaky::new(1, 0);
    let outbox = Outbox::on(store.clone(), &options);
    let relay = outbox.relay().destination(Destination::new("d", sink.clone())).start().await.unwrap();
    (store, outbox, relay)
}

fn types(events: &[Event]) -> Vec<&str> {
    events.iter().map(|event| event.event_type.as_str()).collect()
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_recorded_is_sent_once_to_each_destination_that_wants_it() {
    let (sink, refusing, uninterested) =
        (Recorder::new(), Recorder::new().otherwise(|_| Outcome::status(503)), Recorder::new());
    let (store, outbox, _relay) = start(Options::default(), &sink).await;
    // No relay runs these two, so nobody holds their leases.
    outbox.register(&Destination::new("refusing", refusing.clone())).await.unwrap();
    outbox.register(&Destination::new("uninterested", uninterested.clone()).types(["other"])).await.unwrap();
    store.seen.hangs.store(true, Relaxed);

    let (event, started) = (Event::new("t"), Instant::now());
    let receipt = outbox.publish(event.clone()).await.unwrap();
    assert_eq!((started.elapsed().as_secs(), receipt.is_recorded()), (5, false));
    assert_eq!(
        receipt.destinations,
        [("d".into(), Fate::Sent), ("refusing".into(), Fate::Failed("HTTP 503".into()))].into()
    );
    sleep(Duration::from_secs(60)).await;
    assert_eq!((sink.delivered(), refusing.attempts().len(), uninterested.attempts().len()), (vec![event], 1, 0));
    assert_eq!(sink.attempts()[0].message.sequence(), None);
}

#[tokio::test(start_paused = true)]
async fn if_nothing_works_or_the_fallback_is_off_the_error_gives_the_event_back() {
    for fallback in [true, false] {
        let sink = Recorder::new().otherwise(|_| Outcome::status(500));
        let (store, outbox, _relay) = start(Options::default().fallback(fallback), &sink).await;
        store.seen.unreachable.store(true, Relaxed);
        let event = Event::new("t").data("1");
        let error = outbox.publish(event.clone()).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.receipts().len(), sink.attempts().len()),
            (ErrorKind::Database, fallback.into(), fallback.into())
        );
        assert_eq!(error.into_event(), Some(event));
    }
}

#[tokio::test(start_paused = true)]
async fn deferred_events_fall_back_in_order_and_those_that_reach_nobody_come_back() {
    let sink = Recorder::new().answers([Outcome::Delivered, Outcome::status(500)]);
    let (store, outbox, _relay) = start(Options::default(), &sink).await;
    store.seen.unreachable.store(true, Relaxed);
    let mut later = outbox.deferred();
    ["a", "b", "c"].into_iter().for_each(|name| later.add(Event::new(name)));
    assert_eq!(types(&later.publish().await.unwrap_err().into_events()), ["b"]);
    assert_eq!(types(&sink.delivered()), ["a", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_caller_does_not_stop_its_events_whether_or_not_they_can_be_recorded() {
    for hangs in [false, true] {
        let sink = Recorder::new();
        let (store, outbox, _relay) = start(Options::default(), &sink).await;
        store.seen.hangs.store(hangs, Relaxed);
        let mut later = outbox.deferred();
        ["a", "b"].into_iter().for_each(|name| later.add(Event::new(name).key("k")));
        assert!(later.publish().now_or_never().is_none());
        sleep(Duration::from_secs(6)).await;
        assert_eq!((types(&sink.delivered()), outbox.stats().abandoned), (vec!["a", "b"], 0));
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_callers_share_a_commit_and_a_refused_event_sinks_no_other() {
    let sink = Recorder::new();
    let (store, outbox, _relay) = start(Options::default(), &sink).await;
    let receipts = join_all((0..64).map(|_| outbox.publish(Event::new("t")))).await;
    assert!(receipts.iter().all(|receipt| receipt.as_ref().unwrap().destinations["d"] == Fate::Recorded));
    assert_eq!(store.seen.commits.load(Relaxed), 1);

    let results = join_all(["a", "refused", "b"].map(|name| outbox.publish(Event::new(name)))).await;
    assert_eq!(Vec::from_iter(results.iter().map(Result::is_ok)), [true, false, true]);
    for name in ["c", "d", "refused", "e"] {
        outbox.publisher().publish(Event::new(name).key("k")).unwrap();
    }
    until_idle(&outbox).await.unwrap();
    assert_eq!((&types(&sink.delivered())[64..], outbox.stats().dropped), (&["a", "b", "c", "d", "e"][..], 1));
}

#[tokio::test(start_paused = true)]
async fn accepted_events_outlast_an_outage_and_a_crash_of_the_worker() {
    let sink = Recorder::new();
    let (store, outbox, _relay) = start(Options::default().capacity(3), &sink).await;
    store.seen.unreachable.store(true, Relaxed);
    store.seen.panics.store(true, Relaxed);
    let publish = |name| outbox.publisher().publish(Event::new(name).key("k")).is_ok();
    assert!(publish("a"));
    sleep(Duration::from_secs(600)).await;
    assert_eq!([publish("b"), publish("c"), publish("d")], [true, true, false]);

    store.seen.unreachable.store(false, Relaxed);
    outbox.publisher().flush().await;
    assert!(publish("e"));
    until_idle(&outbox).await.unwrap();
    assert_eq!(types(&sink.delivered()), ["a", "b", "c", "e"]);
}

#[tokio::test(start_paused = true)]
async fn shutdown_returns_in_six_seconds_without_a_database_and_reports_what_is_unrecorded() {
    let (store, outbox, relay) = start(Options::default(), &Recorder::new()).await;
    sleep(Duration::from_secs(1)).await;
    store.seen.unreachable.store(true, Relaxed);
    assert!((0..500).all(|_| outbox.publisher().publish(Event::new("t")).is_ok()));
    let started = Instant::now();
    assert_eq!(relay.shutdown().await.unrecorded, 500);
    assert!(started.elapsed() < Duration::from_secs(6));
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_that_cannot_be_stored_yet_is_stored_and_announced_later() {
    let (store, (told, mut letters)) = (Flaky::new(1, 0), tokio::sync::mpsc::unbounded_channel());
    let (outbox, seen) = (Outbox::on(store.clone(), &Options::default()), store.seen.clone());
    let sink = Recorder::new().otherwise(move |_| {
        seen.unreachable.store(true, Relaxed);
        Outcome::status(400)
    });
    let relay = outbox.relay().destination(Destination::new("d", sink.clone()));
    let _relay = relay.on_dead_letter(move |letter| told.send(letter.clone()).unwrap()).start().await.unwrap();
    outbox.record([Event::new("t")]).await.unwrap();
    sleep(Duration::from_secs(60)).await;
    assert!(letters.is_empty());

    store.seen.unreachable.store(false, Relaxed);
    assert_eq!(vec![letters.recv().await.unwrap()], outbox.dead_letters().recent(9).await.unwrap());
    assert_eq!(sink.attempts().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_fallback_stops_a_key_at_its_first_failure_and_ends_with_the_time_out() {
    let sink = Recorder::new().answers([Outcome::status(503)]);
    let (store, outbox, _relay) = start(Options::default(), &sink).await;
    outbox.register(&Destination::handler("hung", async |_| std::future::pending().await)).await.unwrap();
    store.seen.unreachable.store(true, Relaxed);
    let (mut later, started) = (outbox.deferred(), Instant::now());
    [("placed", 1), ("paid", 1)]
        .into_iter()
        .chain((2..100).map(|key| ("other", key)))
        .for_each(|(name, key)| later.add(Event::new(name).key(key)));
    assert_eq!(types(&later.publish().await.unwrap_err().into_events()), ["placed", "paid"]);
    assert_eq!(started.elapsed().as_secs(), 30);
    assert!(sink.attempts().len() == 99 && sink.attempts().iter().all(|attempt| (attempt.at - started).as_secs() == 0));
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_a_publish_whose_caller_has_gone_or_counts_it() {
    for (timeout, left, delivered) in [(2, 0, 1), (60, 1, 0)] {
        let sink = Recorder::new();
        let (store, outbox, relay) =
            start(Options::default().publish_timeout(Duration::from_secs(timeout)), &sink).await;
        store.seen.hangs.store(true, Relaxed);
        assert!(outbox.publish(Event::new("t")).now_or_never().is_none());
        assert_eq!((relay.shutdown().await.unrecorded, sink.delivered().len()), (left, delivered));
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_a_publish_that_starts_while_requests_in_flight_finish() {
    let store = Flaky::new(1, 0);
    let outbox = Outbox::on(store.clone(), &Options::default().publish_timeout(Duration::from_secs(2)));
    let slow = Destination::handler("d", async |_| {
        sleep(Duration::from_secs(1)).await;
        Ok(())
    });
    let relay = outbox.relay().destination(slow).start().await.unwrap();
    outbox.record([Event::new("in flight")]).await.unwrap();
    sleep(Duration::from_millis(200)).await;
    store.seen.hangs.store(true, Relaxed);

    let late = async {
        sleep(Duration::from_millis(200)).await;
        outbox.publish(Event::new("late")).await.unwrap()
    };
    let (left, receipt) = tokio::join!(relay.shutdown(), late);
    assert_eq!((left.unrecorded, &receipt.destinations["d"]), (0, &Fate::Sent));
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_record_all_but_does_not_call_lost_what_its_caller_can_send_again() {
    let (store, outbox, relay) =
        start(Options::default().publish_timeout(Duration::from_secs(60)), &Recorder::new()).await;
    store.seen.hangs.store(true, Relaxed);
    let (unanswered, started) = (outbox.record_all(vec![Event::new("t")]), Instant::now());
    assert_eq!((relay.shutdown().await.unrecorded, started.elapsed().as_secs()), (0, 5));
    assert_eq!(unanswered.await.unwrap_err().kind(), ErrorKind::Database);
}
