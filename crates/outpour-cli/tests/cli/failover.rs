//! PostgreSQL going back in time, changing servers, or falling silent under a running relay.

use std::{ops::RangeInclusive, time::Duration};

use testkit::{Checker, Cluster, Postgres, Proxy, Receiver, eventually};

use crate::shell::{Running, Shell};

/// A relay that reaches its cluster through a proxy, so that the address outlasts the server.
struct Relayed {
    shell: Shell,
    proxy: Proxy,
    receiver: Receiver,
    relay: Running,
}

impl Relayed {
    async fn on(cluster: &Cluster) -> Self {
        let (proxy, receiver) = (Proxy::to(cluster.port()).await, Receiver::accepting().await);
        let shell = shell_on(cluster.database_through(proxy.port)).migrated().await;
        shell.configure(&receiver.url, "");
        let relay = shell.spawn("run --listen off");
        relay.logs("delivering").await;
        Self { shell, proxy, receiver, relay }
    }

    async fn settles(&self) {
        eventually("the cursor is saved", async || self.shell.status().await["pending"] == 0).await;
    }

    /// The events with these numbers arrive, in this order, and no others do.
    async fn delivers(&self, numbers: impl IntoIterator<Item = u32>) {
        let mut checker = Checker::default();
        numbers.into_iter().for_each(|number| checker.committed("k", number));
        eventually("all have arrived", async || checker.all_arrived(&self.receiver.accepted())).await;
        checker.check(&self.receiver.accepted());
    }

    #[track_caller]
    fn assert_sequence_grows(&self) {
        let mut first_arrivals = self.receiver.requests();
        let mut seen = std::collections::HashSet::new();
        first_arrivals.retain(|request| seen.insert(request.body.clone()));
        let sequences: Vec<_> = first_arrivals.iter().map(|request| request.header("ce-sequence")).collect();
        assert!(sequences.is_sorted_by(|earlier, later| earlier < later), "{sequences:#?}");
    }
}

pub fn shell_on(database: Postgres) -> Shell {
    let mut shell = Shell::new();
    shell.postgres = Some(database);
    shell
}

/// Events of one key, whose data are these numbers.
async fn emit(cluster: &Cluster, numbers: RangeInclusive<u32>) {
    let (first, last) = numbers.into_inner();
    let emit = format!("select outpour.emit('t', n::text, key => 'k') from generate_series({first}, {last}) n");
    cluster.database().execute(&emit).await;
}

async fn events_in(cluster: &Cluster) -> u32 {
    cluster.database().scalar::<i64>("select count(*) from outpour.events").await as u32
}

#[tokio::test]
async fn events_that_reuse_the_numbers_of_commits_lost_in_a_crash_are_delivered() {
    let mut cluster = Cluster::new("synchronous_commit = off").await;
    let relayed = Relayed::on(&cluster).await;
    emit(&cluster, 1..=10).await;
    cluster.database().execute("checkpoint").await;
    cluster.stall_wal_writer().await;
    // More than the 32 numbers that a sequence logs ahead.
    emit(&cluster, 11..=60).await;
    relayed.delivers(1..=60).await;

    // The relay next sees a log that has grown past its mark again.
    relayed.proxy.set_open(false);
    cluster.crash().await;
    cluster.start().await;
    assert_eq!(events_in(&cluster).await, 10, "the crash should have lost the later commit");
    emit(&cluster, 61..=160).await;
    relayed.proxy.set_open(true);
    relayed.delivers(1..=160).await;
    relayed.assert_sequence_grows();
    relayed.relay.terminate().await.ok();
}

#[tokio::test]
async fn nothing_is_skipped_and_the_sequence_still_grows_when_a_lagging_replica_is_promoted() {
    let mut primary = Cluster::new("").await;
    let relayed = Relayed::on(&primary).await;
    let mut replica = primary.replica().await;
    emit(&primary, 1..=10).await;
    replica.catch_up_with(&primary).await;
    replica.lag();
    emit(&primary, 11..=100).await;
    relayed.delivers(1..=100).await;
    relayed.settles().await;

    primary.crash().await;
    replica.promote().await;
    assert_eq!(events_in(&replica).await, 10);
    // Their numbers stay below the relay's mark.
    emit(&replica, 101..=120).await;
    relayed.proxy.retarget(replica.port());
    relayed.delivers(1..=120).await;
    relayed.assert_sequence_grows();
    relayed.relay.terminate().await.ok();
}

