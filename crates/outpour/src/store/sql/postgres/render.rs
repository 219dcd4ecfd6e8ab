//! Turns shared statements into PostgreSQL's SQL and parameters.

use std::fmt::Write;

use tokio_postgres::types::{ToSql, Type};

use crate::store::sql::statement::{SIZE, Statement, Value};

const MARKS: [(&str, &str); 8] = [
    ("{each}", "{given} cross join lateral"),
    ("{rowid}", "ctid"),
    ("{is}", "in"),
    ("{now}", "(date_part('epoch', clock_timestamp()) * 1e6)::bigint"),
    ("{recorded_at}", "(date_part('epoch', recorded_at) * 1e6)::bigint"),
    ("{size}", SIZE),
    ("{running}", "split_part(pg_current_snapshot()::text, ':', 3)"),
    ("{new_xid}", "pg_current_xact_id()::text::bigint"),
];

#[derive(Default)]
pub(super) struct Rendered<'a> {
    pub sql: String,
    pub parameters: Vec<(&'a (dyn ToSql + Sync), Type)>,
    pub budget: Option<usize>,
    /// Each row ends in one more column: the weight up to and including it.
    pub has_total: bool,
}

impl<'a> Rendered<'a> {
    pub fn query(query: &'a Statement) -> Self {
        let mut this = Self::default();
        let (mut sql, given) = (this.body(query), this.given(query));
        let weighed = query.budget.filter(|_| !query.is_likely_within_budget);
        // A lateral join can only be a nested loop, and so keeps the order of both sides. Saying so with `order by`
        // would sort every payload, and double the cost of a read.
        if weighed.is_some() || !query.given.is_empty() {
            let total = weighed.map_or("", |_| ", sum(weight::int) over (rows unbounded preceding) as total");
            sql = format!("select found.*{total} from {given} cross join lateral ({sql}) found");
        }
        if let Some(budget) = weighed {
            // Large values are fetched only as rows are sent, so those past the budget cost little.
            sql = format!("select * from ({sql}) weighed where total - weight < {budget}");
        }
        Self { sql, budget: query.budget, has_total: weighed.is_some(), ..this }
    }

    /// One statement, so that a relay which freezes while it saves holds no lock.
    pub fn write(guard: &'a Statement, then: &'a [Statement]) -> Self {
        let mut this = Self::default();
        let mut sql = this.body(guard).replace("{given}", &this.given(guard));
        if !then.is_empty() {
            sql = format!("with guard as ({sql})");
            for (step, statement) in then.iter().filter(|statement| !statement.is_void()).enumerate() {
                let given = format!("(select * from {} where exists (select from guard)) given", this.given(statement));
                let _ = write!(sql, ", step{step} as ({})", this.body(statement).replace("{given}", &given));
            }
            sql += " select * from guard";
        }
        Self { sql, ..this }
    }

    fn parameter(&mut self, value: &'a (dyn ToSql + Sync), kind: Type) -> String {
        self.parameters.push((value, kind));
        format!("${}", self.parameters.len())
    }

    fn body(&mut self, statement: &'a Statement) -> String {
        let mut values: Vec<_> = statement.values.iter().collect();
        // Longest first, or `:mark` would be found in `:mark_id`.
        values.sort_by_key(|(name, _)| std::cmp::Reverse(name.len()));
        let sql = values.into_iter().fold(statement.sql.replace('@', "given."), |sql, (name, value)| {
            sql.replace(name, &self.parameter(value, value.types().0))
        });
        MARKS.iter().fold(sql, |sql, (mark, text)| sql.replace(mark, text))
    }

    fn given(&mut self, statement: &'a Statement) -> String {
        if statement.given.is_empty() {
            return "(select) given".into();
        }
        let array = |column: &[Value]| column.first().map_or(Type::INT8_ARRAY, |value| value.types().1);
        let arrays: Vec<_> = statement.given.iter().map(|(_, column)| self.parameter(column, array(column))).collect();
        let names: Vec<_> = statement.given.iter().map(|(name, _)| &name[1..]).collect();
        format!("unnest({}) given({})", arrays.join(", "), names.join(", "))
    }
}
