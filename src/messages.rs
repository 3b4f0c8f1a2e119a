//! Our own messages, which go to stderr and never get in the way of the program's.

use anyhow::Context;
use rocsys_report::text::printable;
use std::{
    env,
    fmt::Display,
    io::{self, Write},
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

static IS_MUTED: AtomicBool = AtomicBool::new(false);

/// While muted, it prints only errors and what is [`insist`]ed on.
pub(crate) fn set_muted(is_muted: bool) {
    IS_MUTED.store(is_muted, Relaxed);
}

pub(crate) fn is_muted() -> bool {
    IS_MUTED.load(Relaxed)
}

pub fn say(message: impl Display) {
    if !is_muted() {
        insist(message);
    }
}

/// Prints one line in one write, so that the ranks of a job do not mix theirs.
pub(crate) fn insist(message: impl Display) {
    let line = format!("rocsys: {}\n", printable(&message.to_string()));
    // With nowhere to print, the files are still worth writing.
    _ = io::stderr().write_all(line.as_bytes());
}

pub fn warn(message: impl Display) {
    say(format_args!("warning: {message}"));
}

pub fn error(error: &anyhow::Error) {
    insist(format_args!("error: {error:#}"));
}

/// Prints a command's result to stdout. A reader that has seen enough is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to stdout"),
    }
}

/// Whether the command was started through a link with upstream's name.
pub fn is_called_as_upstream() -> bool {
    let called = env::args_os().next().unwrap_or_default();
    Path::new(&called)
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"rocprof-sys-"))
}

/// A path as it would be typed into a shell.
pub fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), Into::into)
}
