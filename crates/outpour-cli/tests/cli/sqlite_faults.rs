//! A SQLite file that others write to all the time, keep locked, or that can't grow.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use rusqlite::Connection;
use testkit::{Answer, Checker, Process, Receiver, eventually};

use crate::shell::{BINARY, Shell};

async fn settles(shell: &Shell) {
    eventually("the cursor is saved", async || shell.status().await["pending"] == 0).await;
}

/// Commits without a pause, and rolls back every tenth transaction. Returns the bodies that it committed.
fn write_until(stop: &AtomicBool, application: Connection, key: usize) -> Vec<String> {
    // The writers starve each other, and SQLite's own wait is not fair.
    application.busy_timeout(Duration::from_secs(60)).unwrap();
    application.execute_batch("pragma synchronous = off").unwrap();
    let mut committed = Vec::new();
    for number in (0..).take_while(|_| !stop.load(Ordering::Relaxed)) {
        application.execute_batch("begin immediate; update counter set value = value + 1").unwrap();
        // Most of an application's writes have no event.
        if number % 50 == 0 {
            let body = format!("[{key},{number}]");
            application
                .execute("insert into outpour_events (type, key, data) values ('t', ?, ?)", (key as u8, &body))
                .unwrap();
            if number % 500 == 0 {
                application.execute_batch("rollback").unwrap();
                continue;
            }
            committed.push(body);
        }
        application.execute_batch("commit").unwrap();
    }
    committed
}

/// Stops the writers even if the test fails.
struct Stop(std::sync::Arc<AtomicBool>);

impl Drop for Stop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[tokio::test]
async fn events_flow_while_another_process_writes_all_the_time_and_none_of_its_writes_fails() {
    let (shell, receiver) = (Shell::new().migrated().await, Receiver::accepting().await);
    shell.sql("create table counter as select 0 as value").await.unwrap();
    shell.configure(&receiver.url, "");
    let relay = shell.spawn("run --listen off");
    relay.logs("delivering").await;

    let stop = Stop(Default::default());
    let writers = [0, 1, 2].map(|key| {
        let (stop, application) = (stop.0.clone(), shell.sqlite());
        tokio::task::spawn_blocking(move || write_until(&stop, application, key))
    });
    receiver.wait_for_accepted(1000).await;
    drop(stop);
    let mut checker = Checker::default();
    for (key, writer) in writers.into_iter().enumerate() {
        writer.await.unwrap().iter().for_each(|body| checker.committed(key, body));
    }
    settles(&shell).await;
    checker.check(&receiver.accepted());
    assert_eq!(receiver.count(), checker.count());
    relay.terminate().await.ok();
}

#[tokio::test]
async fn a_result_is_saved_later_if_the_write_lock_is_held_just_as_the_receiver_answers() {
    let shell = Shell::new().migrated().await;
    let application = std::sync::Arc::new(std::sync::Mutex::new(shell.sqlite()));
    // It takes the lock while the request is in flight, which it couldn't if the relay held it for the receiver.
    let locker = application.clone();
    let receiver = Receiver::answering(move |request| {
        if request.text() == "1" {
            locker.lock().unwrap().execute_batch("begin immediate").unwrap();
        }
        Answer::from(if request.text() == "1" { 400 } else { 204 })
    })
    .await;
    shell.configure(&receiver.url, "");
    let relay = shell.spawn("run --listen off");
    relay.logs("delivering").await;
    shell.publish([(1, 0), (1, 1)]).await;
    eventually("both are answered", async || receiver.count() == 2).await;

    tokio::time::sleep(Duration::from_secs(10)).await;
    application.lock().unwrap().execute_batch("rollback").unwrap();
    settles(&shell).await;
    assert_eq!(shell.status().await["dead"], 1);
    shell.publish([(1, 2)]).await;
    assert_eq!(receiver.wait_for_accepted(2).await, ["0", "2"]);
    relay.terminate().await.ok();
    assert_eq!(receiver.count(), 3);
}

#[tokio::test]
async fn a_relay_outlasts_a_full_disk_and_loses_nothing() {
    static REFUSING: AtomicBool = AtomicBool::new(true);
    let refused = |body: &str| body == "3" && REFUSING.load(Ordering::Relaxed);
    let receiver = Receiver::answering(move |request| if refused(request.text()) { 500 } else { 204 }).await;
    let shell = Shell::new().migrated().await;
    shell.configure(&receiver.url, "retry = { first = '50ms', max = '200ms' }");
    let mut relay = Process::spawn(BINARY, &["run", "--listen", "off"], &shell.path("relay.log"));
    eventually("it delivers", async || relay.log().contains("delivering")).await;

    // It has progress to save, and an event to park with others behind it.
    relay.set_disk_full(true);
    let mut checker = Checker::default();
    (0..20).for_each(|number| checker.committed(number % 2, number));
    shell.publish((0..20).map(|number| (number % 2, number))).await;
    eventually("it says that it can't write", async || relay.log().contains("disk")).await;
    assert_ne!(shell.status().await["pending"], 0);

    relay.set_disk_full(false);
    REFUSING.store(false, Ordering::Relaxed);
    settles(&shell).await;
    checker.check(&receiver.accepted());
    assert_eq!(relay.exit_status(), None, "{}", relay.log());
    assert_eq!(shell.number("select count(*) from pragma_integrity_check where integrity_check != 'ok'").await, 0);
}
