//! The inbox, and verifying a webhook.

use std::time::Duration;

use outpour::{
    Database, Timestamp, Uuid,
    consume::{Version, Webhook},
    sink::Http,
};
use sea_orm::TransactionTrait;
use testkit::{Receiver, eventually};

use super::*;

const SECRET: &str = "whsec_b3V0cG91ci10ZXN0LXNlY3JldC1vbmU=";

#[tokio::test]
async fn each_consumer_applies_an_event_once_and_only_newer_states() {
    for place in [Place::postgres().await, Place::mysql().await, Place::sqlite().await] {
        let (outbox, id) = (place.outbox().await, Uuid::now_v7());
        let application = sea_orm::Database::connect(place.plain_address()).await.unwrap();
        let first_time = async |consumer, id, commits| {
            let tx = application.begin().await.unwrap();
            let answer = outbox.inbox(consumer).first_time(&tx, id).await.unwrap();
            if commits { tx.commit().await } else { tx.rollback().await }.map(|()| answer).unwrap()
        };
        for (consumer, commits, expected) in
            [("a", false, true), ("a", true, true), ("a", true, false), ("b", true, true), ("b", true, false)]
        {
            assert_eq!(first_time(consumer, id, commits).await, expected);
        }

        let is_newer = async |version| {
            let tx = application.begin().await.unwrap();
            let answer = outbox.inbox("a").is_newer(&tx, version).await.unwrap();
            tx.commit().await.map(|()| answer).unwrap()
        };
        let at = |sequence| Version { source: Some("s"), tenant: None, key: Some("k"), sequence: Some(sequence) };
        let others = [
            Version { key: Some("l"), ..at("1") },
            Version { tenant: Some("t"), ..at("1") },
            Version { source: None, ..at("1") },
        ];
        let unordered = Version { sequence: None, ..at("") };
        let steps = [(at("2"), true), (at("2"), false), (at("1"), false), (unordered, true), (at("3"), true)];
        for (version, expected) in steps.into_iter().chain(others.map(|other| (other, true))) {
            assert_eq!(is_newer(version).await, expected, "{version:?}");
        }

        let database = Database::new(&place.address()).unwrap();
        assert_eq!(database.reset_inbox("a", Timestamp::now() + Duration::from_secs(9)).await.unwrap(), 0);
        assert_eq!(database.count_inbox("a", Timestamp::UNIX_EPOCH).await.unwrap(), 5);
        assert_eq!(database.reset_inbox("a", Timestamp::UNIX_EPOCH).await.unwrap(), 5);
        assert_eq!(
            [first_time("a", id, true).await, is_newer(at("2")).await, first_time("b", id, true).await],
            [true, true, false]
        );

        database.set_inbox_retention(Duration::from_millis(1)).await.unwrap();
        let expired = async || first_time("c", Uuid::now_v7(), true).await && first_time("b", id, true).await;
        eventually("the entry has expired", expired).await;
    }
}

#[tokio::test]
async fn of_two_racing_copies_one_takes_effect_at_every_isolation_level() {
    let place = Place::postgres().await;
    let (_outbox, Place::Postgres(postgres)) = (place.outbox().await, &place) else { unreachable!() };
    let role = format!("consumer_{}", postgres.name);
    postgres.create_role(&role).await;
    Database::new(&place.address()).unwrap().grant(&role, outpour::Access::Emit).await.unwrap();
    let waiting =
        "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'transactionid'";

    for level in ["read committed", "repeatable read", "serializable"] {
        for (first_ends, expected) in [("commit", false), ("rollback", true)] {
            let (first, second) = (postgres.connect().await, postgres.connect().await);
            let ask = format!("select outpour.first_time('billing', '{}'::varchar)", Uuid::now_v7());
            for client in [&first, &second] {
                client
                    .batch_execute(&format!("set role {role}; begin isolation level {level}; select 1"))
                    .await
                    .unwrap();
            }
            assert!(first.query_one(&ask, &[]).await.unwrap().get::<_, bool>(0));
            let (answer, ()) = tokio::join!(second.query_one(&ask, &[]), async {
                eventually("the second waits", async || postgres.scalar::<i64>(waiting).await == 1).await;
                first.batch_execute(first_ends).await.unwrap();
            });
            assert_eq!(answer.unwrap().get::<_, bool>(0), expected, "{level}");
            second.batch_execute("commit").await.unwrap();
        }
    }
    let by_name =
        format!("set role {role}; select outpour.is_newer('billing', key => 101, sequence => '1', tenant => 't')");
    postgres.execute(&by_name).await;
    assert!(!postgres.scalar::<bool>("select outpour.is_newer('billing', '101', '1', tenant => 't')").await);
}

