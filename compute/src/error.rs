//! The error for bad input: what is wrong, and in which file and line.

use std::fmt::Display;
use std::path::Path;

use rocsys_report::text::printable;

/// A message for the user that names the cause and, where there is one, the file and place.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error that belongs to no file. Control characters quoted from input are made harmless.
    pub(crate) fn new(message: impl Display) -> Self {
        Self(printable(&message.to_string()).into_owned())
    }

    /// An error about a whole file.
    pub(crate) fn in_file(path: &Path, message: impl Display) -> Self {
        Self::new(format_args!("{}: {message}", path.display()))
    }

    /// An error on one line of a file, counted from 1.
    pub(crate) fn at_line(path: &Path, line: u64, message: impl Display) -> Self {
        Self::new(format_args!("{}, line {line}: {message}", path.display()))
    }
}
