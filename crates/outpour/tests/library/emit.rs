//! `emit` with each driver, on real databases.

use std::error::Error as _;

use diesel_async::{AsyncConnection, AsyncPgConnection};
use outpour::{ErrorKind, Transaction, testing::until_idle};
use sea_orm::TransactionTrait;

use super::*;

/// One of each shape, with one key, so that they must arrive in this order.
fn assortment() -> Vec<Event> {
    let events = [
        Event::new("ü'; --").tenant("t").header("a", "é \"q\"").data(r#"{"z": 1.0, "a": "C:\\new \u0000"}"#),
        Event::new("no data").time("0001-01-01T00:00:00Z".parse().unwrap()),
        Event::new("empty").content_type("text/plain").data(""),
        Event::new("binary").content_type("application/octet-stream").data(Vec::from_iter(0..=255)),
    ];
    events.into_iter().chain((0..500).map(numbered)).map(|event| event.key("007")).collect()
}

/// `transact` emits the events in one transaction, the first by itself and the others together, and then commits or not.
async fn check(place: &Place, mut transact: impl AsyncFnMut(&Outbox, Vec<Event>, bool)) {
    let (outbox, sink, committed) = (place.outbox().await, Recorder::new(), assortment());
    let relay = relay(&outbox, &sink).await;
    transact(&outbox, assortment(), false).await;
    transact(&outbox, committed.clone(), true).await;
    until_idle(&outbox).await.unwrap();
    assert_eq!(sink.delivered(), committed);
    relay.shutdown().await;
}

async fn emit<T>(outbox: &Outbox, transaction: &mut T, mut events: Vec<Event>)
where
    for<'a> &'a mut T: Transaction,
{
    let (ids, rest) = (Vec::from_iter(events.iter().map(|event| event.id)), events.split_off(1));
    assert_eq!(outbox.emit(&mut *transaction, events.remove(0)).await.unwrap(), ids[0]);
    assert!(outbox.emit_all(&mut *transaction, []).await.unwrap().is_empty());
    // Refused before the database hears of it, so the transaction stays usable.
    assert!(
        outbox
            .emit_all(&mut *transaction, [numbered(0), Event::new("")])
            .await
            .unwrap_err()
            .to_string()
            .contains("\"type\"")
    );
    assert_eq!(outbox.emit_all(&mut *transaction, rest).await.unwrap(), ids[1..]);

    let later = outbox.emit_all(&mut *transaction, for_later()).await.unwrap();
    assert_eq!(outbox.emit(&mut *transaction, numbered(9).idempotency_key("b")).await.unwrap(), later[2]);
    assert_eq!(later[3], later[0]);
    for (id, is_scheduled) in later.into_iter().zip([true, true, true, false]) {
        assert_eq!(outbox.cancel_in(&mut *transaction, id).await.unwrap(), is_scheduled);
    }
}

/// The last repeats the first.
fn for_later() -> [Event; 4] {
    [numbered(9).idempotency_key("a"), numbered(9), numbered(9).idempotency_key("b"), numbered(9).idempotency_key("a")]
        .map(|event| event.deliver_at("2999-01-01T00:00:00Z".parse().unwrap()))
}

macro_rules! with_transaction {
    ($place:expr, $begin:expr) => {
        check(&$place, async |outbox, events, commits| {
            let mut transaction = $begin.await.unwrap();
            emit(outbox, &mut transaction, events).await;
            if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
        })
    };
}

#[tokio::test]
async fn sqlx_on_postgres() {
    let place = Place::postgres().await;
    let pool = sqlx::PgPool::connect(&place.plain_address()).await.unwrap();
    with_transaction!(place, pool.begin()).await;

    let (outbox, mut connection) = (place.outbox().await, pool.acquire().await.unwrap());
    assert!(
        outbox.emit(&mut *connection, numbered(0)).await.unwrap_err().to_string().contains("isn't in a transaction")
    );
    let mut read_only = pool.begin_with("begin read only").await.unwrap();
    let error = outbox.emit(&mut *read_only, numbered(0)).await.unwrap_err();
    let drivers = error.source().unwrap().downcast_ref::<sqlx::Error>().unwrap();
    assert_eq!(drivers.as_database_error().unwrap().code().unwrap(), "25006");
}

#[tokio::test]
async fn sqlx_on_mysql() {
    let place = Place::mysql().await;
    let pool = sqlx::MySqlPool::connect(&place.plain_address()).await.unwrap();
    with_transaction!(place, pool.begin()).await;

    let (outbox, sink, mut transaction) = (place.outbox().await, Recorder::new(), pool.begin().await.unwrap());
    let largest = Event::new("🙂").key("null").content_type("text/plain").data("🙂".repeat(Event::MAX_DATA_BYTES / 4));
    outbox.emit(&mut transaction, largest.clone()).await.unwrap();
    transaction.commit().await.unwrap();
    let relay = relay(&outbox, &sink).await;
    until_idle(&outbox).await.unwrap();
    assert!(sink.delivered() == [largest]);
    relay.shutdown().await;
}

#[tokio::test]
async fn sqlx_on_sqlite() {
    let place = Place::sqlite().await;
    let pool = sqlx::SqlitePool::connect(&format!("{}?mode=rwc", place.address())).await.unwrap();
    with_transaction!(place, pool.begin_with("begin immediate")).await;

    for elsewhere in [Place::postgres().await.outbox().await, Outbox::in_memory()] {
        let mut transaction = pool.begin().await.unwrap();
        assert_eq!(elsewhere.emit(&mut transaction, numbered(0)).await.unwrap_err().kind(), ErrorKind::Invalid);
    }
}

#[tokio::test]
async fn tokio_postgres() {
    let place = Place::postgres().await;
    let Place::Postgres(postgres) = &place else { unreachable!() };
    let mut client = postgres.connect().await;
    with_transaction!(place, client.transaction()).await;
}

#[tokio::test]
async fn sea_orm_on_both() {
    for place in [Place::postgres().await, Place::sqlite().await] {
        place.outbox().await;
        let database = sea_orm::Database::connect(place.plain_address()).await.unwrap();
        with_transaction!(place, database.begin()).await;
    }
}

#[tokio::test]
async fn diesel_async() {
    let place = Place::postgres().await;
    let mut connection = AsyncPgConnection::establish(&place.plain_address()).await.unwrap();
    check(&place, async |outbox, events, commits| {
        let result = connection.transaction(async |connection| {
            emit(outbox, connection, events).await;
            if commits { Ok(()) } else { Err(diesel::result::Error::RollbackTransaction) }
        });
        assert_eq!(result.await.is_ok(), commits);
    })
    .await;
    assert!(
        place
            .outbox()
            .await
            .emit(&mut connection, numbered(0))
            .await
            .unwrap_err()
            .to_string()
            .contains("isn't in a transaction")
    );
}

#[tokio::test]
async fn rusqlite() {
    let place = Place::sqlite().await;
    let mut connection = rusqlite::Connection::open(&place.address()["sqlite:".len()..]).unwrap();
    check(&place, async |outbox, mut events, commits| {
        let transaction = connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate).unwrap();
        outbox.emit_blocking(&transaction, events.remove(0)).unwrap();
        outbox.emit_all_blocking(&transaction, events).unwrap();
        let later = outbox.emit_all_blocking(&transaction, for_later()).unwrap();
        assert!(
            later.into_iter().map(|id| outbox.cancel_blocking(&transaction, id).unwrap()).eq([true, true, true, false])
        );
        if commits { transaction.commit() } else { transaction.rollback() }.unwrap();
    })
    .await;
    assert!(place.outbox().await.emit_blocking(&connection, numbered(0)).is_err());
}

