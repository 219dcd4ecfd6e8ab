//! Settles what the command line and the config say together: which databases, and which destinations.

mod destination;

use std::{cell::Cell, fmt::Display};

use outpour::{
    Database, Outbox, Source,
    admin::{Console, Unreachable},
    sink::Stdout,
};

use crate::{
    Failure,
    args::Common,
    config::{Config, Databases},
    output::{self, counted},
};

const DEFAULT_DATABASE: &str = "outpour.db";

pub struct Setup {
    pub config: Config,
    pub json: bool,
    /// Shared by every destination that prints.
    pub stdout: Stdout,
    common: Common,
    /// `None` if the config's sources are used.
    single: Option<Database>,
    database_was_named: bool,
    /// How many sources the console found to be away.
    left_out: Cell<usize>,
}

impl Setup {
    pub fn new(common: Common) -> Result<Self, Failure> {
        Self::load(common, Stdout::default(), &Databases::default())
    }

    /// With the config as it is now.
    pub fn reloaded(&self) -> Result<Self, Failure> {
        Self::load(self.common.clone(), self.stdout.clone(), &self.config.databases)
    }

    fn load(common: Common, stdout: Stdout, earlier: &Databases) -> Result<Self, Failure> {
        let config = Config::load(common.config.as_deref(), &stdout, earlier)?;
        let named = common.database.as_deref().map(Database::new).transpose()?.or(config.database.clone());
        let database_was_named = named.is_some();
        let mut single = match named {
            None if config.sources.is_empty() => Some(Database::new(DEFAULT_DATABASE)?),
            named => named,
        };
        match (single.take(), common.schema.as_ref().or(config.schema.as_ref())) {
            (Some(_), _) if common.source.is_some() => {
                return Err(Failure::invalid(
                    "--source needs [sources.NAME] in the config, and no --database or OUTPOUR_DATABASE",
                ));
            }
            (None, Some(_)) => {
                return Err(Failure::invalid("the config has sources, so use --source in place of --schema"));
            }
            (Some(database), Some(schema)) => single = Some(database.schema(schema)?),
            (database, None) => single = database,
        }
        Ok(Self { config, json: common.json, stdout, common, single, database_was_named, left_out: Cell::new(0) })
    }

    /// The one database, unless the config's sources are used.
    pub fn single(&self) -> Option<&Database> {
        self.single.as_ref()
    }

    /// The tenant that `--source` names.
    pub fn source(&self) -> Option<&str> {
        self.common.source.as_deref()
    }

    /// The config's, or the one that `--source` names.
    pub async fn sources(&self) -> Result<Vec<Source>, Failure> {
        let Some(tenant) = self.source() else { return Ok(self.config.sources.clone()) };
        for source in self.config.sources.iter().filter(|source| source.database_of(tenant).is_some()) {
            if let Some(database) = source.find().await?.iter().find(|it| it.tenant() == Some(tenant)) {
                return Ok(vec![Source::new(tenant, database)?.migrate(self.config.migrate)]);
            }
        }
        Err(Failure::invalid(format!("there is no source {tenant:?}; see [sources] in the config")))
    }

    /// Every database that the command is about. It connects only to look for schemas.
    pub async fn databases(&self) -> Result<Vec<Database>, Failure> {
        let mut all = Vec::from_iter(self.single.clone());
        for source in self.sources().await?.iter().filter(|_| self.single.is_none()) {
            all.extend(source.find().await?);
        }
        Ok(all)
    }

    /// For a command that works on one.
    pub async fn database(&self) -> Result<Database, Failure> {
        if self.single.is_none() && self.source().is_none() {
            return Err(Failure::invalid("the config has several sources; say which with --source NAME"));
        }
        Ok(self.databases().await?.remove(0))
    }

    /// Opens the outbox or the sources as they are, and says which.
    pub async fn console(&self) -> Result<Console, Failure> {
        if self.single.is_some() || self.source().is_some() {
            return Ok(self.open(&self.database().await?).await?.console());
        }
        let (mut databases, mut away) = (Vec::new(), Vec::new());
        for source in &self.config.sources {
            match source.find().await {
                Ok(found) => databases.extend(found),
                Err(error) if self.config.sources.len() == 1 => return Err(error.into()),
                Err(error) => away.push(Unreachable::new(source.name(), error)),
            }
        }
        output::note(format_args!("database: {}", counted(databases.len() as u64, "source")));
        let console = Console::on(&databases).lacking(away).reachable().await;
        note_left_out(console.left_out());
        self.left_out.set(console.left_out().len());
        Ok(console)
    }

    /// Ends a command that changes something.
    pub fn insist_on_every_source(&self) -> Result<(), Failure> {
        match self.left_out.get() {
            0 => Ok(()),
            away => Err(Failure::failed(format!(
                "{} left out; when back, run this again with --source",
                counted(away as u64, "source")
            ))),
        }
    }

    /// Opens an outbox as it is, and says which it is.
    pub async fn open(&self, database: &Database) -> Result<Outbox, Failure> {
        self.insist_on_a_database()?;
        let outbox = Outbox::options().open(database).await?;
        output::note(format_args!("database: {database}"));
        Ok(outbox)
    }

    /// Opens an outbox, after creating or upgrading it unless the config says not to.
    pub async fn migrate_and_open(&self, database: &Database) -> outpour::Result<Outbox> {
        if self.config.migrate {
            database.migrate().await?;
        }
        Outbox::options().open(database).await
    }

    /// An empty `outpour.db` that appeared in the wrong directory would look like an outbox with nothing to do.
    pub fn insist_on_a_database(&self) -> Result<(), Failure> {
        if self.database_was_named || self.single.as_ref().and_then(Database::file).is_none_or(|file| file.exists()) {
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
}

pub fn note_left_out(sources: &[Unreachable]) {
    for source in sources {
        output::note(format_args!("source {:?} is left out: {}", source.source, source.error));
    }
}
