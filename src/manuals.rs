//! Manual pages and shell completions, made from each command's own options.

use crate::messages;
use anyhow::{Result, anyhow};
use clap_complete::Shell;
use std::{
    env,
    io::{self, Write},
    process,
};

/// If the command line is `--generate man`, writes manual pages into the current directory; if it
/// names a shell instead, prints completions. Either way the process then ends.
pub fn answer_generate(command: impl FnOnce() -> clap::Command) {
    let words: Vec<_> = env::args_os().skip(1).collect();
    let [flag, what] = words.as_slice() else { return };
    if flag == "--generate" {
        let outcome = generate(command(), &what.to_string_lossy());
        process::exit(outcome.inspect_err(messages::error).map_or(2, |()| 0));
    }
}

fn generate(mut command: clap::Command, what: &str) -> Result<()> {
    if what == "man" {
        return Ok(clap_mangen::generate_to(command, ".")?);
    }
    let shell: Shell =
        what.parse().map_err(|_| anyhow!("--generate takes man, bash, zsh or fish"))?;
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    _ = io::stdout().write_all(&script);
    Ok(())
}
