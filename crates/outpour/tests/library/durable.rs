//! `publish`, `deferred`, the `Publisher` and dead letters, on each store.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::FutureExt;
use outpour::{Database, ErrorKind, Fate, Outcome, Retry, admin::DeadFilter, testing::until_idle};
use testkit::{Proxy, Receiver};

use super::{logs::Logs, *};

async fn what_the_destination_refuses_stays_for_the_retries(outbox: Outbox) {
    let sink = Recorder::new().answers([Outcome::status(503)]);
    let destination = Destination::new("d", sink.clone()).retry(Retry::default().first(Duration::from_millis(10)));
    let _relay = outbox.relay().destination(destination).start().await.unwrap();
    let event = numbered(1);
    let receipt = outbox.publish(event.clone()).await.unwrap();
    assert_eq!((receipt.id, receipt.is_recorded(), &receipt.destinations["d"]), (event.id, true, &Fate::Recorded));
    until_idle(&outbox).await.unwrap();
    assert_eq!((sink.attempts().len(), sink.delivered()), (2, vec![event]));

    let broken = numbered(1).data("{");
    let error = outbox.publish(broken.clone()).await.unwrap_err();
    assert_eq!((error.kind(), error.into_event()), (ErrorKind::Invalid, Some(broken)));
}

async fn deferred_events_go_in_order_only_when_published(outbox: Outbox) {
    let (sink, (logs, _catching)) = (Recorder::new(), Logs::catch());
    let _relay = relay(&outbox, &sink).await;
    let gather = |numbers: std::ops::Range<usize>| {
        let mut later = outbox.deferred();
        numbers.for_each(|number| later.add(numbered(number)));
        later
    };
    let (later, mut spoilt) = (gather(0..1200), gather(0..2));
    gather(0..5).discard();
    drop((gather(0..3), gather(0..0)));
    spoilt.add(Event::new(""));
    assert_eq!(spoilt.publish().await.unwrap_err().into_events().len(), 3);
    until_idle(&outbox).await.unwrap();
    assert!(sink.attempts().is_empty());
    assert_eq!((outbox.stats().abandoned, logs.lines_with("deferred events were dropped").len()), (3, 1));

    assert_eq!(later.publish().await.unwrap().len(), 1200);
    until_idle(&outbox).await.unwrap();
    assert_eq!(numbers(&sink.delivered()), Vec::from_iter(0..1200));
}

async fn five_hundred_events_handed_over_just_before_shutdown_are_all_flushed(outbox: Outbox) {
    let (sink, publisher) = (Recorder::new(), outbox.publisher());
    let first = relay(&outbox, &sink).await;
    // From a thread that has no runtime.
    std::thread::spawn(move || assert!((0..500).all(|number| publisher.publish(numbered(number)).is_ok())))
        .join()
        .unwrap();
    assert_eq!((first.shutdown().await.total(), outbox.stats().recorded), (0, 500));
    assert_eq!(outbox.publisher().publish(numbered(0)).unwrap_err().kind(), ErrorKind::Closed);

    let _second = relay(&outbox, &sink).await;
    outbox.publisher().publish(numbered(500)).unwrap();
    until_idle(&outbox).await.unwrap();
    assert_eq!(numbers(&sink.delivered()), Vec::from_iter(0..=500));
}

async fn dead_letters_are_announced_listed_counted_and_replayed(outbox: Outbox) {
    let (sink, told) = (Recorder::new().answers(vec![Outcome::status(400); 3]), Arc::new(Mutex::new(Vec::new())));
    let hook = told.clone();
    let builder =
        outbox.relay().destination(Destination::new("d", sink.clone())).on_dead_letter(|_| panic!("a hook's own bug"));
    let relay =
        builder.on_dead_letter(move |letter| hook.lock().unwrap().insert(0, letter.clone())).start().await.unwrap();
    for (number, tenant) in ["a", "b", "a"].into_iter().enumerate() {
        assert!(outbox.tenant(tenant).publish(numbered(number)).await.unwrap().is_recorded());
        until_idle(&outbox).await.unwrap();
    }
    testkit::eventually("the hook has been told", async || told.lock().unwrap().len() == 3).await;

    let (dead, told) = (outbox.dead_letters(), told.lock().unwrap().clone());
    assert_eq!(dead.recent(2).await.unwrap(), told[..2]);
    assert_eq!(
        (told[0].event.parse::<u8>().unwrap(), &*told[0].destination, told[0].attempts, &*told[0].reason),
        (2, "d", 1, "HTTP 400")
    );
    assert_eq!(outbox.tenant("b").dead_letters().recent(9).await.unwrap(), told[1..2]);
    assert_eq!(dead.recent(0).await.unwrap_err().kind(), ErrorKind::Invalid);

    assert_eq!(dead.replay(told[1].event.id).await.unwrap(), 1);
    assert_eq!(dead.matching(DeadFilter::default()).await.unwrap().purge().await.unwrap(), 2);
    until_idle(&outbox).await.unwrap();
    assert_eq!((numbers(&sink.delivered()), dead.recent(9).await.unwrap()), (vec![1], Vec::new()));
    relay.shutdown().await;
    outbox.forget("d").await.unwrap();
    assert_eq!(dead.total_recorded().await.unwrap(), 3);
}

macro_rules! on_each_store {
    ($($test:ident)*) => {
        mod memory {$(
            #[tokio::test(start_paused = true)]
            async fn $test() {
                super::$test(outpour::Outbox::in_memory()).await;
            }
        )*}
        on_each_store!(sqlite: $($test)*);
        on_each_store!(postgres: $($test)*);
    };
    ($place:ident: $($test:ident)*) => {
        mod $place {$(
            #[tokio::test]
            async fn $test() {
                let place = crate::Place::$place().await;
                super::$test(place.outbox().await).await;
            }
        )*}
    };
}

