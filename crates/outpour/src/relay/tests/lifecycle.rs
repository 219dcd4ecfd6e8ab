//! Starting, stopping, leases, retention, and a database that goes away or goes back.

use std::sync::atomic::Ordering;

use super::{flaky::Flaky, *};
use crate::{Start, engine::Seq, store::Memory};

async fn retained(outbox: &Outbox) -> usize {
    outbox.store.scan(Seq(0), &[Seq(1)..Seq::END], usize::MAX).await.unwrap().events.len()
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_five_seconds_and_only_what_took_longer_is_sent_again() {
    let (outbox, sink) = (Outbox::for_test(), Script::new(|a| (secs(a.number as u64), Outcome::Delivered)));
    outbox.record([event("a", 3), event("a", 0), event("b", 20)]).await.unwrap();
    let relay = start(&outbox, sink.destination()).await;
    sleep(ms(100)).await;
    relay.shutdown().await;
    assert_eq!((sink.now().as_secs(), sink.delivered()), (5, vec![3, 20]));

    let _relay = start(&outbox, sink.destination()).await;
    sleep(ms(100)).await;
    assert_eq!(sink.delivered(), [3, 20, 0, 20], "the lease was released");
}

#[tokio::test(start_paused = true)]
async fn a_second_relay_waits_and_takes_over_within_ten_seconds_of_a_crash() {
    let (outbox, first, second) = (Outbox::for_test(), Script::accepting(), Script::accepting());
    let relay = start(&outbox, first.destination()).await;
    sleep(ms(10)).await;
    let _second = start(&outbox, second.destination()).await;
    with_traffic(&outbox, secs(1), secs(30)).await;
    assert!(second.delivered().is_empty());

    drop(relay);
    outbox.record([event("k", 7)]).await.unwrap();
    sleep(secs(10)).await;
    assert!(second.delivered().contains(&7));
}

#[tokio::test(start_paused = true)]
async fn a_relay_cut_off_from_its_database_stops_sending_and_then_carries_on() {
    let store = Flaky::new(1, 0);
    let (outbox, sink) =
        (Outbox::on(store.clone(), &Outbox::options()), Script::new(|_| (ms(100), Outcome::Delivered)));
    outbox.record((0..200).map(|n| event("k", n))).await.unwrap();
    let _relay = start(&outbox, sink.destination()).await;
    sleep(secs(1)).await;
    store.seen.unreachable.store(true, Ordering::Relaxed);
    sleep(secs(3600)).await;
    assert!(sink.attempts(|a| a.at >= secs(8)).is_empty(), "its lease may have been taken by then");
    store.seen.unreachable.store(false, Ordering::Relaxed);
    sink.wait_for(200).await;
    assert_eq!(sink.delivered(), Vec::from_iter(0..200));
}

#[tokio::test(start_paused = true)]
async fn numbers_that_are_handed_out_again_are_delivered_and_sort_later() {
    let memory = Memory::like_a_database();
    let (outbox, sink) = (Outbox::on(memory.clone(), &Outbox::options()), Script::accepting());
    let _relay = start(&outbox, sink.destination()).await;
    outbox.record([event("k", 0)]).await.unwrap();
    sleep(secs(1)).await;
    let backup = memory.backup();
    outbox.record([event("k", 1), event("k", 2)]).await.unwrap();
    sleep(secs(1)).await;

    memory.restore(backup);
    outbox.record((3..6).map(|n| event("k", n))).await.unwrap();
    sleep(secs(2)).await;
    assert_eq!(sink.delivered(), [0, 1, 2, 3, 4, 5]);
    assert!(sink.attempts(|_| true).is_sorted_by(|a, b| a.sequence < b.sequence));
}

#[tokio::test(start_paused = true)]
async fn a_destination_that_starts_now_gets_what_is_open_but_not_what_is_past() {
    let (outbox, sink) = (Outbox::for_test(), Script::accepting());
    let mut open = outbox.begin().await.unwrap();
    open.add(vec![event("a", 0)]).await.unwrap();
    outbox.record([event("b", 1)]).await.unwrap();
    let _relay = start(&outbox, sink.destination().start(Start::Now)).await;
    sleep(secs(1)).await;
    open.commit().await.unwrap();
    outbox.record([event("b", 2)]).await.unwrap();
    sleep(secs(1)).await;
    assert_eq!(sink.delivered(), [0, 2]);
}

#[tokio::test(start_paused = true)]
async fn age_alone_deletes_nothing() {
    let (outbox, sink) = (Outbox::for_test(), Script::failing(503, |a| a.at < secs(20)));
    outbox.record((0..5).map(|n| event(n % 2, n))).await.unwrap();
    let without_destinations = outbox.relay().retention(secs(2)).start().await.unwrap();
    sleep(secs(10)).await;
    without_destinations.shutdown().await;

    let _relay = outbox.relay().destination(sink.destination()).retention(secs(2)).start().await.unwrap();
    sink.wait_for(5).await;
    sleep(secs(3)).await;
    assert_eq!(retained(&outbox).await, 1, "only the row at the mark is left");
}

#[tokio::test(start_paused = true)]
async fn the_log_levels_off_although_there_is_always_a_backlog() {
    let (outbox, sink) = (Outbox::for_test(), Script::new(|_| (ms(900), Outcome::Delivered)));
    let _relay = outbox.relay().destination(sink.destination()).retention(secs(5)).start().await.unwrap();
    for _ in 0..3 {
        with_traffic(&outbox, ms(20), secs(10)).await;
        assert!(status_of(&outbox).await.pending > 0);
        assert!((250..320).contains(&retained(&outbox).await));
    }
}
