//! The text of a config file: parsing it, and pointing at a line of it. Errors never quote a line, which may hold a secret.

use std::{fmt::Display, path::Path};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use crate::{
    Failure,
    input::text::{line_breaks, stray},
};

pub struct Document<'a> {
    pub path: &'a Path,
    pub text: &'a str,
}

impl<'a> Document<'a> {
    pub fn parse(&self) -> Result<Spanned<DeValue<'a>>, Failure> {
        let table = DeTable::parse(self.text).map_err(|error| {
            let (span, cause) = (error.span().unwrap_or_default(), error.message());
            match self.text.get(span.clone()).filter(|_| cause == "duplicate key") {
                Some(key) => self.error(span.start, format!("{key} is there twice")),
                None => {
                    let advice = self.advice(span.start, cause);
                    self.error(span.start, format!("not valid TOML: {}", advice.as_deref().unwrap_or(cause)))
                }
            }
        })?;
        Ok(Spanned::new(table.span(), DeValue::Table(table.into_inner())))
    }

    /// For the usual mistakes, which the parser describes by what it expected.
    fn advice(&self, offset: usize, cause: &str) -> Option<String> {
        let line = self.text.lines().nth(self.lines_before(offset)).unwrap_or_default();
        let reworded = [
            ("carriage return", "its lines end in CR alone; save it with LF or CRLF"),
            ("escaped value", "in double quotes a backslash starts an escape; put a Windows path in single quotes"),
            ("key with no value", "write a setting as name = value, and start a comment with #"),
            ("must be quoted", "put text in quotes, as in name = \"value\""),
            ("recurs", "it is nested too deeply"),
        ];
        let pasted = line.char_indices().find_map(|(at, _)| stray(&line[at..]));
        pasted.or_else(|| Some(reworded.iter().find(|(part, _)| cause.contains(part))?.1.into()))
    }

    /// Relative paths start from here.
    pub fn directory(&self) -> &'a Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub fn error(&self, offset: usize, message: impl Display) -> Failure {
        Failure::invalid(message).at(format_args!("{}:{}", self.path.display(), 1 + self.lines_before(offset)))
    }

    fn lines_before(&self, offset: usize) -> usize {
        line_breaks(&self.text.as_bytes()[..offset.min(self.text.len())])
    }
}
