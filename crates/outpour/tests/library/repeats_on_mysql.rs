//! Idempotency keys, cancelling and the inbox, in transactions that overlap, on MySQL and MariaDB.

use futures_util::future::join_all;
use outpour::{Uuid, consume::Version, testing::until_idle};
use sqlx::{AssertSqlSafe, MySqlPool};
use testkit::eventually;

use super::*;

type Transaction = sqlx::Transaction<'static, sqlx::MySql>;

async fn on_mysql() -> (Outbox, MySqlPool) {
    let place = Place::mysql().await;
    (place.outbox().await, MySqlPool::connect(&place.plain_address()).await.unwrap())
}

async fn begin(pool: &MySqlPool, level: &str) -> Transaction {
    pool.begin_with(AssertSqlSafe(Mysql::begin(level))).await.unwrap()
}

async fn count(pool: &MySqlPool, query: &'static str) -> usize {
    sqlx::query_scalar::<_, i64>(query).fetch_one(pool).await.unwrap() as usize
}

async fn recorded(pool: &MySqlPool) -> usize {
    count(pool, "select count(*) from outpour_events").await
}

async fn until_waiting(pool: &MySqlPool, repeats: i64) {
    let waiting = async || sqlx::query_scalar::<_, i64>(Mysql::CLAIMING).fetch_one(pool).await.ok();
    eventually("the repeats wait", async || waiting().await == Some(repeats)).await;
}

/// Emits in a transaction of its own, and commits.
async fn repeat(outbox: &Outbox, pool: &MySqlPool, level: &str, events: Vec<Event>) -> outpour::Result<Vec<Uuid>> {
    let mut transaction = begin(pool, level).await;
    let ids = outbox.emit_all(&mut transaction, events).await?;
    transaction.commit().await.unwrap();
    Ok(ids)
}

#[tokio::test]
async fn a_repeat_waits_for_the_first_transaction_at_every_isolation_level() {
    let (outbox, pool) = on_mysql().await;
    for level in Mysql::LEVELS {
        for commits in [true, false] {
            let (mut first, mut second) = (begin(&pool, level).await, begin(&pool, level).await);
            let event = numbered(1).idempotency_key(format!("{level}, é{commits}"));
            let id = outbox.emit(&mut first, event.clone()).await.unwrap();
            let (repeated, ()) = tokio::join!(outbox.emit(&mut second, event.clone()), async {
                until_waiting(&pool, 1).await;
                // Another key isn't held up.
                assert!(outbox.publish(numbered(2).idempotency_key(id)).await.unwrap().is_recorded());
                if commits { first.commit().await } else { first.rollback().await }.unwrap();
            });
            let repeated = repeated.unwrap();
            assert_eq!(repeated == id, commits, "{level}");
            let (published, ()) =
                tokio::join!(outbox.record_all(vec![event]), async { second.commit().await.unwrap() });
            assert_eq!(published.unwrap(), [repeated]);
        }
    }
    assert_eq!(recorded(&pool).await, 16);
}

#[tokio::test]
async fn batches_that_repeat_keys_in_opposite_orders_do_not_deadlock() {
    let (outbox, pool) = on_mysql().await;
    for level in Mysql::LEVELS {
        let batch =
            |keys: &str| Vec::from_iter(keys.chars().map(|it| numbered(1).idempotency_key(format!("{level} {it}"))));
        let mut first = begin(&pool, level).await;
        let id = outbox.emit_all(&mut first, batch("b")).await.unwrap()[0];
        let repeats = join_all(["abc", "cba"].map(|keys| repeat(&outbox, &pool, level, batch(keys))));
        let (repeats, ()) = tokio::join!(repeats, async {
            until_waiting(&pool, 2).await;
            first.commit().await.unwrap();
        });
        let ids = Vec::from_iter(repeats.into_iter().flat_map(Result::unwrap));
        assert_eq!(ids, [ids[0], id, ids[2], ids[2], id, ids[0]], "{level}");
    }
    assert_eq!(recorded(&pool).await, 12);
}

