//! What is particular to MySQL and MariaDB: the staging table, sessions' settings, TLS, rights and faults.

use mysql_async::prelude::Queryable;
use serde_json::{Value, json};
use testkit::{Mysql, MysqlServer, Proxy, Receiver, certificate, eventually};

use crate::shell::{Shell, TICKETS};

/// A script that is written for PostgreSQL.
pub fn script(script: &str) -> String {
    let script = script.replace("from outpour.events", "from outpour_log").replace("outpour.", "outpour_");
    format!(
        "set sql_mode = concat(@@sql_mode, ',NO_BACKSLASH_ESCAPES'); {}",
        script.replace("(type, key", "(type, `key`")
    )
}

/// A query that is written for PostgreSQL, where one table has all events.
pub fn query(query: &str) -> String {
    let all = "(select id from outpour_log union all select id from outpour_events) recorded";
    query.replace("outpour.events", all).replace("outpour.", "outpour_")
}

/// Records with an idempotency key as the manual says. `deliver_at` is SQL.
pub fn keyed_insert(data: i64, deliver_at: &str, key: &str) -> String {
    format!("begin; {}; commit", claim_and_insert(data, deliver_at, key))
}

fn claim_and_insert(data: i64, deliver_at: &str, key: &str) -> String {
    let (table, column, value) =
        if deliver_at == "null" { ("events", "time", "null") } else { ("scheduled", "deliver_at", deliver_at) };
    format!(
        "set @id = uuid();
         /*M!101108 set statement innodb_snapshot_isolation = off for */
         insert into outpour_idempotency_keys (tenant, idempotency_key, id) values ('', '{key}', @id)
           on duplicate key update kept_from = kept_from;
         /*M!101108 set statement innodb_snapshot_isolation = off for */
         insert into outpour_{table} (id, type, data, {column}) select id, 't', '{data}', {value}
           from outpour_idempotency_keys where tenant = '' and idempotency_key = '{key}' and id = convert(@id using ascii)"
    )
}

fn insert(key: &str, number: usize) -> String {
    format!("insert into outpour_events (type, `key`, data) values ('t', '{key}', '{number}')")
}

async fn migrated() -> (Shell, Mysql) {
    let shell = Shell::on_mysql().await.migrated().await;
    let mysql = shell.mysql.as_ref().map(|mysql| mysql.through(mysql.port)).unwrap();
    (shell, mysql)
}

async fn drained(shell: &Shell, field: &str) -> Vec<Value> {
    let events = shell.run("run --until-idle --to stdout").await.ok().json_lines();
    events.into_iter().map(|event| event[field].clone()).collect()
}

#[tokio::test]
async fn an_open_transaction_delays_no_event_but_its_own_and_no_producer_waits() {
    let ((shell, mysql), receiver) = (migrated().await, Receiver::accepting().await);
    let _relay = shell.spawn(&format!("run --to {}", receiver.url));
    let mut open = Vec::new();
    for (n, level) in ["read committed", "repeatable read", "serializable"].into_iter().enumerate() {
        let mut connection = mysql.connect().await;
        let begin = format!("set innodb_lock_wait_timeout = 1; set transaction isolation level {level}; begin");
        connection.query_drop(format!("{begin}; {}", insert(level, 10 + n))).await.unwrap();
        mysql.execute(&insert("prompt", n)).await;
        receiver.wait_for_accepted(n + 1).await;
        open.push(connection);
    }
    open[0].query_drop("rollback").await.unwrap();
    open[2].query_drop(insert("serializable", 13) + "; commit").await.unwrap();
    mysql.execute(&insert("serializable", 14)).await;
    receiver.wait_for_accepted(6).await;
    open[1].query_drop("commit").await.unwrap();
    assert_eq!(receiver.wait_for_accepted(7).await, ["0", "1", "2", "12", "13", "14", "11"]);
    assert_eq!(mysql.scalar::<i64>("select max(seq) from outpour_log").await, 7, "the log is dense");
}

#[tokio::test]
async fn long_runs_of_events_are_moved_around_open_transactions() {
    let ((shell, mysql), mut open) = (migrated().await, Vec::new());
    for run in 0..3 {
        shell.publish((0..100).map(|n| (0, run * 100 + n))).await;
        let mut connection = mysql.connect().await;
        connection.query_drop(format!("begin; {}", insert("late", 300 + run))).await.unwrap();
        open.push(connection);
    }
    assert_eq!(drained(&shell, "data").await, Vec::from_iter(0..300));
    for connection in &mut open {
        connection.query_drop("commit").await.unwrap();
    }
    assert_eq!(drained(&shell, "data").await, [300, 301, 302]);
}

