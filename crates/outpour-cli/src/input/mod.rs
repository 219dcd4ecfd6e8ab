//! The file of events that `publish` is given. The server reads a body with the same `Records`.

mod records;
pub mod text;

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Seek, Write},
    path::Path,
};

use outpour::Event;
pub use records::Records;

use crate::{Failure, args::Bare, output};

/// It is read twice: first to check it all, so that bad input never touches the database.
pub struct Input {
    file: File,
    /// Can be read only once, and may be slow, which SQLite's write lock mustn't wait for. Checking copies it to `file`.
    pipe: Option<Box<dyn Read + Send>>,
    name: String,
    bare: Bare,
}

impl Input {
    pub fn open(path: Option<&Path>, bare: Bare) -> Result<Self, Failure> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            if io::stdin().is_terminal() {
                output::note("reading events from standard input; end with Ctrl-D");
            }
            return Self::piped(io::stdin(), "standard input".into(), bare);
        };
        let name = path.display().to_string();
        match File::open(path) {
            Ok(file) if path.is_file() => Ok(Self { file, pipe: None, name, bare }),
            Ok(pipe) => Self::piped(pipe, name, bare),
            // It may hold a password.
            Err(error) if name.contains("://") => {
                Err(Failure::invalid(format!("the URL given as FILE: {error}; put --to before a destination")))
            }
            Err(error) => Err(Failure::invalid(error).at(name)),
        }
    }

    fn piped(pipe: impl Read + Send + 'static, name: String, bare: Bare) -> Result<Self, Failure> {
        let file = tempfile::tempfile().map_err(|error| Failure::failed(no_copy(error)).at(&name))?;
        Ok(Self { file, pipe: Some(Box::new(pipe)), name, bare })
    }

    /// Counts the events, and stops at the first that is wrong.
    pub fn check(&mut self) -> Result<u64, Failure> {
        let reader: Box<dyn Read> = match self.pipe.take() {
            Some(pipe) => Box::new(Tee(pipe, &self.file)),
            None => {
                let bytes = self.file.metadata().map_or(0, |metadata| metadata.len());
                Box::new(output::bar("checking", "{bytes}/{total_bytes}", bytes).wrap_read(&self.file))
            }
        };
        self.events_in(reader).try_fold(0, |count, event| event.map(|_| count + 1))
    }

    /// From the start, once they are checked.
    pub fn events(&self) -> Result<impl Iterator<Item = Result<Event, Failure>>, Failure> {
        (&self.file).rewind().map_err(|error| Failure::failed(error).at(&self.name))?;
        Ok(self.events_in(&self.file))
    }

    fn events_in(&self, reader: impl Read) -> impl Iterator<Item = Result<Event, Failure>> {
        let mut records = Records::new(text::as_utf8(reader));
        std::iter::from_fn(move || {
            let event = records.next(|record| self.event(record));
            event.map_err(|failure| failure.at(format_args!("{}:{}", self.name, records.line))).transpose()
        })
    }

    fn event(&self, record: &str) -> Result<Event, Failure> {
        let event_type = match &self.bare {
            Bare { event_type: None, type_from: None, .. } => {
                return Event::from_json(record).map_err(hint_at_bare_payloads);
            }
            _ if record.len() > Event::MAX_DATA_BYTES => {
                return Err(Failure::invalid("this record is over 16 MiB, which is the limit for a payload"));
            }
            Bare { type_from: Some(path), .. } => Event::field_of(record, path)?.unwrap_or_default(),
            Bare { event_type, .. } => event_type.clone().unwrap_or_default(),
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

/// Writes what it reads to a file.
struct Tee<'a>(Box<dyn Read + Send>, &'a File);

impl Read for Tee<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.write_all(&buffer[..count]).map(|()| count).map_err(no_copy)
    }
}

fn no_copy(error: io::Error) -> io::Error {
    io::Error::other(format!("can't keep a copy in the temporary directory: {error}; set TMPDIR, or name a file"))
}
