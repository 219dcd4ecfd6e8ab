//! A `[destinations.NAME]` section, and the URL that it shares with `--to`.

use outpour::{
    Destination, Retry, Start,
    sink::{Http, Stdout},
};

use super::setting::{Setting, Table};
use crate::Failure;

const SETTINGS: &[&str] =
    &["url", "types", "tenants", "secret", "headers", "ca_file", "concurrency", "timeout", "retry", "start"];
const HTTP_ONLY: [&str; 3] = ["secret", "headers", "ca_file"];

pub enum Target {
    Stdout,
    Http(Box<Http>),
}

impl Target {
    pub fn parse(url: &str) -> Result<Self, Failure> {
        match url.trim() {
            "stdout" => Ok(Self::Stdout),
            url if url.to_lowercase().starts_with("http") => Ok(Self::Http(Http::new(url)?.into())),
            _ => Err(Failure::invalid("a destination must be stdout, or a URL that starts with http:// or https://")),
        }
    }

    pub fn default_name(&self) -> &str {
        match self {
            Self::Stdout => "stdout",
            Self::Http(http) => http.default_name(),
        }
    }

    pub fn into_destination(self, name: &str, stdout: &Stdout) -> Destination {
        match self {
            Self::Stdout => Destination::new(name, stdout.clone()),
            Self::Http(http) => Destination::new(name, *http),
        }
    }
}

pub(super) fn read(section: &Setting, stdout: &Stdout) -> Result<Destination, Failure> {
    let table = section.table(SETTINGS)?;
    let url = table.get("url").ok_or_else(|| section.problem("needs a url"))?;
    let target = match (url.check(Target::parse(&url.text()?))?, HTTP_ONLY.iter().find_map(|key| table.get(key))) {
        (Target::Http(http), _) => Target::Http(read_http(*http, &table)?.into()),
        (_, Some(misplaced)) => return Err(misplaced.problem("is only for http:// and https:// destinations")),
        (other, None) => other,
    };

    // Checked after each setting, so that an error has the right line.
    let valid =
        |setting: &Setting, destination: Destination| setting.check(destination.validate()).map(|()| destination);
    let mut it = valid(section, target.into_destination(section.key(), stdout))?;
    it = table.apply(it, "types", |it, types| valid(types, it.types(types.list(Setting::text)?)))?;
    it = table.apply(it, "tenants", |it, tenants| valid(tenants, it.tenants(tenants.list(Setting::text)?)))?;
    it = table.apply(it, "concurrency", |it, most| valid(most, it.concurrency(most.number()?)))?;
    it = table.apply(it, "timeout", |it, timeout| valid(timeout, it.timeout(timeout.duration()?)))?;
    it = table.apply(it, "retry", |it, retry| valid(retry, it.retry(read_retry(retry)?)))?;
    table.apply(it, "start", |it, start| match start.text()?.as_str() {
        "oldest" => Ok(it.start(Start::Oldest)),
        "now" => Ok(it.start(Start::Now)),
        _ => Err(start.problem("must be \"oldest\" or \"now\"")),
    })
}

fn read_http(mut http: Http, table: &Table) -> Result<Http, Failure> {
    http = table.apply(http, "secret", |http, secret| match &secret.list(Setting::text)?[..] {
        [] => Err(secret.problem("is an empty list; leave it out to send unsigned requests")),
        secrets => secret.check(secrets.iter().try_fold(http, |http, secret| http.secret(secret.trim()))),
    })?;
    http = table.apply(http, "headers", |http, headers| {
        headers
            .entries()?
            .iter()
            .try_fold(http, |http, header| headers.check(http.header(header.key(), &header.text()?)))
    })?;
    table.apply(http, "ca_file", |http, file| file.check(http.ca_file(file.file()?)))
}

fn read_retry(setting: &Setting) -> Result<Retry, Failure> {
    let table = setting.table(&["first", "max", "give_up_after", "attempts", "also"])?;
    let mut retry = table.apply(Retry::default(), "first", |retry, wait| Ok(retry.first(wait.duration()?)))?;
    retry = table.apply(retry, "max", |retry, wait| Ok(retry.max(wait.duration()?)))?;
    retry = table.apply(retry, "give_up_after", |retry, time| Ok(retry.give_up_after(time.duration()?)))?;
    retry = table.apply(retry, "attempts", |retry, most| Ok(retry.attempts(most.number()?)))?;
    table.apply(retry, "also", |retry, statuses| Ok(retry.also(statuses.list(Setting::number)?)))
}
