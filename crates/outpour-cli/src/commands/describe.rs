//! `outpour completions` and `man`: the command line, described for shells and for people.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Failure, args::Args, output};

pub fn completions(shell: Shell) -> Result<(), Failure> {
    // Written to standard output directly, a closed pipe would be a panic.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "outpour", &mut script);
    output::print(String::from_utf8_lossy(&script))
}

pub fn man(directory: &Path) -> Result<(), Failure> {
    let written =
        std::fs::create_dir_all(directory).and_then(|()| clap_mangen::generate_to(Args::command(), directory));
    written.map_err(|error| Failure::failed(format!("can't write to {}: {error}", directory.display())))
}
