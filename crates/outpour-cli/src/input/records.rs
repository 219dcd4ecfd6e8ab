//! Splits text into JSON records: lines, the members of an array, or objects one after another.

use std::io::{self, Read};

use serde_json::value::RawValue;

use crate::Failure;

const CHUNK: usize = 1 << 20;
/// Room for the largest payload even as base64 or with many escapes.
const MAX_RECORD: usize = 2 * outpour::Event::MAX_DATA_BYTES;

/// Where the reader stands in relation to an array at the top level.
#[derive(Clone, Copy, PartialEq)]
enum Within {
    Nothing,
    ArrayBeforeMember,
    ArrayAfterMember,
}

pub struct Records<R> {
    reader: R,
    buffer: Vec<u8>,
    /// All before this has been used.
    start: usize,
    ended: bool,
    within: Within,
    /// Where the latest record, or the latest error, starts.
    pub line: usize,
    /// Line breaks inside the latest record.
    lines_within: usize,
}

impl Records<io::Empty> {
    /// Of text that is all there, which saves the buffer and the copy.
    pub fn in_memory(mut text: Vec<u8>) -> Result<Self, Failure> {
        // Only a byte-order mark can start JSON with such a byte.
        if text.first().is_some_and(|byte| !byte.is_ascii()) {
            let marked = std::mem::take(&mut text);
            super::as_utf8(&marked[..]).read_to_end(&mut text).map_err(Failure::invalid)?;
        }
        Ok(Self { buffer: text, ended: true, ..Self::new(io::empty()) })
    }
}

impl<R: Read> Records<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, buffer: Vec::new(), start: 0, ended: false, within: Within::Nothing, line: 1, lines_within: 0 }
    }

    pub fn next<T>(&mut self, read: impl Fn(&str) -> Result<T, Failure>) -> Result<Option<T>, Failure> {
        self.line += std::mem::take(&mut self.lines_within);
        if !self.skip_to_record()? {
            return Ok(None);
        }
        loop {
            let rest = &self.buffer[self.start..];
            match serde_json::Deserializer::from_slice(rest).into_iter::<&RawValue>().next() {
                Some(Ok(record)) => {
                    self.start += record.get().len();
                    self.lines_within = record.get().bytes().filter(|&byte| byte == b'\n').count();
                    return read(record.get()).map(Some);
                }
                Some(Err(error)) if !error.is_eof() || self.ended => return Err(self.not_json(&error)),
                _ if rest.len() > MAX_RECORD => {
                    return Err(Failure::invalid("this record is over 32 MiB, and \"data\" has a limit of 16 MiB"));
                }
                _ => self.fill()?,
            }
        }
    }

    /// Returns false at the end of the input.
    fn skip_to_record(&mut self) -> Result<bool, Failure> {
        loop {
            let Some(&byte) = self.buffer.get(self.start) else {
                match (self.ended, self.within) {
                    (false, _) => self.fill()?,
                    (true, Within::Nothing) => return Ok(false),
                    (true, _) => return Err(Failure::invalid("the array has no closing ]; is the input cut short?")),
                }
                continue;
            };
            self.within = match (byte, self.within) {
                (b' ' | b'\t' | b'\r' | b'\n', within) => within,
                (b'[', Within::Nothing) | (b',', Within::ArrayAfterMember) => Within::ArrayBeforeMember,
                (b']', Within::ArrayBeforeMember | Within::ArrayAfterMember) => Within::Nothing,
                (_, Within::ArrayAfterMember) => {
                    return Err(Failure::invalid("expected , or ] after a member of the array"));
                }
                (b'{', Within::Nothing) => return Ok(true),
                (b'{', Within::ArrayBeforeMember) => {
                    self.within = Within::ArrayAfterMember;
                    return Ok(true);
                }
                (other, _) => {
                    return Err(Failure::invalid(format!(
                        "expected a JSON object, starting with {{, but found '{}'",
                        other.escape_ascii()
                    )));
                }
            };
            self.line += usize::from(byte == b'\n');
            self.start += 1;
        }
    }

    /// Doubles what is unused, so that a long record is parsed only a few times.
    fn fill(&mut self) -> Result<(), Failure> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        let wanted = self.buffer.len().max(CHUNK).min(MAX_RECORD + 1 - self.buffer.len());
        self.buffer.reserve_exact(wanted);
        self.ended =
            (&mut self.reader).take(wanted as u64).read_to_end(&mut self.buffer).map_err(Failure::invalid)? < wanted;
        Ok(())
    }

    fn not_json(&self, error: &serde_json::Error) -> Failure {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        let place = match error.line() {
            _ if error.is_eof() => "is the input cut short?".into(),
            0 | 1 => format!("at byte {} of the record", error.column()),
            line => format!("at line {}, column {}", self.line + line - 1, error.column()),
        };
        Failure::invalid(format!("the record that starts here is not valid JSON: {cause} ({place})"))
    }
}
