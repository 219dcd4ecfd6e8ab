//! `GET /metrics`, and the alert rules.

use testkit::{Proxy, Receiver, eventually};

use crate::{
    api::{Api, EVENT},
    shell::Shell,
};

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/prometheus");

/// Returns the first scrape that has all these lines.
async fn scrape_with(api: &Api, lines: &[&str]) -> String {
    let mut text = String::new();
    eventually(&format!("a scrape has {lines:#?}"), async || {
        text = api.get("/metrics").await.text;
        lines.iter().all(|wanted| text.lines().any(|line| line == *wanted))
    })
    .await;
    text
}

#[tokio::test]
async fn a_scrape_counts_what_happened_and_has_all_that_the_rules_use() {
    let shell = Shell::new();
    let receiver = Receiver::answering(|request| request.header("ce-type").parse::<u16>().unwrap()).await;
    let (api, _relay) = Api::start(&shell, "", &receiver.url).await;
    api.publish(r#"{"type": "204", "key": "k-4711", "tenant": "t-4711"} {"type": "422"} {"type": "503"}"#).await.ids();
    let lines = [
        "outpour_database_up 1",
        "outpour_recorded_total 3",
        r#"outpour_delivered_total{destination="d"} 1"#,
        r#"outpour_latency_seconds_bucket{destination="d",le="3600"} 1"#,
        r#"outpour_dead_total{destination="d"} 1"#,
        r#"outpour_dead_letters{destination="d"} 1"#,
        r#"outpour_backlog{destination="d"} 1"#,
        r#"outpour_retrying{destination="d"} 1"#,
        r#"outpour_state{destination="d",state="running"} 1"#,
        r#"outpour_state{destination="d",state="down"} 0"#,
        r#"outpour_dropped_total{reason="overload"} 0"#,
    ];
    let text = scrape_with(&api, &lines).await;
    assert!(!text.contains("-4711"), "{text}");
    shell.write("scrape", &text);
    shell.script("promtool check metrics < scrape").await.ok();

    let rules = std::fs::read_to_string(format!("{RULES}/alerts.yml")).unwrap();
    for name in rules.split(|c: char| !c.is_ascii_lowercase() && c != '_').filter(|word| word.starts_with("outpour_")) {
        assert!(text.contains(&format!("# TYPE {name} ")), "{name} is not in {text}");
    }
}

#[tokio::test]
async fn the_alert_rules_pass_their_tests() {
    let script = format!("cd '{RULES}' && promtool check rules alerts.yml && promtool test rules alerts.test.yml");
    Shell::new().script(&script).await.ok();
}

#[tokio::test]
async fn a_forgotten_destination_disappears_and_a_renamed_one_is_still_counted() {
    let (shell, receiver) = (Shell::new().migrated().await, Receiver::accepting().await);
    let config = |name| format!("[destinations.{name}]\nurl = '{}'\n", receiver.url);
    shell.write("outpour.toml", config("kept") + &config("gone"));
    let relay = shell.spawn_script("echo $$ > pid; exec \"$OUTPOUR\" run --listen 127.0.0.1:0");
    let api = Api::of(&relay).await;
    api.publish(EVENT).await.ids();
    let [gone, kept] = ["gone", "kept"].map(|name| format!("outpour_delivered_total{{destination=\"{name}\"}} 1"));
    scrape_with(&api, &[&gone, &kept]).await;

    shell.write("outpour.toml", config("kept"));
    shell.script("kill -HUP $(cat pid)").await.ok();
    eventually("it is forgotten", async || shell.run("forget gone --yes").await.code == 0).await;
    shell.run("rename kept renamed").await.ok();
    let lines = [&*kept, r#"outpour_backlog{destination="renamed"} 0"#];
    eventually("it is left out", async || !scrape_with(&api, &lines).await.contains("\"gone\"")).await;
}

#[tokio::test]
async fn a_scrape_answers_while_the_database_is_away() {
    let (shell, receiver) = (Shell::on_postgres().await, Receiver::accepting().await);
    let proxy = Proxy::to(shell.pg().port).await;
    let url = shell.pg().url().replace(&format!(":{}/", shell.pg().port), &format!(":{}/", proxy.port));
    let relay = shell.spawn(&format!("run --database {url} --to {} --name d --listen 127.0.0.1:0", receiver.url));
    let api = Api::of(&relay).await;
    api.publish(EVENT).await.ids();
    let delivered = r#"outpour_delivered_total{destination="d"} 1"#;
    scrape_with(&api, &["outpour_database_up 1", delivered]).await;

    proxy.set_open(false);
    assert!(!scrape_with(&api, &["outpour_database_up 0", delivered]).await.contains("outpour_backlog"));
    api.get("/v1/destinations").await.refused(503, "database");
    proxy.set_open(true);
    scrape_with(&api, &["outpour_database_up 1"]).await;

    // Now it takes the query, and never answers.
    let holder = shell.pg().connect().await;
    holder.batch_execute("begin; lock table outpour.events").await.unwrap();
    scrape_with(&api, &["outpour_database_up 0", delivered]).await;
}
