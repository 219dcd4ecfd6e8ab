//! One relay for the outboxes of many tenants.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use testkit::{Answer, Receiver, eventually};

use crate::shell::{Running, Shell};

/// The binary, without the variable that names one database.
const OUTPOUR: &str = "unset OUTPOUR_DATABASE; exec $OUTPOUR";

fn start(shell: &Shell) -> Running {
    shell.spawn_script(&format!("{OUTPOUR} run"))
}

fn seen(receiver: &Receiver) -> BTreeSet<String> {
    receiver.requests().iter().map(|request| format!("{}:{}", request.header("ce-tenant"), request.text())).collect()
}

#[tokio::test]
async fn schemas_are_found_as_they_come_share_connections_and_keep_to_their_tenants() {
    let (shell, all, acme) =
        (Shell::on_postgres().await, Receiver::accepting().await, Receiver::answering(|_| 400).await);
    let config = format!(
        "[sources.shops]\ndatabase = '{}?pool_size=3'\nschema = '*_outpour'
         [sources.away]\ndatabase = 'postgres://nobody@127.0.0.1:1/nothing'
         [sources.file]\ndatabase = 'file.db'
         [destinations.all]\nurl = '{}'\ntenants = ['*']
         [destinations.acme]\nurl = '{}'\ntenants = ['acme']",
        shell.pg().url(),
        all.url,
        acme.url
    );
    shell.write("outpour.toml", config);
    shell.run("run").await.exits(2, "the config has sources");
    let outpour = async |arguments: &str| shell.script(&format!("{OUTPOUR} {arguments}")).await;
    for tenant in (0..12).map(|n| format!("t{n}")) {
        outpour(&format!("migrate --source {tenant}")).await.exits(0, &format!("(schema {tenant}_outpour)"));
    }
    let relay = start(&shell);
    relay.logs("can't open the outbox").await;

    // A table that is locked, like a database that is away, holds up no other tenant.
    let locker = shell.pg().connect().await;
    locker
        .batch_execute(
            "select t1_outpour.emit('t', '1'); begin; lock t1_outpour.events, t2_outpour.events, t3_outpour.events",
        )
        .await
        .unwrap();
    shell.run("migrate --schema acme_outpour").await.ok();
    shell.pg().execute("select acme_outpour.emit('t', '2'), t4_outpour.emit('t', '3', tenant => 'acme')").await;
    shell.write("in", r#"{"type": "t", "data": 4}"#);
    outpour("publish in").await.exits(2, "say which with --source");
    outpour("publish in --source acne").await.exits(2, "there is no source \"acne\"");
    outpour("publish in --source file").await.ok();
    all.wait_for_accepted(3).await;
    locker.batch_execute("commit").await.unwrap();
    all.wait_for_accepted(4).await;
    assert_eq!(seen(&all), ["acme:2", "file:4", "t1:1", "t4:3"].map(String::from).into());
    let sessions = format!("select count(*) from pg_stat_activity where usename = '{}'", shell.pg().name);
    eventually("they share three connections", async || shell.number(&sessions).await <= 3).await;

    let status = async || outpour("status --json").await.exits(0, "source \"away\" is left out").json();
    eventually("all is saved", async || {
        let status = status().await;
        status["destinations"][0]["dead"] == 1 && status["destinations"][1]["delivered"] == 4
    })
    .await;
    assert_eq!(seen(&acme), ["acme:2".to_owned()].into());
    assert_eq!(outpour("dead list --source acme --tenant acme --json").await.ok().json()[0]["source"], "acme");
    assert_eq!(outpour("trace --source t4 --json").await.ok().json()[0]["tenant"], "t4");

    assert_eq!(outpour("dead list --json").await.exits(0, "source \"away\" is left out").json()[0]["source"], "acme");
    outpour("pause all").await.exits(1, "1 source left out");
    outpour("rename all every").await.exits(1, "renamed all to every");
    let paused = "select count(*) from t7_outpour.lanes where lease_until = 0 and destination = 'every'";
    eventually("the relay has seen it", async || shell.number(paused).await == 1).await;
    // Longer than the relay goes between two looks at any source.
    tokio::time::sleep(Duration::from_millis(1500)).await;
    outpour("migrate --source late").await.ok();
    let alike = "select count(*) from late_outpour.destinations where name = 'every' and paused = 1";
    eventually("a new tenant has it paused and renamed", async || shell.number(alike).await == 1).await;
    outpour("resume every").await.exits(1, "resumed");

    shell.pg().execute("drop schema t5_outpour cascade; select t6_outpour.emit('t', '5')").await;
    all.wait_for_accepted(5).await;
    relay.terminate().await.ok();
}

#[tokio::test]
async fn a_destinations_concurrency_holds_across_sources_and_a_flood_starves_none() {
    // A request counts as in flight for a little less than its delay, so a late clock can only hide an excess.
    let (ends, most) = (Mutex::new(Vec::new()), Arc::new(Mutex::new(0)));
    let most_seen = most.clone();
    let receiver = Receiver::answering(move |_| {
        let mut ends = ends.lock().unwrap();
        ends.retain(|&end| end > Instant::now());
        ends.push(Instant::now() + Duration::from_millis(19));
        let mut most = most_seen.lock().unwrap();
        *most = ends.len().max(*most);
        Answer { delay: Duration::from_millis(20), ..204.into() }
    })
    .await;
    let shell = Shell::new();
    let sources: String = (0..6).map(|n| format!("[sources.t{n}]\ndatabase = 't{n}.db'\n")).collect();
    shell.write("outpour.toml", format!("{sources}[destinations.d]\nurl = '{}'\nconcurrency = 4", receiver.url));
    shell.run("run").await.exits(2, "outpour.toml:13: \"d\" in [destinations] needs tenants");
    shell.write(
        "outpour.toml",
        format!("{sources}[destinations.d]\nurl = '{}'\nconcurrency = 4\ntenants = '*'", receiver.url),
    );

    let publish = async |tenant: usize, count: usize| {
        shell.write("in", "{\"type\": \"t\"}\n".repeat(count));
        shell.run(&format!("publish in --source t{tenant}")).await.ok();
    };
    publish(0, 20_000).await;
    let _relay = start(&shell);
    receiver.wait_for_accepted(10).await;
    for tenant in 1..6 {
        publish(tenant, 20).await;
    }
    let of_the_others = || receiver.requests().iter().filter(|request| request.header("ce-tenant") != "t0").count();
    eventually("the others are through", async || of_the_others() == 100).await;
    assert!(receiver.count() < 20_000 && *most.lock().unwrap() <= 4);
}

#[tokio::test]
async fn run_until_idle_drains_every_source() {
    let shell = Shell::new();
    let sources = "[sources.a]\ndatabase = 'a.db'\n[sources.b]\ndatabase = 'b.db'\n";
    shell.write("outpour.toml", format!("{sources}[sources.c]\ndatabase = 'a.db'"));
    shell.run("migrate").await.exits(2, "outpour.toml:5: \"c\" in [sources] is the same outbox as \"a\"");
    shell.write("outpour.toml", format!("{sources}[destinations.d]\nurl = 'stdout'\ntenants = ['*']"));
    shell.write("in", r#"{"type": "t"}"#);
    shell.script("$OUTPOUR publish in --source a && $OUTPOUR publish in --source b").await.ok();
    let lines = shell.run("run --until-idle").await.exits(0, "delivered 2 events").json_lines();
    assert_eq!(lines.iter().map(|line| line["tenant"].as_str().unwrap()).collect::<BTreeSet<_>>(), ["a", "b"].into());
}

#[tokio::test]
async fn the_doctors_fix_for_one_source_leaves_the_others_alone() {
    let shell = Shell::new();
    shell.configure("stdout", "tenants = ['*']\n[sources.a]\ndatabase = 'a.db'\n[sources.b]\ndatabase = 'b.db'");
    shell.script("$OUTPOUR run --until-idle && $OUTPOUR pause d").await.ok();
    let findings = shell.run("doctor --source a --json").await.ok().json()["findings"].take();
    let fix = findings.as_array().unwrap().iter().find_map(|it| it["fix"].as_str()?.strip_prefix("outpour "));
    shell.run(fix.unwrap()).await.ok();
    let state = async |source| shell.run(&format!("status --source {source} --json")).await.ok().json();
    assert_eq!(state("a").await["destinations"][0]["state"], "stopped");
    assert_eq!(state("b").await["destinations"][0]["state"], "paused");
}
