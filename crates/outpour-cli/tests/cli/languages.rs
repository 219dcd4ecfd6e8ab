//! The programs in `examples/languages`, whose drivers `scripts/languages install` provides.

use serde_json::json;
use testkit::Postgres;

use crate::shell::{ROOT, Shell};

/// Each program commits ticket 101 and rolls back ticket 102, with an event for now and one for tomorrow.
async fn check(shell: Shell, program: &str, database: &str, origin: &str) {
    let shell = shell.migrated().await;
    shell.script(&format!("'{ROOT}/scripts/languages' run {program} '{database}'")).await.ok();
    let delivered = async || {
        let mut events = shell.run("run --until-idle --to stdout").await.ok().json_lines();
        assert!(events.len() == 1 && events[0]["data"] == json!({"ticketId": 101}), "{events:?}");
        events.remove(0)
    };
    let created = delivered().await;
    assert_eq!([&created["type"], &created["key"], &created["headers"]["origin"]], ["ticket.created", "101", origin]);

    let micros = "select min(due - recorded_at) from outpour.scheduled";
    assert!((22..26).contains(&(shell.number(micros).await / 3_600_000_000)));
    shell.sql("update outpour.scheduled set due = 1").await.unwrap();
    let overdue = delivered().await;
    assert_eq!(overdue["type"], "ticket.overdue");
    overdue["key"].as_str().unwrap().parse::<uuid::Uuid>().unwrap();
}

async fn check_on_postgres(program: &str, scheme: &str, origin: &str) {
    let shell = Shell::on_postgres().await;
    let Postgres { port, name } = shell.pg();
    let url = format!("{scheme}://127.0.0.1:{port}/{name}?user=postgres&sslmode=disable");
    check(shell, program, &url, origin).await;
}

#[tokio::test]
async fn python_with_psycopg() {
    check_on_postgres("python/emit_psycopg.py", "postgres", "psycopg").await;
}

#[tokio::test]
async fn python_with_sqlite3() {
    check(Shell::new(), "python/emit_sqlite3.py", "outpour.db", "sqlite3").await;
}

#[tokio::test]
async fn node_with_pg() {
    check_on_postgres("node/emit.js", "postgres", "pg").await;
}

#[tokio::test]
async fn java_with_jdbc() {
    check_on_postgres("java/Emit.java", "jdbc:postgresql", "jdbc").await;
}
