//! The `[sources.NAME]` sections: an outbox for each tenant.

use outpour::{Database, Source};

use super::setting::Setting;
use crate::Failure;

/// Sections that name the same database get the same value, and so share its connections. So does a reloaded config.
#[derive(Clone, Default)]
pub struct Databases(Vec<Database>);

impl Databases {
    pub(super) fn read(&mut self, setting: &Setting, earlier: &Self) -> Result<Database, Failure> {
        let named = setting.check(Database::relative_to(&setting.text()?, setting.directory()))?;
        let database = self.0.iter().chain(&earlier.0).find(|known| **known == named).cloned().unwrap_or(named);
        self.0.push(database.clone());
        Ok(database)
    }
}

pub(super) fn read(
    all: &Setting,
    migrate: bool,
    databases: &mut Databases,
    earlier: &Databases,
) -> Result<Vec<Source>, Failure> {
    let (mut sources, mut taken) = (Vec::new(), Vec::new());
    for section in all.sections()? {
        let table = section.table(&["database", "schema"])?;
        let database = table.get("database").ok_or_else(|| section.problem("needs a database"))?;
        let (database, schema) = (databases.read(&database, earlier)?, table.get("schema"));
        let name = schema.as_ref().map_or(Ok("outpour".into()), Setting::text)?;
        if let Some((other, ..)) = taken.iter().find(|(_, it, schema)| (it, schema) == (&database, &name)) {
            return Err(section.problem(format_args!(
                "is the same outbox as {other:?}; give each a schema or a database of its own"
            )));
        }
        let source = match &schema {
            Some(setting) if name.contains('*') => setting.check(Source::schemas(&name, &database))?,
            Some(setting) => {
                section.check(Source::new(section.key(), &setting.check(database.clone().schema(&name))?))?
            }
            None => section.check(Source::new(section.key(), &database))?,
        };
        sources.push(source.migrate(migrate));
        taken.push((section.key(), database, name));
    }
    if sources.is_empty() { Err(all.problem("is empty; add [sources.NAME], or leave it out")) } else { Ok(sources) }
}
