//! `outpour capture` and `outpour adopt`. This file has what is the same on every database.

mod adopt;
mod mysql;
mod postgres;
mod postgres_drift;
mod postgres_order;
mod sqlite;

use mysql_async::prelude::Queryable;
use serde_json::{Value, json};
use testkit::{Receiver, eventually};

use crate::{api::Api, on_each_database, shell::Shell};

const TICKETS: &str = "create table tickets (id integer primary key, title text, status text, password text)";

/// Has MySQL read standard SQL.
const STANDARD: &str = "set sql_mode = concat(@@sql_mode, ',ANSI_QUOTES,PIPES_AS_CONCAT,NO_BACKSLASH_ESCAPES');";

impl Shell {
    /// On PostgreSQL as the database's owner, who is no superuser.
    async fn app(&self, script: &str) {
        if let Some(mysql) = &self.mysql {
            return mysql.execute(&format!("{STANDARD}{script}")).await;
        }
        let role = self.postgres.as_ref().map(|postgres| format!("set role {};", postgres.name));
        self.sql(&(role.unwrap_or_default() + script)).await.unwrap();
    }

    /// Runs what `--print` gives. On MySQL that is for the command-line client.
    async fn run_printed(&self, command: &str) {
        self.run_as_printed(&self.run(&format!("{command} --print")).await.ok().stdout).await;
    }

    async fn run_as_printed(&self, script: &str) {
        let Some(mysql) = &self.mysql else { return self.app(script).await };
        self.write("printed.sql", script);
        let client = format!("mariadb --no-defaults -h 127.0.0.1 -P {} -u admin {}", mysql.port, mysql.name);
        self.script(&format!("{client} < printed.sql")).await.ok();
    }

    async fn with_tables(self, script: &str) -> Self {
        let shell = self.migrated().await;
        if let Some(mysql) = &shell.mysql {
            // The server has a binary log, beside which only SUPER may create triggers.
            mysql.execute(&format!("grant super on *.* to {}", mysql.name)).await;
        }
        shell.app(script).await;
        shell
    }

    async fn with_captured_tickets(self) -> Self {
        let shell = self.with_tables(TICKETS).await;
        shell.run("capture add tickets --columns title,status").await.ok();
        shell
    }

    /// Returns how many rows it emitted, while a writer for each script kept running that.
    async fn backfill_beside(&self, arguments: &str, scripts: &[String]) -> usize {
        let done = std::cell::Cell::new(false);
        let writers = futures_util::future::join_all(scripts.iter().map(async |script| {
            while !done.get() {
                self.app(script).await;
                tokio::time::sleep(std::time::Duration::from_millis(2)).await;
            }
        }));
        let backfill = async {
            let added = self.run(&format!("capture add {arguments} --backfill --json")).await;
            done.set(true);
            added
        };
        let (added, _) = tokio::join!(backfill, writers);
        added.ok().json()["backfilled"].as_u64().unwrap() as usize
    }