#[tokio::test]
async fn a_relay_carries_on_in_a_dump_that_was_restored_into_a_new_cluster() {
    let mut old = Cluster::new("").await;
    let relayed = Relayed::on(&old).await;
    // The old cluster's transaction ids get far ahead of any in the new one.
    old.database().execute("do $$ begin for i in 1..5000 loop perform txid_current(); commit; end loop; end $$").await;
    let never_ends = old.database().connect().await;
    never_ends.batch_execute("begin; select outpour.emit('t', '0', key => 'other')").await.unwrap();
    emit(&old, 1..=10).await;
    relayed.delivers(1..=10).await;
    relayed.settles().await;
    let new = old.restored_copy().await;
    emit(&old, 11..=30).await;
    relayed.delivers(1..=30).await;

    old.stop().await;
    let late = new.database().connect().await;
    late.batch_execute("begin; select outpour.emit('t', '61', key => 'k')").await.unwrap();
    emit(&new, 31..=60).await;
    relayed.proxy.retarget(new.port());
    relayed.delivers(1..=60).await;
    relayed.assert_sequence_grows();
    relayed.settles().await;
    late.batch_execute("commit").await.unwrap();
    relayed.delivers(1..=61).await;
    eventually("no gap is left", async || relayed.shell.number("select count(*) from outpour.open_ranges").await == 0)
        .await;
}

#[tokio::test]
async fn a_prepared_transaction_is_delivered_when_it_commits_even_after_a_crash() {
    let mut cluster = Cluster::new("").await;
    let relayed = Relayed::on(&cluster).await;
    for (name, number) in [("commits", 4), ("rolls back", 0)] {
        let prepare = format!("begin; select outpour.emit('t', '{number}', key => 'k'); prepare transaction '{name}'");
        cluster.database().execute(&prepare).await;
    }
    emit(&cluster, 1..=2).await;
    relayed.delivers(1..=2).await;
    relayed.settles().await;

    cluster.crash().await;
    cluster.start().await;
    emit(&cluster, 3..=3).await;
    relayed.delivers(1..=3).await;
    relayed.settles().await;
    cluster.database().execute("rollback prepared 'rolls back'").await;
    cluster.database().execute("commit prepared 'commits'").await;
    eventually("no gap is left", async || relayed.shell.number("select count(*) from outpour.open_ranges").await == 0)
        .await;
    relayed.delivers(1..=4).await;
}

#[tokio::test]
async fn a_relay_on_a_standby_says_so_briefly_and_delivers_once_it_is_promoted() {
    let (mut primary, receiver) = (Cluster::new("").await, Receiver::accepting().await);
    shell_on(primary.database()).migrated().await;
    emit(&primary, 1..=2).await;
    let mut standby = primary.replica().await;
    let shell = shell_on(standby.database());
    shell.configure(&receiver.url, "");
    let relay = shell.spawn("run --listen off");
    relay.logs("read-only").await;
    shell.run("status").await.ok();
    // Time for a relay that logs every try to give itself away.
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert!(relay.log().lines().count() < 10, "{}", relay.log());
    assert_eq!(receiver.count(), 0);

    primary.stop().await;
    standby.promote().await;
    emit(&standby, 3..=3).await;
    assert_eq!(receiver.wait_for_accepted(3).await, ["1", "2", "3"]);
    relay.terminate().await.ok();
}

#[tokio::test]
async fn delivery_resumes_on_new_connections_when_the_open_ones_fall_silent() {
    let cluster = Cluster::new("").await;
    let relayed = Relayed::on(&cluster).await;
    emit(&cluster, 1..=10).await;
    relayed.delivers(1..=10).await;
    relayed.proxy.go_silent();
    emit(&cluster, 11..=20).await;
    relayed.delivers(1..=20).await;
    relayed.settles().await;
    relayed.relay.terminate().await.ok();
}
