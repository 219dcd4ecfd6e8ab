//! Columns' values as JSON and as text. MySQL has no one function for that, so it goes by a column's type.

use crate::capture::{dialect::Column, events::Spelling};

/// Here [`Spelling::column`] is JSON text already, and null only if it is too large for the server.
#[derive(Clone, Copy)]
pub(super) enum Values<'a> {
    InRows(&'a [Column]),
    /// A trigger has read each into a variable of its own.
    InVariables(&'a [Column]),
}

#[derive(PartialEq)]
enum Family {
    Number,
    /// Sorted as a number, and shown as text.
    Choice,
    Bits,
    Binary,
    Instant,
    DateTime,
    Json,
    Text,
}

impl Values<'_> {
    fn find(&self, name: &str) -> Option<&Column> {
        let (Self::InRows(columns) | Self::InVariables(columns)) = self;
        columns.iter().find(|column| column.name == name)
    }

    fn declared_type(&self, name: &str) -> &str {
        self.find(name).map_or("", |column| &column.declared_type)
    }

    fn family(&self, name: &str) -> Family {
        match self.declared_type(name) {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "decimal" | "float" | "double" | "year" => {
                Family::Number
            }
            "enum" | "set" => Family::Choice,
            "bit" => Family::Bits,
            "timestamp" => Family::Instant,
            "datetime" => Family::DateTime,
            "json" => Family::Json,
            other if ["blob", "binary", "geom", "point", "line", "polygon"].iter().any(|it| other.contains(it)) => {
                Family::Binary
            }
            _ => Family::Text,
        }
    }

    pub fn is_binary(&self, name: &str) -> bool {
        self.family(name) == Family::Binary
    }

    /// An expression for a literal that compares as the column of `r` sorts.
    pub fn quoted(&self, name: &str) -> String {
        let value = format!("r.{}", self.identifier(name));
        match self.family(name) {
            Family::Number | Family::Choice | Family::Bits => format!("({value} + 0)"),
            Family::Binary => format!("'x''' || hex({value}) || ''''"),
            _ => format!("'_utf8mb4 x''' || hex(convert({value} using utf8mb4)) || ''''"),
        }
    }

    /// A column's type may change under a trigger, so the declared one counts only while the value is still of its kind.
    fn in_row(&self, row: &str, name: &str) -> String {
        let value = format!("{row}.{}", self.identifier(name));
        let text = format!("convert({value} using utf8mb4)");
        let (quoted, dated) = (format!("json_quote({text})"), format!("json_quote(replace({text}, ' ', 'T'))"));
        // Only numbers and times have this coercibility.
        let unless_text = |json: String| format!("if(coercibility({value}) = 5, {json}, {quoted})");
        let json = match self.family(name) {
            Family::Number | Family::Bits => {
                // By itself a float is shown with only six digits.
                let digits = if self.declared_type(name) == "float" {
                    format!("convert({value} + 0e0 using utf8mb4)")
                } else {
                    text
                };
                let is_number = format!("{digits} regexp '^-?[0-9]+([.][0-9]+)?(e-?[0-9]+)?$'");
                // ZEROFILL's zeros aren't JSON.
                unless_text(format!("if({is_number}, regexp_replace({digits}, '^0+(?=[0-9])', ''), {quoted})"))
            }
            Family::Json => format!("if(json_valid({text}), {text}, {quoted})"),
            // The zero timestamp is no instant.
            Family::Instant => unless_text(format!(
                r#"if(unix_timestamp({value}) > 0, '"' || replace(cast('1970-01-01' as datetime(6))
          + interval unix_timestamp({value}) * 1000000 microsecond, ' ', 'T') || 'Z"', {dated})"#
            )),
            Family::DateTime => unless_text(dated),
            Family::Binary | Family::Choice | Family::Text => quoted,
        };
        let mut bytes = format!(r#"'"\\x' || lower(hex(concat({value}))) || '"'"#);
        if self.family(name) == Family::Bits {
            bytes = format!("if(coercibility(coalesce({value}, 0)) = 5, conv(hex({value}), 16, 10), {bytes})");
        }
        format!(
            "(case when {value} is null then 'null' when {} then convert({bytes} using utf8mb4)
        else convert({json} using utf8mb4) end collate utf8mb4_bin)",
            holds_bytes(&value)
        )
    }
}

/// Without `concat`, numbers and JSON would count too.
pub(super) fn holds_bytes(value: &str) -> String {
    format!("charset(concat({value})) = 'binary'")
}

impl Spelling for Values<'_> {
    fn log(&self) -> String {
        "outpour_events".into()
    }

    fn literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    fn column(&self, row: &str, name: &str) -> String {
        match self {
            Self::InRows(_) => self.in_row(row, name),
            Self::InVariables(_) => format!("{row}_{}", self.find(name).map_or(0, |column| column.number)),
        }
    }

    fn json(&self, value: &str) -> String {
        value.into()
    }

    /// Not `json_unquote` alone, which may leave escapes as they are in this `sql_mode`.
    fn text(&self, value: &str) -> String {
        format!("if(left({value}, 1) = '\"', json_unquote(json_extract({value}, '$')), nullif({value}, 'null'))")
    }

    fn bytes_in(&self, text: &str) -> String {
        format!("length({text})")
    }

    fn shortened(&self, key: &str) -> String {
        format!("left({key}, 200) || '#' || sha2({key}, 256)")
    }

    fn differ(&self, one: &str, other: &str) -> String {
        format!("(not (cast({one} as binary) <=> cast({other} as binary)))")
    }

    fn fence(&self) -> &'static str {
        "limit 18446744073709551615"
    }

    /// The server's own check would refuse deep nesting.
    fn extra(&self) -> (&'static str, &'static str) {
        (", json_checked", ", true")
    }
}
