//! Databases as released versions left them, which every later one must open whole. See `tests/fixtures/README.md`.

use std::collections::BTreeMap;

use outpour::Event;
use testkit::{Receiver, Request};

use crate::{on_each_database, shell::Shell};

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");

/// Loads the dump as an operator would, and returns its text.
async fn restore(shell: &Shell) -> String {
    let (dump, client) = match (&shell.postgres, &shell.mysql) {
        (Some(_), _) => ("postgres", "psql -X -v ON_ERROR_STOP=1 \"$OUTPOUR_DATABASE\"".into()),
        (_, Some(mysql)) => (
            if mysql.scalar::<String>("select version()").await.contains("MariaDB") { "mariadb" } else { "mysql" },
            format!("mariadb --no-defaults -h 127.0.0.1 -P {} -u admin {}", mysql.port, mysql.name),
        ),
        _ => ("sqlite", "sqlite3 -bail outpour.db".into()),
    };
    let (dump, programs) = (format!("{FORMAT_1}/{dump}.sql"), testkit::setting("OUTPOUR_TEST_POSTGRES_BIN"));
    shell.script(&format!("PATH={programs}:$PATH {client} < '{dump}'")).await.ok();
    std::fs::read_to_string(dump).unwrap()
}

/// Each type that the fixture has stands for one event.
async fn states_at(shell: &Shell, destination: &str) -> BTreeMap<String, String> {
    let traced = shell.run(&format!("trace --limit 100 --json --destination {destination}")).await.ok().json();
    let state = |event: &serde_json::Value| event["destinations"][0]["state"].as_str().unwrap_or("scheduled").into();
    traced.as_array().unwrap().iter().map(|event| (event["type"].as_str().unwrap().into(), state(event))).collect()
}

fn types_by_key(requests: &[Request], target: &str) -> Vec<String> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for request in requests.iter().filter(|request| request.target.ends_with(target)) {
        keys.entry((request.header("ce-tenant"), request.header("ce-subject"))).or_default().push(request);
    }
    let in_order = |requests: Vec<&Request>| {
        assert!(requests.is_sorted_by_key(|request| request.header("ce-sequence")), "{requests:?}");
        requests.iter().map(|request| request.header("ce-type")).collect::<Vec<_>>().join(" ")
    };
    keys.into_values().map(in_order).collect()
}

fn assert_carries(request: &Request, event: &Event) {
    let decoded = |name| {
        let text = percent_encoding::percent_decode_str(request.header(name)).decode_utf8().unwrap();
        (!text.is_empty()).then(|| text.into_owned())
    };
    assert_eq!(request.body, event.data.clone().unwrap_or_default(), "{event:?}");
    assert_eq!([decoded("ce-subject"), decoded("ce-tenant")], [event.key.clone(), event.tenant.clone()]);
    assert!(event.data.is_none() || request.header("content-type") == event.media_type(), "{request:?}");
    assert!(event.headers.iter().all(|(name, value)| request.header(name) == value), "{request:?}");
    assert!(event.idempotency_key.is_some() || request.header("ce-id") == event.id.to_string(), "{request:?}");
    let time = if event.event_type == "dead" { "1999-12-31T23:59:59.999999Z" } else { "2020-01-02T" };
    assert!(request.header("ce-time").starts_with(time), "{request:?}");
}

async fn format_1_opens_whole_and_is_delivered_byte_for_byte(shell: Shell) {
    let (dump, receiver) = (restore(&shell).await, Receiver::accepting().await);
    let config = format!(
        "[destinations.main]\nurl = '{0}/main'\non_dead = 'hold'\n\
         [destinations.log]\nurl = '{0}/audit'\ntypes = ['delivered*', 'pending.*']\nshards = 2",
        receiver.url
    );
    shell.write("outpour.toml", config);
    shell.run("migrate").await.ok();

    let states = states_at(&shell, "main").await;
    for state in ["delivered", "dead", "held", "purged", "retrying", "waiting"] {
        assert_eq!(states[state], state);
    }
    assert_eq!([&states["pending.json"], &states["scheduled.far"]], ["pending", "scheduled"]);
    assert_eq!(shell.run("dead list --json").await.ok().json()[0]["reason"], "HTTP 422 Unprocessable Entity");
    assert_eq!(shell.status().await["state"], "paused", "audit, which was called log");
    let remembered = shell.run("inbox reset billing --since 2020-01-01T00:00:00Z --dry-run --json").await.ok().json();
    assert_eq!(remembered["forgotten"], 1);
    assert_eq!(shell.number("select count(*) from outpour.inbox_latest where sequence = '5'").await, 1);

    // The keys are still taken, so these record nothing. The triggers still fire.
    shell.script(&format!("grep idempotency_key '{FORMAT_1}/events.jsonl' | $OUTPOUR publish")).await.ok();
    let changes = "update tickets set title = 'Flood'; insert into outbox values ('x', 'order', '7', 'again', '8')";
    shell.sql(changes).await.unwrap();
    for command in ["resume audit", "dead replay --all --yes", "run --until-idle"] {
        shell.run(command).await.ok();
    }

    let requests = receiver.requests();
    assert_eq!(
        types_by_key(&requests, "main"),
        [
            "pending.bare",
            "retrying waiting pending.behind",
            "tickets.created tickets.updated",
            "adopted again",
            "pending.json",
            "replayed",
            "pending.once",
            "scheduled.due",
            "dead held"
        ]
    );
    assert_eq!(types_by_key(&requests, "audit"), ["pending.bare", "pending.behind", "pending.json", "pending.once"]);
    assert!(requests.iter().all(|request| dump.contains(&format!("'{}'", request.header("ce-source")))));
    let of_type = |name: String| requests.iter().filter(move |request| request.header("ce-type") == name);
    for line in std::fs::read_to_string(format!("{FORMAT_1}/events.jsonl")).unwrap().lines() {
        let event = Event::from_json(line).unwrap();
        of_type(event.event_type.clone()).for_each(|request| assert_carries(request, &event));
    }
    let body = |name: &str| of_type(name.into()).next().unwrap().text();
    assert_eq!(body("adopted"), r#"{"order":  7}"#);
    assert!(dump.replace('\\', "").contains(body("tickets.created")) && body("tickets.created").contains("Leak"));
    assert!(body("tickets.updated").contains("Flood") && !body("tickets.updated").contains("secret"));

    shell.run("cancel 00000000-0000-7000-8000-000000000014").await.exits(0, "it will never be sent");
}

on_each_database! {
    format_1_opens_whole_and_is_delivered_byte_for_byte
}