#[tokio::test]
async fn the_other_drivers_report_the_inboxs_answer_too() {
    use diesel_async::AsyncConnection;
    let (place, id) = (Place::postgres().await, Uuid::now_v7());
    let (outbox, Place::Postgres(postgres)) = (place.outbox().await, &place) else { unreachable!() };
    let mut client = postgres.connect().await;
    let tx = client.transaction().await.unwrap();
    assert!(
        outbox.inbox("a").first_time(&tx, id).await.unwrap() && !outbox.inbox("a").first_time(&tx, id).await.unwrap()
    );
    let mut diesel = diesel_async::AsyncPgConnection::establish(&place.plain_address()).await.unwrap();
    diesel.begin_test_transaction().await.unwrap();
    let inbox = outbox.inbox("b");
    assert!(inbox.first_time(&mut diesel, id).await.unwrap() && !inbox.first_time(&mut diesel, id).await.unwrap());

    let place = Place::sqlite().await;
    let (outbox, mut connection) =
        (place.outbox().await, rusqlite::Connection::open(&place.address()["sqlite:".len()..]).unwrap());
    let (tx, inbox, version) = (
        connection.transaction().unwrap(),
        outbox.inbox("a"),
        Version { key: Some("k"), sequence: Some("1"), ..Version::default() },
    );
    assert!(inbox.first_time_blocking(&tx, id).unwrap() && !inbox.first_time_blocking(&tx, id).unwrap());
    assert!(inbox.is_newer_blocking(&tx, version).unwrap() && !inbox.is_newer_blocking(&tx, version).unwrap());
}

#[tokio::test]
async fn a_webhook_is_verified_and_read_back_and_any_change_is_refused() {
    let (outbox, receiver) = (Outbox::in_memory(), Receiver::accepting().await);
    let hook =
        Http::new(&receiver.url).unwrap().secret(SECRET).unwrap().header("authorization", "Bearer ours").unwrap();
    let relay = outbox.relay().destination(Destination::new("d", hook)).start().await.unwrap();
    let event = Event::new("größe").key("a b").tenant("t").header("x-note", "é").data("[1]");
    outbox.publisher().publish(event.clone()).unwrap();
    relay.shutdown().await;

    let (request, webhook) = (receiver.requests().remove(0), Webhook::new(["whsec_b2xk", SECRET]).unwrap());
    let received = webhook.verify(&request.headers, request.body.clone()).unwrap();
    assert_eq!((&received.event, received.version().sequence), (&event, Some(request.header("ce-sequence"))));
    assert!(webhook.verify(&request.headers, "[2]").is_err());
    assert!(Webhook::new(["whsec_b2xk"]).unwrap().verify(&request.headers, request.body.clone()).is_err());
    for (name, value, word) in [
        ("webhook-id", &*Uuid::nil().to_string(), "signature"),
        ("webhook-timestamp", "1700000000", "five minutes"),
        ("webhook-signature", "", "signature"),
    ] {
        let mut headers = request.headers.clone();
        headers.insert(name, value.parse().unwrap());
        assert!(webhook.verify(&headers, request.body.clone()).unwrap_err().to_string().contains(word));
    }
}