#[tokio::test]
async fn staged_events_are_pending_and_come_before_a_start_at_the_head() {
    let (shell, mysql) = migrated().await;
    assert!(drained(&shell, "data").await.is_empty());
    shell.publish((0..4500).map(|n| (0, n))).await;
    assert_eq!((&shell.status().await["pending"], &shell.status().await["exact"]), (&json!(4500), &json!(true)));
    assert_eq!(mysql.scalar::<i64>("select count(*) from outpour_events").await, 4500, "status moves nothing");
    assert_eq!(shell.run(&format!("publish {TICKETS} --to stdout --name late")).await.ok().json_lines().len(), 7);
    assert_eq!(drained(&shell, "data").await.len(), 4507);
}

#[tokio::test]
async fn an_insert_means_the_same_in_any_session() {
    let (shell, mysql) = migrated().await;
    for (n, mode) in ["", "ANSI,NO_BACKSLASH_ESCAPES", "TRADITIONAL"].into_iter().enumerate() {
        let session = format!("set sql_mode = '{mode}', time_zone = '-09:30'");
        mysql.execute(&format!("{session}; {}", insert("k", n))).await;
        for (column, value, field) in [
            ("`key`", "repeat('k', 70000)", "key"),
            ("tenant", "repeat(' ', 70000)", "tenant"),
            ("time", "'2023-02-29T00:00:00Z'", "time"),
            ("id", "repeat('a', 36)", "id"),
        ] {
            let insert = format!("{session}; insert into outpour_events (type, {column}) values ('t', {value})");
            let refusal = mysql.try_execute(&insert).await.unwrap_err();
            assert!(refusal.contains(&format!("\"{field}\"")) || refusal.contains(&format!("'{field}'")), "{refusal}");
        }
    }
    mysql.execute("insert into outpour_events (type, time) values ('t', null), ('t', utc_timestamp())").await;
    let headers = r#"json_object('a', concat('é"', char(92 using utf8mb4)), 'b', '')"#;
    mysql.execute(&format!("insert into outpour_events (type, headers) values ('t', {headers})")).await;
    let times = drained(&shell, "time").await;
    assert_eq!(times.len(), 6);
    for time in times {
        let time: jiff::Timestamp = time.as_str().unwrap().parse().unwrap();
        assert!(jiff::Timestamp::now().duration_since(time).as_secs().abs() < 600, "{time}");
    }
}

#[tokio::test]
async fn deliver_at_means_the_same_in_any_session() {
    let (_shell, mysql) = migrated().await;
    let due = "2999-05-01T00:00:00Z".parse::<jiff::Timestamp>().unwrap().as_microsecond();
    for mode in ["", "ANSI,NO_BACKSLASH_ESCAPES", "TRADITIONAL"] {
        let insert = |time| {
            format!(
                "set sql_mode = '{mode}', time_zone = '-09:30';
                 insert into outpour_scheduled (type, deliver_at) values ('t', {time})"
            )
        };
        for time in
            ["'2999-05-01'", "'2999-05-01T00:00:00.000000999Z'", "'2999-04-30 20:30-0330'", "'2999-05-01T02:00:00+02'"]
        {
            mysql.execute(&insert(time)).await;
        }
        for time in ["null", "'2999-02-30'", "'tomorrow'"] {
            assert!(mysql.try_execute(&insert(time)).await.unwrap_err().contains("\"deliver_at\""), "{time}");
        }
    }
    assert_eq!(mysql.scalar::<i64>(&format!("select count(*) from outpour_scheduled where due = {due}")).await, 12);
}

#[tokio::test]
async fn a_repeat_in_sql_and_two_by_publish_wait_together_and_none_fails() {
    let ((shell, mysql), mut key) = (migrated().await, 0);
    for level in Mysql::LEVELS {
        for end in ["commit", "rollback"] {
            key += 1;
            let begin = format!("{}; {}", Mysql::begin(level), claim_and_insert(key, "null", &key.to_string()));
            let (mut first, repeat) = (mysql.connect().await, format!("{begin}; commit"));
            first.query_drop(begin).await.unwrap();
            shell.write(
                "repeat.jsonl",
                json!({"type": "t", "data": key, "idempotency_key": key.to_string()}).to_string(),
            );
            let publish = async || drop(shell.run("publish repeat.jsonl").await.ok());
            tokio::join!(mysql.execute(&repeat), publish(), publish(), async {
                let waiting = async || mysql.connect().await.query_first(Mysql::CLAIMING).await.ok().flatten();
                eventually("all wait", async || waiting().await == Some(3_i64)).await;
                first.query_drop(end).await.unwrap();
            });
        }
    }
    assert_eq!(drained(&shell, "data").await, Vec::from_iter(1..=8));
}

