//! Fills in `${VAR}` and `${file:PATH}`. `$${` stands for a plain `${`.

use std::path::Path;

use crate::{
    Failure,
    input::text::{MAX_SMALL_FILE, read_small_file},
};

/// What is filled in is not looked at again, so a secret may hold anything.
pub fn expand(mut text: &str, directory: &Path) -> Result<String, Failure> {
    // Taken as it stands, it would be a token that anyone can guess, or the name of a new SQLite file.
    if text
        .strip_prefix('$')
        .is_some_and(|name| is_variable(name) && name.starts_with(char::is_uppercase) && name == name.to_uppercase())
    {
        return Err(Failure::invalid("a variable needs braces, as in ${NAME}"));
    }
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
        if expanded.len() > MAX_SMALL_FILE {
            return Err(Failure::invalid("with its files and variables filled in, it is over the limit of 1 MiB"));
        }
        text = rest;
    }
    Ok(expanded + text)
}

fn look_up(name: &str, directory: &Path) -> Result<String, Failure> {
    if let Some(path) = name.strip_prefix("file:") {
        let path = directory.join(path);
        let text = read_small_file(&path)
            .map_err(|error| Failure::invalid(format!("can't read {}: {error}", path.display())))?;
        return Ok(text.trim_end_matches(['\r', '\n']).into());
    }
    // Not quoted: in a shell's ${VAR:-default} the default may be a secret.
    if !is_variable(name) {
        return Err(Failure::invalid("${...} must hold the name of a variable, or file: and a path"));
    }
    let value = std::env::var(name).ok().filter(|value| !value.is_empty());
    value.ok_or_else(|| Failure::invalid(format!("the environment variable {name} is not set, or is empty")))
}

fn is_variable(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::jumble;

    const PIECES: [&str; 9] = ["$", "{", "}", "${", "$${", "file:", "a", "é", " "];

    #[test]
    fn any_text_can_be_written_plainly_and_what_is_filled_in_stays_as_it_is() {
        let (directory, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
        let path = std::env::var("PATH").unwrap();
        for _ in 0..500 {
            let [plain, secret, end] = [(); 3].map(|()| jumble(&mut random, &PIECES, 6));
            std::fs::write(directory.path().join("f"), format!("{secret}\r\n")).unwrap();
            let escaped = |text: &str| text.replace("${", "$${");
            let written = format!("{}-${{file:f}}${{PATH}}{}", escaped(&plain), escaped(&end));
            assert_eq!(expand(&written, directory.path()).unwrap(), format!("{plain}-{secret}{path}{end}"));
        }
    }

    #[test]
    fn a_reference_that_leads_nowhere_is_an_error_and_never_text() {
        let (directory, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(2));
        for _ in 0..5000 {
            let text = jumble(&mut random, &PIECES, 8);
            let has_reference = text.replace("$${", "-").contains("${");
            let expected = (!has_reference).then(|| text.replace("$${", "${"));
            assert_eq!(expand(&text, directory.path()).ok(), expected, "{text}");
        }
    }
}
