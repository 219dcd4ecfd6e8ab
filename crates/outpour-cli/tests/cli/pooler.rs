//! Behind PgBouncer in transaction mode, where no two transactions can count on the same session.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use testkit::{Checker, Cluster, PgBouncer, Receiver, eventually};
use tokio::task::JoinSet;
use tokio_postgres::Client;

use crate::failover::shell_on;

async fn keep_busy(client: Client, stop: Arc<AtomicBool>) {
    while !stop.load(Ordering::Relaxed) {
        client.batch_execute("begin; select pg_sleep(0.01); commit").await.unwrap();
    }
}

#[tokio::test]
async fn migrations_and_two_relays_work_through_a_busy_pgbouncer_and_leave_nothing_in_its_sessions() {
    let (cluster, receiver) = (Cluster::new("").await, Receiver::accepting().await);
    let pooler = PgBouncer::before(&cluster.database(), 3).await;
    let shell = shell_on(cluster.database_through(pooler.port()));
    // More clients than the pool has sessions, under the role that Outpour uses.
    let (stop, mut others) = (Arc::new(AtomicBool::new(false)), JoinSet::new());
    for _ in 0..5 {
        let (client, connection) = tokio_postgres::connect(&shell.pg().url(), tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        others.spawn(keep_busy(client, stop.clone()));
    }

    let migrate = async || shell.script("timeout 60 \"$OUTPOUR\" migrate").await.ok();
    tokio::join!(migrate(), migrate());
    shell.configure(&receiver.url, "");
    let (first, second) = (shell.spawn("run --listen off"), shell.spawn("run --listen off"));
    migrate().await;

    let mut checker = Checker::default();
    let mut deliver = async |numbers: std::ops::Range<usize>| {
        numbers.clone().for_each(|number| checker.committed(number % 7, number));
        shell.publish(numbers.map(|number| (number % 7, number))).await;
        eventually("all have arrived", async || checker.all_arrived(&receiver.accepted())).await;
        checker.check(&receiver.accepted());
    };
    deliver(0..100).await;
    let (holder, other) = if first.log().contains("delivering") { (first, second) } else { (second, first) };
    let mut logs = holder.terminate().await.ok().stderr;
    deliver(100..200).await;
    logs += &other.terminate().await.ok().stderr;
    stop.store(true, Ordering::Relaxed);
    others.join_all().await;

    assert_eq!(receiver.count(), 200);
    logs += &cluster.log();
    assert!(!logs.contains("prepared statement"), "{logs}");
    let locks = "select count(*) from pg_locks join pg_stat_activity using (pid) where usename = 'app'";
    eventually("no lock is left", async || cluster.database().scalar::<i64>(locks).await == 0).await;
}
