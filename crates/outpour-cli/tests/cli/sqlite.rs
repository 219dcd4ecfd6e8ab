//! What is particular to SQLite: a file that the application writes too, and file locks for leases.

use testkit::{Receiver, eventually};

use crate::shell::Shell;

#[tokio::test]
async fn a_second_relay_waits_and_takes_over_from_one_that_is_killed() {
    let (shell, receiver) = (Shell::new().migrated().await, Receiver::accepting().await);
    shell.configure(&receiver.url, "");
    let first = shell.spawn("run");
    first.logs("delivering").await;
    std::os::unix::fs::symlink("outpour.db", shell.path("link.db")).unwrap();
    let second = shell.spawn("run --database link.db");
    second.logs("waiting to take over").await;
    shell.publish([(1, 1)]).await;
    eventually("it is saved", async || shell.status().await["pending"] == 0).await;

    drop(first);
    shell.publish([(1, 2)]).await;
    assert_eq!(receiver.wait_for_accepted(2).await, ["1", "2"]);
}

#[tokio::test]
async fn an_idle_relay_writes_nothing_and_a_held_write_lock_does_not_stop_delivery() {
    let (shell, receiver) = (Shell::new().migrated().await, Receiver::accepting().await);
    shell.configure(&receiver.url, "");
    let relay = shell.spawn("run");
    relay.logs("delivering").await;

    // A deferred transaction like this one fails if anyone else has written since its first read.
    let application = shell.sqlite();
    application.execute_batch("begin; select count(*) from outpour_events").unwrap();
    // Longer than a relay goes between any two of its chores.
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    application
        .execute_batch("insert into outpour_events (type, data) values ('t', '1'); commit; begin immediate")
        .unwrap();
    receiver.wait_for_accepted(1).await;
    application.execute_batch("rollback").unwrap();
    eventually("it is saved", async || shell.status().await["pending"] == 0).await;
    assert_eq!(receiver.count(), 1);
}

#[tokio::test]
async fn a_file_that_is_no_database_is_left_alone() {
    let shell = Shell::new();
    shell.write("notes.txt", "some notes, long enough to be mistaken for a header");
    shell.run("migrate --database sqlite:notes.txt").await.exits(1, "database notes.txt: file is not a database");
    shell.run("migrate --database absent/x.db").await.exits(1, "database absent/x.db: unable to open");
    shell.run("migrate --grant app").await.exits(2, "SQLite has no roles");
    assert_eq!(std::fs::read_dir(shell.path("")).unwrap().count(), 1);
}
