//! Settles what the command line and the config say together: which database, and which destinations.

use std::fmt::Display;

use outpour::{Database, Destination, Outbox, sink::Stdout};

use crate::{
    Failure,
    args::{Common, Delivery},
    config::{Config, Target},
    output,
};

const DEFAULT_DATABASE: &str = "outpour.db";

pub struct Setup {
    pub config: Config,
    pub database: Database,
    pub json: bool,
    /// Shared by every destination that prints.
    pub stdout: Stdout,
    database_was_named: bool,
}

impl Setup {
    pub fn new(common: &Common) -> Result<Self, Failure> {
        let stdout = Stdout::default();
        let config = Config::load(common.config.as_deref(), &stdout)?;
        let named = common.database.as_deref().map(Database::new).transpose()?.or(config.database.clone());
        let database_was_named = named.is_some();
        let mut database = named.map_or_else(|| Database::new(DEFAULT_DATABASE), Ok)?;
        if let Some(schema) = common.schema.as_ref().or(config.schema.as_ref()) {
            database = database.schema(schema)?;
        }
        Ok(Self { config, database, json: common.json, stdout, database_was_named })
    }

    /// Opens the outbox as it is, and says which it is.
    pub async fn open(&self) -> Result<Outbox, Failure> {
        self.insist_on_a_database()?;
        let outbox = Outbox::options().open(&self.database).await?;
        output::note(format_args!("database: {}", self.database));
        Ok(outbox)
    }

    /// Opens the outbox, after creating or upgrading it unless the config says not to.
    pub async fn migrate_and_open(&self) -> Result<Outbox, Failure> {
        if self.config.migrate {
            self.database.migrate().await?;
        }
        Ok(Outbox::options().open(&self.database).await?)
    }

    /// An empty `outpour.db` that appeared in the wrong directory would look like an outbox with nothing to do.
    pub fn insist_on_a_database(&self) -> Result<(), Failure> {
        if self.database_was_named || self.database.file().is_some_and(|file| file.exists()) {
            return Ok(());
        }
        Err(Failure::invalid(format!(
            "there is no {DEFAULT_DATABASE} here; name a database with --database, OUTPOUR_DATABASE or outpour.toml, \
             or create one with `outpour migrate`"
        )))
    }

    /// A command's closing line. It stays out of standard output if events went there.
    pub fn summarize(&self, json: &serde_json::Value, words: impl Display) -> Result<(), Failure> {
        match self.json {
            true if self.stdout.has_written() => output::note(json),
            true => output::print_json(json)?,
            false => output::note(words),
        }
        Ok(())
    }

    /// The destination that `--to` names, if it is given. `start` applies unless the config has it.
    pub fn destination(&self, delivery: &Delivery, start: outpour::Start) -> Result<Option<Destination>, Failure> {
        let Some(to) = &delivery.to else { return Ok(None) };
        if let Some(configured) = self.config.destinations.iter().find(|destination| destination.name() == to) {
            return match delivery.name {
                Some(_) => Err(Failure::invalid("--name can't rename a destination of the config")),
                None => Ok(Some(configured.clone())),
            };
        }
        let target = Target::parse(to).map_err(|failure| failure.at("--to"))?;
        let name = match (&delivery.name, &target) {
            (Some(name), _) => name.clone(),
            (None, Target::Stdout) => "stdout".into(),
            (None, _) => outpour::sink::default_name(to.trim())?,
        };
        // Its secret, headers and filter would be left out, while its events were used up.
        if self.config.destinations.iter().any(|destination| destination.name() == name) {
            return Err(Failure::invalid(format!(
                "the config has a destination {name:?}; use `--to {name}`, or another --name"
            )));
        }
        let destination = target.into_destination(&name, &self.stdout).start(start);
        destination.validate().map_err(|error| Failure::from(error).at("--name"))?;
        Ok(Some(destination))
    }
}