#[tokio::test]
async fn keys_expire_around_one_that_a_repeat_has_locked() {
    let (shell, mysql) = migrated().await;
    let old =
        "insert into outpour_idempotency_keys values ('', 'a', uuid(), 1), ('', 'b', uuid(), 2), ('', 'c', uuid(), 3)";
    mysql.execute(old).await;
    let mut repeat = mysql.connect().await;
    repeat.query_drop(format!("begin; {}", claim_and_insert(1, "null", "b"))).await.unwrap();
    let _relay = shell.spawn("run --to stdout");
    let left = "select group_concat(idempotency_key) from outpour_idempotency_keys";
    eventually("the others have gone", async || mysql.scalar::<String>(left).await == "b").await;
}

#[tokio::test]
async fn dead_letters_of_one_instant_are_each_listed_once() {
    let ((shell, mysql), receiver) = (migrated().await, Receiver::answering(|_| 400).await);
    shell.configure(&receiver.url, "");
    shell.publish((0..2100).map(|n| (n, n))).await;
    shell.run("run --until-idle").await;
    mysql.execute("update outpour_parked set failed_at = 1").await;
    let listed: Vec<Value> = serde_json::from_value(shell.run("dead list --all --json").await.ok().json()).unwrap();
    let ids = std::collections::BTreeSet::from_iter(listed.iter().map(|letter| letter["id"].to_string()));
    assert_eq!((listed.len(), ids.len()), (2100, 2100));
}

#[tokio::test]
async fn keys_compare_exactly() {
    let ((shell, mysql), receiver) = (migrated().await, Receiver::answering(|_| 400).await);
    for (n, key) in ["a", "A", "a ", "á"].into_iter().enumerate() {
        mysql.execute(&insert(key, n)).await;
    }
    shell.run(&format!("run --until-idle --to {}", receiver.url)).await.exits(3, "4 events");
    for (key, count) in [("a", 1), ("a ", 1), ("á", 1), (r"\' or 1 -- :key; {given}", 0)] {
        let letters = shell.run(&format!("dead list --json --key \"{key}\"")).await.ok().json();
        assert_eq!(letters.as_array().unwrap().len(), count, "{key}");
    }
}

#[tokio::test]
async fn operators_commands_work_on_parked_events() {
    let ((shell, _), receiver) = (migrated().await, Receiver::answering(|_| 503).await);
    let retrying = async |count| {
        let relay = shell.spawn("run");
        eventually("they are parked", async || shell.status().await["retrying"] == count).await;
        relay.terminate().await.ok();
    };
    shell.configure(&receiver.url, "retry = { first = '1h', max = '1h' }");
    shell.publish((0..6).map(|n| (n % 3, n))).await;
    retrying(3).await;
    shell.configure(&receiver.url, "retry = { first = '1h', max = '1h' }\nshards = 3\ntypes = ['test']");
    shell.publish([(3, 6)]).await;
    retrying(4).await;
    assert_eq!((&shell.status().await["shards"], &shell.status().await["pending"]), (&json!(3), &json!(7)));
    for command in [
        "trace --key 1",
        "retry d --yes",
        "pause d",
        "resume d",
        "rename d e",
        "skip e --key 1 --yes",
        "dead purge --all --yes",
        "replay --destination e --since 1h --yes",
        "forget e --yes",
    ] {
        shell.run(command).await.ok();
    }
    assert_eq!(shell.number("select count(*) from outpour.parked").await, 0);
}

#[tokio::test]
async fn a_migration_that_died_anywhere_can_be_run_again() {
    let printed = Shell::on_mysql().await.run("migrate --print").await.ok().stdout;
    let statements = Vec::from_iter(printed.split_inclusive(";\n"));
    let meta = statements.iter().position(|statement| statement.contains("into outpour_meta")).unwrap();
    for done in [1, 3, meta, statements.len() - 1] {
        let shell = Shell::on_mysql().await;
        shell.mysql.as_ref().unwrap().execute(&statements[..done].concat()).await;
        shell.run("status").await.exits(1, "run `outpour migrate`");
        assert_eq!(shell.run(&format!("publish {TICKETS} --to stdout")).await.ok().json_lines().len(), 7);
    }
}

