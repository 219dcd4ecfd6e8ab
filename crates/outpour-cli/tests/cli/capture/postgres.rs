//! Capture on PostgreSQL: values, order, rights and locks.

use testkit::eventually;

use super::TICKETS;
use crate::shell::Shell;

#[tokio::test]
async fn values_are_faithful_whatever_the_sessions_settings() {
    let table = "create table things (at timestamptz primary key, docs jsonb[], doc json, exact numeric, odd numeric[],
                   real float8[], bytes bytea, span interval, days daterange, spot point, body text, absent text)";
    let shell = Shell::on_postgres().await.with_tables(table).await;
    shell.run("capture add things --all-columns").await.ok();
    shell
        .app(
            r#"set timezone = 'Asia/Tokyo'; set datestyle = 'German'; set intervalstyle = 'sql_standard';
               set extra_float_digits = -5; set bytea_output = 'escape'; set standard_conforming_strings = off;
               insert into things values ('2024-05-01 12:00:00.000001+00', array['{"a": [1]}', 'null']::jsonb[], E'"\\u0000"',
                 12345678901234567890.123456789010, '{NaN,Infinity}', '{0.30000000000000004,-Infinity}', E'\\x00ff',
                 '1 day 2 hours', '[2024-05-01,2024-05-03)', '(1,2)', repeat('é', 10240), null);
               update things set doc = doc, spot = spot"#,
        )
        .await;
    let expected = [
        r#"things.created 2024-05-01 12:00:00.000001+00 {"before":null,"after":{"at":"2024-05-01T12:00:00.000001+00:00","#,
        r#""docs":[{"a": [1]},null],"doc":"\u0000","exact":12345678901234567890.123456789010,"odd":["NaN","Infinity"],"#,
        r#""real":[0.30000000000000004,"-Infinity"],"bytes":"\\x00ff","span":"P1DT2H","days":"[2024-05-01,2024-05-03)","#,
        &format!(r#""spot":"(1,2)","body":"{}","absent":null}}}}"#, "é".repeat(10240)),
    ];
    assert_eq!(shell.take_events().await, [expected.concat()]);
}

#[tokio::test]
async fn writes_to_partitions_and_heirs_are_captured() {
    let tables = "create table parts (id int primary key, n int) partition by range (id);
                  create table low partition of parts for values from (0) to (10);
                  create table parent (id int primary key, n int); create table heir (extra int) inherits (parent);
                  insert into heir values (5, 0, 0)";
    let shell = Shell::on_postgres().await.with_tables(tables).await;
    shell.run("capture add parts --all-columns").await.ok();
    shell.app("create table high (n int, id int not null); alter table parts attach partition high default").await;
    shell.app("insert into low values (1, 0); update parts set id = 11; update high set n = 1").await;
    assert_eq!(shell.take_verbs().await, "created 1, deleted 1, created 11, updated 11");

    shell.run("capture add parent --all-columns --backfill").await.ok();
    shell.app("insert into heir values (1, 0, 0); update parent set n = 1 where id = 1").await;
    assert_eq!(shell.take_verbs().await, "created 5, created 1, updated 1");
    shell.app("create table late () inherits (parent)").await;
    shell.fix_drift("capture list", "on public.late the trigger for insert, update, delete is missing").await;
}

#[tokio::test]
async fn a_writer_needs_no_right_on_the_outbox_and_gains_none() {
    let shell = Shell::on_postgres().await.with_captured_tickets().await;
    let role = format!("app_{}", shell.pg().name);
    shell.pg().create_role(&role).await;
    shell.app(&format!("grant insert on tickets to {role}")).await;
    shell.sql(&format!("set role {role}; insert into tickets (id) values (1)")).await.unwrap();
    assert_eq!(shell.take_verbs().await, "created 1");

    // This grants every function of the schema.
    shell.run(&format!("migrate --grant {role}")).await.ok();
    let function =
        shell.texts("select oid::regproc::text from pg_proc where proname ~ '^capture_[0-9a-f]+$'").await.remove(0);
    let elsewhere = format!(
        "set role {role}; create temp table tickets (id int, title text, status text);
         create trigger t after insert on tickets for each row execute function {function}(); insert into tickets values (2)"
    );
    assert_eq!(shell.sql(&elsewhere).await.unwrap_err(), "outpour: this trigger function belongs to public.tickets");

    let database = format!("--database {}", shell.pg().url_for(&role));
    shell
        .run(&format!("capture add tickets --all-columns {database}"))
        .await
        .exits(1, "lacks TRIGGER on public.tickets");
    assert!(shell.run(&format!("capture list {database}")).await.ok().stdout.contains("title,status"));
}

