//! Capture on PostgreSQL while the table changes under it.

use outpour::admin::{Finding, Level};

use super::TICKETS;
use crate::shell::Shell;

#[tokio::test]
async fn an_open_session_goes_on_emitting_through_changes_of_columns() {
    for flags in ["", "--set-based"] {
        let shell = Shell::on_postgres().await.with_tables(TICKETS).await;
        shell.run(&format!("capture add tickets --columns title,status {flags}")).await.ok();
        let session = shell.pg().connect().await;
        let (whole, partial) = (r#"{"title":"1","status":"s"}"#, r#"{"title":1,"status":null}"#);
        for (change, image, ending) in [
            ("select", whole, ""),
            ("alter table tickets alter id type bigint", whole, ""),
            ("alter table tickets rename title to subject", whole, ""),
            (
                "alter table tickets alter subject type int using 1, drop status, add token text",
                partial,
                r#","missing":["status"]"#,
            ),
        ] {
            shell.app(change).await;
            let writes = "insert into tickets values (1, '1', 's'), (2, '1', 's'); update tickets set password = 'p';
                          update tickets set id = 3 where id = 2; delete from tickets";
            session.batch_execute(writes).await.unwrap();
            let created = |key| format!(r#"tickets.created {key} {{"before":null,"after":{image}{ending}}}"#);
            let deleted = |key| format!(r#"tickets.deleted {key} {{"before":{image},"after":null{ending}}}"#);
            let expected = [created(1), created(2), deleted(2), created(3), deleted(1), deleted(3)];
            assert_eq!(shell.take_events().await, expected, "{change} {flags}");
        }
        assert!(shell.run("capture list").await.ok().stdout.contains("changed from integer to bigint"));
        shell.fix_drift("capture list", "\"status\" is gone").await;
    }
}

#[tokio::test]
async fn a_rename_after_the_writers_snapshot_does_not_fail_it() {
    let shell = Shell::on_postgres().await.with_captured_tickets().await;
    let session = shell.pg().connect().await;
    session.batch_execute("begin isolation level repeatable read; select 1").await.unwrap();
    shell.app("alter table tickets rename title to subject").await;
    session.batch_execute("insert into tickets values (1, 'a'); commit").await.unwrap();
    assert_eq!(shell.take("data").await, [r#"{"before":null,"after":{"title":"a","status":null}}"#]);
}

#[tokio::test]
async fn without_its_key_column_a_table_emits_events_without_a_key() {
    let shell = Shell::on_postgres().await.with_captured_tickets().await;
    shell
        .app("alter table tickets drop id; insert into tickets values ('a'), ('b'); update tickets set status = 's'")
        .await;
    let events = shell.take("type || coalesce(key, '') || (data::json -> 'missing')").await;
    assert_eq!(events, ["created", "created", "updated", "updated"].map(|verb| format!(r#"tickets.{verb}["id"]"#)));
}

#[tokio::test]
async fn printed_sql_follows_the_columns_of_the_table_that_it_runs_on() {
    let shell = Shell::on_postgres().await.with_tables(TICKETS).await;
    let script = shell.run("capture add tickets --columns status --print").await.ok().stdout;
    shell.app("drop table tickets; create table tickets (id int primary key, status text, password text)").await;
    shell
        .app(&format!(
            "{script} alter table tickets rename status to state; alter table tickets rename password to status"
        ))
        .await;
    shell.app("insert into tickets values (1, 's', 'secret')").await;
    assert_eq!(shell.take("data").await, [r#"{"before":null,"after":{"status":"s"}}"#]);
}

#[tokio::test]
async fn in_a_restored_copy_no_other_column_is_taken_for_a_lost_one() {
    let shell = Shell::on_postgres().await.with_tables(&format!("{TICKETS}; alter table tickets drop title")).await;
    shell.run("capture add tickets --columns status").await.ok();
    let (copy, programs) = (Shell::on_postgres().await, testkit::setting("OUTPOUR_TEST_POSTGRES_BIN"));
    let restore = format!("pg_dump -Ox \"$OUTPOUR_DATABASE\" | psql -X -v ON_ERROR_STOP=1 '{}'", copy.pg().url());
    shell.script(&format!("PATH={programs}:$PATH; {restore}")).await.ok();
    copy.app("insert into tickets values (1, 's', 'secret')").await;
    assert_eq!(copy.run("capture list --json").await.ok().json()[0]["drift"], serde_json::json!([]));
    copy.app("alter table tickets rename status to state; alter table tickets rename password to status").await;
    copy.app("insert into tickets values (2, 's', 'secret')").await;
    assert_eq!(
        copy.take("data").await,
        [
            r#"{"before":null,"after":{"status":"s"}}"#,
            r#"{"before":null,"after":{"status":null},"missing":["status"]}"#
        ]
    );
    assert!(copy.run("capture list").await.ok().stdout.contains("events show neither"));
}

#[tokio::test]
async fn a_dropped_columns_name_does_not_bring_another_into_events() {
    for flags in ["", "--set-based"] {
        let shell = Shell::on_postgres().await.with_tables(TICKETS).await;
        shell.run(&format!("capture add tickets --columns title,status {flags}")).await.ok();
        let session = shell.pg().connect().await;
        session.batch_execute("insert into tickets (id) values (1)").await.unwrap();
        shell.app("alter table tickets drop title; alter table tickets rename password to title").await;
        session.batch_execute("insert into tickets values (2, 's', 'secret')").await.unwrap();
        assert_eq!(
            shell.take("data").await[1],
            r#"{"before":null,"after":{"title":null,"status":"s"},"missing":["title"]}"#
        );
        shell.fix_drift("capture list", "another column has taken the name").await;
    }
}

#[tokio::test]
async fn a_disabled_trigger_is_reported() {
    let shell = Shell::on_postgres().await.with_captured_tickets().await;
    shell.app("alter table tickets disable trigger user; insert into tickets (id) values (1)").await;
    shell.run("capture list").await.exits(0, "TRUNCATE isn't one row's change");
    shell.fix_drift("capture list", "is disabled").await;
    assert_eq!(shell.take_verbs().await, "created 1");
}

#[tokio::test]
async fn findings_tell_of_truncate_and_of_lost_events() {
    let shell = Shell::on_postgres().await.with_captured_tickets().await;
    let database = outpour::Database::new(&shell.pg().url()).unwrap();
    let finding = async || database.captures().await.unwrap()[0].findings().remove(0);
    assert!(finding().await.message.starts_with("matches its table; TRUNCATE isn't one row's change"));
    shell.app("alter table tickets disable trigger user").await;
    let Finding { level, fix, .. } = finding().await;
    let command = "run `outpour capture add public.tickets --columns title,status --backfill`";
    assert_eq!((level, fix.as_deref()), (Level::Problem, Some(command)));
}
