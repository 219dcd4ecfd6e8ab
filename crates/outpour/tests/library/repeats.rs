//! Idempotency keys and cancelling, in transactions that overlap, on PostgreSQL and SQLite.

use std::time::Duration;

use futures_util::future::join_all;
use outpour::{Database, Timestamp, Uuid, testing::until_idle};
use testkit::eventually;
use tokio_postgres::Client;

use super::*;

async fn on_postgres() -> (Postgres, Outbox) {
    let postgres = Postgres::fresh().await;
    let options = Outbox::options().publish_timeout(Duration::from_secs(60));
    let outbox = options.connect(&Database::new(&postgres.url()).unwrap()).await.unwrap();
    (postgres, outbox)
}

async fn emit(client: &Client, key: &str, data: &str) -> Uuid {
    client.query_one("select outpour.emit('t', $1, idempotency_key => $2)", &[&data, &key]).await.unwrap().get(0)
}

async fn until_someone_waits(postgres: &Postgres) {
    let waits =
        "select count(*) > 0 from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'";
    let client = postgres.connect().await;
    eventually("a repeat waits", async || client.query_one(waits, &[]).await.unwrap().get(0)).await;
}

#[tokio::test]
async fn a_repeat_waits_for_the_first_transaction_at_every_isolation_level() {
    let (postgres, _outbox) = on_postgres().await;
    let (first, second) = (postgres.connect().await, postgres.connect().await);
    for level in ["read committed", "repeatable read", "serializable"] {
        for (end, survivor) in [("commit", "1"), ("rollback", "2")] {
            let key = format!("{level}, {end}");
            for client in [&first, &second] {
                client.batch_execute(&format!("begin isolation level {level}; select 1")).await.unwrap();
            }
            let id = emit(&first, &key, "1").await;
            let (repeated, ()) = tokio::join!(emit(&second, &key, "2"), async {
                until_someone_waits(&postgres).await;
                first.batch_execute(end).await.unwrap();
            });
            assert_eq!([repeated, emit(&second, &key, "3").await], [id, id]);
            second.batch_execute("commit").await.unwrap();
            let recorded = format!("select string_agg(data, ' ') from outpour.events where id = '{id}'");
            assert_eq!(postgres.scalar::<String>(&recorded).await, survivor, "{key}");
        }
    }
}

#[tokio::test]
async fn a_publish_that_waits_for_a_key_holds_up_no_other() {
    let (postgres, outbox) = on_postgres().await;
    let client = postgres.connect().await;
    client.batch_execute("begin").await.unwrap();
    let id = emit(&client, "held", "0").await;
    // Queued before the worker runs, so all three are in one group.
    let [repeat, keyed, plain] =
        [numbered(1).idempotency_key("held"), numbered(2).idempotency_key("free"), numbered(3)]
            .map(|event| outbox.record_all(vec![event]));
    keyed.await.unwrap();
    plain.await.unwrap();
    assert!(outbox.publish(numbered(4)).await.unwrap().is_recorded());
    client.batch_execute("commit").await.unwrap();
    assert_eq!(repeat.await.unwrap(), [id]);
    assert_eq!(postgres.scalar::<String>("select string_agg(data, '' order by seq) from outpour.events").await, "0234");
}

#[tokio::test]
async fn concurrent_publishes_of_one_key_record_one_event() {
    for place in [Place::postgres().await, Place::sqlite().await] {
        let (outboxes, sink) = ([place.outbox().await, place.outbox().await], Recorder::new());
        let publishes = (0..40).map(|number| outboxes[number % 2].publish(numbered(number).idempotency_key("a")));
        let receipts = join_all(publishes).await;
        let _relay = relay(&outboxes[0], &sink).await;
        until_idle(&outboxes[0]).await.unwrap();
        let [only] = &sink.delivered()[..] else { panic!("{:?}", sink.delivered()) };
        assert!(receipts.into_iter().all(|receipt| receipt.unwrap().id == only.id));
    }
}

#[tokio::test]
async fn two_outboxes_give_one_key_different_ids() {
    let mut ids = Vec::new();
    for _ in 0..2 {
        ids.push(on_postgres().await.1.publish(numbered(0).idempotency_key("a")).await.unwrap().id);
    }
    assert_ne!(ids[0], ids[1]);
}

#[tokio::test]
async fn an_open_cancellation_holds_up_only_its_own_event() {
    let ((postgres, outbox), sink) = (on_postgres().await, Recorder::new());
    let tomorrow = Timestamp::now() + Duration::from_hours(24);
    let ids = outbox.record_all((0..3).map(|number| numbered(number).deliver_at(tomorrow)).collect()).await.unwrap();
    postgres.execute("update outpour.scheduled set due = 1").await;
    let (mut client, stale) = (postgres.connect().await, postgres.connect().await);
    stale.batch_execute("begin isolation level repeatable read; select 1").await.unwrap();
    assert!(outbox.cancel(ids[2]).await.unwrap());
    let transaction = client.transaction().await.unwrap();
    assert!(outbox.cancel_in(&transaction, ids[0]).await.unwrap());

    let _relay = relay(&outbox, &sink).await;
    eventually("the other event arrives", async || !sink.delivered().is_empty()).await;
    // Its snapshot still shows the event as scheduled.
    assert!(!stale.query_one("select outpour.cancel($1::uuid)", &[&ids[1]]).await.unwrap().get::<_, bool>(0));
    stale.batch_execute("commit").await.unwrap();
    transaction.rollback().await.unwrap();
    until_idle(&outbox).await.unwrap();
    assert_eq!(numbers(&sink.delivered()), [1, 0]);
}