#[tokio::test]
async fn each_tenant_can_have_an_outbox_in_a_schema_of_its_own() {
    let place = Place::postgres().await;
    let (pool, mut tenants) = (sqlx::PgPool::connect(&place.plain_address()).await.unwrap(), Vec::new());
    for name in ["acme", "globex"] {
        let database = outpour::Database::new(&place.address()).unwrap().schema(&format!("{name}_outpour")).unwrap();
        let (outbox, sink) = (Outbox::options().connect(&database).await.unwrap().tenant(name), Recorder::new());
        tenants.push((name, relay(&outbox, &sink).await, outbox, sink));
    }
    for (number, (_, _, outbox, _)) in tenants.iter().enumerate() {
        let (outbox, pool) = (outbox.clone(), pool.clone());
        // Spawned, as a web framework would, which needs the future to be `Send`.
        let request = tokio::spawn(async move {
            let mut transaction = pool.begin().await.unwrap();
            outbox.emit(&mut transaction, numbered(number)).await.unwrap();
            transaction.commit().await.unwrap();
        });
        request.await.unwrap();
    }
    for (number, (name, _, outbox, sink)) in tenants.iter().enumerate() {
        until_idle(outbox).await.unwrap();
        assert_eq!((numbers(&sink.delivered()), sink.delivered()[0].tenant.as_deref()), (vec![number], Some(*name)));
    }
}
