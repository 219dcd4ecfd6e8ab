//! The kinds of destination: which URL means which sink, and the settings particular to each.

use std::path::PathBuf;

use outpour::{
    Destination,
    sink::{Amqp, Http, Kafka, Nats, Redis, Stdout, Unroutable},
};

use super::setting::{Setting, Table};
use crate::Failure;

pub enum Target {
    Stdout,
    Http(Http),
    Amqp(Amqp),
    Kafka(Kafka),
    Nats(Nats),
    Redis(Redis),
}

impl Target {
    pub fn parse(url: &str) -> Result<Self, Failure> {
        let url = url.trim();
        Ok(match &*url.split(':').next().unwrap_or_default().to_lowercase() {
            _ if url == "stdout" => Self::Stdout,
            "http" | "https" => Self::Http(Http::new(url)?),
            "amqp" | "amqps" => Self::Amqp(Amqp::new(url)?),
            "kafka" | "kafkas" => Self::Kafka(Kafka::new(url)?),
            "nats" | "tls" => Self::Nats(Nats::new(url)?),
            "redis" | "rediss" => Self::Redis(Redis::new(url)?),
            _ => {
                return Err(Failure::invalid(
                    "a destination must be stdout, or a URL that starts with http://, https://, amqp://, amqps://, kafka://, \
                     kafkas://, nats://, tls://, redis:// or rediss://",
                ));
            }
        })
    }

    pub fn into_destination(self, name: &str, stdout: &Stdout) -> Destination {
        match self {
            Self::Stdout => Destination::new(name, stdout.clone()),
            Self::Http(sink) => Destination::new(name, sink),
            Self::Amqp(sink) => Destination::new(name, sink),
            Self::Kafka(sink) => Destination::new(name, sink),
            Self::Nats(sink) => Destination::new(name, sink),
            Self::Redis(sink) => Destination::new(name, sink),
        }
    }

    pub(super) fn settings(&self) -> &'static [&'static str] {
        match self {
            Self::Stdout => &[],
            Self::Http(_) => &["ca_file", "cert_file", "key_file", "secret", "headers", "format", "batch"],
            Self::Amqp(_) => &["ca_file", "cert_file", "key_file", "exchange", "routing_key", "unroutable"],
            Self::Kafka(_) => &["ca_file", "cert_file", "key_file", "topic", "properties"],
            Self::Nats(_) => &["ca_file", "cert_file", "key_file", "subject", "credentials"],
            Self::Redis(_) => &["ca_file", "cert_file", "key_file", "stream", "max_length"],
        }
    }

    pub(super) fn configure(self, table: &Table) -> Result<Self, Failure> {
        Ok(match self {
            Self::Stdout => self,
            Self::Http(mut sink) => {
                sink = table.apply(sink, "secret", secrets)?;
                sink = table.apply(sink, "headers", |sink, headers| {
                    headers
                        .entries()?
                        .iter()
                        .try_fold(sink, |sink, header| headers.check(sink.header(header.key(), &header.text()?)))
                })?;
                sink = format(table, sink)?;
                Self::Http(tls(table, sink, Http::ca_file, Http::client_certificate)?)
            }
            Self::Amqp(mut sink) => {
                sink = text(table, sink, "exchange", Amqp::exchange)?;
                sink = text(table, sink, "routing_key", Amqp::routing_key)?;
                sink = table.apply(sink, "unroutable", |sink, setting| Ok(sink.unroutable(unroutable(setting)?)))?;
                Self::Amqp(tls(table, sink, Amqp::ca_file, Amqp::client_certificate)?)
            }
            Self::Kafka(mut sink) => {
                sink = text(table, sink, "topic", Kafka::topic)?;
                sink = table.apply(sink, "properties", |sink, all| properties(sink, "", all))?;
                Self::Kafka(tls(table, sink, Kafka::ca_file, Kafka::client_certificate)?)
            }
            Self::Nats(mut sink) => {
                sink = text(table, sink, "subject", Nats::subject)?;
                sink = text(table, sink, "credentials", Nats::credentials)?;
                Self::Nats(tls(table, sink, Nats::ca_file, Nats::client_certificate)?)
            }
            Self::Redis(mut sink) => {
                sink = text(table, sink, "stream", Redis::stream)?;
                sink = table.apply(sink, "max_length", |sink, most| most.check(sink.max_length(most.number()?)))?;
                Self::Redis(tls(table, sink, Redis::ca_file, Redis::client_certificate)?)
            }
        })
    }
}

fn text<S>(table: &Table, sink: S, key: &str, set: fn(S, &str) -> outpour::Result<S>) -> Result<S, Failure> {
    table.apply(sink, key, |sink, setting| setting.check(set(sink, &setting.text()?)))
}

fn tls<S>(
    table: &Table,
    sink: S,
    trust: fn(S, PathBuf) -> outpour::Result<S>,
    present: fn(S, PathBuf, PathBuf) -> outpour::Result<S>,
) -> Result<S, Failure> {
    let sink = table.apply(sink, "ca_file", |sink, file| file.check(trust(sink, file.file()?)))?;
    match (table.get("cert_file"), table.get("key_file")) {
        (Some(cert), Some(key)) => cert.check(present(sink, cert.file()?, key.file()?)),
        (Some(cert), None) => Err(cert.problem("needs \"key_file\" too, which may be the same file")),
        (None, Some(key)) => Err(key.problem("needs \"cert_file\" too")),
        (None, None) => Ok(sink),
    }
}

fn format(table: &Table, sink: Http) -> Result<Http, Failure> {
    let sink = table.apply(sink, "format", |sink, format| match format.text()?.as_str() {
        "cloudevents" => Ok(sink.cloudevents()),
        "binary" if table.get("batch").is_none() => Ok(sink),
        "binary" => Err(format.problem("must be \"cloudevents\", or left out, since \"batch\" is set")),
        _ => Err(format.problem("must be \"binary\" or \"cloudevents\"")),
    })?;
    table.apply(sink, "batch", |sink, most| most.check(sink.batch(most.number()?)))
}

fn secrets(sink: Http, setting: &Setting) -> Result<Http, Failure> {
    match &setting.list(Setting::text)?[..] {
        [] => Err(setting.problem("is an empty list; leave it out to send unsigned requests")),
        secrets => setting.check(secrets.iter().try_fold(sink, |sink, secret| sink.secret(secret.trim()))),
    }
}

fn unroutable(setting: &Setting) -> Result<Unroutable, Failure> {
    match setting.text()?.as_str() {
        "dead" => Ok(Unroutable::default()),
        "retry" => Ok(Unroutable::Retry),
        "ignore" => Ok(Unroutable::Ignore),
        _ => Err(setting.problem("must be \"dead\", \"retry\" or \"ignore\"")),
    }
}

/// To TOML, a name such as `linger.ms` without quotes is a table with a member.
fn properties(sink: Kafka, prefix: &str, table: &Setting) -> Result<Kafka, Failure> {
    table.entries()?.iter().try_fold(sink, |sink, entry| {
        let name = format!("{prefix}{}", entry.key());
        if entry.entries().is_ok() {
            return properties(sink, &format!("{name}."), entry);
        }
        let plain = entry
            .flag()
            .map(|flag| flag.to_string())
            .or_else(|_| entry.number::<u64>().map(|number| number.to_string()));
        entry.check(sink.property(&name, &entry.text().or_else(|error| plain.map_err(|_| error))?))
    })
}
