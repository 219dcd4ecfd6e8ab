//! Fills in `${VAR}` and `${file:PATH}`. `$${` stands for a plain `${`.

use std::{io::Read, path::Path};

use crate::{Failure, input};

/// What is filled in is not looked at again, so a secret may hold anything.
pub fn expand(mut text: &str, directory: &Path) -> Result<String, Failure> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            text = after;
            continue;
        }
        let (name, rest) =
            after.split_once('}').ok_or_else(|| Failure::invalid("a ${ has no }; write $${ for a plain ${"))?;
        expanded.extend([before, &look_up(name, directory)?]);
        text = rest;
    }
    Ok(expanded + text)
}

fn look_up(name: &str, directory: &Path) -> Result<String, Failure> {
    if let Some(path) = name.strip_prefix("file:") {
        let (path, mut text) = (directory.join(path), String::new());
        let read = std::fs::File::open(&path).and_then(|file| input::as_utf8(file).read_to_string(&mut text));
        read.map_err(|error| Failure::invalid(format!("can't read {}: {error}", path.display())))?;
        return Ok(text.trim_end_matches(['\r', '\n']).into());
    }
    // Not quoted: in a shell's ${VAR:-default} the default may be a secret.
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(Failure::invalid("${...} must hold the name of a variable, or file: and a path"));
    }
    let value = std::env::var(name).ok().filter(|value| !value.is_empty());
    value.ok_or_else(|| Failure::invalid(format!("the environment variable {name} is not set, or is empty")))
}