on_each_store! {
    what_the_destination_refuses_stays_for_the_retries
    deferred_events_go_in_order_only_when_published
    five_hundred_events_handed_over_just_before_shutdown_are_all_flushed
    dead_letters_are_announced_listed_counted_and_replayed
}

#[tokio::test]
async fn flushed_events_survive_a_restart_without_any_relay() {
    for place in [Place::sqlite().await, Place::postgres().await] {
        let publisher = place.outbox().await.publisher();
        publisher.publish(numbered(1)).unwrap();
        assert_eq!(publisher.shutdown().await.total(), 0);

        let (outbox, sink) = (place.outbox().await, Recorder::new());
        let _relay = relay(&outbox, &sink).await;
        until_idle(&outbox).await.unwrap();
        assert_eq!(numbers(&sink.delivered()), [1]);
    }
}

#[tokio::test]
async fn while_postgres_is_away_publish_sends_directly_and_the_publisher_waits() {
    let (postgres, receiver) = (Postgres::fresh().await, Receiver::accepting().await);
    let proxy = Proxy::to(postgres.port).await;
    let outbox = Outbox::connect(&Postgres { port: proxy.port, ..postgres }.url()).await.unwrap();
    let hook = Destination::new("d", outpour::sink::Http::new(&receiver.url).unwrap());
    let _relay = outbox.relay().destination(hook).start().await.unwrap();
    proxy.set_open(false);
    outbox.publisher().publish(numbered(1)).unwrap();
    let receipt = outbox.publish(numbered(2)).await.unwrap();
    assert_eq!((receipt.is_recorded(), &receipt.destinations["d"]), (false, &Fate::Sent));
    assert_eq!(receiver.requests()[0].header("webhook-id"), receipt.id.to_string());

    proxy.set_open(true);
    assert_eq!(receiver.wait_for_accepted(2).await, ["2", "1"]);
}

#[tokio::test]
async fn publish_does_not_deadlock_on_what_its_caller_holds() {
    let place = Place::postgres().await;
    let pool = sqlx::postgres::PgPoolOptions::new().max_connections(1).connect(&place.plain_address()).await.unwrap();
    let _last_connection = pool.begin().await.unwrap();
    assert!(place.outbox().await.publish(numbered(1)).await.unwrap().is_recorded());

    let (place, sink) = (Place::sqlite().await, Recorder::new());
    let options = Outbox::options().publish_timeout(Duration::from_millis(200));
    let outbox = options.connect(&Database::new(&place.address()).unwrap()).await.unwrap();
    outbox.register(&Destination::new("d", sink.clone())).await.unwrap();
    let application = rusqlite::Connection::open(&place.address()["sqlite:".len()..]).unwrap();
    application.execute_batch("begin immediate").unwrap();
    assert_eq!(outbox.publish(numbered(1)).await.unwrap().destinations["d"], Fate::Sent);
}

#[tokio::test]
async fn a_call_cancelled_at_any_point_leaves_the_only_connection_outside_a_transaction() {
    let (postgres, sink) = (Postgres::fresh().await, Recorder::new());
    let outbox = Outbox::connect(&format!("{}?pool_size=1", postgres.url())).await.unwrap();
    let stuck =
        format!("select count(*) from pg_stat_activity where usename = '{}' and state <> 'idle'", postgres.name);
    for polls in 1..=4 {
        // The first poll sends BEGIN.
        let mut call = Box::pin(async { outbox.begin().await.unwrap().add(vec![numbered(99)]).await });
        for _ in 0..polls {
            if (&mut call).now_or_never().is_some() {
                break;
            }
            tokio::task::yield_now().await;
        }
        drop(call);
        assert!(outbox.publish(numbered(2 * polls)).now_or_never().is_none());
        assert!(outbox.publish(numbered(2 * polls + 1)).await.unwrap().is_recorded());
        testkit::eventually("no session is in a transaction", async || postgres.scalar::<i64>(&stuck).await == 0).await;
    }
    let _relay = relay(&outbox, &sink).await;
    until_idle(&outbox).await.unwrap();
    assert_eq!(numbers(&sink.delivered()), Vec::from_iter(2..10));
}

#[tokio::test]
async fn a_publish_that_timed_out_does_not_land_after_the_next() {
    for place in [Place::sqlite().await, Place::postgres().await] {
        let options = Outbox::options().publish_timeout(Duration::from_millis(500)).fallback(false);
        let (outbox, sink) =
            (options.connect(&Database::new(&place.address()).unwrap()).await.unwrap(), Recorder::new());
        let application = sea_orm::Database::connect(place.plain_address()).await.unwrap();
        let lock = sea_orm::TransactionTrait::begin(&application).await.unwrap();
        let block =
            if matches!(place, Place::Sqlite(_)) { "delete from outpour_events" } else { "lock outpour.events" };
        sea_orm::ConnectionTrait::execute_unprepared(&lock, block).await.unwrap();
        assert!(outbox.publish(numbered(1)).await.unwrap_err().to_string().contains("timed out"));
        lock.rollback().await.unwrap();

        let _relay = relay(&outbox, &sink).await;
        outbox.publisher().publish(numbered(2)).unwrap();
        until_idle(&outbox).await.unwrap();
        assert_eq!(numbers(&sink.delivered()), [2]);
    }
}
