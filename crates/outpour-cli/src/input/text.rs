//! Text as people save it: its encoding, and what gets into it by copying and pasting.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// For the config, and for what it names.
pub const MAX_SMALL_FILE: usize = 1 << 20;

/// Takes off a byte-order mark, and decodes UTF-16 if the mark says so.
pub fn as_utf8(reader: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader)
}

pub fn read_small_file(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if as_utf8(File::open(path)?).take(MAX_SMALL_FILE as u64 + 1).read_to_end(&mut bytes)? > MAX_SMALL_FILE {
        return Err(io::Error::other("it is over the limit of 1 MiB; is it the right file?"));
    }
    String::from_utf8(bytes).map_err(|error| {
        let line = 1 + line_breaks(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
        io::Error::other(format!("line {line} is not UTF-8; save the file as UTF-8"))
    })
}

pub fn line_breaks(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte == b'\n').count()
}

/// What to do if `text` starts with something that looks harmless in an editor, and that no parser takes.
pub fn stray(text: &str) -> Option<String> {
    match text.chars().next()? {
        '`' if text.starts_with("```") => Some("remove the Markdown fence, ```".into()),
        '‘' | '’' | '“' | '”' => Some("replace the curly quotes with straight ones".into()),
        '\0' => Some("it looks like UTF-16 with no byte-order mark, or not like text; save it as UTF-8".into()),
        c @ ('\u{a0}' | '\u{2000}'..='\u{200f}' | '\u{202f}' | '\u{2060}' | '\u{3000}' | '\u{feff}') => {
            Some(format!("remove the invisible character U+{:04X}", u32::from(c)))
        }
        _ => None,
    }
}
