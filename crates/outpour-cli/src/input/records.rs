//! Splits text into JSON records: lines, the members of an array, or objects one after another.

use std::io::{self, Read};

use serde_json::value::RawValue;

use super::text::{as_utf8, line_breaks, stray};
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
            as_utf8(&marked[..]).read_to_end(&mut text).map_err(Failure::invalid)?;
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
                    self.lines_within = line_breaks(record.get().as_bytes());
                    return read(record.get()).map(Some);
                }
                // At the very end of what has been read, a number such as `-` or `1.` is called invalid, and not cut short.
                Some(Err(error)) if self.ended || (!error.is_eof() && offset_of(&error, rest) + 1 < rest.len()) => {
                    return Err(self.not_json(&error));
                }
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
                        "expected a JSON object, starting with {{, but found '{}'{}",
                        other.escape_ascii(),
                        self.advice(0)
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
        let advice = match cause {
            _ if error.is_eof() => String::new(),
            "invalid unicode code point" => "; save the file as UTF-8".into(),
            _ => self.advice(offset_of(error, &self.buffer[self.start..])),
        };
        Failure::invalid(format!("the record that starts here is not valid JSON: {cause} ({place}){advice}"))
    }

    /// For the usual causes of an error at this offset in the record.
    fn advice(&self, offset: usize) -> String {
        let (before, rest) = self.buffer[self.start..].split_at_checked(offset).unwrap_or_default();
        let advice = match rest {
            [b'}' | b']', ..] if before.trim_ascii_end().ends_with(b",") => Some("remove the trailing comma".into()),
            [b',', ..] if offset == 0 && self.within == Within::Nothing => {
                Some("remove the commas between the records, or put them all in [ ]".into())
            }
            [b'#', ..] | [b'/', b'/' | b'*', ..] => Some("JSON has no comments, so remove it".into()),
            [b'\'', ..] => Some("JSON needs double quotes".into()),
            [0x1f, 0x8b, ..] => Some("it is compressed, so unpack it with gzip first".into()),
            _ => stray(&String::from_utf8_lossy(&rest[..rest.len().min(4)])),
        };
        advice.map(|advice| format!("; {advice}")).unwrap_or_default()
    }
}

/// Of the byte at which the parser stopped.
fn offset_of(error: &serde_json::Error, text: &[u8]) -> usize {
    let lines_before = text.split_inclusive(|&byte| byte == b'\n').take(error.line().saturating_sub(1));
    (lines_before.map(<[u8]>::len).sum::<usize>() + error.column()).saturating_sub(1)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::{Value, json};

    use super::*;
    use crate::jumble;

    /// Each record with its line, or the line of the error.
    fn read_all(mut records: Records<impl Read>) -> Result<Vec<(usize, String)>, usize> {
        let mut all = Vec::new();
        while let Some(record) = records.next(|record| Ok(record.to_owned())).map_err(|_| records.line)? {
            all.push((records.line, record));
        }
        Ok(all)
    }

    fn any_object(random: &mut Rng, depth: u8) -> Value {
        let text = jumble(random, &["{", "}", "[", "]", ",", "\"", "\\", "\n", "é", "🌧"], 6);
        let inner = (0..random.u8(..=depth)).map(|_| any_object(random, depth - 1)).collect::<Vec<_>>();
        json!({text.clone(): inner, "n": random.i16(..), "f": random.f64() * 1e-9, "t": text})
    }

    /// A file in any of the layouts, and what is in it.
    fn any_file(random: &mut Rng) -> (String, Vec<(usize, String)>) {
        let (is_array, mut expected) = (random.bool(), Vec::new());
        let mut file = String::from(if is_array { "[" } else { "" });
        for nth in 0..random.usize(..5) {
            file += if is_array && nth > 0 { "," } else { "" };
            file += &jumble(random, &[" ", "\t", "\n", "\r\n"], 3);
            let object = any_object(random, 2);
            let record = if random.bool() { format!("{object:#}") } else { object.to_string() };
            expected.push((file.split('\n').count(), record.clone()));
            file += &record;
        }
        (file + if is_array { "\n]" } else { "\n" }, expected)
    }

    #[test]
    fn every_layout_gives_the_same_records_and_lines_wherever_a_read_ends() {
        let mut random = Rng::with_seed(1);
        for _ in 0..500 {
            let (file, expected) = any_file(&mut random);
            let (read, unread) = file.as_bytes().split_at(random.usize(..=file.len()));
            assert_eq!(
                read_all(Records { buffer: read.into(), ..Records::new(unread) }),
                Ok(expected.clone()),
                "{file}"
            );
            let utf16 = format!("\u{feff}{file}").encode_utf16().flat_map(u16::to_le_bytes).collect();
            assert_eq!(read_all(Records::in_memory(utf16).unwrap()), Ok(expected), "{file}");
        }
    }

    #[test]
    fn a_file_that_is_cut_short_never_passes_for_whole_unless_it_ends_between_lines() {
        let mut random = Rng::with_seed(2);
        for _ in 0..500 {
            let (file, expected) = any_file(&mut random);
            let start = &file.as_bytes()[..random.usize(1..=file.len())];
            if let Ok(records) = read_all(Records::new(start)) {
                let bare = |bytes: &[u8]| bytes.iter().filter(|byte| !byte.is_ascii_whitespace()).count();
                let used: usize = records.iter().map(|(_, record)| bare(record.as_bytes())).sum();
                assert!(expected.starts_with(&records) && (start.len() == file.len() || used == bare(start)), "{file}");
            }
        }
    }

    #[test]
    fn nothing_in_a_damaged_file_is_passed_over_in_silence() {
        let mut random = Rng::with_seed(3);
        for _ in 0..2000 {
            let mut file = any_file(&mut random).0.into_bytes();
            let at = random.usize(..file.len());
            file[at] = random.choice(*b"{}[],\"\\\n\0/\xef\xff").unwrap();
            match read_all(Records::new(&file[..])) {
                Err(line) => assert!((1..=line_breaks(&file) + 1).contains(&line)),
                Ok(records) => {
                    let text = String::from_utf8(file).unwrap();
                    let rest = records.iter().fold(text.clone(), |rest, (_, record)| rest.replacen(record, "", 1));
                    assert!(rest.chars().all(|c| " \t\r\n[],".contains(c)), "{text}");
                }
            }
        }
    }
}
