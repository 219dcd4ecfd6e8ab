//! The file of events that `publish` is given. The server reads a body with the same `Records`.

mod records;

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Seek},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use outpour::Event;
pub use records::Records;

use crate::{Failure, args::Bare, output};

/// Takes off a byte-order mark, and decodes UTF-16 if the mark says so.
pub fn as_utf8(reader: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader)
}

/// Can be read more than once: first to check it all, so that bad input never touches the database.
pub struct Input {
    file: File,
    name: String,
    bare: Bare,
}

impl Input {
    pub fn open(path: Option<&Path>, bare: Bare) -> Result<Self, Failure> {
        let path = path.filter(|path| *path != Path::new("-"));
        let name = path.map_or("standard input".into(), |path| path.display().to_string());
        let file = match path {
            Some(path) => {
                File::open(path).and_then(|file| if file.metadata()?.is_file() { Ok(file) } else { spool(file) })
            }
            None => {
                if io::stdin().is_terminal() {
                    output::note("reading events from standard input; end with Ctrl-D");
                }
                spool(io::stdin())
            }
        };
        // A URL here is a forgotten --to, and may hold a password.
        let shown = if name.contains("://") { "the URL given as FILE" } else { &name };
        Ok(Self { file: file.map_err(|error| Failure::invalid(error).at(shown))?, name, bare })
    }

    pub fn bytes(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }

    /// Reads from the start. `watch` may wrap the file, to show progress.
    pub fn events<'a, R: Read + 'a>(
        &'a self,
        watch: impl FnOnce(&'a File) -> R,
    ) -> Result<impl Iterator<Item = Result<Event, Failure>>, Failure> {
        (&self.file).rewind().map_err(|error| Failure::failed(error).at(&self.name))?;
        let mut records = Records::new(as_utf8(watch(&self.file)));
        Ok(std::iter::from_fn(move || {
            let event = records.next(|record| self.event(record));
            event.map_err(|failure| failure.at(format_args!("{}:{}", self.name, records.line))).transpose()
        }))
    }

    fn event(&self, record: &str) -> Result<Event, Failure> {
        let event_type = match &self.bare {
            Bare { event_type: Some(name), .. } => name.clone(),
            Bare { type_from: Some(path), .. } => Event::field_of(record, path)?.unwrap_or_default(),
            _ => return Event::from_json(record).map_err(hint_at_bare_payloads),
        };
        let mut event = Event::new(event_type).data(record.to_owned());
        event.key = self.bare.key_from.as_ref().map_or(Ok(None), |path| Event::field_of(record, path))?;
        event.validate()?;
        Ok(event)
    }
}

pub fn nothing_recorded(mut failure: Failure) -> Failure {
    failure.message += if failure.message.ends_with('?') { " Nothing was recorded" } else { ". Nothing was recorded" };
    failure
}

fn hint_at_bare_payloads(error: outpour::Error) -> Failure {
    let message = error.to_string();
    if message.starts_with("unknown field") || message == "\"type\" is missing" {
        return Failure::invalid(message + ". If the records are bare payloads, use --type NAME or --type-from FIELD");
    }
    error.into()
}

/// A pipe can be read only once, and may be slow, which SQLite's write lock mustn't wait for.
fn spool(mut pipe: impl Read) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut pipe, &mut file)?;
    Ok(file)
}
