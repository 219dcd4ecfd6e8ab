//! Several relays, shards, reloads, and the limits that a destination's lanes share.

use std::sync::atomic::Ordering;

use testkit::Checker;

use super::{flaky::Flaky, *};
use crate::store::{Log, Queued};
use crate::{Retry, sink::Manner};

async fn holders(outbox: &Outbox) -> Vec<usize> {
    let roster = outbox.store.roster().await.unwrap();
    let lanes = || roster.destinations.iter().flat_map(|it| &it.lanes);
    let mut counts: Vec<_> =
        roster.members.keys().map(|&id| lanes().filter(|it| it.holder == Some(id)).count()).collect();
    counts.sort();
    counts
}

/// The most attempts that started within any stretch of this length.
fn busiest(sink: &Script, stretch: Duration) -> usize {
    let times: Vec<_> = sink.attempts(|_| true).iter().map(|attempt| attempt.at).collect();
    (0..times.len()).map(|nth| times[nth..].partition_point(|&at| at < times[nth] + stretch)).max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn lanes_spread_evenly_and_a_clean_stop_hands_over_within_a_second() {
    let (outbox, sink, mut relays) = (Outbox::for_test(), Script::accepting(), Vec::new());
    for expected in [&[7][..], &[3, 4], &[2, 2, 3]] {
        relays.push(start(&outbox, sink.destination().shards(7)).await);
        with_traffic(&outbox, ms(10), secs(2)).await;
        assert_eq!(holders(&outbox).await, expected);
    }
    relays.remove(0).shutdown().await;
    sleep(ms(999)).await;
    assert_eq!(holders(&outbox).await, [3, 4]);
    assert_eq!(sink.delivered().len() as u64, outbox.status().await.unwrap().recorded, "nothing was sent twice");

    drop(relays.remove(0));
    sleep(secs(9)).await;
    assert_eq!(holders(&outbox).await, [7]);
}

#[tokio::test(start_paused = true)]
async fn changing_the_shards_keeps_order_and_repeats_nothing() {
    let random = Mutex::new(fastrand::Rng::with_seed(1));
    // One key is slow, so that the lanes drift apart, and some events are always parked.
    let sink = Script::new(move |it| match random.lock().unwrap().u8(..20) {
        0 => (ms(1), status(500)),
        _ => (ms(if it.key == "7" { 30 } else { 2 }), Outcome::Delivered),
    });
    let (outbox, mut checker) = (Outbox::for_test(), Checker::default());
    (0..6000).for_each(|n| checker.committed(n % 40, n));
    outbox.record((0..6000).map(|n| event(n % 40, n))).await.unwrap();
    let settings = |shards| {
        let destination = sink.destination().shards(shards).concurrency(4).retry(Retry::default().first(ms(50)));
        outbox.relay().window(100_000).destination(destination)
    };
    let (mut relay, _other) = (settings(1).start().await.unwrap(), settings(1).start().await.unwrap());
    for (nth, shards) in [4, 3, 8, 1, 5].into_iter().enumerate() {
        sink.wait_for(900 * nth + 500).await;
        relay.reload(settings(shards)).await.unwrap();
        eventually("the shards have changed", async || status_of(&outbox).await.shards == shards).await;
        outbox.console().pause("d").await.unwrap();
        sleep(secs(1)).await;
        assert_eq!(status_of(&outbox).await.pending as usize, 6000 - sink.delivered().len());
        outbox.console().resume("d").await.unwrap();
    }
    crate::testing::until_idle(&outbox).await.unwrap();
    checker.check(&Vec::from_iter(sink.delivered().iter().map(usize::to_string)));
    assert_eq!((sink.delivered().len(), status_of(&outbox).await.delivered), (6000, 6000));
}

#[tokio::test(start_paused = true)]
async fn relays_with_different_filters_drop_none_of_each_others_events() {
    let (outbox, sink) = (Outbox::for_test(), Script::accepting());
    let record = async |first: usize| {
        let typed = |(name, n): (&str, usize)| Event { event_type: name.into(), ..event("k", n) };
        outbox.record(["a", "b", "c"].into_iter().zip(first..).map(typed)).await.unwrap();
        sleep(secs(3)).await;
    };
    let old = start(&outbox, sink.destination().types(["a"])).await;
    record(10).await;
    // The old relay keeps the lane, and obeys the new one's filter from the very next event.
    let new = start(&outbox, sink.destination().types(["b"])).await;
    eventually("the filter is stored", async || outbox.store.roster().await.unwrap().revision() > 0).await;
    record(20).await;
    drop(new);
    sleep(secs(20)).await;
    record(30).await;
    let _new = start(&outbox, sink.destination().types(["b"])).await;
    sleep(secs(1)).await;
    // For a minute it may be coming back.
    old.shutdown().await;
    sleep(secs(50)).await;
    record(40).await;
    sleep(secs(10)).await;
    record(50).await;
    assert_eq!(sink.delivered(), [10, 20, 21, 30, 31, 40, 41, 51]);
}

#[tokio::test(start_paused = true)]
async fn a_reload_lets_requests_in_flight_finish_and_a_bad_one_changes_nothing() {
    let (outbox, old, new) = (Outbox::for_test(), Script::new(|_| (secs(20), Outcome::Delivered)), Script::accepting());
    outbox.record([event("k", 0), event("k", 1)]).await.unwrap();
    let mut relay = start(&outbox, old.destination()).await;
    sleep(secs(1)).await;
    assert!(relay.reload(outbox.relay().destination(new.destination().shards(0))).await.is_err());
    relay.reload(outbox.relay().destination(new.destination())).await.unwrap();
    sleep(secs(30)).await;
    assert_eq!((old.delivered(), new.delivered()), (vec![0], vec![1]));

    relay.reload(outbox.relay()).await.unwrap();
    sleep(secs(1)).await;
    assert_eq!(outbox.stopped_destinations(&[]).await.unwrap(), ["d"]);
}

#[tokio::test(start_paused = true)]
async fn concurrency_and_rate_hold_across_shards_and_relays() {
    for relays in [1, 2] {
        let outbox = Outbox::for_test();
        let (slow, paced) = (Script::new(|_| (ms(100), Outcome::Delivered)), Script::accepting());
        let mut running = Vec::new();
        for _ in 0..relays {
            let paced = Destination::new("paced", paced.clone()).shards(4).rate_limit(50, secs(1));
            let relay = outbox.relay().destination(slow.destination().shards(4).concurrency(10)).destination(paced);
            running.push(relay.start().await.unwrap());
        }
        sleep(secs(2)).await;
        outbox.record((0..2000).map(|n| event(n, n))).await.unwrap();
        sleep(secs(10)).await;
        assert_eq!(busiest(&slow, ms(100)), 10);
        assert!((50..=52).contains(&busiest(&paced, secs(1))) && paced.delivered().len() > 490);
        assert!(slow.delivered().len() > 950);
    }
}

#[tokio::test(start_paused = true)]
async fn a_destination_that_is_down_is_probed_gently_however_many_lanes_it_has() {
    let (outbox, sink) = (Outbox::for_test(), Script::failing(503, |attempt| attempt.at < secs(60)));
    let _relay = start(&outbox, sink.destination().shards(32)).await;
    outbox.record((0..3000).map(|n| event(n % 500, n))).await.unwrap();
    sleep(secs(61) + ms(500)).await;
    assert!((25..=300).contains(&sink.attempts(|it| (secs(30)..secs(60)).contains(&it.at)).len()));
    assert_eq!(sink.delivered().len(), 3000, "one success ends the outage for all");
}

#[tokio::test(start_paused = true)]
async fn ten_destinations_read_and_save_little_more_than_one_does() {
    let mut costs = Vec::new();
    for destinations in [1, 10] {
        let (store, sink) = (Flaky::new(1, 0), Script::accepting());
        let outbox = Outbox::on(store.clone(), &Outbox::options());
        let named = |nth: usize| Destination::new(nth.to_string(), sink.clone());
        outbox.record((0..5000).map(|n| event(n, n))).await.unwrap();
        let _relay =
            (0..destinations).map(named).fold(outbox.relay(), |it, next| it.destination(next)).start().await.unwrap();
        for n in 0..300 {
            outbox.begin().await.unwrap().add(vec![event("rolled back", 0)]).await.unwrap();
            outbox.record([event(n, n)]).await.unwrap();
            sleep(ms(10)).await;
        }
        sink.wait_for(5300 * destinations).await;
        costs.push([&store.seen.scans, &store.seen.read, &store.seen.saves].map(|count| count.load(Ordering::Relaxed)));
        sleep(ms(350)).await;
        assert_eq!(outbox.status_of("0").await.unwrap().pending, 0, "a quiet lane saves soon");
    }
    assert!((0..3).all(|nth| costs[1][nth] <= 2 * costs[0][nth]), "{costs:?}");
}

#[tokio::test(start_paused = true)]
async fn a_trickle_takes_about_one_read_of_the_log_for_each_event() {
    let (store, sink) = (Flaky::new(1, 0), Script::accepting());
    let outbox = Outbox::on(store.clone(), &Outbox::options());
    let _relay = start(&outbox, sink.destination()).await;
    for n in 0..100 {
        // Past the outbox, as another process would, so that nothing wakes the relay.
        store.memory.record(&[Queued { event: &event(n, n), place: None }]).await.unwrap();
        sleep(ms(30)).await;
        assert_eq!(sink.delivered().len(), n + 1);
    }
    let scans = store.seen.scans.load(Ordering::Relaxed);
    assert!(scans < 130, "{scans}");
}

/// Takes batches whole, and refuses any that has the number 13. Otherwise it asks the first to wait.
#[derive(Clone, Default)]
struct Superstitious(Arc<Mutex<Vec<usize>>>);

#[async_trait]
impl Sink for Superstitious {
    async fn send(&self, batch: &[Message]) -> Vec<Outcome> {
        self.0.lock().unwrap().push(batch.len());
        let is_unlucky = batch.iter().any(|message| message.event().data.as_deref() == Some(b"13"));
        let is_first = self.0.lock().unwrap().len() == 1;
        vec![
            status(if is_unlucky {
                400
            } else if is_first {
                429
            } else {
                200
            });
            batch.len()
        ]
    }

    fn manner(&self) -> Manner {
        Manner { batch: 100, concurrency: 400, all_or_none: true, ..Manner::default() }
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_fails_is_split_until_only_the_bad_event_is_left() {
    let (outbox, sink) = (Outbox::for_test(), Superstitious::default());
    outbox.record((0..400).map(|n| event(n, n))).await.unwrap();
    let _relay = start(&outbox, Destination::new("d", sink.clone())).await;
    crate::testing::until_idle(&outbox).await.unwrap();
    let dead = dead(&outbox).await;
    assert_eq!((dead.len(), dead[0].key.as_deref(), dead[0].attempts), (1, Some("13"), 1));
    assert_eq!(status_of(&outbox).await.delivered, 399);
    assert!(sink.0.lock().unwrap().len() <= 4 + 2 * 7, "{:?}", sink.0);
}

#[tokio::test(start_paused = true)]
async fn batches_stay_batches_under_a_rate_limit_and_after_a_429() {
    let (outbox, sink, started) = (Outbox::for_test(), Superstitious::default(), Instant::now());
    outbox.record((100..300).map(|n| event(n, n))).await.unwrap();
    let _relay = start(&outbox, Destination::new("d", sink.clone()).rate_limit(50, secs(1))).await;
    crate::testing::until_idle(&outbox).await.unwrap();
    assert_eq!((&sink.0.lock().unwrap()[..], started.elapsed().as_secs()), (&[50; 5][..], 4));
}

#[tokio::test(start_paused = true)]
async fn very_large_events_share_one_pool_and_hold_up_no_small_ones() {
    let (outbox, in_flight) = (Outbox::for_test(), Script::new(|_| (secs(10), Outcome::Delivered)));
    let (small, data) = (Script::accepting(), bytes::Bytes::from(format!("1{}", " ".repeat(10 << 20))));
    let large = |n: usize| Event::new("large").key(n).content_type("text/plain").data(data.clone());
    let _relay = outbox
        .relay()
        .destination(
            Destination::handler("d", move |message| {
                let mut shrunk = message.clone();
                shrunk.event = event("k", message.event().size()).into();
                let sink = in_flight.clone();
                async move {
                    sink.send(&[shrunk]).await;
                    assert!(busiest(&sink, secs(9)) <= 6 && message.event().size() > 10 << 20);
                    Ok(())
                }
            })
            .types(["large"])
            .shards(16),
        )
        .destination(Destination::new("small", small.clone()).types(["test"]))
        .start()
        .await
        .unwrap();
    outbox.record((0..30).map(large).chain([event("k", 1)])).await.unwrap();
    sleep(secs(1)).await;
    assert_eq!(small.delivered(), [1]);
    sleep(secs(60)).await;
    let status = status_of(&outbox).await;
    assert_eq!((status.delivered, status.pending), (30, 0));
}
