//! Appending, reading and retention.

use std::sync::Mutex;

use testkit::{Checker, eventually};

use super::*;
use crate::{Destination, Message, Outcome, Retry, sink::Sink};

pub async fn events_come_back_as_recorded_and_in_order(outbox: &Outbox) {
    let mut events = vec![
        Event::new("ünï'; --")
            .key("@key :lane {now} $1")
            .tenant("t")
            .header("a", "é")
            .data(r#"{"z":1.0, "a":"C:\\new"}"#),
        Event::new("no data"),
        Event::new("null").data("null"),
        Event::new("empty").key("").content_type("text/plain").data(""),
        Event::new("nul").content_type("text/plain").data("a\0b"),
        Event::new("binary").content_type("application/octet-stream").data(Vec::from_iter(0..=255)),
        Event::new("largest").data(format!("\"{}\"", "x".repeat(Event::MAX_DATA_BYTES - 2))),
        Event::new("deepest").data("[".repeat(1000) + &"]".repeat(1000)),
    ];
    let times = ["2024-05-01T12:00:00.123456Z", "0001-01-01T00:00:00Z", "9998-12-31T23:00:00Z"];
    events.iter_mut().zip(times.iter().cycle()).for_each(|(event, time)| event.time = time.parse().unwrap());
    outbox.record(events.clone()).await.unwrap();

    let read = outbox.store.scan(Seq(2), &[Seq(1)..Seq::END], PLENTY).await.unwrap();
    assert_eq!((seqs(&read.events), read.mark_id, read.cut), (Vec::from_iter(1..=8), Some(events[1].id), false));
    for ((_, read), recorded) in read.events.iter().zip(&events) {
        assert!(**read == *recorded, "{}", recorded.event_type);
    }
    assert_eq!(outbox.store.head().await.unwrap(), Mark { seq: Seq(8), id: Some(events[7].id) });
}

pub async fn a_reader_notices_another_row_at_its_mark(outbox: &Outbox) {
    commit(&*outbox.store, [event("k", 1), event("k", 2)]).await;
    for seq in [Seq(1), Seq(3)] {
        let mut reader = Reader::new(&Cursor { mark: Mark { seq, id: Some(Uuid::nil()) }, ..Cursor::default() });
        assert!(reader.read(&Feed::new(outbox.store.clone()), PLENTY).await.unwrap().is_none());
    }
}

pub async fn a_dropped_transaction_records_nothing(outbox: &Outbox) {
    drop(begin(&*outbox.store, [event("k", 1)]).await);
    assert!(outbox.record([event("k", 2), event("k", 3).data("{")]).await.is_err());
    commit(&*outbox.store, [event("k", 4)]).await;
    let events = scan(&*outbox.store, &[(1, 99)], PLENTY).await.events;
    assert_eq!(Vec::from_iter(events.into_iter().flat_map(|(_, event)| event.data.clone())), ["4"]);
}

pub async fn a_read_stops_at_its_weight(outbox: &Outbox) {
    let store = &*outbox.store;
    let large = event("k", 0).data(format!("\"{}\"", "x".repeat(100_000)));
    commit(store, (1..=10).map(|n| if n == 8 { large.clone() } else { event("k", n) })).await;
    let ranges = [(2, 4), (5, 6), (7, i64::MAX)];
    for (weight, expected, cut) in [
        (PLENTY, &[2, 3, 5, 7, 8, 9, 10][..], false),
        (1, &[2], true),
        (3 * BASE_WEIGHT, &[2, 3, 5], true),
        (20 * BASE_WEIGHT, &[2, 3, 5, 7, 8], true),
    ] {
        let read = scan(store, &ranges, weight).await;
        assert_eq!((&seqs(&read.events)[..], read.cut), (expected, cut));
        // A payload that is larger than the whole weight is left out.
        let is_withheld = weight == 20 * BASE_WEIGHT;
        assert_eq!(read.events.iter().filter(|(_, event)| event.data.is_none()).count(), usize::from(is_withheld));
        assert_eq!(read.withheld.is_some_and(|size| size >= 100_000), is_withheld);
    }
}

pub async fn reads_are_whole_and_bounded_as_sizes_jump(outbox: &Outbox) {
    const WEIGHT: usize = 300_000;
    let (store, mut random) = (&*outbox.store, fastrand::Rng::with_seed(1));
    let runs =
        [(250, 10..20), (30, 50_000..60_000), (250, 10..20), (8, 200_000..250_000), (150, 0..100), (40, 0..150_000)];
    let sizes =
        Vec::from_iter(runs.into_iter().flat_map(|(count, sizes)| vec![sizes; count]).map(|sizes| random.usize(sizes)));
    commit(store, sizes.iter().map(|&size| Event::new("t").content_type("text/plain").data("x".repeat(size)))).await;

    let mut read_sizes = Vec::new();
    loop {
        // Two ranges, so that the first may be cut short while the second has rows.
        let next = read_sizes.len() as i64 + 1;
        let read = scan(store, &[(next, next + 20), (next + 20, i64::MAX)], WEIGHT).await;
        assert_eq!(seqs(&read.events), Vec::from_iter(next..next + read.events.len() as i64));
        let but_the_last: usize = read.events.iter().rev().skip(1).map(|(_, event)| crate::engine::weight(event)).sum();
        assert!(but_the_last < WEIGHT && read.withheld.is_none());
        read_sizes.extend(read.events.iter().map(|(_, event)| event.data.as_ref().expect("a payload").len()));
        if !read.cut {
            break;
        }
    }
    assert_eq!(read_sizes, sizes);
}

pub async fn long_reads_of_uneven_events_stop_at_their_weight(outbox: &Outbox) {
    let store = &*outbox.store;
    let size = |n: i64| if n % 100 < 10 { 20_000 } else { 1 };
    commit(store, (1..=700).map(|n| event("k", 0).data("1".repeat(size(n))))).await;
    let within = |all: &[i64], weight| {
        let before = all.iter().scan(0, |sum, &n| Some(std::mem::replace(sum, *sum + BASE_WEIGHT + size(n))));
        all[..before.take_while(|&sum| sum < weight).count()].to_vec()
    };
    let ranges = Vec::from_iter((0..30).map(|n| (1 + 5 * n, 4 + 5 * n)).chain([(200, 400), (410, i64::MAX)]));
    let in_ranges = Vec::from_iter(ranges.iter().flat_map(|&(low, high)| low..high.min(701)));

    let mut lease = add_and_claim(store, "d").await.lease;
    let key = |n: i64| KeyHash(if n <= 300 { n % 100 } else { -1 });
    let parked = |n| (Seq(n), Row { position: Position(n), key: key(n), state: RowState::Parked, failure: None });
    save(store, &mut lease, &Save { copy: (1..=700).map(parked).collect(), ..to_head(store, &[]).await }).await;
    let refill = |key, rows| Refill { key: KeyHash(key), after: Position(50), rows };
    let refills = Vec::from_iter((-1..120).rev().map(|key| refill(key, if key < 0 { 390 } else { 2 })));
    let of_keys = Vec::from_iter(refills.iter().flat_map(|it| (51..=700).filter(|&n| key(n) == it.key).take(it.rows)));

    for weight in [70_000, 300_000, 1_000_000, 2_000_000, PLENTY] {
        let (read, expected) = (scan(store, &ranges, weight).await, within(&in_ranges, weight));
        // A read of the log may stop sooner, if it goes by a guess.
        assert!(!read.events.is_empty() && expected.starts_with(&seqs(&read.events)));
        assert_eq!((read.cut, read.events.len() < in_ranges.len()), (weight != PLENTY, weight != PLENTY));
        let loaded = store.parked_rows(&lease, &refills, weight).await.unwrap().unwrap();
        let found = Vec::from_iter(loaded.rows.iter().map(|it| it.seq.0));
        assert_eq!((found, loaded.cut), (within(&of_keys, weight), weight != PLENTY));
        assert!(loaded.rows.iter().all(|it| it.event.size() == size(it.seq.0)));
    }
}

pub async fn retention_keeps_what_is_young_or_needed(outbox: &Outbox) {
    let store = &*outbox.store;
    let trimmed = async |cutoff| {
        let mut next = Some(Seq(0));
        while let Some(after) = next {
            next = store.trim(after, cutoff).await.unwrap();
        }
        seqs(&scan(store, &[(1, i64::MAX)], PLENTY).await.events)
    };
    let before = store.now().await.unwrap();
    // Users set `time`, so it says nothing about age.
    commit(store, (0..5000).map(|n| Event { time: jiff::Timestamp::UNIX_EPOCH, ..event("k", n) })).await;
    assert_eq!(trimmed(Moment::NEVER).await.len(), 5000, "with no lane, nothing is deleted");

    let (mut first, mut second) = (add_and_claim(store, "a").await.lease, add_and_claim(store, "b").await.lease);
    save(store, &mut first, &to_head(store, &[(3, 5)]).await).await;
    assert_eq!(trimmed(Moment::NEVER).await.len(), 5000, "one lane has passed nothing");
    commit(store, [event("k", 0), event("k", 0)]).await;
    save(store, &mut second, &to_head(store, &[(4500, 4501)]).await).await;
    assert_eq!(trimmed(before).await.len(), 5002, "all is young");
    assert_eq!(trimmed(Moment::NEVER).await, [3, 4, 4500, 5000, 5001, 5002]);
}

/// Fails a fifth of the calls, rejects each 97th event until it is replayed, and is slow with key 0.
struct Moody(Mutex<fastrand::Rng>, Arc<Mutex<Vec<String>>>);

#[async_trait]
impl Sink for Moody {
    async fn send(&self, batch: &[Message]) -> Vec<Outcome> {
        let event = batch[0].event();
        let body = String::from_utf8(event.data.clone().unwrap().into()).unwrap();
        if event.key.as_deref() == Some("0") {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        vec![if body.parse::<usize>().unwrap() % 97 == 0 && batch[0].replay() == 0 {
            Outcome::Reject("no".into())
        } else if self.0.lock().unwrap().u8(..5) == 0 {
            Outcome::Retry("later".into())
        } else {
            self.1.lock().unwrap().push(body);
            Outcome::Delivered
        }]
    }
}

pub async fn the_relay_keeps_order_through_parking_dead_letters_and_restarts(outbox: &Outbox) {
    let (mut checker, accepted) = (Checker::default(), Arc::new(Mutex::new(Vec::new())));
    let key = |n: usize| if n < 150 { 0 } else { n % 100 };
    (1..=1500).for_each(|n| checker.committed(if n % 97 == 0 { format!("replay {n}") } else { key(n).to_string() }, n));
    outbox.record((1..=1500).map(|n| event(key(n), n))).await.unwrap();

    let retry = Retry::default().first(Duration::from_millis(10)).max(Duration::from_millis(40));
    let destination =
        Destination::new("d", Moody(Mutex::new(fastrand::Rng::with_seed(7)), accepted.clone())).retry(retry);
    for goal in [200, 700, 1485, 1500] {
        let relay = outbox.relay().window(300_000).destination(destination.clone()).start().await.unwrap();
        if goal == 1500 {
            eventually("15 are dead", async || outbox.status_of("d").await.unwrap().dead == 15).await;
            assert_eq!(
                outbox.dead_letters().matching(DeadFilter::default()).await.unwrap().replay().await.unwrap(),
                15
            );
        }
        eventually("enough were delivered", async || accepted.lock().unwrap().len() >= goal).await;
        relay.shutdown().await;
    }
    let status = outbox.status_of("d").await.unwrap();
    let accepted = accepted.lock().unwrap();
    checker.check(&accepted);
    assert_eq!((accepted.len(), status.pending, status.dead), (1500, 0, 0), "clean stops make no duplicates");
}
