//! Typed access to a TOML document. Errors name the setting and its line, and never quote its value, which may be a secret.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    time::Duration,
};

use toml::{Spanned, de::DeValue};

use super::{TOP_LEVEL, document::Document, expand::expand};
use crate::{Failure, values};

#[derive(Clone)]
pub struct Setting<'a> {
    document: &'a Document<'a>,
    /// The keys that lead to it.
    path: Vec<&'a str>,
    offset: usize,
    value: &'a DeValue<'a>,
}

/// A table whose keys are all known.
pub struct Table<'a>(Vec<Setting<'a>>);

impl<'a> Table<'a> {
    pub fn get(&self, key: &str) -> Option<Setting<'a>> {
        self.0.iter().find(|setting| setting.key() == key).cloned()
    }

    /// Folds a setting into `value`, if it is there.
    pub fn apply<T>(
        &self,
        value: T,
        key: &str,
        change: impl FnOnce(T, &Setting<'a>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        match self.get(key) {
            Some(setting) => change(value, &setting),
            None => Ok(value),
        }
    }
}

impl<'a> Setting<'a> {
    pub fn top(document: &'a Document<'a>, parsed: &'a Spanned<DeValue<'a>>) -> Self {
        Self { document, path: Vec::new(), offset: 0, value: parsed.get_ref() }
    }

    pub fn key(&self) -> &'a str {
        self.path.last().copied().unwrap_or_default()
    }

    fn name(&self) -> String {
        match self.path.split_last() {
            Some((key, within @ [_, ..])) => format!("{key:?} in [{}]", within.join(".")),
            _ => format!("{:?}", self.key()),
        }
    }

    /// `problem` follows the setting's name.
    pub fn problem(&self, problem: impl Display) -> Failure {
        self.document.error(self.offset, format_args!("{} {problem}", self.name()))
    }

    /// Blames this setting for an error.
    pub fn check<T>(&self, result: Result<T, impl Into<Failure>>) -> Result<T, Failure> {
        result.map_err(|error| {
            self.document.error(self.offset, format_args!("{}: {}", self.name(), error.into().message))
        })
    }

    /// The members of a table with keys of the user's choosing, in the file's order.
    pub fn entries(&self) -> Result<Vec<Self>, Failure> {
        let table =
            self.value.as_table().ok_or_else(|| self.problem("must be a table, such as { name = \"value\" }"))?;
        let entry = |(key, value): (&'a Spanned<toml::de::DeString<'a>>, &'a Spanned<DeValue<'a>>)| {
            let path = [&self.path[..], &[key.get_ref()]].concat();
            Self { document: self.document, path, offset: key.span().start, value: value.get_ref() }
        };
        let mut entries: Vec<_> = table.iter().map(entry).collect();
        entries.sort_by_key(|entry| entry.offset);
        Ok(entries)
    }

    /// The `[KEY.NAME]` sections.
    pub fn sections(&self) -> Result<Vec<Self>, Failure> {
        let form = format!("must have a section for each, written as [{}.NAME] with a name of your choice", self.key());
        let sections = self.entries().ok().filter(|all| all.iter().all(|section| section.value.is_table()));
        sections.ok_or_else(|| self.problem(form))
    }

    pub fn table(&self, known: &[&str]) -> Result<Table<'a>, Failure> {
        let entries = self.entries()?;
        let Some(unknown) = entries.iter().find(|entry| !known.contains(&entry.key())) else {
            return Ok(Table(entries));
        };
        let likeness = |name: &str| strsim::jaro_winkler(name, &unknown.key().to_lowercase());
        let hint = match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
            _ if TOP_LEVEL.contains(&unknown.key()) => "it belongs at the top of the file, above any [section]".into(),
            Some(nearest) if likeness(nearest) > 0.8 => format!("did you mean {nearest:?}?"),
            _ => format!("the settings here are {}", known.join(", ")),
        };
        Err(self.document.error(unknown.offset, format_args!("unknown setting {}; {hint}", unknown.name())))
    }

    /// The members of an array. A single value counts as an array of one.
    pub fn list<T>(&self, read: impl Fn(&Self) -> Result<T, Failure>) -> Result<Vec<T>, Failure> {
        let Some(array) = self.value.as_array() else { return Ok(vec![read(self)?]) };
        array
            .iter()
            .map(|item| read(&Self { offset: item.span().start, value: item.get_ref(), ..self.clone() }))
            .collect()
    }

    /// Names to match. `"a, b"` would match neither, and their events would be passed over without a word.
    pub fn names(&self) -> Result<Vec<String>, Failure> {
        let names = self.list(Self::text)?;
        if self.value.is_str() && names[0].contains(',') {
            return Err(self.problem("has a comma; write a list, such as [\"a\", \"b\"]"));
        }
        Ok(names)
    }

    pub fn text(&self) -> Result<String, Failure> {
        let text = self.value.as_str().ok_or_else(|| self.problem("must be text, in quotes"))?;
        self.check(expand(text, self.document.directory()))
    }

    pub fn directory(&self) -> &'a Path {
        self.document.directory()
    }

    pub fn file(&self) -> Result<PathBuf, Failure> {
        Ok(self.document.directory().join(self.text()?))
    }

    pub fn duration(&self) -> Result<Duration, Failure> {
        let text = if self.value.is_str() { self.text()? } else { String::new() };
        values::duration(&text).map_err(|problem| self.problem(problem))
    }

    /// It may be in quotes, so that it can come from a variable.
    pub fn number<T: TryFrom<u64>>(&self) -> Result<T, Failure> {
        let number = match self.value {
            DeValue::Integer(integer) => u64::from_str_radix(integer.as_str(), integer.radix()).ok(),
            DeValue::String(_) => self.text()?.trim().parse().ok(),
            _ => None,
        };
        number
            .and_then(|number| number.try_into().ok())
            .ok_or_else(|| self.problem("must be a whole number, not negative and not huge"))
    }

    pub fn flag(&self) -> Result<bool, Failure> {
        self.value.as_bool().ok_or_else(|| self.problem("must be true or false, without quotes"))
    }
}