#[tokio::test]
async fn a_role_that_does_not_write_the_table_records_nothing_through_its_function() {
    let shell = Shell::on_postgres().await.with_captured_tickets().await;
    let role = format!("reader_{}", shell.pg().name);
    shell.pg().create_role(&role).await;
    shell.app(&format!("grant usage on schema outpour to {role}; grant select on tickets to {role}")).await;
    let function =
        shell.texts("select oid::regproc::text from pg_proc where proname like 'capture%row'").await.remove(0);
    for (table, row) in [("tickets", "tickets"), ("own", "tickets"), ("own", "own"), ("tickets", "own")] {
        let row = format!("(1, 'a', 's', 'p')::{row}");
        let call = format!(
            "set session authorization {role}; create temp table own (like tickets); insert into own (id) values (1);
             select {function}('INSERT', '{table}'::regclass, {row}, {row})"
        );
        shell.sql(&call).await.unwrap();
    }
    assert_eq!(shell.take_verbs().await, "");

    // A writer of whom it can't be sure is left to the trigger.
    let function =
        "create function add_ticket() returns void security definer language sql as 'insert into tickets values (1)'";
    shell.app(function).await;
    shell.sql(&format!("set track_counts = off; set session authorization {role}; select add_ticket()")).await.unwrap();
    assert_eq!(shell.take_verbs().await, "created 1");

    shell.app("revoke execute on all functions in schema outpour from public").await;
    shell.fix_drift("capture list", "so writes fail").await;
}

#[tokio::test]
async fn outboxes_in_two_schemas_capture_one_table() {
    let shell = Shell::on_postgres()
        .await
        .with_tables(r#"create schema "Shop"; create table "Shop"."outpour.x" (id int primary key)"#)
        .await;
    shell.run("migrate --schema Acme-1").await.ok();
    for schema in ["outpour", "Acme-1"] {
        shell.run(&format!("capture add Shop.outpour.x --all-columns --schema {schema}")).await.ok();
    }
    shell.sql(r#"insert into "Shop"."outpour.x" values (1)"#).await.unwrap();
    assert_eq!(shell.texts(r#"select type from "Acme-1".events"#).await, ["outpour.x.created"]);
    shell.run("capture add Acme-1.events --all-columns").await.exits(2, "part of an outbox");
    shell.run("capture remove Shop.outpour.x --schema Acme-1").await.ok();
    shell.sql(r#"delete from "Shop"."outpour.x""#).await.unwrap();
    assert_eq!(shell.take_verbs().await, "created 1, deleted 1");
}

#[tokio::test]
async fn writers_go_on_while_add_waits_for_a_long_transaction() {
    let shell = Shell::on_postgres().await.with_tables(TICKETS).await;
    let long = shell.pg().connect().await;
    long.batch_execute("begin; insert into tickets (id) values (1)").await.unwrap();
    shell.run("capture add tickets --all-columns --wait 1ms").await.exits(1, "nothing was changed; try again");
    let application = async {
        let waiting = "select count(*) from pg_locks where relation = 'tickets'::regclass and not granted";
        eventually("it waits for the table", async || shell.number(waiting).await > 0).await;
        shell.app("insert into tickets (id) values (2)").await;
        long.batch_execute("commit").await.unwrap();
    };
    tokio::join!(shell.run("capture add tickets --all-columns --backfill"), application).0.ok();
    assert_eq!(shell.take_verbs().await, "created 1, created 2");
}

#[tokio::test]
async fn a_backfill_that_would_miss_rows_is_refused() {
    let tables = "create table hidden (id int primary key); alter table hidden enable row level security, force row level security;
                  create table keyless (a int)";
    let shell = Shell::on_postgres().await.with_tables(tables).await;
    shell.run("capture add hidden --all-columns --backfill").await.exits(1, "would miss rows");
    shell.run("capture add keyless --all-columns --key a --backfill").await.exits(2, "may be null");
    assert_eq!(shell.run("capture list").await.ok().stdout, "No table is captured.\n");
}

#[tokio::test]
async fn a_backfill_goes_on_while_rows_move_between_partitions() {
    let tables = "create table t (id int, side int, primary key (id, side)) partition by list (side);
                  create table t0 partition of t for values in (0); create table t1 partition of t for values in (1);
                  insert into t select n, 0 from generate_series(1, 3000) n";
    let shell = Shell::on_postgres().await.with_tables(tables).await;
    let scripts = ["update t set side = 1 - side where id % 500 = 1; select pg_sleep(0.008)".into()];
    shell.backfill_beside("t --all-columns", &scripts).await;
    assert_eq!(shell.number("select count(distinct data::json -> 'after' ->> 'id') from outpour.events").await, 3000);
}

#[tokio::test]
async fn a_domain_that_refuses_null_fails_no_statement() {
    let table = "create domain code as text not null; create table codes (id int primary key, code code)";
    let shell = Shell::on_postgres().await.with_tables(table).await;
    shell.run("capture add codes --all-columns --set-based").await.ok();
    shell
        .app("update codes set code = 'a'; insert into codes values (1, 'a'), (2, 'b'); update codes set code = 'b'")
        .await;
    assert_eq!(shell.take_verbs().await, "created 1, created 2, updated 1");
}

#[tokio::test]
async fn another_roles_capture_does_not_keep_the_owner_from_granting() {
    let shell = Shell::on_postgres().await.with_tables(TICKETS).await;
    let role = format!("admin_{}", shell.pg().name);
    shell.pg().create_role(&role).await;
    shell.run(&format!("migrate --grant {role}")).await.ok();
    shell.sql(&format!("grant create on schema outpour to {role}; alter table tickets owner to {role}")).await.unwrap();
    shell.run(&format!("capture add tickets --all-columns --database {}", shell.pg().url_for(&role))).await.ok();
    shell.run(&format!("migrate --grant-relay {role}")).await.ok();
}
