//! `outpour adopt`. The library's tests follow an adopted row all the way to Kafka.

use serde_json::json;

use crate::{on_each_database, shell::Shell};

const ID: &str = "4d47e190-0402-4048-bc2c-89dd54343cdc";

/// A type for bytes, and a literal.
fn binary(shell: &Shell, hex: &str) -> (&'static str, String) {
    if shell.postgres.is_some() { ("bytea", format!(r"'\x{hex}'")) } else { ("varbinary(16)", format!("x'{hex}'")) }
}

async fn no_value_in_a_row_fails_the_write(shell: Shell) {
    let table = "create table outbox (id text, aggregatetype text, aggregateid text, type text, payload text)";
    let shell = shell.with_tables(table).await;
    shell.run("adopt outbox").await.exits(0, "outbox.event.{header.aggregatetype}");
    let long = "é".repeat(9000);
    shell
        .app(&format!(
            "begin; insert into outbox values ('{ID}', 'order', '1', 'Placed', '{{\"b\": 1,  \"a\": 2}}'),
               ('42', 'order', '1', '', 'not JSON'), (null, null, null, null, null), ('a\nb', '{long}', '{long}', '\n{long}', '');
             delete from outbox; commit"
        ))
        .await;
    assert_eq!(shell.number(&format!("select count(*) from outpour.events where id = '{ID}'")).await, 1);
    let events = shell
        .take("type || '|' || replace(headers, ' ', '') || coalesce(content_type, '') || '|' || coalesce(data, '-')")
        .await;
    assert_eq!(events.len(), 4);
    assert_eq!(
        events[..3],
        [
            &format!(r#"Placed|{{"id":"{ID}","aggregatetype":"order"}}|{{"b": 1,  "a": 2}}"#),
            r#"order|{"id":"42","aggregatetype":"order"}text/plain; charset=utf-8|not JSON"#,
            "event|{}|-",
        ]
    );
}

async fn other_column_names_are_adopted_listed_and_undone(shell: Shell) {
    let (blob, bytes) = binary(&shell, "00ff");
    let shell = shell
        .with_tables(&format!("create table box (n integer, topic text, ref integer, body {blob}, trace text)"))
        .await;
    shell.run("adopt box").await.exits(2, "no column \"aggregatetype\"; with --aggregate-type-column");
    let adopt = "adopt box --id-column n --aggregate-type-column topic --key-column ref --payload-column body";
    shell.run(&format!("{adopt} --header id=trace")).await.exits(2, "give --header another");
    shell.run_printed(&format!("{adopt} --header correlation-id=trace")).await;

    let insert = format!("delete from box; insert into box values (1, 'order', 7, {bytes}, 't')");
    shell.app(&format!("{insert}; alter table box rename column body to content; {insert}")).await;
    shell.fix_drift("adopt --list", "\"body\" was renamed").await;
    shell.app(&insert).await;
    shell.run("adopt box --undo").await.ok();
    shell.app(&insert).await;
    let parts = r#"type || "key" || replace(headers, ' ', '') || content_type"#;
    let events = shell.take(&format!("case when data_bytes = {bytes} then {parts} end")).await;
    assert_eq!(events, [r#"order7{"id":"1","aggregatetype":"order","correlation-id":"t"}application/octet-stream"#; 3]);
    assert_eq!(shell.run("adopt --list --json").await.ok().json(), json!([]));
}

async fn an_id_of_sixteen_bytes_is_a_uuid(shell: Shell) {
    let (blob, id) = binary(&shell, &ID.replace('-', ""));
    let table = format!("create table outbox (id {blob}, aggregatetype text, aggregateid text, payload text)");
    let shell = shell.with_tables(&table).await;
    shell.run("adopt outbox").await.ok();
    shell.app(&format!(r#"insert into outbox values ({id}, 'order', 'a"b', '1')"#)).await;
    let event = shell.run("run --until-idle --to stdout").await.ok().json();
    assert_eq!([&event["id"], &event["headers"]["id"], &event["key"]], [ID, ID, "a\"b"]);
}

async fn a_type_column_serves_a_table_that_has_no_aggregate_type(shell: Shell) {
    let shell = shell.with_tables("create table box (id integer, kind text, aggregateid text, payload text)").await;
    shell.run("adopt box --type-column kind --aggregate-type-column kidn").await.exits(2, "no column \"kidn\"");
    shell.run("adopt box --type-column kind").await.exits(0, "the header aggregatetype is the event's type");
    shell.app("insert into box values (1, 'Placed', '7', '1')").await;
    assert_eq!(shell.take("type || replace(headers, ' ', '')").await, [r#"Placed{"id":"1","aggregatetype":"Placed"}"#]);

    shell.run_printed("adopt box --undo").await;
    shell.app("insert into box values (2, 'Placed', '7', '1')").await;
    assert_eq!(shell.take_verbs().await, "");
    assert_eq!(shell.run("adopt --list --json").await.ok().json(), json!([]));
}

on_each_database! {
    a_type_column_serves_a_table_that_has_no_aggregate_type
    no_value_in_a_row_fails_the_write
    other_column_names_are_adopted_listed_and_undone
    an_id_of_sixteen_bytes_is_a_uuid
}

#[tokio::test]
async fn an_event_says_so_when_a_column_was_dropped() {
    let table = "create table outbox (id int, aggregatetype text, aggregateid int, payload jsonb)";
    let shell = Shell::on_postgres().await.with_tables(table).await;
    shell.run("adopt outbox").await.ok();
    shell.app("alter table outbox drop payload; insert into outbox values (1, 'order', 7)").await;
    assert_eq!(shell.take("headers::json ->> 'missing'").await, [r#"["payload"]"#]);
}

#[tokio::test]
async fn a_column_that_replaces_the_payloads_is_the_payload() {
    let table = "create table outbox (id int, aggregatetype text, aggregateid int, payload text)";
    for shell in [Shell::on_postgres().await, Shell::on_mysql().await] {
        let shell = shell.with_tables(table).await;
        shell.run("adopt outbox").await.ok();
        shell.app("alter table outbox rename column payload to former; alter table outbox add payload json").await;
        shell.app("insert into outbox values (1, 'order', 7, null, '8')").await;
        assert_eq!(shell.take("data").await, ["8"]);
    }
}
