//! `outpour adopt`. The library's tests follow an adopted row all the way to Kafka.

use serde_json::json;

use crate::{on_each_database, shell::Shell};

const ID: &str = "4d47e190-0402-4048-bc2c-89dd54343cdc";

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
    let table = "create table box (n integer, topic text, ref integer, body bytea, trace text)";
    let shell = shell.with_tables(table).await;
    shell.run("adopt box").await.exits(2, "no column \"aggregatetype\"; with --aggregate-type-column");
    let adopt = "adopt box --id-column n --aggregate-type-column topic --key-column ref --payload-column body";
    shell.run(&format!("{adopt} --header id=trace")).await.exits(2, "give --header another");
    shell.app(&shell.run(&format!("{adopt} --header traceparent=trace --print")).await.ok().stdout).await;

    let bytes = if shell.postgres.is_some() { r"'\x00ff'" } else { "x'00ff'" };
    let insert = format!("insert into box values (1, 'order', 7, {bytes}, 't')");
    shell.app(&format!("{insert}; alter table box rename body to content; {insert}")).await;
    shell.fix_drift("adopt --list", "\"body\" was renamed").await;
    shell.app(&insert).await;
    shell.run("adopt box --undo").await.ok();
    shell.app(&insert).await;
    let events =
        shell.take(&format!("case when data_bytes = {bytes} then type || key || headers || content_type end")).await;
    assert_eq!(events, [r#"order7{"id":"1","aggregatetype":"order","traceparent":"t"}application/octet-stream"#; 3]);
    assert_eq!(shell.run("adopt --list --json").await.ok().json(), json!([]));
}

on_each_database! {
    but_mysql:
    no_value_in_a_row_fails_the_write
    other_column_names_are_adopted_listed_and_undone
}

#[tokio::test]
async fn an_event_says_so_when_a_column_was_dropped() {
    let table = "create table outbox (id int, aggregatetype text, aggregateid int, payload jsonb)";
    let shell = Shell::on_postgres().await.with_tables(table).await;
    shell.run("adopt outbox").await.ok();
    shell.app("alter table outbox drop payload; insert into outbox values (1, 'order', 7)").await;
    assert_eq!(shell.take("headers::json ->> 'missing'").await, [r#"["payload"]"#]);
}
