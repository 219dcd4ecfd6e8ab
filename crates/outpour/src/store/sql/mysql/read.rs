//! Runs queries in one snapshot, each within its budget.

use super::{
    render::{Guarded, Template},
    session::Session,
};
use crate::{
    Result,
    store::sql::statement::{Rows, Statement},
};

const BEGIN: [&str; 2] = ["set transaction isolation level repeatable read", "start transaction read only"];

/// The weighing of a query that has a budget.
#[derive(Default)]
struct Scale {
    weight: usize,
    /// The given rows that have rows within the budget, each with how many.
    fitting: Vec<(usize, usize)>,
}

impl Scale {
    fn add(&mut self, nth: usize, weight: usize) {
        self.weight += weight;
        match self.fitting.last_mut() {
            Some((last, count)) if *last == nth => *count += 1,
            _ => self.fitting.push((nth, 1)),
        }
    }
}

/// A query can't be stopped once it has sent enough. So one with a budget is weighed first, and then asked for what fits.
pub(super) async fn read(session: &mut Session, queries: &[Statement]) -> Result<Vec<Rows>> {
    let templates = Vec::from_iter(queries.iter().map(Template::of));
    let mut results = Vec::from_iter(queries.iter().map(|_| Rows::default()));
    let mut scales = Vec::from_iter(queries.iter().map(|_| Scale::default()));
    let has_budget = queries.iter().any(|query| query.budget.is_some());

    let mut script = Script::default();
    script.control(&BEGIN);
    for (index, (query, template)) in queries.iter().zip(&templates).enumerate() {
        let only_weight = query.budget.map(|_| template.only_weight());
        script.add(index, only_weight.as_ref().unwrap_or(template).render(Guarded::No));
    }
    script.control(if has_budget { &[] } else { &["commit"] });
    let weighing = session.stream(&script.statements, |at, mut cells| {
        let Some((index, nth)) = script.origins[at] else { return };
        match queries[index].budget {
            None => results[index].rows.push(cells),
            Some(budget) if !results[index].cut => {
                scales[index].add(nth, cells.optional().unwrap_or(0));
                results[index].cut = scales[index].weight >= budget;
            }
            Some(_) => {}
        }
    });
    weighing.await?;

    if has_budget {
        let mut script = Script::default();
        for (index, (scale, template)) in scales.iter().zip(&templates).enumerate() {
            script.add(index, scale.fitting.iter().map(|&(nth, count)| template.first_rows(nth, count)).collect());
        }
        script.control(&["commit"]);
        let fetching = session.stream(&script.statements, |at, cells| {
            if let Some((index, _)) = script.origins[at] {
                results[index].rows.push(cells);
            }
        });
        fetching.await?;
    }
    Ok(results)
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
}
