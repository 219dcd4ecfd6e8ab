//! The PostgreSQL schema in which an outbox lives.

use std::sync::Arc;

use crate::{Error, Result};

const USUAL: &str = "outpour";

/// Its name is plain enough to stand in quotes of either kind.
#[derive(Clone)]
pub(super) struct Namespace(Arc<str>);

impl Namespace {
    pub fn new(name: Option<&str>) -> Result<Self> {
        let name = name.unwrap_or(USUAL);
        if !(1..=63).contains(&name.len()) || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-') {
            return Err(Error::invalid("a schema's name must be 1 to 63 letters, digits, underscores and hyphens"));
        }
        Ok(Self(name.into()))
    }

    /// `sql` is our own, written for the usual schema, and holds no values.
    pub fn apply(&self, sql: String) -> String {
        match &*self.0 {
            USUAL => sql,
            name => sql
                .replace("outpour.", &format!("\"{name}\"."))
                .replace("schema outpour", &format!("schema \"{name}\""))
                .replace("'outpour'", &format!("'{name}'")),
        }
    }
}
