//! What `doctor` asks of a database. Each dialect lists its own.

use super::{Sql, statement::sql};
use crate::{
    Result,
    admin::{Finding, Level},
};

pub(super) struct Check {
    pub about: &'static str,
    /// What to say if the query returns no row.
    pub fine: &'static str,
    /// Returns a message and a fix for each thing that is wrong.
    pub query: &'static str,
    pub level: Level,
}

impl Sql {
    pub async fn checks(&self) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for Check { about, fine, query, level } in self.db.checks() {
            let finding = |message: String, fix: String| Finding::new(*level, about, message, fix);
            let found =
                self.db.query(sql(query)).await?.map(|cells| Ok(finding(cells.required()?, cells.required()?)))?;
            findings.extend(found.is_empty().then(|| Finding::ok(about, fine)).into_iter().chain(found));
        }
        Ok(findings)
    }
}
