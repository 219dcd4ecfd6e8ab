//! The log on standard error: one line for each entry, as text or JSON, whatever users and receivers have put in it.

use std::{
    io::{self, Write, stderr},
    sync::OnceLock,
};

use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::output;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

static FORMAT: OnceLock<Format> = OnceLock::new();

pub fn start(least: Level, format: Format) {
    FORMAT.get_or_init(|| format);
    let lines = tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false).with_writer(|| Entries);
    let lines = match format {
        Format::Text => lines.boxed(),
        Format::Json => lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed(),
    };
    // Only our own: the brokers' clients log a line for each failed message, and know nothing of our secrets.
    tracing_subscriber::registry().with(Targets::new().with_target("outpour", least)).with(lines).init();
}

pub fn are_json() -> bool {
    FORMAT.get() == Some(&Format::Json)
}

/// For a command's own messages, which no level hides.
pub fn write_json(level: Level, message: &str) {
    let entry = serde_json::json!({"timestamp": jiff::Timestamp::now(), "level": level.as_str(), "message": message});
    let _ = Entries.write_all(entry.to_string().as_bytes());
}

/// Takes one whole entry in each write, which is how the formatter hands them over.
struct Entries;

impl Write for Entries {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let entry = String::from_utf8_lossy(bytes.strip_suffix(b"\n").unwrap_or(bytes));
        let line = match are_json() {
            // JSON itself lets some of these characters stand. They can only be inside a string.
            true => output::escaped(&entry, |c| format!("\\u{:04x}", u32::from(c))),
            false => output::as_text(&entry),
        };
        stderr().write_all((line + "\n").as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
