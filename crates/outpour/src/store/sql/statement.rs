//! SQL that every database can run, with the values that go in and come out.
//!
//! Statements name tables as `outpour.table`, a value as `:name`, and a column of the *given* rows as `@name`. A query
//! with given rows runs once for each. A dialect also fills in:
//!
//! | mark | meaning |
//! |---|---|
//! | `{given}` | the given rows as a table, or one row if there are none; empty if the write's guard failed |
//! | `{each}` | goes before a subquery in `from` that is to run once for each given row |
//! | `{rowid}` | a row's physical address. Joining on it forces an index probe per row, whatever the statistics say |
//! | `{is}` | `in`, before a subquery that has one row for each given row |
//! | `{now}`, `{recorded_at}` | the database's clock and that column of the log, as microseconds since 1970 |
//! | `{size}` | the bytes of an event's payload and headers |
//! | `{running}`, `{new_xid}` | the snapshot's running transactions, with commas between; a fresh transaction id |
//!
//! MySQL has no `{each}`, `{rowid}`, `update … from` or `returning` of anything but `1`. A statement with one of those has a
//! second form, [`Statement::on_mysql`], in the same notation.

use std::ops::Range;

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use uuid::Uuid;

use crate::{
    Error, Result,
    engine::{KeyHash, LaneId, Moment, Position, Seq, Token},
    store::Xid,
};

/// A null has a type too, since PostgreSQL wants to know it.
#[derive(Debug, Clone)]
pub(super) enum Value {
    Int(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Bytes>),
    Uuid(Option<Uuid>),
    Time(Option<Timestamp>),
}

/// A Rust type that a column can hold.
pub(super) trait Column: Sized {
    fn wrap(value: Option<Self>) -> Value;

    /// `None` for null, and for what SQLite lets a column hold but isn't of this type.
    fn unwrap(value: Value) -> Option<Self>;
}

macro_rules! column {
    ($type:ty, $variant:ident, $wrap:expr $(, $other:pat => $convert:expr)*) => {
        impl Column for $type {
            fn wrap(value: Option<Self>) -> Value {
                Value::$variant(value.map($wrap))
            }

            fn unwrap(value: Value) -> Option<Self> {
                match value {
                    $($other => $convert,)*
                    _ => None,
                }
            }
        }
    };
}

macro_rules! numbers {
    (wrappers: $($wrapper:ident)*; counts: $($count:ty)*) => {
        $(column!($wrapper, Int, |number| number.0, Value::Int(number) => number.map($wrapper));)*
        $(column!($count, Int, |count| count.try_into().unwrap_or(i64::MAX), Value::Int(count) => count?.try_into().ok());)*
    };
}

numbers!(wrappers: Seq Position KeyHash Moment LaneId Token Xid; counts: u32 u64 usize);
column!(i64, Int, |number| number, Value::Int(number) => number);
column!(bool, Int, i64::from, Value::Int(number) => number.map(|number| number != 0));
column!(String, Text, |text| text, Value::Text(text) => text, Value::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes?).into()));
column!(Bytes, Bytes, |bytes| bytes, Value::Bytes(bytes) => bytes, Value::Text(text) => text.map(Bytes::from));
column!(Uuid, Uuid, |id| id, Value::Uuid(id) => id, Value::Text(text) => text?.parse().ok());
column!(Timestamp, Time, |time| time, Value::Time(time) => time, Value::Text(text) => parse_time(&text?));

/// SQLite's own date functions write no offset, and mean UTC.
fn parse_time(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok())
}

impl<T: Column> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        T::wrap(value)
    }
}

impl<T: Column> From<T> for Value {
    fn from(value: T) -> Self {
        T::wrap(Some(value))
    }
}

