//! Reads the catalog and runs scripts, for code that works on the application's own tables.

use serde::de::DeserializeOwned;

use super::{
    Sql,
    statement::{Rows, sql},
};
use crate::{Error, Result};

impl Sql {
    /// Runs a query whose rows are JSON texts. If there is a `name`, the query has it as `:name`.
    pub async fn catalog<T: DeserializeOwned>(&self, query: &'static str, name: Option<&str>) -> Result<Vec<T>> {
        let query = name.into_iter().fold(sql(query), |query, name| query.bind(":name", name.to_owned()));
        decode(self.db.query(query).await?)
    }

    /// Runs a script as it is written and then a query whose rows are JSON texts, in one transaction.
    pub async fn script_then<T: DeserializeOwned>(&self, script: String, query: &'static str) -> Result<Vec<T>> {
        let mut transaction = self.db.begin().await?;
        transaction.script(script).await?;
        let rows = transaction.run(sql(query)).await?;
        transaction.commit().await?;
        decode(rows)
    }
}

fn decode<T: DeserializeOwned>(rows: Rows) -> Result<Vec<T>> {
    rows.map(|cells| serde_json::from_str(&cells.required::<String>()?).map_err(Error::database))
}
