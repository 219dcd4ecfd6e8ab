//! What is particular to PostgreSQL: overlapping transactions, timed leases, TLS and the network.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use testkit::{Checker, Postgres, Proxy, Receiver, certificate, eventually};
use tokio::task::JoinSet;
use tokio_postgres::Client;

use crate::shell::{Running, Shell};

async fn relaying() -> (Shell, Receiver, Running) {
    let (shell, receiver) = (Shell::on_postgres().await.migrated().await, Receiver::accepting().await);
    shell.configure(&receiver.url, "");
    let relay = shell.spawn("run");
    (shell, receiver, relay)
}

async fn open_transaction(shell: &Shell, body: &str, key: &str) -> Client {
    let client = shell.pg().connect().await;
    client.batch_execute(&format!("begin; select outpour.emit('t', '{body}', key => '{key}')")).await.unwrap();
    client
}

#[tokio::test]
async fn an_open_transaction_delays_no_event_but_its_own() {
    let (shell, receiver, _relay) = relaying().await;
    // They share a new key, and neither waits for the other.
    let (commits, rolls_back) = (open_transaction(&shell, "1", "k").await, open_transaction(&shell, "2", "k").await);
    shell.pg().execute("select outpour.emit('t', '3', key => 'k')").await;
    assert_eq!(receiver.wait_for_accepted(1).await, ["3"]);
    commits.batch_execute("commit").await.unwrap();
    assert_eq!(receiver.wait_for_accepted(2).await, ["3", "1"]);

    rolls_back.batch_execute("rollback").await.unwrap();
    shell
        .pg()
        .execute("select setval('outpour.events_seq', 1000000000); select outpour.emit('t', '4', key => 'k')")
        .await;
    assert_eq!(receiver.wait_for_accepted(3).await, ["3", "1", "4"]);
    let open = "select count(*) from outpour.lanes where mark < 1000000000 or exists (select from outpour.open_ranges)";
    eventually("the gaps are closed", async || shell.number(open).await == 0).await;
}

#[tokio::test]
async fn a_producer_that_stalls_between_taking_its_number_and_writing_its_row_is_not_missed() {
    let (shell, receiver, _relay) = relaying().await;
    let gate = shell.pg().connect().await;
    let stall = "create function stall() returns trigger language plpgsql as
                   $$ begin perform pg_advisory_xact_lock(1); return new; end $$;
                 create trigger stall before insert on outpour.events for each row when (new.data = '2') execute function stall();
                 select outpour.emit('t', '1'), pg_advisory_lock(1)";
    gate.batch_execute(stall).await.unwrap();
    let producer = shell.pg().connect().await;
    let stalled = tokio::spawn(async move { producer.batch_execute("select outpour.emit('t', '2')").await.unwrap() });
    let has_an_id = "select count(backend_xid) from pg_stat_activity where datname = current_database() and wait_event = 'advisory'";
    eventually("it waits, with a transaction id", async || shell.number(has_an_id).await == 1).await;

    shell.pg().execute("select outpour.emit('t', '3')").await;
    eventually("the cursor has passed it", async || {
        shell.number("select coalesce(max(mark), 0) from outpour.lanes").await == 3
    })
    .await;
    drop(gate);
    stalled.await.unwrap();
    assert_eq!(receiver.wait_for_accepted(3).await[2], "2");
}

/// Writes a row and emits its new version, as an application does. Returns the keys and versions that it committed.
async fn write(mut client: Client, seed: u64, stop: Arc<AtomicBool>) -> Vec<(i32, i32)> {
    let (mut random, mut committed) = (fastrand::Rng::with_seed(seed), Vec::new());
    let change = "with changed as (update accounts set version = version + 1 where id = $1 returning *)
                  select version, outpour.emit('t', case when $2 then format('[%s,%s]', id, version) else '\"rolled back\"' end, key => id)
                  from changed";
    for _ in (0..2000).take_while(|_| !stop.load(Ordering::Relaxed)) {
        let (key, commits) = (random.i32(1..=200), random.u8(..10) > 0);
        let transaction = client.transaction().await.unwrap();
        for _ in 0..random.u8(1..=2) {
            let version = transaction.query_one(change, &[&key, &commits]).await.unwrap().get(0);
            committed.extend(commits.then_some((key, version)));
        }
        tokio::time::sleep(Duration::from_millis(random.u64(..40))).await;
        if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
    }
    committed
}

