//! Finds how a table has changed under its triggers, and the command that puts it right.

use super::{
    Drift, Kind,
    definition::{Definition, Shape},
    dialect::{Column, Dialect, Found, Table},
};
use crate::admin::Level;

pub(super) fn find(dialect: &dyn Dialect, found: &Found, table: Option<&Table>) -> Vec<Drift> {
    let definition = &found.definition;
    let Some(table) = table else {
        let remove = if definition.kind() == Kind::Capture { "capture remove" } else { "adopt --undo" };
        let fix = format!("outpour {remove} {}", shell_word(&definition.table));
        return vec![Drift { level: Level::Warning, problem: "the table is gone".into(), fix }];
    };
    let now = |column: &Column| dialect.follow(found, table, column);
    let name_now = |name: &str| Some(&*now(definition.reads.iter().find(|column| column.name == name)?)?.name);
    let again = command(definition, table, name_now);

    let catch_up = catching_up(definition, &again);

    let mut all = Vec::new();
    let mut note = |level, problem, fix: &str| all.push(Drift { level, problem, fix: fix.into() });
    if found.triggers.is_empty() && table.hides_triggers {
        let problem = "its triggers are gone, or else this user needs TRIGGER on the table to see them";
        note(Level::Warning, problem.into(), &catch_up);
    } else {
        silent_triggers(found, table).into_iter().for_each(|problem| note(Level::Problem, problem, &catch_up));
    }
    if found.refuses_writers {
        note(
            Level::Problem,
            "PUBLIC has lost EXECUTE on the function that the triggers call, so writes fail".into(),
            &again,
        );
    }
    if let Some(role) = &found.powerless_owner {
        note(Level::Problem, format!("the triggers run as {role}, who may not record events, so writes fail"), &again);
    }
    if table.name != definition.table {
        let problem = format!("the table was renamed from {}; its events keep their type", definition.table);
        note(Level::Warning, problem, &again);
    }
    for column in &definition.reads {
        let (name, now) = (&column.name, now(column));
        if table.column(name).is_some() && now.is_none_or(|now| now.name != *name) {
            // Only those on PostgreSQL have an identity.
            let effect = match now {
                _ if definition.is_outdated() && !definition.identity.is_empty() => "show that one".into(),
                Some(now) => format!("keep to the first, which is now {:?}", now.name),
                None => "show neither (add the name again if that is the one to show)".into(),
            };
            note(Level::Problem, format!("another column has taken the name {name:?}, and events {effect}"), &again);
        } else if let Some(problem) = changed(column, now) {
            note(
                if definition.is_payload(column) && now.is_none() { Level::Problem } else { Level::Warning },
                problem,
                &again,
            );
        }
    }
    if definition.is_outdated() {
        note(Level::Warning, "its triggers are an older outpour's, and lack the fixes since".into(), &again);
    }
    if let Some(problem) = dialect.misordered(found, table) {
        note(Level::Warning, problem, &again);
    }
    all
}

/// Tools that migrate online rename a table away and put a copy in its place. The triggers stay with the old one.
pub(super) fn swapped(found: &Found, successor: &Table) -> Drift {
    let again = command(&found.definition, successor, |name| Some(&*successor.column(name)?.name));
    let problem = format!("another table has taken the name {}, and emits nothing", successor.name);
    Drift { level: Level::Problem, problem, fix: catching_up(&found.definition, &again) }
}

/// What was missed meanwhile can only be made up for with the rows as they are now.
fn catching_up(definition: &Definition, again: &str) -> String {
    if definition.kind() == Kind::Capture { format!("{again} --backfill") } else { again.into() }
}

fn changed(then: &Column, now: Option<&Column>) -> Option<String> {
    let name = &then.name;
    Some(match now {
        None => format!("the column {name:?} is gone, so events lack its value (if it was renamed, add its new name)"),
        Some(now) if now.name != *name => {
            format!(
                "the column {name:?} was renamed to {:?}; events keep the old name until it is added again",
                now.name
            )
        }
        Some(now) if now.declared_type != then.declared_type => {
            format!(
                "the column {name:?} changed from {} to {}; events may differ until it is added again",
                then.declared_type, now.declared_type
            )
        }
        Some(_) => return None,
    })
}

fn silent_triggers(found: &Found, table: &Table) -> Vec<String> {
    let definition = &found.definition;
    if found.triggers.is_empty() {
        return vec!["its triggers are gone, as they are after a table is rebuilt, so it emits nothing".into()];
    }
    let mut problems = Vec::new();
    for holder in [&table.name].into_iter().chain(&table.partitions).chain(&table.heirs) {
        for (state, enabled) in [("missing", None), ("disabled", Some(false))] {
            let is_so = |operation: &&str| {
                let name = definition.trigger(operation);
                found.triggers.iter().find(|it| it.table == *holder && it.name == name).map(|it| it.enabled) == enabled
            };
            let operations: Vec<_> = definition.kind().operations().iter().copied().filter(is_so).collect();
            if !operations.is_empty() {
                let operations = operations.join(", ");
                problems.push(format!("on {holder} the trigger for {operations} is {state}, so events are lost"));
            }
        }
    }
    problems
}

/// The command that installs the same again, with the columns as they are named now.
fn command<'a>(definition: &Definition, table: &Table, name_now: impl Fn(&str) -> Option<&'a str>) -> String {
    let flag = |flag: &str, value: &str| {
        format!(" --{flag}{}{}", if value.starts_with('-') { '=' } else { ' ' }, shell_word(value))
    };
    let list = |name: &str, columns: &[String]| {
        let columns: Vec<_> = columns.iter().filter_map(|column| name_now(column)).collect();
        match &*columns {
            [] => flag(name, "COLUMN"),
            _ if columns.concat().contains(',') => columns.iter().map(|column| flag(name, column)).collect(),
            _ => flag(name, &columns.join(",")),
        }
    };
    let target = shell_word(&table.name);
    match &definition.shape {
        Shape::Changes(changes) => {
            let key_now: Option<Vec<_>> = changes.key.iter().map(|column| name_now(column)).collect();
            let is_default = !table.primary_key.is_empty()
                && key_now.is_none_or(|key| key == table.primary_key && !table.key_is_deferrable);
            format!(
                "outpour capture add {target}{}{}{}{}",
                list("columns", &changes.columns),
                if is_default { String::new() } else { list("key", &changes.key) },
                if changes.type_prefix == table.bare_name { String::new() } else { flag("type", &changes.type_prefix) },
                if changes.asked_for_sets { " --set-based" } else { "" },
            )
        }
        Shape::Outbox(outbox) => {
            let parts = [
                ("id-column", "id", &outbox.id),
                ("aggregate-type-column", "aggregatetype", &outbox.aggregate_type),
                ("key-column", "aggregateid", &outbox.key),
                ("type-column", "type", &outbox.event_type),
                ("payload-column", "payload", &outbox.payload),
            ];
            let columns = parts.into_iter().filter_map(|(name, usual, column)| {
                Some(name_now(column).unwrap_or("COLUMN")).filter(|now| *now != usual).map(|now| flag(name, now))
            });
            let header =
                |(name, column): &(String, String)| Some(flag("header", &format!("{name}={}", name_now(column)?)));
            let flags: String = columns.chain(outbox.more_headers.iter().filter_map(header)).collect();
            format!("outpour adopt {target}{flags}")
        }
    }
}

fn shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.,=".contains(c)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
