//! What can go wrong while a recording is read.

use std::{
    io,
    path::{Path, PathBuf},
};

/// Why a recording could not be opened or replayed.
#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    #[error("cannot read {}: {error}", path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("{} is not a rocsys recording; those are named recording*.rocsys", path.display())]
    NotARecording { path: PathBuf },
    #[error("{} has format version {version}; it needs a newer rocsys", path.display())]
    TooNew { path: PathBuf, version: u32 },
    #[error("{} is damaged in the block at byte {offset}; copy it again", path.display())]
    Damaged { path: PathBuf, offset: u64 },
    /// The sink's own error.
    #[error(transparent)]
    Output(io::Error),
}

impl RecordingError {
    pub(super) fn unreadable(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::Unreadable { path: path.into(), error }
    }
}

/// Why a block could not be replayed.
pub(super) enum Fault {
    Damaged,
    Output(io::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

impl Fault {
    pub(super) fn in_block(self, path: &Path, offset: u64) -> RecordingError {
        match self {
            Self::Damaged => RecordingError::Damaged { path: path.into(), offset },
            Self::Output(error) => RecordingError::Output(error),
        }
    }
}
