//! Brokers through the command: their settings, and the inbox commands. The sinks themselves are tested in the library.

use testkit::Broker;

use crate::{
    on_each_database,
    shell::{Shell, TICKETS},
};

#[tokio::test]
async fn a_redis_destination_takes_its_settings_from_the_config_or_just_a_url() {
    let (shell, broker) = (Shell::new(), Broker::redis());
    let settings = format!("stream = 'by:{{type}}'\nmax_length = 1000\nca_file = {:?}", testkit::certificate("ca.pem"));
    shell.configure(&Broker::url("rediss", broker.tls_port), &settings);
    let url = Broker::url("redis", broker.port);
    let published = shell.run(&format!("publish {TICKETS} --to {url}")).await.exits(0, "delivered 7 to localhost-");
    assert!(!published.stderr.contains(Broker::PASSWORD));
    shell.run("run --until-idle").await.ok();
    let lengths =
        shell.script(&format!("for s in events by:ticket.created; do redis-cli -u {url} xlen $s; done")).await.ok();
    assert_eq!(lengths.stdout, "7\n3\n");
}

#[tokio::test]
async fn a_brokers_wrong_setting_is_named_with_its_line() {
    let shell = Shell::new();
    for (url, line, message) in [
        ("amqp://localhost:1", "routing_key = '{typ}'", "braces must hold type, key, tenant or header.NAME"),
        ("amqp://localhost:1", "unroutable = 'drop'", "must be \"dead\", \"retry\" or \"ignore\""),
        ("amqp://localhost:1", "topic = 'events'", "unknown setting \"topic\""),
        ("amqp://localhost:1", "ca_file = 'ca.pem'", "needs a URL that uses TLS"),
        ("kafka://localhost:1,localhost:2", "properties = { linger.ms = 5, acks = 1 }", "acks can't be changed"),
        ("kafka://localhost:1", "properties = { 'linger.msec' = '5' }", "\"linger.msec\" is not a Kafka property"),
        ("kafka://localhost:1", "topic = 'a b'", "is not a valid topic"),
        ("nats://localhost:1", "subject = 'events.*'", "is not a valid subject"),
        ("nats://localhost:1", "credentials = 'oops'", "neither a .creds file's text nor an NKey seed"),
        ("redis://localhost:1", "max_length = 0", "must be 1 or more"),
    ] {
        shell.configure(url, line);
        assert!(shell.run("run --database x.db").await.exits(2, message).stderr.starts_with("error: outpour.toml:3: "));
    }
}

async fn an_inbox_is_reset_from_a_given_time(shell: Shell) {
    let shell = shell.migrated().await;
    let (id, nil) = (uuid::Uuid::now_v7(), uuid::Uuid::nil());
    let entries =
        format!("insert into outpour.inbox (consumer, event_id) values ('a', '{id}'), ('b', '{id}'), ('a', '{nil}');");
    let older = format!("update outpour.inbox set seen_at = seen_at - 7200000000 where event_id = '{nil}'");
    shell.sql(&(entries + &older)).await.unwrap();
    shell.run("inbox reset a --since 1h").await.exits(2, "forget 1 event that \"a\" has handled");
    shell.run("inbox reset a --since 3h --dry-run").await.exits(0, "would forget 2 events");
    assert_eq!(shell.run("inbox reset a --since 1h --yes --json").await.ok().json()["forgotten"], 1);
    shell.run("inbox retention 90d").await.ok();
    assert_eq!(
        shell
            .number("select count(*) + (select inbox_retention / 86400000000 from outpour.meta) from outpour.inbox")
            .await,
        2 + 90
    );
}

on_each_database!(an_inbox_is_reset_from_a_given_time);
