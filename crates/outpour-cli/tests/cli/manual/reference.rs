//! The manual names every command, option and setting that the binary has, and none that it lacks.

use std::collections::{BTreeMap, BTreeSet};

use super::{manual, page::Page};
use crate::shell::Shell;

type Names = BTreeSet<String>;

fn options_in(text: &str) -> Names {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    words.filter(|word| word.starts_with("--") && word.len() > 2).map(String::from).collect()
}

/// Each command, such as `outpour dead list`, with its options as `--help` gives them.
async fn commands() -> BTreeMap<String, Names> {
    let (shell, mut all, mut to_ask) = (Shell::new(), BTreeMap::new(), vec![String::new()]);
    while let Some(command) = to_ask.pop() {
        let help = shell.run(&format!("{command} -h")).await.ok().stdout;
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names = listed.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help");
        to_ask.extend(names.map(|name| format!("{command} {name}")));
        // Not those that a description mentions.
        let heads = help.lines().filter_map(|line| line.trim().split("  ").next().filter(|head| head.starts_with('-')));
        all.insert(format!("outpour{command}"), heads.flat_map(options_in).collect());
    }
    all
}

#[tokio::test]
async fn the_manual_has_every_command_and_option_and_no_others() {
    let (commands, reference, mut wrong) = (commands().await, Page::read("docs/commands.md"), Vec::new());
    for (command, options) in &commands {
        let Some(name) = command.split(' ').nth(1) else { continue };
        let own_page =
            [("capture", "docs/capture.md"), ("adopt", "docs/adopting.md")].into_iter().find(|it| it.0 == name);
        let is_about_it =
            |section: &str| section == "Shared options" || section.split([' ', ',']).any(|word| word == name);
        let spans = reference.spans.iter().filter(|span| is_about_it(&span.section)).map(|span| span.text.clone());
        let mut text = spans.collect::<Vec<_>>().join(" ");
        if let Some((_, path)) = own_page {
            text += &std::fs::read_to_string(format!("{}/{path}", crate::shell::ROOT)).unwrap();
        }
        let named = options_in(&format!("--help {text}"));
        wrong.extend(options.difference(&named).map(|option| format!("the reference lacks `{command} {option}`")));
        if !text.contains(&command["outpour ".len()..]) {
            wrong.push(format!("the reference lacks `{command}`"));
        }
    }

    // Blocks are run. This is for what stands within a line.
    let every_option: Names = commands.values().flatten().cloned().collect();
    for page in manual() {
        for span in &page.spans {
            let command =
                commands.iter().rfind(|(command, _)| format!("{} ", span.text).starts_with(&format!("{command} ")));
            let is_right = match command {
                Some((command, _)) if command == "outpour" => !span.text.contains(' ') || span.text.contains(" --"),
                Some((_, options)) => options_in(&span.text).is_subset(options),
                None => page.path != reference.path || options_in(&span.text).is_subset(&every_option),
            };
            wrong.extend((!is_right).then(|| format!("{}: there is no `{}`", page.path, span.text)));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// The binary lists a table's settings when it meets one that is like none of them.
async fn settings_of(shell: &Shell, table: &str) -> Names {
    shell.write("outpour.toml", format!("{table}\nzzzz = 1"));
    let error = shell.run("migrate --print").await.exits(2, "the settings here are ").stderr;
    error.trim().rsplit("the settings here are ").next().unwrap().split(", ").map(String::from).collect()
}

#[tokio::test]
async fn the_manual_has_every_setting_and_no_others() {
    let (shell, page) = (Shell::new(), Page::read("docs/configuration.md"));
    let listed = |sections: &[&str]| -> Names {
        let rows = page.spans.iter().filter(|span| span.leads_row && sections.contains(&span.section.as_str()));
        rows.map(|span| span.text.trim_start_matches('[').trim_end_matches(".NAME]").into()).collect()
    };
    assert_eq!(settings_of(&shell, "").await, listed(&["Top level"]));
    assert_eq!(settings_of(&shell, "[sources.a]").await, Names::from(["database".into(), "schema".into()]));

    let retry = settings_of(&shell, "[destinations.a]\nurl = 'stdout'\n[destinations.a.retry]").await;
    let kinds = [
        ("http", "Webhooks"),
        ("amqp", "RabbitMQ"),
        ("kafka", "Kafka"),
        ("nats", "NATS JetStream"),
        ("redis", "Redis Streams"),
    ];
    for (scheme, section) in kinds {
        let mut settings = settings_of(&shell, &format!("[destinations.a]\nurl = '{scheme}://127.0.0.1:1'")).await;
        settings.remove("retry");
        settings.extend(retry.iter().map(|setting| format!("retry.{setting}")));
        assert_eq!(settings, listed(&["Every destination", "TLS", section]));
    }
}
