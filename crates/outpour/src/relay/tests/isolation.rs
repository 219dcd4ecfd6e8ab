//! Nobody waits for a stranger, and memory stays bounded.

use std::sync::atomic::Ordering;

use super::{flaky::Flaky, *};

fn is_healthy(attempt: &Attempt) -> bool {
    attempt.key != "bad"
}

/// 50,000 events of the key `bad`, with one of another key after each thousand.
async fn flood(outbox: &Outbox) {
    outbox.record((1..=50_050).map(|n| if n % 1001 == 0 { event(n, n) } else { event("bad", n) })).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_slow_key_with_50_000_events_delays_no_other() {
    let (outbox, sink) =
        (Outbox::for_test(), Script::new(|a| (if is_healthy(a) { ms(1) } else { secs(1) }, Outcome::Delivered)));
    flood(&outbox).await;
    let _relay = start(&outbox, sink.destination()).await;
    sleep(ms(500)).await;
    assert_eq!(sink.attempts(is_healthy).len(), 50);

    sleep(secs(30)).await;
    let slow: Vec<_> = sink.attempts(|a| !is_healthy(a)).iter().map(|attempt| attempt.number).collect();
    assert_eq!(slow, Vec::from_iter(1..=31), "the slow key keeps its own pace and order");
}

#[tokio::test(start_paused = true)]
async fn a_key_that_always_fails_delays_no_other() {
    let (outbox, sink) = (Outbox::for_test(), Script::failing(500, |a| !is_healthy(a)));
    flood(&outbox).await;
    let _relay = start(&outbox, sink.destination()).await;
    sleep(ms(500)).await;
    assert_eq!(sink.delivered().len(), 50);
    assert!(sink.attempts(|a| !is_healthy(a)).iter().all(|attempt| attempt.number == 1));
    let status = status_of(&outbox).await;
    assert_eq!((status.pending, status.retrying, status.dead), (50_000, 1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_good_key_gets_past_a_bad_one_that_looks_like_an_outage() {
    let (outbox, sink) = (Outbox::for_test(), Script::failing(500, |a| !is_healthy(a)));
    outbox.record([event("bad", 0)]).await.unwrap();
    let _relay = start(&outbox, sink.destination()).await;
    sleep(secs(40)).await;
    assert_eq!(status_of(&outbox).await.state, crate::admin::State::Down);

    outbox.record((1..20_000).map(|n| event("bad", n)).chain([event("good", 20_000)])).await.unwrap();
    sleep(secs(2)).await;
    assert_eq!(sink.delivered(), [20_000]);
}

#[tokio::test(start_paused = true)]
async fn a_good_key_gets_past_many_bad_ones_that_are_still_untried() {
    for count in [1000, 2500] {
        let (outbox, sink) = (Outbox::for_test(), Script::failing(500, |a| a.key != "good"));
        outbox.record((0..count).map(|n| event(n / 10, n))).await.unwrap();
        let _relay = start(&outbox, sink.destination()).await;
        sleep(secs(4)).await;
        outbox.record([event("good", count)]).await.unwrap();
        sleep(secs(1)).await;
        assert_eq!(sink.delivered(), [count]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_key_is_not_parked_when_nobody_waits_behind_it() {
    let (outbox, sink) = (Outbox::for_test(), Script::accepting());
    outbox.record((0..12_000).map(|n| event("busy", n))).await.unwrap();
    let _relay = start(&outbox, sink.destination()).await;
    sleep(secs(3)).await;
    assert_eq!(parked(&outbox).await, 0);

    outbox.record([event("stranger", 12_000)]).await.unwrap();
    sleep(ms(300)).await;
    assert!(sink.delivered().contains(&12_000));
    sleep(secs(15)).await;
    assert!(sink.delivered().into_iter().filter(|&n| n < 12_000).eq(0..12_000));
}

#[tokio::test(start_paused = true)]
async fn busy_keys_that_take_every_slot_let_a_stranger_past() {
    for (busy, slots, most_calls) in [(1, 1, 3), (3, 1, 5), (100, 64, 170), (150, 8, 170)] {
        let (outbox, sink) = (Outbox::for_test(), Script::new(|_| (secs(1), Outcome::Delivered)));
        outbox.record((0..3000).map(|n| event(n % busy, n))).await.unwrap();
        let _relay = start(&outbox, sink.destination().concurrency(slots)).await;
        sleep(ms(2500)).await;
        outbox.record([event("stranger", 3000)]).await.unwrap();
        let before = sink.delivered().len();
        while sink.delivered().len() < before + most_calls {
            sleep(secs(1)).await;
        }
        assert!(sink.delivered().contains(&3000), "{busy} busy keys");
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_is_read_no_faster_than_it_is_sent() {
    for (count, bytes, most_ahead) in [(200_000, 2000, 3400), (100, 4 << 20, 20)] {
        let store = Flaky::new(1, 0);
        let (outbox, sink) =
            (Outbox::on(store.clone(), &Outbox::options()), Script::new(|_| (secs(1), Outcome::Delivered)));
        let data = bytes::Bytes::from(format!("0{}", " ".repeat(bytes)));
        let mut append = outbox.store.append().await.unwrap();
        append.add((0..count).map(|n| event(n, 0).data(data.clone())).collect()).await.unwrap();
        append.commit().await.unwrap();

        let _relay = start(&outbox, sink.destination()).await;
        sleep(ms(900)).await;
        assert!(!sink.delivered().is_empty(), "work starts at once");
        // Reading ahead holds no events, and is done only when slots are idle.
        let held = if bytes > 2000 { sink.delivered().len() } else { store.seen.read.load(Ordering::Relaxed) };
        assert!(held <= most_ahead, "{held} events of {bytes} bytes are in memory");
    }
}

#[tokio::test(start_paused = true)]
async fn retries_leave_half_the_slots_to_fresh_events() {
    // The first attempts fail at once, and the second ones hang.
    let sink = Script::new(|a| match a.number {
        ..100 if a.at < ms(700) => (ms(1), status(500)),
        ..100 => (secs(20), status(500)),
        _ => (ms(10), Outcome::Delivered),
    });
    let outbox = Outbox::for_test();
    outbox
        .record((0..100).flat_map(|n| [event(n, n), event(n + 100, n + 100)]).chain((200..4000).map(|n| event(n, n))))
        .await
        .unwrap();
    let _relay = start(&outbox, sink.destination().concurrency(8)).await;
    sleep(secs(3)).await;
    assert_eq!(sink.attempts(|a| a.number < 100 && a.at >= ms(700)).len(), 4);
}

#[tokio::test(start_paused = true)]
async fn tenants_scope_keys_and_events_without_a_key_wait_for_nobody() {
    let (outbox, sink) = (Outbox::for_test(), Script::failing(500, |a| a.number == 0 || a.number == 3));
    let keyless = |n: usize| Event::new("test").data(n.to_string());
    let events =
        [event("k", 0).tenant("a"), event("k", 1).tenant("a"), event("k", 2).tenant("b"), keyless(3), keyless(4)];
    outbox.record(events).await.unwrap();
    let _relay = start(&outbox, sink.destination()).await;
    sleep(secs(5)).await;
    assert_eq!(sink.delivered(), [2, 4]);
}

fn huge(key: &str, number: usize) -> Event {
    event(key, 0).data(format!("{number}{}", " ".repeat(8 << 20)))
}

#[tokio::test(start_paused = true)]
async fn a_huge_replay_behind_parked_events_does_not_keep_them_out() {
    let sink = Script::new(|a| match a.number {
        0 if a.replay == 0 => (ms(1), status(413)),
        _ if a.at < secs(2) => (ms(1), status(500)),
        _ => (ms(10), Outcome::Delivered),
    });
    let outbox = Outbox::for_test();
    outbox.record([huge("k", 0)].into_iter().chain((1..=3000).map(|n| event("k", n)))).await.unwrap();
    let _relay = start(&outbox, sink.destination()).await;
    sink.wait_for(10).await;
    assert_eq!(outbox.dead_letters().matching(DeadFilter::default()).await.unwrap().replay().await.unwrap(), 1);
    sink.wait_for(3001).await;
}

#[tokio::test(start_paused = true)]
async fn a_huge_event_in_flight_does_not_hold_up_a_retry() {
    let sink = Script::new(|a| match a.key.as_str() {
        "huge" => (secs(12), Outcome::Delivered),
        _ => (ms(1), if a.at < ms(500) { status(500) } else { Outcome::Delivered }),
    });
    let outbox = Outbox::for_test();
    outbox.record((0..4).map(|n| huge("huge", n)).chain([event("small", 4)])).await.unwrap();
    let _relay = start(&outbox, sink.destination()).await;
    sleep(secs(2)).await;
    assert_eq!(sink.delivered(), [0, 4]);
}
