//! `outpour.toml`: the settings at its top level.

mod destination;
mod expand;
mod setting;
mod target;

use std::{fs::File, io::Read, path::Path, time::Duration};

use outpour::{Database, Destination, sink::Stdout};
use setting::{Setting, Source};
pub use target::Target;

use crate::{Failure, input};

const DEFAULT_FILE: &str = "outpour.toml";
const MAX_BYTES: u64 = 1 << 20;

pub struct Config {
    pub database: Option<Database>,
    pub schema: Option<String>,
    pub migrate: bool,
    pub retention: Option<Duration>,
    pub destinations: Vec<Destination>,
}

impl Config {
    pub fn load(named: Option<&Path>, stdout: &Stdout) -> Result<Self, Failure> {
        let path = named.unwrap_or(Path::new(DEFAULT_FILE));
        let mut text = String::new();
        if named.is_some() || path.exists() {
            let read =
                File::open(path).and_then(|file| input::as_utf8(file).take(MAX_BYTES + 1).read_to_string(&mut text));
            if read.map_err(|error| Failure::invalid(error).at(path.display()))? as u64 > MAX_BYTES {
                return Err(Failure::invalid("a config file may be at most 1 MiB").at(path.display()));
            }
        }
        let source = Source { path, text: &text };
        let document = source.parse()?;
        let top = Setting::top(&source, &document).table(&[
            "database",
            "destinations",
            "listen",
            "migrate",
            "retention",
            "schema",
        ])?;

        if let Some(listen) = top.get("listen")
            && listen.text()? != "off"
        {
            return Err(listen.problem("must be \"off\": this version has no server"));
        }
        let database = |setting: Setting| setting.check(Database::relative_to(&setting.text()?, source.directory()));
        let sections = top.get("destinations").map(|all| all.entries()).transpose()?.unwrap_or_default();
        Ok(Self {
            database: top.get("database").map(database).transpose()?,
            schema: top.get("schema").map(|setting| setting.text()).transpose()?,
            migrate: top.get("migrate").map_or(Ok(true), |setting| setting.flag())?,
            retention: top.get("retention").map(|setting| setting.duration()).transpose()?,
            destinations: sections
                .iter()
                .map(|section| destination::read(section, stdout))
                .collect::<Result<_, _>>()?,
        })
    }
}
