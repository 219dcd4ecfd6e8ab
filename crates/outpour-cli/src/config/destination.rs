//! A `[destinations.NAME]` section: the settings that every kind of destination has.

use outpour::{Destination, OnDead, Retry, Start, sink::Stdout};

use super::{setting::Setting, target::Target};
use crate::{Failure, values};

const SETTINGS: &[&str] =
    &["url", "types", "tenants", "concurrency", "timeout", "retry", "start", "shards", "rate_limit", "on_dead"];

pub(super) fn read(section: &Setting, stdout: &Stdout, needs_tenants: bool) -> Result<Destination, Failure> {
    let url = section.entries()?.into_iter().find(|setting| setting.key() == "url");
    let target = url.map(|url| url.check(Target::parse(&url.text()?))).transpose()?;
    let table = section.table(&[SETTINGS, target.as_ref().map_or(&[], Target::settings)].concat());
    // A misspelt `url` is better named as such than as missing.
    let (table, target) = match (table, target) {
        (Err(unknown), None) if unknown.message.ends_with("\"url\"?") => return Err(unknown),
        (_, None) => return Err(section.problem("needs a url, such as url = \"https://example.com/hooks\"")),
        (table, Some(target)) => (table?, target),
    };
    let target = target.configure(&table)?;
    // So that one tenant's events never reach another's receiver by an oversight.
    if needs_tenants && table.get("tenants").is_none() {
        return Err(section.problem("needs tenants, since there are sources: their names, or [\"*\"] for all"));
    }

    // Checked after each setting, so that an error has the right line.
    let valid =
        |setting: &Setting, destination: Destination| setting.check(destination.validate()).map(|()| destination);
    let mut it = valid(section, target.into_destination(section.key(), stdout))?;
    it = table.apply(it, "types", |it, types| valid(types, it.types(types.names()?)))?;
    it = table.apply(it, "tenants", |it, tenants| valid(tenants, it.tenants(tenants.names()?)))?;
    it = table.apply(it, "concurrency", |it, most| valid(most, it.concurrency(most.number()?)))?;
    it = table.apply(it, "timeout", |it, timeout| valid(timeout, it.timeout(timeout.duration()?)))?;
    it = table.apply(it, "retry", |it, retry| valid(retry, it.retry(read_retry(retry)?)))?;
    it = table.apply(it, "shards", |it, shards| valid(shards, it.shards(shards.number()?)))?;
    it = table.apply(it, "rate_limit", |it, setting| {
        let (events, per) = values::rate(&setting.text()?).map_err(|problem| setting.problem(problem))?;
        valid(setting, it.rate_limit(events, per))
    })?;
    it = table.apply(it, "on_dead", |it, on_dead| match on_dead.text()?.as_str() {
        "continue" => Ok(it.on_dead(OnDead::Continue)),
        "hold" => Ok(it.on_dead(OnDead::Hold)),
        _ => Err(on_dead.problem("must be \"continue\" or \"hold\"")),
    })?;
    table.apply(it, "start", |it, start| match start.text()?.as_str() {
        "oldest" => Ok(it.start(Start::Oldest)),
        "now" => Ok(it.start(Start::Now)),
        _ => Err(start.problem("must be \"oldest\" or \"now\"")),
    })
}

fn read_retry(setting: &Setting) -> Result<Retry, Failure> {
    let table = setting.table(&["first", "max", "give_up_after", "attempts", "also"])?;
    let mut retry = table.apply(Retry::default(), "first", |retry, wait| Ok(retry.first(wait.duration()?)))?;
    retry = table.apply(retry, "max", |retry, wait| Ok(retry.max(wait.duration()?)))?;
    retry = table.apply(retry, "give_up_after", |retry, time| Ok(retry.give_up_after(time.duration()?)))?;
    retry = table.apply(retry, "attempts", |retry, most| Ok(retry.attempts(most.number()?)))?;
    table.apply(retry, "also", |retry, statuses| Ok(retry.also(statuses.list(Setting::number)?)))
}
