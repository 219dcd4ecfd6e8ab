//! Capture and adoption on MySQL and MariaDB.

use mysql_async::prelude::Queryable;
use serde_json::{Value, json};

use super::TICKETS;
use crate::shell::Shell;

/// The server has a binary log, beside which only SUPER may create triggers.
async fn with_tables(script: &str) -> Shell {
    let shell = Shell::on_mysql().await.with_tables(script).await;
    shell.app(&format!("grant super on *.* to {}", shell.mysql.as_ref().unwrap().name)).await;
    shell
}

async fn take(shell: &Shell, expression: &str) -> Vec<String> {
    let mut connection = shell.mysql.as_ref().unwrap().connect().await;
    let events = connection.query(format!("select {expression} from outpour_events order by arrival")).await.unwrap();
    connection.query_drop("delete from outpour_events").await.unwrap();
    events
}

async fn take_events(shell: &Shell) -> Vec<String> {
    take(shell, "concat_ws(' ', type, `key`, data)").await
}

#[tokio::test]
async fn changes_are_emitted_and_no_change_of_columns_fails_a_write() {
    let shell = with_tables(TICKETS).await;
    shell.run("capture add tickets --all-columns").await.ok();
    shell.run("capture add tickets --columns title").await.ok();
    shell
        .app(
            "insert into tickets values (1, 'a', 's', 'secret'); update tickets set password = 'p';
             update tickets set title = 'A'; update tickets set id = 2;
             alter table tickets rename column title to subject; update tickets set subject = 'b'; delete from tickets",
        )
        .await;
    assert_eq!(
        take_events(&shell).await,
        [
            r#"tickets.created 1 {"before":null,"after":{"title":"a"}}"#,
            r#"tickets.updated 1 {"before":{"title":"a"},"after":{"title":"A"}}"#,
            r#"tickets.deleted 1 {"before":{"title":"A"},"after":null}"#,
            r#"tickets.created 2 {"before":null,"after":{"title":"A"}}"#,
            r#"tickets.updated 2 {"before":{"title":null},"after":{"title":null},"missing":["title"]}"#,
            r#"tickets.deleted 2 {"before":{"title":null},"after":null,"missing":["title"]}"#,
        ]
    );
    assert!(shell.run("capture list").await.ok().stdout.contains("\"title\" is gone"));
    shell.run("capture add tickets --columns subject").await.ok();
    shell.app("rename table tickets to issues").await;
    shell.fix_drift("capture list", "the table was renamed").await;
    shell.run("capture remove issues").await.ok();
    shell.app("insert into issues (id) values (1)").await;
    assert_eq!(take_events(&shell).await, [""; 0]);
    shell.run("capture add outpour_events --all-columns").await.exits(2, "can't capture itself");
}

