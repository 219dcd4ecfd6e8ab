//! `outpour migrate`, schema versions and rights.

use testkit::Receiver;

use crate::{
    on_each_database,
    shell::{Shell, TICKETS, refusal},
};

fn latest_version(shell: &Shell) -> u32 {
    if shell.postgres.is_some() { 4 } else { 3 }
}

async fn eight_processes_can_start_on_an_empty_database_at_once(shell: Shell) {
    let one = format!("$OUTPOUR publish {TICKETS} & pids+=($!)");
    shell
        .script(&format!("for n in {{1..8}}; do {one}; done; for pid in ${{pids[@]}}; do wait $pid || exit; done"))
        .await
        .ok();
    assert_eq!(shell.number("select count(*) from outpour.events").await, 56);
    shell.run("migrate").await.exits(0, &format!("up to date (version {})", latest_version(&shell)));
}

async fn the_printed_sql_installs_what_migrate_would(shell: Shell) {
    shell.write("outpour.toml", "migrate = false");
    shell.sql("create table tickets (id integer)").await.unwrap();
    shell.run(&format!("publish {TICKETS}")).await.exits(1, "don't exist yet; run `outpour migrate`");
    assert_eq!(shell.run(&format!("migrate --print --from {}", latest_version(&shell))).await.ok().stdout, "");
    shell.run("migrate --print --from 9").await.exits(2, "knows no version 9");

    let as_owner = shell.postgres.as_ref().map(|postgres| format!("set role {};", postgres.name)).unwrap_or_default();
    shell.sql(&(as_owner + &shell.run("migrate --print").await.ok().stdout)).await.unwrap();
    assert_eq!(shell.run(&format!("publish {TICKETS} --to stdout")).await.ok().json_lines().len(), 7);
    assert!(
        shell.postgres.is_some()
            || shell.mysql.is_some()
            || shell.sqlite().query_row("pragma journal_mode", [], |row| row.get(0)) == Ok("wal".to_owned())
    );
}

async fn newer_tables_are_used_unless_they_say_otherwise(shell: Shell) {
    let shell = shell.migrated().await;
    shell.sql("update outpour.meta set version = 9").await.unwrap();
    shell.run(&format!("publish {TICKETS}")).await.ok();
    shell.sql("update outpour.meta set needs = 8").await.unwrap();
    for command in [&*format!("publish {TICKETS}"), "run --to stdout", "migrate", "status", "dead list"] {
        assert_eq!(shell.run(command).await.exits(1, "version 9 and need a newer outpour").stderr.lines().count(), 1);
    }
    assert_eq!(shell.number("select count(*) from outpour.events").await, 7);
}

on_each_database! {
    eight_processes_can_start_on_an_empty_database_at_once
    the_printed_sql_installs_what_migrate_would
    newer_tables_are_used_unless_they_say_otherwise
}

#[tokio::test]
async fn an_application_may_only_emit_and_a_relay_needs_no_ddl() {
    let (shell, receiver) = (
        Shell::on_postgres().await,
        Receiver::answering(|request| if request.text() == "2" { 400 } else { 204 }).await,
    );
    let (app, relay) = (format!("App \"{}", shell.pg().name), format!("relay_{}", shell.pg().name));
    for role in [&app, &relay] {
        shell.pg().create_role(role).await;
    }
    let as_relay = format!("--database {}", shell.pg().url_for(&relay));
    shell.run(&format!("migrate {as_relay}")).await.exits(1, "permission denied for database");
    shell.run(&format!("migrate --grant '{app}'")).await.ok();
    shell.run("migrate --grant nobody_at_all").await.exits(1, "\"nobody_at_all\" does not exist");

    let client = shell.pg().connect().await;
    client.batch_execute(&format!("set role \"{}\"", app.replace('"', "\"\""))).await.unwrap();
    client
        .batch_execute("select outpour.emit('t', '1'); insert into outpour.events (type, data) values ('t', '2')")
        .await
        .unwrap();
    for forbidden in [
        "select data from outpour.events",
        "update outpour.events set data = '3'",
        "delete from outpour.events",
        "insert into outpour.events (seq, type) values (0, 't')",
        "insert into outpour.events (recorded_at, type) values (now(), 't')",
        "select nextval('outpour.events_seq')",
        "select * from outpour.parked",
        "update outpour.lanes set mark = 9",
        "create table outpour.mine ()",
    ] {
        assert!(
            refusal(client.batch_execute(forbidden).await.unwrap_err()).starts_with("permission denied"),
            "{forbidden}"
        );
    }

    let run = format!("run --until-idle --to {} {as_relay}", receiver.url);
    shell.run(&run).await.exits(1, "permission denied for schema outpour");
    shell.run(&format!("migrate --grant {relay}")).await.ok();
    shell.run(&run).await.exits(1, "--grant-relay ROLE");
    shell.run(&format!("migrate --grant-relay {relay}")).await.ok();
    shell.run(&run).await.exits(3, "1 event could not be delivered");
    shell.run(&format!("dead replay --all --yes {as_relay}")).await.ok();
    assert_eq!(receiver.accepted(), ["1"]);
    shell.pg().execute("update outpour.meta set version = 3").await;
    shell.run(&run).await.exits(1, "old version 3, and their owner must run `outpour migrate`");
}

#[tokio::test]
async fn large_payloads_get_lz4_but_an_upgrade_does_not_wait_out_a_transaction_for_it() {
    let shell = Shell::on_postgres().await.migrated().await;
    let emit = "select outpour.emit('t', to_json(repeat('large ', 1000)))";
    let with_lz4 = "select count(*) from outpour.events where pg_column_compression(data) = 'lz4'";
    shell.pg().execute(emit).await;
    assert_eq!(shell.number(with_lz4).await, 1);

    let downgrade =
        "alter table outpour.events alter data set compression default; update outpour.meta set version = 3";
    shell.pg().execute(downgrade).await;
    let (lingering, hasty) = (shell.pg().connect().await, shell.pg().connect().await);
    lingering.batch_execute("begin; select outpour.emit('t')").await.unwrap();
    let producing = async {
        loop {
            hasty.batch_execute("set lock_timeout = '1s'; select outpour.emit('t'), pg_sleep(0.01)").await.unwrap();
        }
    };
    shell.pg().execute(&format!("alter database {} set statement_timeout = '2s'", shell.pg().name)).await;
    tokio::select! {
        migrated = shell.run("migrate") => migrated.exits(0, "from version 3 to 4"),
        never = producing => never,
    };
    lingering.batch_execute("commit").await.unwrap();

    let report = shell.run("doctor --json").await.ok().json();
    let finding = report["findings"].as_array().unwrap().iter().find(|it| it["about"] == "compression").unwrap();
    shell.pg().execute(finding["fix"].as_str().unwrap().split_once(": ").unwrap().1).await;
    shell.pg().execute(emit).await;
    assert_eq!(shell.number(with_lz4).await, 2);
    assert!(!shell.run("doctor").await.ok().stdout.contains("pglz"));
}

#[tokio::test]
async fn an_outbox_works_beside_a_publication_for_all_tables() {
    let shell = Shell::on_postgres().await;
    shell.pg().execute("create publication everything for all tables").await;
    shell.configure("stdout", "shards = 2");
    assert_eq!(shell.run(&format!("publish {TICKETS} --to d")).await.ok().json_lines().len(), 7);
    shell.run("forget d").await.ok();
}
