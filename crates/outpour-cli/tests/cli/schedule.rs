//! `deliver_at` and `idempotency_key` through SQL, `publish` and the API.

use testkit::Receiver;

use crate::{
    api::{Api, EVENT},
    on_each_database,
    shell::Shell,
};

const ID: &str = "0190a1b2-0000-4000-8000-00000000abcd";
const SCHEDULED: &str = "select count(*) from outpour.scheduled";

async fn data_until_idle(shell: &Shell) -> Vec<i64> {
    let events = shell.run("run --until-idle --to stdout").await.ok().json_lines();
    events.iter().map(|event| event["data"].as_i64().unwrap()).collect()
}

async fn an_insert_can_be_scheduled_repeated_and_cancelled(shell: Shell) {
    let shell = shell.migrated().await;
    for (data, time, key) in
        [(1, "'2999-05-01 14:00:00.25+02:00'", "a"), (9, "null", "a"), (0, "'2001-01-01'", "b"), (9, "null", "b")]
    {
        let insert = match shell.mysql {
            Some(_) => crate::mysql::keyed_insert(data, time, key),
            None => format!(
                "insert into outpour.events (type, key, data, deliver_at, idempotency_key)
                 values ('t', 'k', '{data}', {time}, '{key}')"
            ),
        };
        shell.sql(&insert).await.unwrap();
    }
    let table = if shell.mysql.is_some() { "scheduled" } else { "events" };
    shell
        .sql(&format!("insert into outpour.{table} (type, id, deliver_at) values ('t', '{ID}', '2999-06-01')"))
        .await
        .unwrap();
    let due: jiff::Timestamp = "2999-05-01T12:00:00.25Z".parse().unwrap();
    assert_eq!(shell.number(&format!("{SCHEDULED} where due = {}", due.as_microsecond())).await, 1);
    assert!(shell.run(&format!("trace {ID}")).await.ok().stdout.contains("scheduled for "));
    assert!(shell.run("status").await.ok().stdout.contains("Scheduled for later: "));
    assert_eq!(data_until_idle(&shell).await, [0]);

    shell.run(&format!("cancel {ID}")).await.exits(0, "never be sent");
    shell.run(&format!("cancel {ID}")).await.exits(1, "is scheduled");
    shell.sql("update outpour.scheduled set due = 1").await.unwrap();
    assert_eq!(data_until_idle(&shell).await, [1]);
}

