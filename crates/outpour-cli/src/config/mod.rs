//! `outpour.toml`: the settings at its top level.

mod destination;
mod document;
mod expand;
mod setting;
mod sources;
mod target;

use std::{path::Path, time::Duration};

use document::Document;
use outpour::{Database, Destination, sink::Stdout};
use setting::{Setting, Table};
pub use sources::Databases;
pub use target::Target;

use crate::{
    Failure,
    input::text::read_small_file,
    server::{Listen, Token, Tokens},
};

const DEFAULT_FILE: &str = "outpour.toml";
const TOP_LEVEL: &[&str] =
    &["database", "destinations", "listen", "migrate", "publish_token", "retention", "schema", "sources", "token"];

pub struct Config {
    pub database: Option<Database>,
    pub schema: Option<String>,
    pub sources: Vec<outpour::Source>,
    pub databases: Databases,
    pub migrate: bool,
    pub listen: Option<Listen>,
    pub tokens: Tokens,
    pub retention: Option<Duration>,
    pub destinations: Vec<Destination>,
}

impl Config {
    pub fn load(named: Option<&Path>, stdout: &Stdout, earlier: &Databases) -> Result<Self, Failure> {
        let path = named.unwrap_or(Path::new(DEFAULT_FILE));
        let text = match named.is_some() || path.exists() {
            true => read_small_file(path).map_err(|error| Failure::invalid(error).at(path.display()))?,
            false => String::new(),
        };
        let document = Document { path, text: &text };
        let parsed = document.parse()?;
        let top = Setting::top(&document, &parsed).table(TOP_LEVEL)?;

        let listen = |setting: Setting| setting.text()?.parse().map_err(|problem| setting.problem(problem));
        let (mut databases, migrate) = (Databases::default(), top.get("migrate").map_or(Ok(true), |it| it.flag())?);
        if let Some(setting) = top.get("database").or(top.get("schema")).filter(|_| top.get("sources").is_some()) {
            return Err(setting.problem("can't stand beside [sources]; each source has its own"));
        }
        let sources =
            top.get("sources").map(|all| sources::read(&all, migrate, &mut databases, earlier)).transpose()?;
        let sections = top.get("destinations").map(|all| all.sections()).transpose()?.unwrap_or_default();
        Ok(Self {
            database: top.get("database").map(|setting| databases.read(&setting, earlier)).transpose()?,
            databases,
            schema: top.get("schema").map(|setting| setting.text()).transpose()?,
            migrate,
            listen: top.get("listen").map(listen).transpose()?,
            tokens: tokens(&top)?,
            retention: top.get("retention").map(|setting| setting.duration()).transpose()?,
            destinations: sections
                .iter()
                .map(|section| destination::read(section, stdout, sources.is_some()))
                .collect::<Result<_, _>>()?,
            sources: sources.unwrap_or_default(),
        })
    }
}

fn tokens(top: &Table) -> Result<Tokens, Failure> {
    let token = |setting: Setting| {
        Token::new(setting.text()?.trim()).ok_or_else(|| {
            setting.problem("must be printable ASCII with no spaces; make one with: openssl rand -hex 32")
        })
    };
    let (admin, publish) = (top.get("token").map(token).transpose()?, top.get("publish_token").map(token).transpose()?);
    match top.get("publish_token") {
        Some(setting) if publish == admin => {
            Err(setting.problem("must differ from \"token\", or it could do more than publish"))
        }
        _ => Ok(Tokens { admin, publish }),
    }
}
