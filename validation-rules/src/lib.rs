//! Checks rocpd databases against rule files, and Perfetto traces against tables of slices.
//! `docs/validation.md` describes both. This is the inside of `rocsys-trace validate`, and changes
//! with it.
#![forbid(unsafe_code)]

mod comparison;
mod connection;
mod database;
mod perfetto;
mod rules;

pub use database::Database;
pub use perfetto::{ExpectedSlices, SliceRow, Trace};
pub use rules::Rules;

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

/// A file that cannot be read, so that nothing was checked.
#[derive(Debug, thiserror::Error)]
#[error("{}{}: {cause}", path.display(), line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct Error {
    path: PathBuf,
    line: Option<usize>,
    cause: String,
}

impl Error {
    fn new(path: &Path, cause: impl Display) -> Self {
        Self { path: path.into(), line: None, cause: cause.to_string() }
    }
}

/// The result of one check. Its texts are as the files have them, control characters included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// The table or part of the trace that was checked.
    pub subject: String,
    /// What was found, in the words of the rule if it has any.
    pub message: String,
    pub verdict: Verdict,
}

/// How a check ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    Skipped {
        reason: String,
    },
    Failed {
        expected: String,
        actual: String,
    },
    /// The two values have no order, like null and a number.
    Undecidable {
        expected: String,
        actual: String,
    },
}

impl Finding {
    fn new(subject: &str, message: impl Into<String>, verdict: Verdict) -> Self {
        Self { subject: subject.into(), message: message.into(), verdict }
    }
}

impl Verdict {
    fn failed(expected: impl Display, actual: impl Display) -> Self {
        Self::Failed { expected: expected.to_string(), actual: actual.to_string() }
    }

    fn of(holds: bool, expected: impl Display, actual: impl Display) -> Self {
        if holds { Self::Passed } else { Self::failed(expected, actual) }
    }
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