async fn limits_are_checked_when_an_event_is_recorded(shell: Shell) {
    let shell = shell.migrated().await;
    for (columns, values, field) in [
        ("deliver_at, data", "'2999-01-01', '{oops'".into(), "data"),
        ("deliver_at", "'infinity'".into(), "deliver_at"),
        ("idempotency_key", "''".into(), "idempotency_key"),
        ("idempotency_key", format!("'{}'", "é".repeat(128)), "idempotency_key"),
    ] {
        let insert = match (&shell.mysql, field) {
            (None, _) => format!("outpour.events (type, {columns}) values ('t', {values})"),
            (_, "idempotency_key") => format!("outpour.idempotency_keys (id, {columns}) values ('{ID}', {values})"),
            _ => format!("outpour.scheduled (type, {columns}) values ('t', {values})"),
        };
        let refusal = shell.sql(&format!("insert into {insert}")).await.unwrap_err();
        let by = if shell.mysql.is_some() && field == "data" { "schedule" } else { "outpour:" };
        assert!(refusal.contains(&format!("{by} \"{field}\"")), "{refusal}");
    }
    for (members, saying) in [
        (r#""deliver_at": "tomorrow""#.into(), "\"deliver_at\" must be a time"),
        (r#""idempotency_key": """#.into(), "\"idempotency_key\" must not be empty"),
        (format!(r#""idempotency_key": 1, "id": "{ID}""#), "\"id\" can't be given with"),
    ] {
        shell.write("bad.json", format!(r#"{{"type": "t", {members}}}"#));
        shell.run("publish bad.json").await.exits(2, saying);
    }
    assert_eq!(shell.number(SCHEDULED).await + shell.number("select count(*) from outpour.events").await, 0);
}

async fn publish_says_what_is_scheduled_and_can_be_run_twice(shell: Shell) {
    let events = r#"{"type": "t", "data": 1, "idempotency_key": 1}
                    {"type": "t", "data": 2, "idempotency_key": 2, "deliver_at": "2999-01-01T00:00:00Z"}"#;
    shell.write("events.jsonl", events);
    for delivered in [1, 0] {
        let output = shell.run("publish events.jsonl --to stdout").await.exits(0, "1 of them scheduled");
        assert_eq!((output.json_lines().len(), shell.number(SCHEDULED).await), (delivered, 1));
    }
}

async fn the_api_answers_a_repeat_with_the_first_id(shell: Shell) {
    let receiver = Receiver::accepting().await;
    let (api, _relay) = Api::start(&shell, "", &receiver.url).await;
    let post = async |key, body: &str| api.ask("POST /v1/events", &[("idempotency-key", key)], body).await;
    let keyed = r#"{"type": "t", "data": 9, "idempotency_key": "a"}"#;
    let first = post("a", EVENT).await.ids();
    assert_eq!(post("\"a\"", keyed).await.ids(), first);
    assert_eq!(api.publish(format!("[{keyed}, {keyed}]")).await.ids(), [&*first[0], &*first[0]]);
    post("b", keyed).await.refused(400, "differs");
    post("b", &format!("[{EVENT}, {EVENT}]")).await.refused(400, "single event");

    let soon = jiff::Timestamp::now() + std::time::Duration::from_millis(300);
    let scheduled = api.publish(format!(r#"{{"type": "t", "data": 2, "deliver_at": "{soon}"}}"#)).await.ids();
    assert_eq!(receiver.wait_for_accepted(2).await, ["1", "2"]);
    assert!(jiff::Timestamp::now() >= soon);
    assert!(receiver.requests().iter().map(|request| request.header("webhook-id")).eq(first.iter().chain(&scheduled)));
}

/// Tables as `outpour migrate` left them at version 2.
async fn install_version_2(shell: &Shell, first: &str) {
    let script = shell.run("migrate --print").await.ok().stdout;
    shell.sql(&format!("{first} {}", script.split_once("-- Version 3").unwrap().0)).await.unwrap();
    shell.sql("insert into outpour.events (type, key, data) values ('t', 'k', '0')").await.unwrap();
}

#[tokio::test]
async fn version_2_is_upgraded_in_place_on_sqlite() {
    let shell = Shell::new();
    install_version_2(&shell, "").await;
    shell.run("migrate").await.ok();
    assert_eq!((data_until_idle(&shell).await, shell.number("select needs from outpour.meta").await), (vec![0], 1));
}

#[tokio::test]
async fn roles_keep_their_rights_through_the_upgrade_from_version_2() {
    let shell = Shell::on_postgres().await;
    let (pg, owner) = (shell.pg(), &shell.pg().name);
    let [app, relay, stranger] = ["app", "relay", "stranger"].map(|role| format!("{role}_{owner}"));
    for role in [&app, &relay, &stranger] {
        pg.create_role(role).await;
    }
    install_version_2(&shell, &format!("set role {owner};")).await;
    pg.execute(&format!(
        "grant usage on schema outpour to {app}, {relay}, {stranger};
         grant execute on all functions in schema outpour to {app}, {relay};
         grant insert (id, time, type, key, tenant, headers, content_type, data, data_bytes), select (id) on outpour.events to {app};
         grant all on all tables in schema outpour to {relay};
         grant select on outpour.events_seq to {relay}"
    ))
    .await;
    // By the superuser, who is not the owner.
    shell.sql(&shell.run("migrate --print --from 2").await.ok().stdout).await.unwrap();

    let schedule = "outpour.emit('t', '2', key => 'k', deliver_at => '2999-01-01')";
    let calls = format!(
        "select outpour.emit('t', '1', key => 'k', idempotency_key => 1), {schedule}, outpour.cancel({schedule})"
    );
    shell.sql(&format!("set role {app}; {calls}")).await.unwrap();
    for (role, forbidden) in [
        (&stranger, format!("select outpour.cancel('{ID}')")),
        (&app, "select data from outpour.scheduled".into()),
        (&app, "delete from outpour.idempotency_keys".into()),
    ] {
        assert!(
            shell.sql(&format!("set role {role}; {forbidden}")).await.unwrap_err().starts_with("permission denied")
        );
    }
    shell.sql("update outpour.scheduled set due = 1").await.unwrap();
    let run = format!("run --until-idle --to stdout --database {}", pg.url_for(&relay));
    assert_eq!(shell.run(&run).await.ok().json_lines().len(), 3);

    shell.run(&format!("migrate --grant-relay {stranger}")).await.ok();
    shell
        .sql(&format!("set role {stranger}; {calls}; reset role; update outpour.scheduled set due = 1"))
        .await
        .unwrap();
    assert_eq!(shell.run(&run.replace(&relay, &stranger)).await.ok().json_lines().len(), 1);
}

#[tokio::test]
async fn emit_takes_an_idempotency_key_of_any_usual_type_in_any_schema() {
    let shell = Shell::on_postgres().await;
    shell.run("migrate --schema Acme-1").await.ok();
    let client = shell.pg().connect().await;
    let emit = async |arguments: String| -> uuid::Uuid {
        let call = format!("select \"Acme-1\".emit({arguments})");
        client.query_one(&call, &[]).await.unwrap_or_else(|error| panic!("{call}: {error:?}")).get(0)
    };
    let (text, number) =
        (emit(format!("'t', idempotency_key => '{ID}'")).await, emit("'t', idempotency_key => '7'".into()).await);
    for first in ["'t'", "'t'::text, '1'::jsonb", "'t'::varchar, '1'::varchar, key => 1, deliver_at => localtimestamp"]
    {
        for headers in ["", ", headers => '{}'", ", headers => '{}'::varchar"] {
            for cast in ["", "::text", "::varchar", "::uuid"] {
                assert_eq!(emit(format!("{first}{headers}, idempotency_key => '{ID}'{cast}")).await, text);
            }
        }
        assert_eq!(emit(format!("{first}, headers => '{{}}'::jsonb, idempotency_key => '7'")).await, number);
        assert_eq!(emit(format!("{first}, idempotency_key => 7")).await, number);
    }
}

on_each_database! {
    an_insert_can_be_scheduled_repeated_and_cancelled
    limits_are_checked_when_an_event_is_recorded
    publish_says_what_is_scheduled_and_can_be_run_twice
    the_api_answers_a_repeat_with_the_first_id
}
