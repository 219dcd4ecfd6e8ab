//! `outpour doctor`.

use serde_json::Value;
use testkit::{Broker, Receiver, eventually};

use crate::{on_each_database, shell::Shell};

/// The findings that aren't fine, each as one line.
async fn findings(shell: &Shell, arguments: &str, code: i32) -> String {
    let report = shell.run(&format!("doctor --json {arguments}")).await.exits(code, "").json();
    let line =
        |it: &Value| ["level", "about", "message", "fix"].map(|field| it[field].as_str().unwrap()).join(": ") + "\n";
    report["findings"].as_array().unwrap().iter().filter(|it| it["level"] != "ok").map(line).collect()
}

async fn it_says_what_is_wrong_and_sends_no_event(shell: Shell) {
    let receiver = Receiver::answering(|_| 400).await;
    shell.sql("create table tickets (id integer)").await.unwrap();
    assert!(findings(&shell, "", 1).await.contains("run `outpour migrate`"));
    shell.configure(&receiver.url, "");
    shell.publish([(1, 1)]).await;
    shell.run("run --until-idle").await.exits(3, "");
    let found = findings(&shell, "", 0).await;
    assert!(
        found.contains("outpour forget d") && found.contains("dead letters: 1") && receiver.count() == 1,
        "{found}"
    );

    shell.configure("http://user:hunter2-hunter2@127.0.0.1:1/", "");
    let drop = if shell.postgres.is_some() {
        "alter table outpour.events disable trigger record"
    } else if shell.mysql.is_some() {
        "alter table outpour_events drop constraint `outpour: \"key\" is over the limit of 1024 bytes`"
    } else {
        "drop trigger outpour_record"
    };
    shell.sql(drop).await.unwrap();
    let shown = shell.run("doctor").await.exits(1, "found 2 problems").stdout;
    assert!(
        shown.contains("problem  destination d: can't be reached") && shown.contains("problem  recording: "),
        "{shown}"
    );
    assert!(!shown.contains("hunter2"));
}

on_each_database! {
    it_says_what_is_wrong_and_sends_no_event
}

#[tokio::test]
async fn it_names_missing_rights_old_transactions_and_bloat() {
    let shell = Shell::on_postgres().await.migrated().await;
    let role = format!("app_{}", shell.pg().name);
    shell.pg().create_role(&role).await;
    shell.run(&format!("migrate --grant {role}")).await.ok();
    let found = findings(&shell, &format!("--database {}", shell.pg().url_for(&role)), 1).await;
    assert!(found.contains(&format!("outpour migrate --grant-relay {role}")), "{found}");

    let producer = shell.pg().connect().await;
    producer.batch_execute("begin; select outpour.emit('t')").await.unwrap();
    shell.pg().execute(&format!("grant pg_read_all_stats to {}", shell.pg().name)).await;
    let churn = "alter table outpour.open_ranges set (autovacuum_enabled = false);
                 insert into outpour.open_ranges select 1, n, n from generate_series(1, 101000) n; delete from outpour.open_ranges";
    shell.pg().execute(churn).await;
    for fix in ["then: vacuum outpour.open_ranges", "select pg_terminate_backend("] {
        eventually(fix, async || findings(&shell, "", 0).await.contains(fix)).await;
    }
}

#[tokio::test]
async fn it_logs_in_to_brokers() {
    let (shell, redis, nats) = (Shell::new().migrated().await, Broker::redis(), Broker::nats());
    let brokers = [("redis", redis.port), ("nats", nats.port), ("amqp", Broker::shared_rabbitmq().port)];
    let config: String =
        brokers.map(|(it, port)| format!("[destinations.{it}]\nurl = '{}'\n", Broker::url(it, port))).concat();
    shell.write("outpour.toml", &config);
    findings(&shell, "", 0).await;
    shell.write(
        "outpour.toml",
        config.replace(Broker::PASSWORD, "wrong") + "[destinations.kafka]\nurl = 'kafka://127.0.0.1:1'",
    );
    assert_eq!(findings(&shell, "", 1).await.matches("can't be reached").count(), 4);
}
