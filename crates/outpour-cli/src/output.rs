//! Writing for people and for programs. Reports go to standard output, and all else to standard error.

use std::{
    fmt::Display,
    io::{ErrorKind, IsTerminal, Write, stderr, stdin, stdout},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::{Failure, logs};

pub fn print(text: impl Display) -> Result<(), Failure> {
    let mut out = stdout().lock();
    out.write_all(text.to_string().as_bytes()).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Failure::unread(),
        _ => Failure::failed(format!("can't write to standard output: {error}")),
    })
}

pub fn json(value: &impl Serialize) -> Result<String, Failure> {
    serde_json::to_string(value).map_err(Failure::failed)
}

pub fn print_json(value: &impl Serialize) -> Result<(), Failure> {
    print(json(value)? + "\n")
}

/// What goes before the nth member of a JSON array that is printed bit by bit.
pub fn before_member(nth: usize) -> &'static str {
    if nth == 0 { "[" } else { ",\n" }
}

pub fn after_members(count: usize) -> &'static str {
    if count == 0 { "[]\n" } else { "]\n" }
}

/// It shows only on a terminal, and is cleared when dropped. `amount` is a template of `indicatif`.
pub fn bar(doing: &'static str, amount: &str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{msg:10}} {{wide_bar}} {amount}, {{eta}} left"));
    let bar = ProgressBar::new(length).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.with_message(doing).with_finish(ProgressFinish::AndClear)
}

pub fn note(text: impl Display) {
    if logs::are_json() {
        return logs::write_json(tracing::Level::INFO, &text.to_string());
    }
    let lines: Vec<_> = text.to_string().lines().map(as_text).collect();
    let _ = writeln!(stderr(), "{}", lines.join("\n"));
}

/// Keeps a terminal from obeying what users and receivers wrote.
pub fn as_text(text: &str) -> String {
    escaped(text, |c| c.escape_default().to_string())
}

/// Escapes controls, line separators, and the marks that reverse the direction of text.
pub fn escaped(text: &str, escape: fn(char) -> String) -> String {
    text.chars().fold(String::new(), |mut shown, c| {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown += &escape(c)
        } else {
            shown.push(c)
        }
        shown
    })
}

/// Such as `1 event` and `20,000 events`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| as_text(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line =
        |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}

/// Says what is about to happen and, if it `asks`, lets the user say no.
pub fn announce(plan: &str, asks: bool) -> Result<(), Failure> {
    if asks {
        return confirm(plan);
    }
    note(format_args!("about to {plan}"));
    Ok(())
}

/// `plan` completes "This would …".
pub fn confirm(plan: &str) -> Result<(), Failure> {
    if !stdin().is_terminal() {
        return Err(Failure::invalid(format!("this would {plan}; add --yes to go ahead, or --dry-run to only count")));
    }
    let _ = write!(stderr(), "This would {plan}. Go ahead? [y/N] ");
    let answer = stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::failed("not confirmed; nothing was changed")),
    }
}
