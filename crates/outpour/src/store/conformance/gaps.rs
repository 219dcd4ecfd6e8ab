//! The reader, on stores whose transactions overlap.

use testkit::eventually;

use super::*;
use crate::{Destination, Start};

/// With the feed that it reads through.
type Reading = (Reader, Feed);

fn reading(outbox: &Outbox, cursor: &Cursor) -> Reading {
    (Reader::new(cursor), Feed::new(outbox.store.clone()))
}

async fn read((reader, feed): &mut Reading, weight: usize) -> Page {
    reader.read(feed, weight).await.unwrap().unwrap().page
}

pub async fn late_commit_below_the_mark_is_read(outbox: &Outbox) {
    let (store, mut reader) = (&*outbox.store, reading(outbox, &Cursor::default()));
    let late = begin(store, [event("a", 1)]).await;
    commit(store, [event("b", 2)]).await;
    assert_eq!(seqs(&read(&mut reader, PLENTY).await.events), [2]);
    late.commit().await.unwrap();
    assert_eq!(seqs(&read(&mut reader, PLENTY).await.events), [1]);
    assert!(read(&mut reader, PLENTY).await.events.is_empty());
}

pub async fn a_gap_closes_on_proof_and_not_before(outbox: &Outbox) {
    let (store, mut reader) = (&*outbox.store, reading(outbox, &Cursor::default()));
    // The one with the lower transaction id commits, so the other is beyond every snapshot's `xmax`.
    let mut committing = begin(store, [event("b", 1)]).await;
    let open = begin(store, [event("a", 2)]).await;
    committing.add(vec![event("b", 3)]).await.unwrap();
    committing.commit().await.unwrap();
    for _ in 0..4 {
        assert!(read(&mut reader, PLENTY).await.void.is_empty());
    }
    drop(open);
    eventually("the gap is void", async || read(&mut reader, PLENTY).await.void == [Seq(2)..Seq(3)]).await;
}

pub async fn a_woken_gap_is_read_before_later_events_of_its_key(outbox: &Outbox) {
    let (store, mut reader) = (&*outbox.store, reading(outbox, &Cursor::default()));
    let late = begin(store, [event("a", 1)]).await;
    commit(store, [event("b", 2)]).await;
    for _ in 0..3 {
        read(&mut reader, PLENTY).await;
    }
    late.commit().await.unwrap();
    commit(store, [event("a", 3)]).await;
    assert_eq!(seqs(&read(&mut reader, PLENTY).await.events), [1, 3]);
}

pub async fn a_read_cut_short_closes_no_gap_beyond_it(outbox: &Outbox) {
    let store = &*outbox.store;
    commit(store, (1..=6).map(|n| event("k", n))).await;
    let open = [Seq(1)..Seq(4), Seq(5)..Seq(6)].into();
    let mut reader = reading(outbox, &Cursor { mark: store.head().await.unwrap(), open });
    for expected in [1, 2, 3, 5] {
        let page = read(&mut reader, 1).await;
        assert_eq!((seqs(&page.events), page.void, page.more), (vec![expected], Vec::new(), true));
    }
}

pub async fn thousands_of_gaps_behind_an_old_transaction_lose_nothing(outbox: &Outbox) {
    let (store, mut reader) = (&*outbox.store, reading(outbox, &Cursor::default()));
    let (mut late, mut rolled_back, mut prompt) =
        (begin(store, []).await, begin(store, []).await, begin(store, []).await);
    for n in 0..1100 {
        for transaction in [&mut late, &mut rolled_back, &mut prompt] {
            transaction.add(vec![event("k", n)]).await.unwrap();
        }
    }
    prompt.commit().await.unwrap();
    drop(rolled_back);
    let (mut events, mut void) = (0, 0);
    let mut follow = async |until: (usize, usize)| {
        let reached = async || {
            let page = read(&mut reader, PLENTY).await;
            (events, void) = (events + page.events.len(), void + page.void.len());
            (events, void) == until && !page.more && page.events.is_empty()
        };
        eventually(&format!("events and void ranges were {until:?}"), reached).await;
    };
    follow((1100, 0)).await;
    commit(store, [event("other", 0)]).await;
    follow((1101, 0)).await;
    late.commit().await.unwrap();
    follow((2201, 1100)).await;
}

pub async fn a_new_lane_does_not_miss_an_open_transaction(outbox: &Outbox) {
    struct Unused;
    #[async_trait]
    impl crate::sink::Sink for Unused {
        async fn send(&self, _: &[crate::Message]) -> Vec<crate::Outcome> {
            Vec::new()
        }
    }

    let store = &*outbox.store;
    commit(store, [event("a", 1)]).await;
    let open = begin(store, [event("a", 2)]).await;
    commit(store, [event("b", 3)]).await;
    outbox.register(&Destination::new("d", Unused).start(Start::Now)).await.unwrap();
    open.commit().await.unwrap();
    let mut reader = reading(outbox, &add_and_claim(store, "d").await.cursor);
    assert_eq!(seqs(&read(&mut reader, PLENTY).await.events), [2]);
}
