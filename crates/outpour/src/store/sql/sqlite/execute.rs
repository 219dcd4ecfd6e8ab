//! Runs a shared statement on SQLite, once for each given row.

use bytes::Bytes;
use rusqlite::{
    Connection, Result, ToSql,
    types::{ToSqlOutput, ValueRef},
};

use crate::store::sql::statement::{Cells, Rows, SIZE, Statement, Value};

const MARKS: [(&str, &str); 10] = [
    ("outpour.", "outpour_"),
    ("{given}", "(select 1)"),
    ("{each}", ""),
    ("{rowid}", "rowid"),
    // `in` would set up a temporary table each time, as `returning` does.
    ("{is}", "="),
    ("{now}", "(cast(unixepoch('subsec') * 1000 + 0.5 as integer) * 1000)"),
    ("{recorded_at}", "recorded_at"),
    ("{size}", SIZE),
    ("{running}", "''"),
    ("{new_xid}", "0"),
];

pub(super) fn execute(connection: &Connection, statement: &Statement) -> Result<Rows> {
    let mut result = Rows::default();
    if statement.is_void() {
        return Ok(result);
    }
    let sql = MARKS.iter().fold(statement.sql.to_owned(), |sql, (mark, text)| sql.replace(mark, text));
    let counted = sql.strip_suffix("returning 1");
    let mut prepared = connection.prepare_cached(counted.unwrap_or(&sql))?;
    for (name, value) in &statement.values {
        prepared.raw_bind_parameter(*name, value)?;
    }
    let (width, mut total) = (prepared.column_count(), 0);
    for nth in 0..statement.given.first().map_or(1, |(_, column)| column.len()) {
        for (name, column) in &statement.given {
            prepared.raw_bind_parameter(*name, &column[nth])?;
        }
        if counted.is_some() {
            result.rows.extend((0..prepared.raw_execute()?).map(|_| Cells(vec![1_i64.into()].into_iter())));
            continue;
        }
        let mut rows = prepared.raw_query();
        while let Some(row) = rows.next()? {
            let mut cells = Vec::with_capacity(width);
            for index in 0..width {
                cells.push(value(row.get_ref(index)?));
            }
            result.rows.push(Cells(cells.into_iter()));
            if let Some(budget) = statement.budget {
                total += row.get::<_, u32>(width - 1)? as usize;
                if total >= budget {
                    return Ok(Rows { cut: true, ..result });
                }
            }
        }
    }
    Ok(result)
}

fn value(cell: ValueRef<'_>) -> Value {
    match cell {
        ValueRef::Null | ValueRef::Real(_) => Value::Int(None),
        ValueRef::Integer(number) => Value::Int(Some(number)),
        ValueRef::Text(bytes) if let Ok(text) = str::from_utf8(bytes) => Value::Text(Some(text.into())),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Value::Bytes(Some(Bytes::copy_from_slice(bytes))),
    }
}

impl ToSql for Value {
    fn to_sql(&self) -> Result<ToSqlOutput<'_>> {
        Ok(match self {
            Self::Int(Some(number)) => (*number).into(),
            Self::Text(Some(text)) => text.as_str().into(),
            Self::Bytes(Some(bytes)) => bytes[..].into(),
            Self::Uuid(Some(id)) => id.to_string().into(),
            Self::Time(Some(time)) => format!("{time:.6}").into(),
            _ => rusqlite::types::Null.into(),
        })
    }
}
