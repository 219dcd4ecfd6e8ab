//! Turns shared statements into MySQL's SQL. Values become literals, so that a whole transaction can be sent at once.

use std::{fmt::Write, ops::Range};

use crate::store::sql::statement::{Statement, Value};

/// Given rows that one statement takes, which keeps it well below `max_allowed_packet`.
const ROWS_AT_ONCE: usize = 1000;

const MARKS: [(&str, &str); 10] = [
    ("outpour.events", "outpour_log"),
    ("outpour.", "outpour_"),
    ("{now}", "timestampdiff(microsecond, '1970-01-01', utc_timestamp(6))"),
    ("{recorded_at}", "recorded_at"),
    ("{size}", "size"),
    // The log has one writer at a time, so nobody can fill a gap.
    ("{running}", "''"),
    ("{new_xid}", "0"),
    (" as bigint)", " as signed)"),
    // A statement can only count its rows, so that many are made up.
    ("returning 1", ""),
    ("on conflict do nothing", ""),
];

/// Whether `{given}` depends on a guard, whose verdict is in the variable `@passed`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Guarded {
    Yes,
    No,
}

pub(super) struct Template<'a> {
    statement: &'a Statement,
    sql: String,
}

impl<'a> Template<'a> {
    pub fn of(statement: &'a Statement) -> Self {
        let shared = statement.on_mysql.unwrap_or(statement.sql);
        let mut sql = MARKS.iter().fold(shared.to_owned(), |sql, (mark, text)| sql.replace(mark, text));
        if shared.contains("on conflict do nothing") {
            sql = sql.replacen("insert", "insert ignore", 1);
        }
        if let Some((insert, conflict)) = sql.split_once("on conflict")
            && let Some((_, changes)) = conflict.split_once("set ")
        {
            sql = format!("{insert} on duplicate key update {changes}");
        }
        Self { statement, sql }
    }

    /// Whether it gives a row for each row that it affects.
    pub fn counts_rows(&self) -> bool {
        self.statement.on_mysql.unwrap_or(self.statement.sql).contains("returning 1")
    }

    /// Selects only the weight, which reads no payload.
    pub fn only_weight(&self) -> Self {
        let (columns, rest) = self.sql.split_once(" as weight").unwrap_or_default();
        Self { sql: format!("select {}{rest}", columns.rsplit(',').next().unwrap_or_default()), ..*self }
    }

    /// The query for one given row, with another limit.
    pub fn first_rows(&self, nth: usize, limit: usize) -> String {
        let unlimited = self.sql.rsplit_once("limit ").filter(|(_, rest)| !rest.contains(')')).map(|(sql, _)| sql);
        format!("{} limit {limit}", self.fill(unlimited.unwrap_or(&self.sql), nth..nth + 1, Guarded::No))
    }

    /// With `{given}` it runs for many given rows at once, and otherwise once for each.
    pub fn render(&self, guarded: Guarded) -> Vec<String> {
        let count = self.statement.given.first().map_or(1, |(_, column)| column.len());
        let step = if self.sql.contains("{given}") { ROWS_AT_ONCE } else { 1 };
        let chunks = (0..count).step_by(step).map(|start| start..count.min(start + step));
        chunks.flat_map(|rows| self.sql.split(';').map(move |sql| self.fill(sql, rows.clone(), guarded))).collect()
    }

    /// One pass, so that nothing in a value is ever taken for a mark.
    fn fill(&self, sql: &str, rows: Range<usize>, guarded: Guarded) -> String {
        let Statement { values, given, .. } = self.statement;
        let is_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | ':' | '@' | '{' | '}' | '.');
        let (mut out, mut rest, as_table) = (String::with_capacity(sql.len() * 2), sql, sql.contains("{given}"));
        while let Some(start) = rest.find(is_word) {
            out += &rest[..start];
            let word = rest[start..].split(|c| !is_word(c)).next().unwrap_or_default();
            rest = &rest[start + word.len()..];
            if let Some((_, value)) = values.iter().find(|(name, _)| *name == word) {
                literal(&mut out, value);
            } else if let Some((_, column)) = given.iter().find(|(name, _)| *name == word) {
                if as_table {
                    out.extend(["given._", &word[1..]]);
                } else {
                    literal(&mut out, &column[rows.start]);
                }
            } else if let Some(column) = word.strip_prefix("excluded.") {
                out.extend(["values(", column, ")"]);
            } else if word == "{given}" {
                out += &self.table(rows.clone(), guarded);
            } else if word == "key" && !out.ends_with("duplicate ") {
                out += "`key`";
            } else {
                out += word;
            }
        }
        out + rest
    }

    /// Its columns start with `_`, so that they never clash with a table's.
    fn table(&self, rows: Range<usize>, guarded: Guarded) -> String {
        let (given, passed) = (&self.statement.given, if guarded == Guarded::Yes { "@passed" } else { "true" });
        if given.is_empty() {
            return format!("(select 1 from dual where {passed}) given");
        }
        let cell = |value: &Value| match value {
            Value::Int(number) => serde_json::Value::from(*number),
            other => as_text(other).into(),
        };
        let json = serde_json::Value::from_iter(
            rows.map(|nth| serde_json::Value::from_iter(given.iter().map(|(_, column)| cell(&column[nth])))),
        );
        let columns = given.iter().enumerate().map(|(index, (name, column))| {
            let kind = if matches!(column[0], Value::Int(_)) { "bigint" } else { "mediumtext character set utf8mb4" };
            format!("_{} {kind} path '$[{index}]'", &name[1..])
        });
        let mut table = format!("json_table(if({passed}, ");
        text(&mut table, &json.to_string());
        table + &format!(", '[]'), '$[*]' columns ({})) given", Vec::from_iter(columns).join(", "))
    }
}

/// As the tables hold ids and times. `None` for what isn't text there.
pub(super) fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::Text(text) => text.clone(),
        Value::Uuid(id) => id.map(|id| id.to_string()),
        Value::Time(time) => time.map(|time| format!("{time:.6}")),
        Value::Int(_) | Value::Bytes(_) => None,
    }
}

fn literal(out: &mut String, value: &Value) {
    match (value, as_text(value)) {
        (Value::Int(Some(number)), _) => *out += &number.to_string(),
        (Value::Bytes(Some(bytes)), _) => hex(out, bytes),
        (_, Some(string)) => text(out, &string),
        _ => *out += "null",
    }
}

/// Text is never escaped, since how to do that depends on the session: unless it is harmless, it goes as hex.
fn text(out: &mut String, text: &str) {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'\'' | b'\\')) {
        out.extend(["'", text, "'"]);
    } else {
        *out += "_utf8mb4 ";
        hex(out, text.as_bytes());
    }
}

fn hex(out: &mut String, bytes: &[u8]) {
    *out += "x'";
    for byte in bytes {
        let _ = write!(out, "{byte:02x}");
    }
    *out += "'";
}
