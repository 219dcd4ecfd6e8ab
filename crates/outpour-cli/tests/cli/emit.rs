//! Recording with SQL, as an application in any language does.

use serde_json::json;
use testkit::Receiver;
use tokio_postgres::types::Type;

use crate::{on_each_database, shell::Shell};

async fn a_plain_insert_arrives_as_it_was_written(shell: Shell) {
    let (shell, receiver) = (shell.migrated().await, Receiver::accepting().await);
    let bodies = [r#"{"l":[],"o":{},"x":null}"#, "null", "", r#" {"z": 1.0,  "a": "C:\\new"}"#];
    for body in bodies {
        shell
            .sql(&format!("insert into outpour.events (type, key, data) values ('t', 101, nullif('{body}', ''))"))
            .await
            .unwrap();
    }
    shell.sql("begin; insert into outpour.events (type, key, data) values ('t', 101, '0'); rollback").await.unwrap();
    let (id, headers) = ("0190A1B2-0000-4000-8000-00000000ABCD", r#"{"b": ""}"#);
    let columns = "type, key, tenant, data, content_type, headers, id, time";
    let values = format!("'t', 101, null, 'a,b', 'text/csv', '{headers}', '{id}', '2024-05-01 14:00:00.5+02:00'");
    shell.sql(&format!("insert into outpour.events ({columns}) values ({values})")).await.unwrap();
    shell.run(&format!("run --until-idle --to {}", receiver.url)).await.ok();

    assert_eq!(receiver.accepted(), [&bodies[..], &["a,b"]].concat());
    let (first, last) = (receiver.requests().remove(0), receiver.requests().remove(4));
    let made: uuid::Uuid = first.header("ce-id").parse().unwrap();
    let time: jiff::Timestamp = first.header("ce-time").parse().unwrap();
    assert_eq!(
        (made.get_version_num(), first.header("ce-subject"), first.header("content-type")),
        (7, "101", "application/json")
    );
    assert!(made.get_timestamp().unwrap().to_unix().0.abs_diff(time.as_second().unsigned_abs()) <= 1);
    let seen = ["ce-id", "ce-time", "content-type"].map(|name| last.header(name));
    assert_eq!(seen, [&*id.to_lowercase(), "2024-05-01T12:00:00.5Z", "text/csv"]);
    assert!(last.headers.contains_key("b"));
}

async fn a_broken_limit_is_refused_and_names_the_field(shell: Shell) {
    let shell = shell.migrated().await;
    let text = |bytes: usize| format!("'{}'", "é".repeat(bytes / 2));
    let binary = if shell.postgres.is_some() { r"'\xff'" } else { "x'ff'" };
    for value in ["null".into(), "''".into(), "'a\nb'".into(), text(256)] {
        let refusal = shell.sql(&format!("insert into outpour.events (type) values ({value})")).await.unwrap_err();
        assert!(refusal.contains("\"type\""), "{refusal}");
    }
    for (column, value, field) in [
        ("key", text(1026), "key"),
        ("tenant", text(256), "tenant"),
        ("content_type", "'a\r\nb'".into(), "content_type"),
        ("data", "'{oops'".into(), "data"),
        ("data", "''".into(), "data"),
        ("data, content_type", "'oops', 'Application/Problem+JSON; charset=utf-8'".into(), "data"),
        ("data, content_type", text((16 << 20) + 2) + ", 'text/plain'", "data"),
        ("data", format!("'{}'", "[".repeat(200_000)), "data"),
        ("data_bytes", binary.into(), "data"),
        ("data, data_bytes", format!("'1', {binary}"), "data"),
        ("headers", r#"'{"a":null,"b":"","c":5}'"#.into(), "headers"),
        ("headers", r#"'{"a":"b\r\nc: d"}'"#.into(), "headers"),
        ("headers", r#"'{"a b":"c"}'"#.into(), "headers"),
        ("headers", "'[\"a\"]'".into(), "headers"),
        ("headers", "'oops'".into(), "headers"),
        ("headers", format!("'{{\"a\": \"{}\"}}'", "x".repeat(16 << 10)), "headers"),
        ("time", "'infinity'".into(), "time"),
    ] {
        let refusal =
            shell.sql(&format!("insert into outpour.events (type, {column}) values ('t', {value})")).await.unwrap_err();
        // MySQL's parser gives up before any constraint can.
        let is_too_deep = shell.mysql.is_some() && refusal.contains("exceeds the maximum depth");
        assert!(is_too_deep || refusal.contains(&format!("outpour: \"{field}\"")), "{column}: {refusal}");
    }
    assert!(shell.sql("insert into outpour.events (type, id) values ('t', 'not-a-uuid')").await.is_err());
    shell.sql(&format!("insert into outpour.events (type, key) values ({}, {})", text(254), text(1024))).await.unwrap();
    assert_eq!(shell.run("run --until-idle --to stdout").await.ok().json_lines().len(), 1);
}

on_each_database! {
    a_plain_insert_arrives_as_it_was_written
    a_broken_limit_is_refused_and_names_the_field
}

#[tokio::test]
async fn emit_takes_the_types_that_people_and_drivers_send() {
    let shell = Shell::on_postgres().await.migrated().await;
    let client = shell.pg().connect().await;
    let id = "0190a1b2-0000-4000-8000-00000000abcd";
    let mut expected = Vec::new();
    for (arguments, key, data, header) in [
        ("'t'", json!(null), json!(null), json!(null)),
        ("'t', '1', '101'", json!("101"), json!(1), json!(null)),
        ("'t', key => 101", json!("101"), json!(null), json!(null)),
        (&*format!("'t', '[2]'::json, key => '{id}'::uuid"), json!(id), json!([2]), json!(null)),
        ("'t', to_jsonb(3), key => 7::bigint, headers => '{\"h\": \"a\"}'", json!("7"), json!(3), json!("a")),
        ("'t', '4'::bytea, headers => jsonb_build_object('h', 'b')", json!(null), json!(4), json!("b")),
        (
            "'t'::text, null, headers => json_build_object('h', 'c'), tenant => 'x'",
            json!(null),
            json!(null),
            json!("c"),
        ),
        ("'t'::varchar, '5'::varchar, key => null, \"time\" => now()", json!(null), json!(5), json!(null)),
    ] {
        let id: uuid::Uuid = client.query_one(&format!("select outpour.emit({arguments})"), &[]).await.unwrap().get(0);
        expected.push(json!([id, key, data, header]));
    }
    let call = "select outpour.emit(type => $1, data => $2, key => $3, headers => $4)";
    for types in [&[][..], &[const { Type::VARCHAR }; 4]] {
        let statement = client.prepare_typed(call, types).await.unwrap();
        let id: uuid::Uuid = client.query_one(&statement, &[&"t", &"6", &"k", &r#"{"h": "d"}"#]).await.unwrap().get(0);
        expected.push(json!([id, "k", 6, "d"]));
    }
    let events = shell.run("run --until-idle --to stdout").await.ok().json_lines();
    assert_eq!(
        Vec::from_iter(events.iter().map(|e| json!([e["id"], e["key"], e["data"], e["headers"]["h"]]))),
        expected
    );
}
