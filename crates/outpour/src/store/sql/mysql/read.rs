//! Runs queries in one snapshot, each within its budget.
//!
//! A query can't be stopped once it has sent enough. So one with a budget is weighed first, and then asked for what fits.
//! Its first column is a number that tells its rows apart, and by which a given row's rows ascend if it reads `{size}`.

use super::{
    AT_REST, BRIEF,
    render::{Guarded, Template},
    session::Session,
};
use crate::{
    Result,
    store::sql::statement::{Cells, Rows, Statement, Value},
};

const BEGIN: [&str; 2] = ["set transaction isolation level repeatable read", "start transaction read only"];
/// To tell a row's `size`, MariaDB reads its payload. So a weighing goes in steps, and starts with this many rows.
const FIRST_STEP: usize = 8;
/// A step has at most this many times the rows of those before it, whatever they promise.
const GROWTH: usize = 16;

pub(super) async fn read(session: &mut Session, queries: &[Statement]) -> Result<Vec<Rows>> {
    let mut scales = Vec::from_iter(queries.iter().map(Scale::of));
    let (mut results, mut script) = (Vec::from_iter(queries.iter().map(|_| Rows::default())), Script::default());
    // It is open between round trips then, and a frozen process mustn't hold up a migration, and producers behind that.
    let has_steps = scales.iter().any(Option::is_some);
    script.control(if has_steps { &[BRIEF] } else { &[] });
    script.control(&BEGIN);
    for (index, query) in queries.iter().enumerate().filter(|(index, _)| scales[*index].is_none()) {
        script.add(index, Template::of(query).render(Guarded::No));
    }

    while scales.iter().flatten().any(|scale| !scale.is_done()) {
        for (index, scale) in scales.iter_mut().enumerate() {
            script.add(index, scale.as_mut().map(Scale::next_step).unwrap_or_default());
        }
        let weighing = script.run(session, |index, nth, cells| match &mut scales[index] {
            Some(scale) => scale.add(nth, cells),
            None => results[index].rows.push(cells),
        });
        weighing.await?;
        scales.iter_mut().flatten().for_each(Scale::end_step);
    }

    for (index, scale) in scales.iter().enumerate() {
        script.add(index, scale.as_ref().map(Scale::fetches).unwrap_or_default());
    }
    script.control(if has_steps { &["commit", AT_REST] } else { &["commit"] });
    script.run(session, |index, _, cells| results[index].rows.push(cells)).await?;
    let whole = queries.iter().zip(scales).zip(results).map(|((query, scale), rows)| match (scale, query.budget) {
        (Some(scale), _) => scale.result(rows.rows),
        (None, Some(budget)) => within(rows.rows, budget),
        (None, None) => rows,
    });
    Ok(whole.collect())
}

/// For a query that wasn't worth weighing first.
fn within(mut rows: Vec<Cells>, budget: usize) -> Rows {
    let mut total = 0;
    let last = rows.iter().position(|cells| {
        total += weight(cells);
        total >= budget
    });
    rows.truncate(last.map_or(usize::MAX, |last| last + 1));
    Rows { rows, cut: last.is_some() }
}

/// A place in a query's rows.
#[derive(Clone, Copy, Default)]
struct Place {
    given: usize,
    /// How many of that given row's rows come before it, and the first column of the last of those.
    passed: usize,
    after: Option<i64>,
}

/// The weighing of a query that has a budget.
struct Scale<'a> {
    template: Template<'a>,
    /// It without its payloads, if it has any.
    light: Option<Template<'a>>,
    budget: usize,
    weight: usize,
    /// The sum of the steps' limits.
    asked: usize,
    /// Where this step starts.
    from: Place,
    /// Where it ends. Its last statement may have been cut short, and then this is how many rows that may yet give.
    to: Place,
    short: Option<usize>,
    /// The rows within the budget, each with its given row.
    fitting: Vec<(usize, Cells)>,
}

impl<'a> Scale<'a> {
    fn of(query: &'a Statement) -> Option<Self> {
        let budget = query.budget.filter(|_| !query.is_likely_within_budget)?;
        let template = Template::of(query);
        let (weight, asked, from, to, short, fitting) = Default::default();
        Some(Self { light: template.without_payloads(), template, budget, weight, asked, from, to, short, fitting })
    }

    fn is_cut(&self) -> bool {
        self.weight >= self.budget && !self.fitting.is_empty()
    }