#[tokio::test]
async fn tls_modes_check_what_they_say() {
    let (shell, mysql) = migrated().await;
    let [ca, other] = ["ca.pem", "other-ca.pem"].map(|name| certificate(name).display().to_string());
    for (host, parameters, code, saying) in [
        ("127.0.0.1", "ssl-mode=DISABLED".into(), 1, "Access denied"),
        ("127.0.0.1", "ssl-mode=REQUIRED".into(), 0, ""),
        ("127.0.0.1", "ssl-mode=VERIFY_CA".into(), 2, "needs ssl-ca"),
        ("127.0.0.1", format!("ssl-ca={ca}"), 0, ""),
        ("127.0.0.1", format!("ssl-ca={other}"), 1, "certificate"),
        ("127.0.0.1", format!("ssl-mode=VERIFY_IDENTITY&ssl-ca={ca}"), 1, "not valid for name"),
        ("localhost", format!("sslMode=verify_identity&ssl-ca={ca}"), 0, ""),
        ("localhost", "ssl-mode=VERIFY_IDENTITY".into(), 1, "certificate"),
        ("localhost", "ssl-ca=missing.pem".into(), 2, "missing.pem"),
        ("localhost", format!("password={}", Mysql::PASSWORD), 2, "its parameters can be"),
    ] {
        let url = mysql.url().replace("127.0.0.1", host).replace("mysql:", "mariadb:");
        shell.run(&format!("status --database '{url}?{parameters}'")).await.exits(code, saying);
    }
    for url in ["mysql://me:x/PASSWORD@127.0.0.1:1/app", "mysql://me:PASSWORD/app", "mysql://me:PASSWORD@127.0.0.1:1"] {
        let url = url.replace("PASSWORD", Mysql::PASSWORD);
        shell.run(&format!("status --database {url}")).await.exits(2, "MySQL URL is not valid");
    }
}

#[tokio::test]
async fn an_application_may_only_emit_and_a_relay_needs_no_ddl() {
    let (shell, mysql) = migrated().await;
    let receiver = Receiver::answering(|request| if request.text() == "2" { 400 } else { 204 }).await;
    let (odd, user) = (format!("A `'{}", mysql.name), format!("u_{}", mysql.name));
    for name in [&odd, &user] {
        mysql.create_user(name).await;
    }
    shell.write("odd", &odd);
    shell.run(&format!("migrate --grant \"$(cat odd)@%\" --grant {user}")).await.ok();
    shell.run("migrate --grant nobody_at_all").await.exits(1, "create the user first");

    let as_user = format!("--database {}", mysql.url_for(&user));
    shell.write("events", r#"{"type": "t", "data": 1} {"type": "t", "data": 2}"#);
    shell.run(&format!("publish events {as_user}")).await.ok();
    let (id, later) = (uuid::Uuid::now_v7(), r#""type": "t", "data": 3, "deliver_at": "2999-01-01T00:00:00Z""#);
    shell.write("later", format!(r#"{{{later}, "id": "{id}"}} {{{later}, "idempotency_key": 1}}"#));
    shell.run(&format!("publish later {as_user}")).await.ok();
    shell.run(&format!("cancel {id} {as_user}")).await.ok();
    mysql.execute("update outpour_scheduled set due = 1").await;
    let run = format!("run --until-idle --to {} {as_user}", receiver.url);
    shell.run(&run).await.exits(1, "--grant-relay USER");
    shell.run(&format!("migrate --grant-relay {user}")).await.ok();
    shell.run(&run).await.exits(3, "1 event could not be delivered");
    shell.run(&format!("dead replay --all --yes {as_user}")).await.ok();
    assert_eq!(receiver.accepted(), ["1", "3"]);
}

#[tokio::test]
async fn a_silent_connection_is_replaced() {
    let ((shell, mysql), receiver) = (migrated().await, Receiver::accepting().await);
    let proxy = Proxy::to(mysql.port).await;
    let _relay = shell.spawn(&format!("run --to {} --database {}", receiver.url, mysql.through(proxy.port).url()));
    for n in 1..=2 {
        mysql.execute(&insert("k", n)).await;
        receiver.wait_for_accepted(n).await;
        proxy.go_silent();
    }
}

#[tokio::test]
async fn a_server_that_is_read_only_or_takes_small_packets_says_so() {
    let (server, shell) = (MysqlServer::new("--max-allowed-packet=16M").await, Shell::new());
    let run = async |command: &str| shell.run(&format!("{command} --database {}", server.database.url())).await;
    let event = |bytes: usize| json!({"type": "t", "data": "x".repeat(bytes - 2)}).to_string();
    shell.write("largest", event(16 << 20));
    shell.write("large", event((16 << 20) - 4096));
    assert!(run("publish largest").await.stderr.contains("max_allowed_packet is 16777216; set that to 64M"));
    assert_eq!(run("publish large --to stdout").await.ok().json_lines().len(), 1);

    server.database.execute(&(insert("k", 1) + "; set global read_only = 1")).await;
    run(&format!("publish {TICKETS}")).await.exits(1, "it is read-only");
    assert_eq!(run("status --json").await.ok().json()["destinations"][0]["pending"], 1);
    server.database.execute("set global read_only = 0, global max_allowed_packet = 1048576").await;
    run("status").await.exits(1, "needs 16M");
}