#[tokio::test]
async fn twelve_writers_rollbacks_failures_and_a_killed_relay_lose_and_reorder_nothing() {
    let random = Mutex::new(fastrand::Rng::with_seed(1));
    let receiver = Receiver::answering(move |_| if random.lock().unwrap().u8(..10) == 0 { 500 } else { 204 }).await;
    let shell = Shell::on_postgres().await.migrated().await;
    shell.configure(&receiver.url, "retry = { first = '200ms', max = '1s' }");
    shell.pg().execute("create table accounts as select id, 0 as version from generate_series(1, 200) id").await;
    let open = open_transaction(&shell, "\"open\"", "open").await;
    let first = shell.spawn("run");
    first.logs("delivering").await;
    let second = shell.spawn("run");
    second.logs("waiting to take over").await;

    let (stop, mut writers) = (Arc::new(AtomicBool::new(false)), JoinSet::new());
    for seed in 0..12 {
        writers.spawn(write(shell.pg().connect().await, seed, stop.clone()));
    }
    receiver.wait_for_accepted(1000).await;
    assert!(!second.log().contains("delivering"));
    drop(first);
    second.logs("delivering").await;
    receiver.wait_for_accepted(receiver.accepted().len() + 1000).await;
    stop.store(true, Ordering::Relaxed);

    let (mut committed, mut checker) = (writers.join_all().await.concat(), Checker::default());
    committed.sort();
    committed.iter().for_each(|(key, version)| checker.committed(key, format!("[{key},{version}]")));
    eventually("all have arrived, while the transaction is still open", async || {
        checker.all_arrived(&receiver.accepted())
    })
    .await;
    open.batch_execute("commit").await.unwrap();
    checker.committed("open", "\"open\"");
    eventually("its event has arrived too", async || checker.all_arrived(&receiver.accepted())).await;
    checker.check(&receiver.accepted());
    assert_eq!(shell.status().await["dead"], 0);
}

#[tokio::test]
async fn the_relay_outlasts_a_database_that_goes_away() {
    let (shell, receiver) = (Shell::on_postgres().await.migrated().await, Receiver::accepting().await);
    let proxy = Proxy::to(shell.pg().port).await;
    let through_proxy = Postgres { port: proxy.port, name: shell.pg().name.clone() }.url();
    let relay = shell.spawn(&format!("run --to {} --database {through_proxy}", receiver.url));
    relay.logs("delivering").await;
    proxy.set_open(false);
    shell.publish([(1, 1)]).await;
    relay.logs("will keep trying").await;
    proxy.set_open(true);
    receiver.wait_for_accepted(1).await;

    let name = &shell.pg().name;
    shell
        .pg()
        .execute(&format!("select pg_terminate_backend(pid) from pg_stat_activity where usename = '{name}'"))
        .await;
    shell.publish([(1, 2)]).await;
    assert_eq!(receiver.wait_for_accepted(2).await, ["1", "2"]);
    relay.terminate().await.ok();
}

#[tokio::test]
async fn the_relay_takes_no_predicate_locks_under_a_default_of_serializable() {
    let shell = Shell::on_postgres().await.migrated().await;
    let name = &shell.pg().name;
    shell.pg().execute(&format!("alter role {name} set default_transaction_isolation = serializable")).await;
    // While a serializable transaction is open, the predicate locks of all that overlap it are kept.
    let producer = shell.pg().connect().await;
    producer.batch_execute("begin isolation level serializable; select outpour.emit('t')").await.unwrap();
    shell.publish([(1, 1)]).await;
    shell.run("run --until-idle --to stdout").await.ok();
    let locks = format!(
        "select count(*) from pg_locks l join pg_database d on d.oid = l.database where mode = 'SIReadLock' and datname = '{name}'"
    );
    assert_eq!(shell.number(&locks).await, 0);
    producer.batch_execute("commit").await.unwrap();
}