    async fn texts(&self, query: &str) -> Vec<String> {
        if let Some(postgres) = &self.postgres {
            return postgres.connect().await.query(query, &[]).await.unwrap().iter().map(|row| row.get(0)).collect();
        }
        if let Some(mysql) = &self.mysql {
            let mut connection = mysql.connect().await;
            connection.query_drop(STANDARD).await.unwrap();
            return connection
                .query(query.replace("outpour.", "outpour_").replace("by seq", "by arrival"))
                .await
                .unwrap();
        }
        let connection = self.sqlite();
        let mut query = connection.prepare(&query.replace("outpour.", "outpour_")).unwrap();
        query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    /// An expression's value for each event since the last call.
    async fn take(&self, expression: &str) -> Vec<String> {
        let events = self.texts(&format!("select {expression} from outpour.events order by seq")).await;
        let log = if self.mysql.is_some() { "outpour_events" } else { "outpour.events" };
        self.sql(&format!("delete from {log}")).await.unwrap();
        events
    }

    async fn take_events(&self) -> Vec<String> {
        self.take(r#"type || ' ' || coalesce("key", '-') || ' ' || coalesce(data, '-')"#).await
    }

    async fn take_data(&self) -> Vec<Value> {
        self.take("data").await.iter().map(|data| data.parse().unwrap()).collect()
    }

    /// Such as `created 1, deleted 1`.
    async fn take_verbs(&self) -> String {
        self.take(r#"substr(type, length(type) - 6) || ' ' || "key""#).await.join(", ")
    }

    /// Checks that the first capture or adoption has this problem, and that the command it names cures all.
    async fn fix_drift(&self, list: &str, problem: &str) {
        let drift = self.run(&format!("{list} --json")).await.ok().json()[0]["drift"].clone();
        let says_so = |it: &&Value| it["problem"].as_str().unwrap().contains(problem);
        let found = drift.as_array().unwrap().iter().find(says_so).unwrap_or_else(|| panic!("{problem}: {drift}"));
        self.run(found["fix"].as_str().unwrap().strip_prefix("outpour ").unwrap()).await.ok();
        let after = self.run(&format!("{list} --json")).await.ok().json();
        assert!(after.as_array().unwrap().iter().all(|it| it["drift"] == json!([])), "{after}");
    }
}

async fn changes_of_the_named_columns_are_emitted(shell: Shell) {
    let shell = shell.with_captured_tickets().await;
    shell.app("begin; insert into tickets (id) values (9); rollback").await;
    shell
        .app(
            "insert into tickets values (1, 'a', null, 'secret'); update tickets set status = 'open';
             update tickets set password = 'other', title = 'a'; update tickets set title = 'b' where id = 2;
             update tickets set id = 2; delete from tickets",
        )
        .await;
    assert_eq!(
        shell.take_events().await,
        [
            r#"tickets.created 1 {"before":null,"after":{"title":"a","status":null}}"#,
            r#"tickets.updated 1 {"before":{"title":"a","status":null},"after":{"title":"a","status":"open"}}"#,
            r#"tickets.deleted 1 {"before":{"title":"a","status":"open"},"after":null}"#,
            r#"tickets.created 2 {"before":null,"after":{"title":"a","status":"open"}}"#,
            r#"tickets.deleted 2 {"before":{"title":"a","status":"open"},"after":null}"#,
        ]
    );
}

async fn bulk_statements_and_upserts_keep_each_keys_order(shell: Shell) {
    let shell = shell.with_captured_tickets().await;
    shell
        .app("insert into tickets (id, title) values (1, 'a'), (2, 'b'), (3, 'c'); update tickets set title = 'b'")
        .await;
    assert_eq!(shell.take_verbs().await, "created 1, created 2, created 3, updated 1, updated 3");
    shell.app("update tickets set id = id - 1").await;
    assert_eq!(shell.take_verbs().await, "deleted 1, created 0, deleted 2, created 1, deleted 3, created 2");
    let on_conflict = if shell.mysql.is_some() { "duplicate key update" } else { "conflict (id) do update set" };
    shell.app(&format!("insert into tickets (id) values (2), (3) on {on_conflict} title = 'z'")).await;
    assert_eq!(shell.take_verbs().await, "updated 2, created 3");
}

async fn a_capture_is_replaced_listed_and_removed(shell: Shell) {
    let shell = shell.with_captured_tickets().await;
    shell.run("capture add tickets --all-columns --key status --type support.ticket").await.ok();
    shell.app("alter table tickets add token text; insert into tickets values (1, 'a', 's', 'p', 'secret')").await;
    let event = r#"support.ticket.created s {"before":null,"after":{"id":1,"title":"a","status":"s","password":"p"}}"#;
    assert_eq!(shell.take_events().await, [event]);
    let listed = shell.run("capture list").await.exits(0, "emits nothing").stdout;
    assert!(listed.contains("support.ticket.*  status  ok") && listed.lines().count() == 2, "{listed}");

    shell.run("capture remove tickets").await.ok();
    shell.app("delete from tickets").await;
    assert_eq!(shell.take_verbs().await, "");
    assert_eq!(shell.run("capture list --json").await.ok().json(), json!([]));
    shell.run("capture remove tickets").await.exits(2, "has no capture");
}

async fn the_printed_sql_installs_a_capture(shell: Shell) {
    let shell = shell.with_tables(TICKETS).await;
    shell.run("capture add tickets --columns id --print").await.ok();
    assert_eq!(shell.run("capture list --json").await.ok().json(), json!([]));
    for _ in 0..2 {
        shell.run_printed("capture add tickets --columns id").await;
    }
    shell.app("insert into tickets (id) values (1)").await;
    assert_eq!(shell.take_verbs().await, "created 1");
    assert_eq!(shell.run("capture list --json").await.ok().json()[0]["drift"], json!([]));
}

async fn the_printed_sql_removes_a_capture_even_one_that_was_added_since(shell: Shell) {
    let shell = shell.with_tables(TICKETS).await;
    shell.run("capture remove nowhere --print").await.exits(2, "there is no table \"nowhere\"");
    let down = shell.run("capture remove tickets --print").await.ok().stdout;
    shell.run("capture add tickets --columns id").await.ok();
    assert_eq!(shell.run("capture remove tickets --print").await.ok().stdout, down);
    shell.app("insert into tickets (id) values (1)").await;
    for _ in 0..2 {
        shell.run_as_printed(&down).await;
    }
    shell.app("update tickets set id = 2; delete from tickets; insert into tickets (id) values (3)").await;
    assert_eq!(shell.take_verbs().await, "created 1");
    assert_eq!(shell.run("capture list --json").await.ok().json(), json!([]));
}

async fn odd_names_stay_names_and_composite_keys_stay_apart(shell: Shell) {
    let table = r#""o'd ""t"" $sql$; --{log}""#;
    let columns = r#""a,b" varchar(9), "r" varchar(9), "verb" text, "x\'""@:name {key} %s
$sql$ $sql_" text, primary key ("r", "a,b")"#;
    let shell = shell.with_tables(&format!("create table {table} ({columns})")).await;
    shell.app(&format!("insert into {table} values ('b', 'a\",\"', 'v', 'x'), ('\",\"b', 'a', 'v', 'x')")).await;
    shell.write("name", r#"o'd "t" $sql$; --{log}"#);
    shell.run(r#"capture add "$(cat name)" --all-columns --backfill"#).await.ok();
    let mut keys = shell.take(r#""key""#).await;
    keys.sort();
    assert_eq!(keys, [r#"["a","\",\"b"]"#, r#"["a\",\"","b"]"#]);

    let image = |verb| json!({"a,b": "b", "r": "a\",\"", "verb": verb, "x\\'\"@:name {key} %s\n$sql$ $sql_": "x"});
    shell.app(&format!("update {table} set verb = 'w'; alter table {table} rename column verb to \"it's\"")).await;
    shell.app(&format!("update {table} set \"it's\" = 'y'")).await;
    let data = shell.take_data().await;
    assert!(data.contains(&json!({"before": image("v"), "after": image("w")})), "{data:?}");
    if shell.mysql.is_some() {
        assert_eq!(data[2]["missing"], json!(["verb"]));
        return shell.fix_drift("capture list", "\"verb\" is gone").await;
    }
    assert_eq!(data[2], json!({"before": image("w"), "after": image("y")}));
    shell.fix_drift("capture list", "was renamed to \"it's\"").await;
}

async fn a_wide_table_is_captured(shell: Shell) {
    let columns: String = (0..600).map(|nth| format!(", c{nth} integer")).collect();
    let shell = shell.with_tables(&format!("create table wide (id integer primary key{columns})")).await;
    shell.run("capture add wide --all-columns").await.ok();
    shell.app("insert into wide (id) values (1), (2); update wide set c599 = 1").await;
    assert_eq!(shell.take_verbs().await, "created 1, created 2, updated 1, updated 2");
}

async fn what_is_too_large_for_an_event_does_not_fail_the_write(shell: Shell) {
    let text = if shell.mysql.is_some() { "longtext" } else { "text" };
    let shell = shell.with_tables(&format!("create table files (name varchar(700) primary key, body {text})")).await;
    shell.run("capture add files --columns body").await.ok();
    let (name, body) = ("é".repeat(600), "x".repeat(9 << 20));
    shell.app(&format!("insert into files values ('{name}1', '{body}'), ('{name}2', '')")).await;
    shell.app("update files set body = body || 'y' where body <> ''").await;
    let events = shell.take(r#""key" || ' ' || substr(data, 1, 18)"#).await;
    let events: Vec<_> = events.iter().map(|event| event.split_once(' ').unwrap()).collect();
    assert_eq!(events[2], (events[0].0, r#"{"too_large":true}"#));
    assert!(events[0].0 != events[1].0 && events[0].1.starts_with(r#"{"before":null"#));
}

async fn renames_lose_no_event(shell: Shell) {
    let shell = shell.with_captured_tickets().await;
    shell.app("alter table tickets rename column title to subject; alter table tickets rename to issues").await;
    shell.app("insert into issues values (1, 'a', 's', 'secret')").await;
    // MySQL can't follow a column.
    let (title, ending, image) = match shell.mysql {
        Some(_) => ("null", r#","missing":["title"]"#, r#"{"status":"s"}"#),
        None => (r#""a""#, "", r#"{"subject":"a","status":"s"}"#),
    };
    let created = format!(r#"tickets.created 1 {{"before":null,"after":{{"title":{title},"status":"s"}}{ending}}}"#);
    assert_eq!(shell.take_events().await, [created]);
    shell.fix_drift("capture list", "the table was renamed").await;
    shell.app("delete from issues").await;
    assert_eq!(shell.take_events().await, [format!(r#"tickets.deleted 1 {{"before":{image},"after":null}}"#)]);
}

async fn a_column_that_takes_a_captured_ones_name_is_not_shown(shell: Shell) {
    let shell = shell.with_tables(TICKETS).await;
    let rename = |from, to| format!("alter table tickets rename column {from} to {to};");
    for (changes, insert) in [
        (rename("title", "subject") + "alter table tickets add title text", "(2, 'b', 's', 'p', 'secret')"),
        (rename("title", "x") + &rename("password", "title") + &rename("x", "password"), "(2, 'b', 's', 'secret')"),
    ] {
        shell.app(&format!("drop table tickets; {TICKETS}")).await;
        shell.run("capture add tickets --columns title,status").await.ok();
        // In one session, which has planned the trigger before the change.
        shell
            .app(
                &format!("insert into tickets (id) values (1); {changes}; insert into tickets values {insert}")
                    .replace(";;", ";"),
            )
            .await;
        let expected = match shell.mysql {
            Some(_) => json!({"before": null, "after": {"title": null, "status": "s"}, "missing": ["title"]}),
            None => json!({"before": null, "after": {"title": "b", "status": "s"}}),
        };
        assert_eq!(shell.take_data().await[1], expected, "{changes}");
        shell.fix_drift("capture list", "another column has taken the name \"title\"").await;
        shell.app("delete from tickets").await;
        assert!(!shell.take("data").await.concat().contains("secret"));
    }
}

async fn a_running_relay_tells_of_a_table_that_was_swapped_in(shell: Shell) {
    let (shell, receiver) = (shell.with_captured_tickets().await, Receiver::accepting().await);
    let (api, relay) = Api::start(&shell, "", &receiver.url).await;
    let scrapes = async |line| api.get("/metrics").await.text.contains(line);
    eventually("it has looked", async || scrapes("\noutpour_capture_problems 0\n").await).await;
    shell.app(&format!("alter table tickets rename to archive; {TICKETS}; insert into tickets (id) values (1)")).await;
    relay.logs("another table has taken the name").await;
    eventually("it is counted", async || scrapes("\noutpour_capture_problems 1\n").await).await;
    let status = shell.run("status --json").await.exits(0, "a capture is broken").json();
    shell.run(status["broken_captures"][0]["fix"].as_str().unwrap().strip_prefix("outpour ").unwrap()).await.ok();
    eventually("the row is made up for", async || !receiver.requests().is_empty()).await;
    assert_eq!(shell.run("status --json").await.ok().json()["broken_captures"], Value::Null);
}

async fn a_table_that_was_rebuilt_or_dropped_is_reported(shell: Shell) {
    let shell = shell.with_captured_tickets().await;
    shell.app(&format!("drop table tickets; {TICKETS}; insert into tickets (id) values (1)")).await;
    shell.fix_drift("capture list", "its triggers are gone").await;
    assert_eq!(shell.take_verbs().await, "created 1");
    shell.app("drop table tickets").await;
    shell.fix_drift("capture list", "the table is gone").await;
}

async fn bad_input_says_what_to_do_and_changes_nothing(shell: Shell) {
    let shell = shell.with_captured_tickets().await;
    shell.app("create table keyless (a text); create view open_tickets as select * from tickets").await;
    let log = if shell.postgres.is_some() { "outpour.events" } else { "outpour_events" };
    let before = shell.run("capture list --json").await.ok().stdout;
    for (arguments, message) in [
        ("nowhere --all-columns", "there is no table \"nowhere\""),
        ("tickets", "--columns"),
        ("tickets --columns id,titel", "no column \"titel\"; with --columns, choose from \"id\", \"title\""),
        ("tickets --all-columns --key nope", "with --key"),
        ("tickets --all-columns --type ''", "needs another --type"),
        ("keyless --all-columns", "has no primary key; add one, or"),
        ("open_tickets --all-columns --key id", "is a view"),
        (&format!("{log} --all-columns"), "can't capture itself"),
    ] {
        shell.run(&format!("capture add {arguments}")).await.exits(2, message);
    }
    assert_eq!(shell.run("capture list --json").await.ok().stdout, before);
}

async fn a_backfill_never_overtakes_a_concurrent_change(shell: Shell) {
    const ROWS: usize = 1500;
    let rows: Vec<_> = (0..ROWS).map(|id| format!("({id}, 0)")).collect();
    let table = "create table counters (id integer primary key, n integer); insert into counters values";
    let shell = shell.with_tables(&format!("{table} {}", rows.join(","))).await;
    let scripts = [0, 1, 2].map(|remainder| {
        let update = format!("update counters set n = n + 1 where id % 50 = {remainder}");
        // On a server it stays open for a moment, in which a batch could read the rows as they were.
        match (&shell.postgres, &shell.mysql) {
            (Some(_), _) => update + "; select pg_sleep(0.01)",
            // Few rows, since a batch there gives way at once to each that is held.
            (_, Some(_)) => {
                format!("begin; {update} and id in ({remainder}, 500 + {remainder}); do sleep(0.01); commit")
            }
            _ => update,
        }
    });
    assert_eq!(shell.backfill_beside("counters --columns n", &scripts).await, ROWS);

    let mut latest = vec![None; ROWS];
    for event in shell.take(r#""key" || ' ' || data"#).await {
        let (key, data) = event.split_once(' ').unwrap();
        let (seen, n) =
            (&mut latest[key.parse::<usize>().unwrap()], data.parse::<Value>().unwrap()["after"]["n"].as_i64());
        assert!(n >= *seen, "{event} came after {seen:?}");
        *seen = n;
    }
    assert_eq!(latest.into_iter().sum::<Option<i64>>(), Some(shell.number("select sum(n) from counters").await));
}

async fn a_backfill_finds_rows_whose_uncaptured_primary_key_changes(shell: Shell) {
    let rows: Vec<_> = (1..=1000).map(|id| format!("({id}, {id})")).collect();
    let table = "create table parts (id integer primary key, code integer not null unique); insert into parts values";
    let shell = shell.with_tables(&format!("{table} {}", rows.join(","))).await;
    let scripts = ["update parts set id = -id where code > 900".into()];
    assert_eq!(shell.backfill_beside("parts --columns code --key code", &scripts).await, 1000);
    assert_eq!(shell.take(r#""key""#).await, Vec::from_iter((1..=1000).map(|code| code.to_string())));
}

on_each_database! {
    a_backfill_finds_rows_whose_uncaptured_primary_key_changes
    changes_of_the_named_columns_are_emitted
    bulk_statements_and_upserts_keep_each_keys_order
    a_capture_is_replaced_listed_and_removed
    the_printed_sql_installs_a_capture
    the_printed_sql_removes_a_capture_even_one_that_was_added_since
    odd_names_stay_names_and_composite_keys_stay_apart
    a_wide_table_is_captured
    what_is_too_large_for_an_event_does_not_fail_the_write
    renames_lose_no_event
    a_column_that_takes_a_captured_ones_name_is_not_shown
    a_running_relay_tells_of_a_table_that_was_swapped_in
    a_table_that_was_rebuilt_or_dropped_is_reported
    bad_input_says_what_to_do_and_changes_nothing
    a_backfill_never_overtakes_a_concurrent_change
}
