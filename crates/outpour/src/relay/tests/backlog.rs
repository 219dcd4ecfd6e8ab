//! What a backlog costs the store, in reads and in saves.

use std::sync::atomic::Ordering;

use super::{flaky::Flaky, *};
use crate::{
    admin::{Action, Console, EventFilter},
    engine::KeyHash,
};

/// Keys come at random, and so does the type `other`, which half of the events have. Returns how many don't.
async fn mixed_backlog(outbox: &Outbox, count: usize) -> usize {
    let mut random = fastrand::Rng::with_seed(1);
    let mut mixed =
        |n| Event { event_type: if random.bool() { "test" } else { "other" }.into(), ..event(random.u32(..2000), n) };
    let events: Vec<_> = (0..count).map(&mut mixed).collect();
    let usual = events.iter().filter(|event| event.event_type == "test").count();
    outbox.record(events).await.unwrap();
    usual
}

/// Of two.
fn keys_in(shard: usize, count: usize) -> Vec<usize> {
    (0..).filter(|key| KeyHash::of(&event(key, 0)).shard(2) == shard).take(count).collect()
}

#[tokio::test(start_paused = true)]
async fn a_backlog_keeps_few_ranges_open_whatever_its_keys_and_types() {
    for (types, shards) in [("*", 1), ("test", 1), ("*", 2)] {
        let store = Flaky::new(1, 0);
        let (outbox, sink) =
            (Outbox::on(store.clone(), &Outbox::options()), Script::new(|_| (ms(5), Outcome::Delivered)));
        let usual = mixed_backlog(&outbox, 20_000).await;
        let relay = start(&outbox, sink.destination().types([types]).shards(shards)).await;
        outbox.idle().await.unwrap();
        relay.shutdown().await;
        assert_eq!(sink.delivered().len(), if types == "*" { 20_000 } else { usual });
        let ranges = store.seen.ranges.load(Ordering::Relaxed);
        assert!(ranges < 400, "{ranges} ranges were written for {types} in {shards} shards");
    }
}

#[tokio::test(start_paused = true)]
async fn all_that_a_filter_passed_over_can_be_replayed_as_soon_as_it_widens() {
    let store = Flaky::new(1, 0);
    let (outbox, sink) = (Outbox::on(store, &Outbox::options()), Script::new(|_| (ms(20), Outcome::Delivered)));
    let usual = mixed_backlog(&outbox, 1000).await;
    let mut relay = start(&outbox, sink.destination().types(["test"]).concurrency(1)).await;
    sleep(ms(500)).await;
    relay.reload(outbox.relay().destination(sink.destination().concurrency(1))).await.unwrap();
    sleep(ms(300)).await;

    let console = Console::new(vec![outbox.clone()]);
    let replay = console.plan(Action::ReplayPassedOver, "d", &EventFilter::default()).await.unwrap();
    assert_eq!(replay.effect().await.unwrap().events, 1000 - usual as u64);
}

#[tokio::test(start_paused = true)]
async fn shards_of_unequal_size_share_their_reads_but_do_not_wait_for_busy_keys() {
    for (keys, is_shared) in [(900, true), (16, false)] {
        let store = Flaky::new(1, 0);
        let (outbox, sink) = (Outbox::on(store.clone(), &Outbox::options()), Script::accepting());
        let (many, few) = (keys_in(0, keys), keys_in(1, 300));
        let key = |n: usize| if n.is_multiple_of(4) { few[n / 4 % few.len()] } else { many[n % many.len()] };
        outbox.record((0..40_000).map(|n| event(key(n), n).header("h", "x".repeat(2000)))).await.unwrap();
        let _relay = start(&outbox, sink.destination().shards(2)).await;
        sleep(secs(1)).await;
        assert_eq!(sink.delivered().iter().filter(|n| n.is_multiple_of(4)).count(), 10_000);
        let read = store.seen.read.load(Ordering::Relaxed);
        assert!(!is_shared || (sink.delivered().len() == 40_000 && read < 48_000), "{read} events were read");
    }
}

#[tokio::test(start_paused = true)]
async fn a_shard_does_not_wait_for_one_that_is_far_behind() {
    let (outbox, sink) = (Outbox::on(Flaky::new(1, 0), &Outbox::options()), Script::accepting());
    let [busy, quiet] = [0, 1].map(|shard| keys_in(shard, 500));
    let heavy = |keys: &[usize], n: usize| event(keys[n % keys.len()], n).header("h", "x".repeat(8000));
    outbox.record((0..60_000).map(|n| heavy(&busy, n))).await.unwrap();
    let destination = sink.destination().shards(2);
    // Too slowly to be waited for, so that the quiet shard gets to the head of the log.
    let mut relay = start(&outbox, destination.clone().concurrency(2)).await;
    sleep(secs(2)).await;
    relay.reload(outbox.relay().destination(destination.concurrency(32))).await.unwrap();
    sleep(ms(200)).await;
    outbox.record((60_000..62_000).map(|n| heavy(&quiet, n))).await.unwrap();
    sleep(ms(400)).await;
    assert_eq!(sink.attempts(|attempt| attempt.number >= 60_000).len(), 2000);
}