#[tokio::test]
async fn of_several_repeats_after_a_rollback_one_is_recorded_and_any_that_innodb_ends_can_run_again() {
    let (outbox, pool) = on_mysql().await;
    for level in Mysql::LEVELS {
        let (events, mut first) = (vec![numbered(1).idempotency_key(level)], begin(&pool, level).await);
        outbox.emit_all(&mut first, events.clone()).await.unwrap();
        let repeats = join_all((0..3).map(|_| repeat(&outbox, &pool, level, events.clone())));
        let (repeats, ()) = tokio::join!(repeats, async {
            until_waiting(&pool, 3).await;
            first.rollback().await.unwrap();
        });
        let again = repeat(&outbox, &pool, level, events).await.unwrap();
        assert!(repeats.iter().any(Result::is_ok), "{level}");
        for result in repeats {
            match result {
                Ok(ids) => assert_eq!(ids, again),
                Err(error) => assert!(error.to_string().contains("Deadlock"), "{level}: {error}"),
            }
        }
    }
    assert_eq!(recorded(&pool).await, 4);
}

#[tokio::test]
async fn a_repeat_that_outwaits_its_sessions_limit_claims_nothing_and_its_transaction_goes_on() {
    let (outbox, pool) = on_mysql().await;
    let mut first = begin(&pool, "repeatable read").await;
    let id = outbox.emit(&mut first, numbered(0).idempotency_key("z")).await.unwrap();
    let batch = |level| vec![numbered(1).idempotency_key(level), numbered(2).idempotency_key("z")];
    let timed_out = join_all(Mysql::LEVELS.map(async |level| {
        let mut transaction = begin(&pool, level).await;
        sqlx::raw_sql("set innodb_lock_wait_timeout = 1").execute(&mut *transaction).await.unwrap();
        let error = outbox.emit_all(&mut transaction, batch(level)).await.unwrap_err();
        assert!(error.to_string().contains("Lock wait timeout"), "{level}: {error}");
        transaction
    }));
    let timed_out = timed_out.await;
    first.commit().await.unwrap();
    for mut transaction in timed_out {
        assert_eq!(outbox.emit(&mut transaction, numbered(2).idempotency_key("z")).await.unwrap(), id);
        transaction.commit().await.unwrap();
    }
    assert_eq!(count(&pool, "select count(*) from outpour_idempotency_keys").await, 1);
    assert_eq!(recorded(&pool).await, 1);
}

#[tokio::test]
async fn the_inbox_knows_what_was_handled_after_its_snapshot() {
    let (outbox, pool) = on_mysql().await;
    for level in Mysql::LEVELS {
        let (inbox, id) = (outbox.inbox(level), Uuid::now_v7());
        let (first, second) = (begin(&pool, level).await, begin(&pool, level).await);
        for (mut transaction, is_first) in [(first, true), (second, false)] {
            assert_eq!(inbox.first_time(&mut transaction, id).await.unwrap(), is_first);
            let version = Version { source: None, tenant: None, key: Some("k"), sequence: Some("1") };
            assert_eq!(inbox.is_newer(&mut transaction, version).await.unwrap(), is_first);
            transaction.commit().await.unwrap();
        }
    }
}

#[tokio::test]
async fn an_open_cancellation_holds_up_only_its_event() {
    let (outbox, pool) = on_mysql().await;
    let (sink, later) = (Recorder::new(), |n| numbered(n).deliver_at("2999-01-01T00:00:00Z".parse().unwrap()));
    let ids = outbox.record_all((0..3).map(later).collect()).await.unwrap();
    sqlx::query("update outpour_scheduled set due = 1").execute(&pool).await.unwrap();
    let (mut kept, mut undone) = (begin(&pool, "repeatable read").await, begin(&pool, "repeatable read").await);
    assert!(outbox.cancel_in(&mut kept, ids[0]).await.unwrap());
    assert!(outbox.cancel_in(&mut undone, ids[1]).await.unwrap());
    assert!(!outbox.cancel_in(&mut kept, Uuid::max()).await.unwrap());
    outbox.emit(&mut kept, later(3)).await.unwrap();
    outbox.record_all(vec![later(4).idempotency_key("a")]).await.unwrap();

    let relay = relay(&outbox, &sink).await;
    eventually("the other passes them", async || sink.delivered().len() == 1).await;
    // Its snapshot still has that one.
    assert!(!outbox.cancel_in(&mut kept, ids[2]).await.unwrap());
    kept.commit().await.unwrap();
    undone.rollback().await.unwrap();
    until_idle(&outbox).await.unwrap();
    assert_eq!(Vec::from_iter(sink.delivered().iter().map(|event| event.id)), [ids[2], ids[1]]);
    relay.shutdown().await;
}