#[tokio::test]
async fn sslmode_means_what_it_does_to_libpq() {
    let shell = Shell::on_postgres().await;
    let (ca, other) = (certificate("ca.pem").display().to_string(), certificate("other-ca.pem").display().to_string());
    for (host, parameters, code, message) in [
        ("127.0.0.1", "sslmode=require".into(), 0, ""),
        ("localhost", format!("sslmode=verify-full&sslrootcert={ca}&application_name=x"), 0, ""),
        ("127.0.0.1", format!("sslmode=verify-ca&sslrootcert={ca}"), 0, ""),
        ("127.0.0.1", format!("sslmode=verify-full&sslrootcert={ca}"), 1, "not valid for name"),
        ("localhost", format!("sslmode=require&sslrootcert={other}"), 1, "UnknownIssuer"),
        ("localhost", "sslmode=verify-full".into(), 1, "UnknownIssuer"),
        ("localhost", "sslmode=disable".into(), 1, "no encryption"),
        ("localhost", "sslmode=always".into(), 2, "sslmode must be"),
        ("localhost", "schema=public".into(), 2, "leave out the parameter schema"),
    ] {
        let url = shell.pg().url().replace("127.0.0.1", host);
        shell.run(&format!("migrate --database '{url}?{parameters}'")).await.exits(code, message);
    }
    let wrong = shell.pg().url().replace("4711", "4711-not");
    shell.run(&format!("status --database {wrong}")).await.exits(1, "password authentication failed");
}

#[tokio::test]
async fn no_encoding_lets_in_text_that_would_stop_the_relay() {
    let shell = Shell::on_postgres().await;
    let Postgres { name, port } = shell.pg();
    let encoded = async |encoding: &str| {
        let database = format!("{name}_{encoding}");
        shell
            .pg()
            .execute(&format!("create database {database} owner {name} encoding '{encoding}' template template0"))
            .await;
        Postgres { name: database, port: *port }
    };
    shell
        .run(&format!("migrate --database {}", encoded("latin1").await.url_for(name)))
        .await
        .exits(1, "its encoding is LATIN1");

    let ascii = encoded("sql_ascii").await;
    shell.run(&format!("migrate --database {}", ascii.url_for(name))).await.ok();
    assert!(ascii.connect().await.batch_execute(r#"select outpour.emit('t', E'"caf\xe9"')"#).await.is_err());
    ascii.execute("select outpour.emit('t', '\"café\"')").await;
    let run = shell.run(&format!("run --until-idle --to stdout --database {}", ascii.url_for(name))).await.ok();
    assert_eq!(run.json()["data"], "café");
}

#[tokio::test]
async fn an_outbox_can_have_a_schema_of_its_own_and_a_destination_its_tenants() {
    let shell = Shell::on_postgres().await.migrated().await;
    shell.write("outpour.toml", "schema = 'Acme-1'\n[destinations.d]\nurl = 'stdout'\ntenants = ['acme']");
    shell.run(&format!("migrate --grant {}", shell.pg().name)).await.exits(0, "(schema Acme-1)");
    let emit = |schema, data, tenant| format!("select {schema}.emit('t', '{data}', tenant => {tenant});");
    let own = "\"Acme-1\"";
    shell
        .pg()
        .execute(
            &[emit(own, 1, "'acme'"), emit(own, 2, "'other'"), emit(own, 3, "null"), emit("outpour", 4, "'acme'")]
                .concat(),
        )
        .await;
    assert_eq!(shell.run("run --until-idle").await.ok().json()["data"], 1);
    assert_eq!(shell.run("run --until-idle --schema outpour").await.ok().json()["data"], 4);
    shell.run("status --schema 'a\"; drop'").await.exits(2, "a schema's name must be");
}
