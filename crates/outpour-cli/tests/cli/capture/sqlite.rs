//! Capture on SQLite.

use crate::shell::Shell;

#[tokio::test]
async fn values_are_faithful_also_from_the_sqlite3_program() {
    let shell = Shell::new().with_tables("create table things (id primary key, v collate nocase) without rowid").await;
    shell.run("capture add things --columns v").await.ok();
    shell.write(
        "writes.sql",
        "insert or ignore into things values (x'00ff', x'00ff'), (2, 9223372036854775807), (3, 0.1 + 0.2), (4, -9e999),
           (5, json('[1]')), (6, 'a' || char(0, 10)), (7, hex(zeroblob(10240))), (8, '9e999'), (9, 'a');
         update things set v = 'A' where id = 9",
    );
    shell.script("sqlite3 -bail outpour.db < writes.sql").await.ok();
    let events = shell.take("json_array(key, json(data))").await;
    let events: Vec<serde_json::Value> = events.iter().map(|event| event.parse().unwrap()).collect();
    let values: Vec<_> = events.iter().map(|event| &event[1]["after"]["v"]).collect();
    let expected = serde_json::json!([
        r"\x00ff",
        i64::MAX,
        0.1 + 0.2,
        "-Infinity",
        "[1]",
        "a\0\n",
        "0".repeat(20480),
        "9e999",
        "a",
        "A"
    ]);
    assert_eq!((&events[0][0], serde_json::json!(values)), (&r"\x00ff".into(), expected));

    shell.app("with n(i) as (select 1 union all select i + 1 from n where i < 91) insert into things select char(0) || i, i from n").await;
    assert_eq!(shell.run("capture add things --columns v --backfill --json").await.ok().json()["backfilled"], 100);
}

#[tokio::test]
async fn a_captured_column_can_be_dropped_once_the_capture_lets_go_of_it() {
    let shell = Shell::new().with_captured_tickets().await;
    assert!(shell.sql("alter table tickets drop status").await.unwrap_err().contains("outpour_capture"));
    shell.run("capture add tickets --columns title").await.ok();
    shell.app("alter table tickets drop status; insert into tickets (id) values (1)").await;
    assert_eq!(shell.take_verbs().await, "created 1");
}

#[tokio::test]
async fn the_applications_own_trigger_comes_second() {
    let shell = Shell::new().with_captured_tickets().await;
    shell.app("create trigger triage after insert on tickets begin update tickets set status = 'new'; end").await;
    shell.fix_drift("capture list", "\"triage\" was added later").await;
    shell.app("insert into tickets (id) values (1)").await;
    assert_eq!(shell.take_verbs().await, "created 1, updated 1");
}

#[tokio::test]
async fn text_that_is_not_utf8_arrives_byte_for_byte() {
    let (shell, receiver) = (Shell::new().with_captured_tickets().await, testkit::Receiver::accepting().await);
    shell.app("insert into tickets (id, title) values (1, cast(x'61ff62' as text))").await;
    shell.app("insert into outpour_events (type, key, data) values ('t', 1, cast(x'2261ff6222' as text))").await;
    shell.run(&format!("run --until-idle --to {}", receiver.url)).await.ok();
    let bodies = Vec::from_iter(receiver.requests().iter().map(|request| request.body.to_vec()));
    let text = b"\"a\xffb\"";
    assert!(bodies[0].windows(text.len()).any(|part| part == text));
    assert_eq!(bodies[1], text);
}
