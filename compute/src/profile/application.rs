//! Runs the application, the same way each time.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use rocsys_system::programs::find_program;

use crate::{Error, Result};

pub(super) struct Application<'a> {
    pub program: &'a OsString,
    pub arguments: &'a [OsString],
    /// Standard input and where it stood, if it is a file that every run can read.
    input: Option<(File, u64)>,
}

impl<'a> Application<'a> {
    pub(super) fn new(command: &'a [OsString]) -> Result<Self> {
        let (program, arguments) =
            command.split_first().ok_or_else(|| Error::new("name the application after --"))?;
        if find_program(program).is_none() {
            let advice = match Path::new(program).is_file() {
                true => "put ./ before a program in this directory, and make it executable",
                false => "no such program",
            };
            return Err(Error::new(format!("cannot run {}: {advice}", program.display())));
        }
        let input = io::stdin().as_fd().try_clone_to_owned().ok().map(File::from);
        let input = input.and_then(|file| Some(((&file).stream_position().ok()?, file)));
        Ok(Self { program, arguments, input: input.map(|(position, file)| (file, position)) })
    }

    /// Runs `command`, which is the application or a tool around it, to its end.
    pub(super) fn run(&self, pass: &str, command: &mut Command) -> Result<()> {
        if let Some((file, position)) = &self.input {
            let _ = (&*file).seek(SeekFrom::Start(*position));
        }
        let program = command.get_program().display().to_string();
        match command.status() {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => {
                Err(Error::new(format!("pass {pass} failed: {program} ended with {status}")))
            }
            Err(error) => Err(Error::new(format!("cannot run {program}: {error}"))),
        }
    }
}

/// A private directory for one run's raw output.
pub(super) fn scratch_directory() -> Result<TempDir> {
    tempfile::Builder::new().prefix("rocsys-profile-").tempdir().map_err(|error| {
        Error::new(format!("cannot make a temporary directory: {error}; set TMPDIR"))
    })
}

/// Reads a run's raw output, and keeps it for inspection if that fails.
pub(super) fn read_output<T>(scratch: TempDir, read: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    read(scratch.path()).map_err(|error| {
        Error::new(format!("{error}; the raw output is in {}", scratch.keep().display()))
    })
}

/// The files below `directory` whose names end in `suffix`, in the order of their process ids.
pub(super) fn files_ending_in(directory: &Path, suffix: &str) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let entries = directory.read_dir().and_then(Iterator::collect::<io::Result<Vec<_>>>);
    for entry in entries.map_err(|error| Error::in_file(directory, error))? {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            found.extend(files_ending_in(&entry.path(), suffix)?);
        } else if entry.file_name().as_encoded_bytes().ends_with(suffix.as_bytes()) {
            found.push(entry.path());
        }
    }
    found.sort_by_cached_key(|path| (path.as_os_str().len(), path.clone()));
    Ok(found)
}
