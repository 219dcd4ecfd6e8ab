//! The log stays lines of text, or of JSON, whatever users and receivers write.

use serde_json::{Value, json};
use testkit::{Answer, Receiver};

use crate::shell::Shell;

const FORGERY: &str = "a\u{1b}[31m\u{9b}2J\u{7f}\u{202e}\r\nforged\u{2028}";

/// Standard error of a run in which one event dies, and one keeps failing.
async fn log_of(command: &str) -> String {
    let receiver =
        Receiver::answering(|request| Answer { body: FORGERY.into(), ..request.text().parse::<u16>().unwrap().into() })
            .await;
    let shell = Shell::new();
    let event = |status| json!({"type": "t\u{9b}\u{202e}", "key": FORGERY, "data": status}).to_string();
    shell.write("events.json", event(400) + &event(500));
    shell.configure(&receiver.url, "");
    shell.run("publish events.json").await.ok();
    let log = shell.script(&format!("{command} run --until-idle --wait 2s")).await.exits(3, "forged").stderr;
    assert!(log.chars().all(|c| c == '\n' || !c.is_control() && !"\u{202e}\u{2028}".contains(c)), "{log:?}");
    log
}

#[tokio::test]
async fn text_has_no_terminal_escapes_or_forged_lines() {
    let log = log_of("\"$OUTPOUR\"").await;
    assert!(!log.lines().any(|line| line.starts_with("forged")), "{log}");
}

#[tokio::test]
async fn json_is_an_object_on_every_line_and_keeps_what_was_written() {
    for command in ["\"$OUTPOUR\" --log-format json", "OUTPOUR_LOG_FORMAT=json \"$OUTPOUR\""] {
        let log = log_of(command).await;
        let entries: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(
            entries.iter().all(|entry| ["timestamp", "level", "message"].iter().all(|name| entry[name].is_string()))
        );
        assert!(entries.iter().any(|entry| entry["key"] == FORGERY), "{log}");
        assert_eq!(entries.last().unwrap()["level"], "ERROR");
    }
}