#[derive(Debug)]
pub(super) struct Statement {
    pub sql: &'static str,
    #[cfg_attr(not(feature = "mysql"), allow(dead_code))]
    pub on_mysql: Option<&'static str>,
    pub values: Vec<(&'static str, Value)>,
    /// Columns of equal length.
    pub given: Vec<(&'static str, Vec<Value>)>,
    /// For a query whose last column is `weight`: stop at the row that reaches this.
    pub budget: Option<usize>,
    /// Its `limit` lets little more than the budget through, so the database needn't weigh rows before it sends them.
    #[cfg_attr(not(any(feature = "mysql", feature = "postgres")), allow(dead_code))]
    pub is_likely_within_budget: bool,
}

pub(super) fn sql(sql: &'static str) -> Statement {
    Statement {
        sql,
        on_mysql: None,
        values: Vec::new(),
        given: Vec::new(),
        budget: None,
        is_likely_within_budget: false,
    }
}

/// `{size}` where the tables don't store it.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(super) const SIZE: &str =
    "coalesce(octet_length(data), octet_length(data_bytes), 0) + coalesce(octet_length(headers), 0)";

pub(super) fn json(value: &impl Serialize) -> String {
    serde_json::json!(value).to_string()
}

/// Deletes the one row that `$condition` finds by primary key, for each given row.
macro_rules! delete_each {
    ($table:literal, $condition:literal) => {
        sql(concat!(
            "delete from outpour.",
            $table,
            " where {rowid} {is} (
               select (select {rowid} from outpour.",
            $table,
            " where ",
            $condition,
            ") from {given})"
        ))
        .on_mysql(concat!(
            "delete gone from {given} straight_join outpour.",
            $table,
            " gone force index (primary) on ",
            $condition
        ))
    };
}
pub(super) use delete_each;

impl Statement {
    /// What MySQL runs in its place, with the same values. It may be several statements, with `;` between.
    pub fn on_mysql(self, sql: &'static str) -> Self {
        Self { on_mysql: Some(sql), ..self }
    }

    pub fn bind(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.values.push((name, value.into()));
        self
    }

    pub fn given<T, V: Into<Value>>(
        mut self,
        name: &'static str,
        rows: impl IntoIterator<Item = T>,
        cell: impl Fn(T) -> V,
    ) -> Self {
        self.given.push((name, rows.into_iter().map(|row| cell(row).into()).collect()));
        self
    }

    /// Gives the columns `@low` and `@high`.
    pub fn ranges(self, ranges: &[Range<Seq>]) -> Self {
        self.given("@low", ranges, |range| range.start).given("@high", ranges, |range| range.end)
    }

    pub fn budget(self, weight: usize) -> Self {
        Self { budget: Some(weight), ..self }
    }

    pub fn likely_within_budget(self) -> Self {
        Self { is_likely_within_budget: true, ..self }
    }

    /// It is to run for each of no rows.
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub fn is_void(&self) -> bool {
        self.given.first().is_some_and(|(_, column)| column.is_empty())
    }
}

/// A row of a result, read from left to right.
pub(super) struct Cells(pub std::vec::IntoIter<Value>);

impl Cells {
    pub fn optional<T: Column>(&mut self) -> Option<T> {
        self.0.next().and_then(T::unwrap)
    }

    pub fn json<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        self.optional::<String>().map(|text| serde_json::from_str(&text).map_err(Error::database)).transpose()
    }

    pub fn required<T: Column>(&mut self) -> Result<T> {
        self.optional()
            .ok_or_else(|| Error::database("a row of the outbox's tables lacks a value; were they changed by hand?"))
    }
}

#[derive(Default)]
pub(super) struct Rows {
    pub rows: Vec<Cells>,
    /// The statement's budget was reached.
    pub cut: bool,
}

impl Rows {
    pub fn map<T>(self, mut decode: impl FnMut(&mut Cells) -> Result<T>) -> Result<Vec<T>> {
        self.rows.into_iter().map(|mut cells| decode(&mut cells)).collect()
    }

    /// The first row, or one of nulls.
    pub fn first(self) -> Cells {
        self.rows.into_iter().next().unwrap_or(Cells(Vec::new().into_iter()))
    }
}