#[tokio::test]
async fn values_and_odd_names_are_faithful_in_triggers_and_backfills() {
    let table = r#"create table `o'd "t` (`a\b` varchar(9), n int, exact decimal(30, 10), ratio double, bytes blob,
                     at timestamp(6) null, body longtext, absent text, primary key (`a\b`, n))"#;
    let shell = with_tables(table).await;
    shell.write("name", r#"o'd "t"#);
    shell.run(r#"capture add "$(cat name)" --all-columns"#).await.ok();
    shell
        .app(
            r#"set time_zone = '+09:00'; insert into `o'd "t` values ('é"', 1, 12345678901234567890.0123456789,
                 0.30000000000000004, x'00ff', '2024-05-01 21:00:00.000001', repeat('é', 10240), null)"#,
        )
        .await;
    shell.run(r#"capture add "$(cat name)" --all-columns --backfill"#).await.ok();
    let expected = [
        r#"o'd "t.created ["é\"",1] {"before":null,"after":{"a\\b":"é\"","n":1,"exact":12345678901234567890.0123456789,"#,
        r#""ratio":0.30000000000000004,"bytes":"\\x00ff","at":"2024-05-01T12:00:00.000001Z","#,
        &format!(r#""body":"{}","absent":null}}}}"#, "é".repeat(10240)),
    ];
    assert_eq!(take_events(&shell).await, [expected.concat(), expected.concat()]);

    shell.app(r#"update `o'd "t` set body = repeat('"', 9000000)"#).await;
    assert_eq!(take(&shell, "data").await, [r#"{"too_large":true}"#]);
}

#[tokio::test]
async fn floats_bits_and_invisible_columns_are_faithful() {
    let table = "create table t (id int primary key, f float, b bit(8), h int invisible default 3);
                 insert into t (id, f, b) values (1, 1234567, 5)";
    let shell = with_tables(table).await;
    shell.run("capture add t --columns f,b,h --backfill").await.ok();
    shell.app("update t set f = 1234568").await;
    shell.app("alter table t modify f varchar(20), modify b varchar(20); update t set f = 'x', b = 'y'").await;
    let after = |data: &String| data.parse::<Value>().unwrap()["after"].clone();
    assert_eq!(
        take(&shell, "data").await.iter().map(after).collect::<Vec<_>>(),
        [
            json!({"f": 1234567, "b": 5, "h": 3}),
            json!({"f": 1234568, "b": 5, "h": 3}),
            json!({"f": "x", "b": "y", "h": 3})
        ]
    );
}

#[tokio::test]
async fn a_backfill_that_could_miss_rows_is_refused() {
    let shell = with_tables("create table t (k int not null)").await;
    shell.run("capture add t --all-columns --key k --backfill").await.exits(2, "add a primary key");
}

#[tokio::test]
async fn a_table_that_was_swapped_in_is_reported() {
    let shell = with_tables(TICKETS).await;
    shell.run("capture add tickets --columns title").await.ok();
    shell.app("create table copy like tickets; rename table tickets to archive, copy to tickets").await;
    shell.app("insert into tickets (id) values (1)").await;
    shell.fix_drift("capture list", "another table has taken the name").await;
    assert_eq!(take(&shell, "type").await, ["tickets.created"]);
}

#[tokio::test]
async fn a_backfill_waits_for_a_row_that_is_being_changed() {
    let rows: Vec<_> = (0..300).map(|id| format!("('k{}', {id}, 0)", id % 7)).collect();
    let table = "create table counters (a varchar(9), b int, n int, primary key (a, b)); insert into counters values";
    let shell = with_tables(&format!("{table} {}", rows.join(","))).await;
    let done = std::cell::Cell::new(false);
    let writer = async {
        while !done.get() {
            shell.app("begin; update counters set n = n + 1 where a = 'k3'; do sleep(0.01); commit").await;
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    let backfill = async {
        let added = shell.run("capture add counters --columns n --backfill --json").await;
        done.set(true);
        added
    };
    assert_eq!(tokio::join!(backfill, writer).0.ok().json()["backfilled"], 300);
    let mut latest = std::collections::HashMap::new();
    for event in take(&shell, "concat(`key`, ' ', data)").await {
        let (key, data) = event.split_once(' ').unwrap();
        let n = data.parse::<Value>().unwrap()["after"]["n"].as_i64();
        assert!(latest.insert(key.to_owned(), n).flatten() <= n, "{event}");
    }
    assert_eq!(latest.len(), 300);
}

#[tokio::test]
async fn no_value_in_an_adopted_row_fails_the_write() {
    let table = "create table outbox (id text, aggregatetype text, aggregateid text, type text, payload text)";
    let (shell, id) = (with_tables(table).await, uuid::Uuid::now_v7().to_string());
    shell.run("adopt outbox").await.ok();
    shell
        .app(&format!(
            r#"insert into outbox values ('{id}', 'order', 'a"b', 'Placed', '{{"a":  1}}'), ('4{newline}2', 'order', '1', '', 'not JSON'),
                 (null, null, null, null, null); delete from outbox"#,
            newline = '\n'
        ))
        .await;
    let events = shell.run("run --until-idle --to stdout").await.ok().json_lines();
    let of_type = |name: &str| events.iter().find(|event| event["type"] == name).unwrap();
    assert_eq!([&of_type("Placed")["id"], &of_type("Placed")["key"]], [&id, "a\"b"]);
    assert_eq!(of_type("order")["headers"], json!({"id": "4 2", "aggregatetype": "order"}));
    assert_eq!(of_type("event")["key"], Value::Null);
}

#[tokio::test]
async fn a_user_who_may_not_create_triggers_is_told_why() {
    let shell = Shell::on_mysql().await.with_tables(TICKETS).await;
    shell.run("capture add tickets --all-columns").await.exits(1, "lacks SUPER");
    assert_eq!(shell.run("capture list --json").await.ok().json(), json!([]));
}

#[tokio::test]
async fn the_printed_sql_runs_in_the_command_line_client() {
    let shell = with_tables(TICKETS).await;
    let mysql = shell.mysql.as_ref().unwrap();
    let client = format!("mariadb --no-defaults -h 127.0.0.1 -P {} -u admin {}", mysql.port, mysql.name);
    shell.script(&format!("$OUTPOUR capture add tickets --columns id --print | {client}")).await.ok();
    shell.app("insert into tickets (id) values (1)").await;
    assert_eq!(take(&shell, "type").await, ["tickets.created"]);
}