    fn is_done(&self) -> bool {
        self.is_cut() || self.from.given >= self.template.given_rows()
    }

    /// A little more than the rest of the budget should take, going by the steps so far.
    fn rows_in_next_step(&self) -> usize {
        match self.asked {
            _ if !self.template.reads_size() => usize::MAX,
            0 => FIRST_STEP,
            asked => {
                let expected = self.budget.saturating_sub(self.weight).saturating_mul(asked) / self.weight.max(1);
                expected.saturating_add(expected / 32 + 1).min(asked.saturating_mul(GROWTH))
            }
        }
    }

    fn next_step(&mut self) -> Vec<String> {
        if self.is_done() {
            return Vec::new();
        }
        let (mut rows, mut statements) = (self.rows_in_next_step(), Vec::new());
        while rows > 0 && self.to.given < self.template.given_rows() {
            let Place { given, passed, after } = self.to;
            let wanted = self.template.most_rows(given) - passed;
            let limit = wanted.min(rows);
            statements.push(self.light.as_ref().unwrap_or(&self.template).some_rows(given, after, limit));
            (rows, self.asked) = (rows - limit, self.asked.saturating_add(limit));
            self.short = (limit < wanted).then_some(limit);
            if self.short.is_none() {
                self.to = Place { given: given + 1, ..Place::default() };
            }
        }
        statements
    }

    /// Takes a row of this step's `nth` statement.
    fn add(&mut self, nth: usize, cells: Cells) {
        let given = self.from.given + nth;
        if let Some(left) = self.short.as_mut().filter(|_| given == self.to.given) {
            *left -= 1;
            self.to = Place { given, passed: self.to.passed + 1, after: first(&cells) };
        }
        if !self.is_cut() {
            self.weight += weight(&cells);
            self.fitting.push((given, cells));
        }
    }

    fn end_step(&mut self) {
        if self.short.take().is_some_and(|left| left > 0) {
            self.to = Place { given: self.to.given + 1, ..Place::default() };
        }
        self.from = self.to;
    }

    /// The statements that get the fitting rows with their payloads.
    fn fetches(&self) -> Vec<String> {
        if self.light.is_none() {
            return Vec::new();
        }
        self.template.picked_rows(self.fitting.iter().filter_map(|(_, cells)| first(cells))).unwrap_or_else(|| {
            let runs = self.fitting.chunk_by(|(one, _), (other, _)| one == other);
            runs.map(|run| self.template.some_rows(run[0].0, None, run.len())).collect()
        })
    }

    fn result(self, mut fetched: Vec<Cells>) -> Rows {
        let (cut, weighed) = (self.is_cut(), self.fitting.into_iter().map(|(_, cells)| cells));
        if self.light.is_none() {
            return Rows { rows: weighed.collect(), cut };
        }
        if self.template.can_pick() {
            let order: foldhash::HashMap<_, _> = weighed.map(|cells| first(&cells)).zip(0..).collect();
            fetched.sort_by_cached_key(|cells| order.get(&first(cells)).copied().unwrap_or(usize::MAX));
        }
        Rows { rows: fetched, cut }
    }
}

fn first(cells: &Cells) -> Option<i64> {
    number(cells.0.as_slice().first())
}

fn weight(cells: &Cells) -> usize {
    number(cells.0.as_slice().last()).unwrap_or(0) as usize
}

fn number(cell: Option<&Value>) -> Option<i64> {
    if let Some(Value::Int(number)) = cell { *number } else { None }
}

#[derive(Default)]
struct Script {
    statements: Vec<String>,
    /// For each statement: its query, and which of that query's statements it is.
    origins: Vec<Option<(usize, usize)>>,
}

impl Script {
    fn add(&mut self, query: usize, statements: Vec<String>) {
        self.origins.extend((0..statements.len()).map(|nth| Some((query, nth))));
        self.statements.extend(statements);
    }

    fn control(&mut self, statements: &[&str]) {
        self.origins.extend(statements.iter().map(|_| None));
        self.statements.extend(statements.iter().map(ToString::to_string));
    }

    /// Hands over each row with its origin, and is empty afterwards.
    async fn run(&mut self, session: &mut Session, mut take: impl FnMut(usize, usize, Cells)) -> Result<()> {
        let Self { statements, origins } = std::mem::take(self);
        let streaming = session.stream(&statements, |at, cells| {
            if let Some((query, nth)) = origins[at] {
                take(query, nth, cells);
            }
        });
        streaming.await.map(drop)
    }
}
