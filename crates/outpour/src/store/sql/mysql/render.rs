//! Turns shared statements into MySQL's SQL. Values become literals, so that a whole transaction can be sent at once.

use std::{fmt::Write, ops::Range};

use crate::store::sql::statement::{Statement, Value};

/// Given rows that one statement takes, which keeps it well below `max_allowed_packet`.
const ROWS_AT_ONCE: usize = 1000;
/// MariaDB turns a list of a thousand into a join.
const PICKED_AT_ONCE: usize = 500;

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

    pub fn given_rows(&self) -> usize {
        self.statement.given.first().map_or(1, |(_, column)| column.len())
    }

    pub fn reads_size(&self) -> bool {
        self.sql.contains("size as weight")
    }

    /// Selects only the first column and the weight. `None` if it has no payloads anyway.
    pub fn without_payloads(&self) -> Option<Self> {
        let (columns, rest) =
            self.sql.split_once(" as weight").filter(|(columns, _)| columns.contains("data_bytes"))?;
        Some(Self { sql: format!("select {},{}{rest}", self.first_column(), columns.rsplit(',').next()?), ..*self })
    }

    fn first_column(&self) -> &str {
        self.sql.trim_start_matches("select ").split(',').next().unwrap_or_default()
    }

    /// The query up to its limit, and that.
    fn split_at_limit(&self) -> (&str, &str) {
        let query = self.sql.split(';').next().unwrap_or_default();
        query.rsplit_once("limit ").filter(|(_, limit)| !limit.contains(')')).unwrap_or((query, ""))
    }

    /// The most rows that the query can give for one given row.
    pub fn most_rows(&self, nth: usize) -> usize {
        let number = |name: &str| self.fill(name, nth..nth + 1, Guarded::No).trim().parse::<usize>().ok();
        let span = number("@high").zip(number("@low")).map(|(high, low)| high.saturating_sub(low));
        [number(self.split_at_limit().1), span].into_iter().flatten().min().unwrap_or(usize::MAX)
    }

    /// The query for one given row, with another limit, and only for rows whose first column is above `after`.
    pub fn some_rows(&self, nth: usize, after: Option<i64>, limit: usize) -> String {
        let mut query = self.fill(self.split_at_limit().0, nth..nth + 1, Guarded::No);
        if let Some((after, at)) = after.zip(query.rfind("order by")) {
            query.insert_str(at, &format!("and {} > {after} ", self.first_column()));
        }
        format!("{query} limit {limit}")
    }

    /// Whether a second query follows, which finds the same rows by a list of their first columns, `{picked}`.
    pub fn can_pick(&self) -> bool {
        self.sql.contains("{picked}")
    }

    /// That query. Its rows come in any order.
    pub fn picked_rows(&self, picked: impl Iterator<Item = i64>) -> Option<Vec<String>> {
        let query = self.fill(self.sql.split_once(';').filter(|_| self.can_pick())?.1, 0..1, Guarded::No);
        let picked = Vec::from_iter(picked.map(|number| number.to_string()));
        Some(picked.chunks(PICKED_AT_ONCE).map(|some| query.replace("{picked}", &some.join(","))).collect())
    }

    /// With `{given}` it runs for many given rows at once, and otherwise once for each.
    pub fn render(&self, guarded: Guarded) -> Vec<String> {
        let count = self.given_rows();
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
