//! Capture and adoption on MySQL and MariaDB.

use serde_json::json;

use super::TICKETS;
use crate::shell::Shell;

async fn with_tables(script: &str) -> Shell {
    Shell::on_mysql().await.with_tables(script).await
}

async fn take_afters(shell: &Shell) -> serde_json::Value {
    shell.take_data().await.iter().map(|data| data["after"].clone()).collect()
}

#[tokio::test]
async fn while_a_column_is_out_of_sight_every_update_is_emitted() {
    let shell = Shell::on_mysql().await.with_captured_tickets().await;
    shell.app("insert into tickets (id) values (1); alter table tickets rename column title to subject").await;
    shell.app("update tickets set subject = 'b'").await;
    assert_eq!(shell.take_verbs().await, "created 1, updated 1");
}

#[tokio::test]
async fn columns_that_come_and_go_around_a_captured_one_do_not_hide_it() {
    let shell = with_tables("create table t (id int primary key, x int, v int, y int, z int)").await;
    shell.run("capture add t --columns v").await.ok();
    let changes = ["add a int first, add b int after x, add c int after v", "modify z int first", "drop x", "drop y"];
    for (id, change) in changes.into_iter().enumerate() {
        shell.app(&format!("alter table t {change}; insert into t (id, v) values ({id}, 7)")).await;
        assert_eq!(shell.take_events().await, [format!(r#"t.created {id} {{"before":null,"after":{{"v":7}}}}"#)]);
        assert_eq!(shell.run("capture list --json").await.ok().json()[0]["drift"], json!([]));
    }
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
    assert_eq!(shell.take_events().await, [expected.concat(), expected.concat()]);

    shell.app(r#"update `o'd "t` set body = repeat('"', 9000000)"#).await;
    assert_eq!(shell.take("data").await, [r#"{"too_large":true}"#]);
}

#[tokio::test]
async fn floats_bits_and_invisible_columns_are_faithful() {
    let table = "create table t (id int primary key, f float, b bit(8), h int invisible default 3);
                 insert into t (id, f, b) values (1, 1234567, 5)";
    let shell = with_tables(table).await;
    shell.run("capture add t --columns f,b,h --backfill").await.ok();
    shell.app("update t set f = 1234568").await;
    shell.app("alter table t modify f varchar(20), modify b varchar(20); update t set f = 'x', b = 'y'").await;
    assert_eq!(
        take_afters(&shell).await.as_array().unwrap()[..],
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
async fn columns_that_change_to_or_from_bytes_stay_faithful() {
    let shell =
        with_tables("create table t (id int primary key, t text, n int, b blob, i bit(16), at timestamp null)").await;
    shell.run("capture add t --columns t,n,b,i,at").await.ok();
    shell.app("alter table t modify t blob, modify n blob, modify b text, modify i blob, modify at text").await;
    shell.app(r#"insert into t values (1, x'ff', x'fe', 'é', x'00ff', 'a "b"'); update t set t = x'fe'"#).await;
    shell.app("update t set b = null; alter table t modify b int; update t set b = 10").await;
    let image = |t, b: serde_json::Value| json!({"t": t, "n": r"\xfe", "b": b, "i": r"\x00ff", "at": r#"a "b""#});
    let images = [(r"\xff", json!("é")), (r"\xfe", json!("é")), (r"\xfe", json!(null)), (r"\xfe", json!("10"))];
    assert_eq!(take_afters(&shell).await, json!(images.map(|(t, b)| image(t, b))));
}

#[tokio::test]
async fn zerofill_and_zero_times_are_faithful() {
    let table = "create table t (id int(5) zerofill primary key, d decimal(6, 2) zerofill, y year, at timestamp null, dt datetime)";
    let shell = with_tables(table).await;
    shell.run("capture add t --all-columns").await.ok();
    shell.app("set sql_mode = ''; insert into t values (42, 0.5, 0, 0, 0)").await;
    let zero = "0000-00-00T00:00:00";
    let event =
        format!(r#"t.created 42 {{"before":null,"after":{{"id":42,"d":0.50,"y":0,"at":"{zero}","dt":"{zero}"}}}}"#);
    assert_eq!(shell.take_events().await, [event]);
}

#[tokio::test]
async fn a_backfill_goes_through_a_key_of_several_columns() {
    let rows: Vec<_> = (0..300).map(|id| format!("('k{}', {id})", id % 7)).collect();
    let table = "create table t (a varchar(9), b int, primary key (a, b)); insert into t values";
    let shell = with_tables(&format!("{table} {}", rows.join(","))).await;
    shell.run("capture add t --columns b --backfill").await.ok();
    let keys = shell.take("`key`").await;
    assert_eq!((keys.len(), keys.iter().collect::<std::collections::HashSet<_>>().len()), (300, 300));
}

#[tokio::test]
async fn no_change_of_the_payloads_column_loses_a_payload() {
    let table = "create table outbox (id int primary key, aggregatetype text, aggregateid text, payload text)";
    let shell = with_tables(table).await;
    shell.run("adopt outbox").await.ok();
    let insert = |values| format!("insert into outbox values (1, 'order', '7', {values}); delete from outbox");
    for (change, values, event) in [
        ("modify payload blob", "x'ff'", "FF"),
        ("change payload body text", r#"'"é"'"#, r#""é""#),
        ("add trace int", "'2', 3", "2"),
    ] {
        shell.app(&format!("alter table outbox {change}; {}", insert(values))).await;
        assert_eq!(shell.take("coalesce(data, hex(data_bytes))").await, [event], "{change}");
    }

    // Now nothing says which column it is.
    shell.app("alter table outbox modify trace int after aggregateid").await;
    let refusal = shell.sql(&insert("3, '2'")).await.unwrap_err();
    assert!(refusal.contains("run `outpour adopt` again with --payload-column"), "{refusal}");
    shell.app("alter table outbox drop body, drop trace; insert into outbox values (1, 'order', '7')").await;
    assert_eq!(shell.take("json_unquote(json_extract(headers, '$.missing'))").await, [r#"["payload"]"#]);
}

#[tokio::test]
async fn a_user_who_may_not_create_triggers_is_told_why() {
    let shell = Shell::on_mysql().await.migrated().await;
    shell.app(TICKETS).await;
    shell.run("capture add tickets --all-columns").await.exits(1, "lacks SUPER");
    assert_eq!(shell.run("capture list --json").await.ok().json(), json!([]));
}

#[tokio::test]
async fn a_user_without_the_trigger_right_is_told_so_and_raises_no_alarm() {
    let shell = Shell::on_mysql().await.with_captured_tickets().await;
    let owner = shell.mysql.as_ref().unwrap();
    let user = format!("no_{}", owner.name);
    owner.create_user(&user).await;
    let rights = "select, insert, update, delete, create, lock tables";
    owner.execute(&format!("grant {rights} on {}.* to {user}; grant super on *.* to {user}", owner.name)).await;
    let database = format!("--database {}", owner.url_for(&user));
    let refused = shell.run(&format!("capture add tickets --all-columns {database}")).await;
    assert!(!refused.exits(1, "grant this user TRIGGER").stderr.contains("--grant"));
    assert!(shell.run(&format!("status --json {database}")).await.ok().json()["broken_captures"].is_null());
    shell.app("insert into tickets (id, password) values (1, 'secret')").await;
    assert_eq!(take_afters(&shell).await, json!([{"title": null, "status": null}]));
}
