//! Finds the program to run, and sees whether it can be traced.

use rocsys_runtime::{
    executable::{self, Files},
    untraced::Cause,
};
use rocsys_system::programs;
use rustix::{
    fs::getxattr,
    process::{getgid, getuid},
};
use std::{
    env,
    ffi::{CStr, CString, OsStr},
    fs::File,
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

/// Why a program cannot be started.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct CannotRun {
    message: String,
    /// As shells have it: 127 if it is missing, and otherwise 126.
    pub status: u8,
}

impl CannotRun {
    pub(crate) fn from_exec(path: &Path, error: &io::Error) -> Self {
        let (status, reason) = match error.kind() {
            io::ErrorKind::NotFound => (
                127,
                "its interpreter or loader is missing (a #! line saved with CRLF does that)".into(),
            ),
            _ => (126, error.to_string()),
        };
        Self { message: format!("cannot run {}: {reason}", path.display()), status }
    }
}

/// Looks for `name` as a shell would, and says why it cannot be run if it is not found.
pub fn find_program(name: &OsStr) -> Result<PathBuf, CannotRun> {
    if let Some(found) = programs::find_program(name) {
        return Ok(found);
    }
    let is_path = name.as_encoded_bytes().contains(&b'/');
    let unusable = match is_path {
        true => Some(PathBuf::from(name)).filter(|path| path.exists()),
        false => env::split_paths(&programs::search_path())
            .map(|directory| Path::new(".").join(directory).join(name))
            .find(|path| path.is_file()),
    };
    let shown = name.display();
    let (status, reason) = match unusable {
        Some(path) if path.is_dir() => (126, "it is a directory".to_owned()),
        Some(path) => (126, format!("it is not executable; try chmod +x {}", path.display())),
        None if is_path => (127, "no such file".to_owned()),
        None if Path::new(name).is_file() => (127, format!("not found in PATH; write ./{shown}")),
        None => (127, "not found in PATH".to_owned()),
    };
    Err(CannotRun { message: format!("cannot run {shown}: {reason}"), status })
}

/// Why the loader will not put the runtime into this program, if it will not.
pub(super) fn why_untraceable(path: &Path) -> Option<Cause> {
    executable::obstacle::<System>(&CString::new(path.as_os_str().as_bytes()).ok()?)
}

struct System;

fn as_path(path: &CStr) -> &Path {
    OsStr::from_bytes(path.to_bytes()).as_ref()
}

impl Files for System {
    type File = File;

    fn open(path: &CStr) -> Option<File> {
        as_path(path).is_file().then(|| File::open(as_path(path)).ok())?
    }

    fn read_at(file: &File, offset: u64, buffer: &mut [u8]) {
        _ = file.read_at(buffer, offset);
    }

    fn is_privileged(path: &CStr) -> bool {
        let Ok(facts) = as_path(path).metadata() else { return false };
        let asks = facts.mode() & 0o4000 != 0 && facts.uid() != getuid().as_raw()
            || facts.mode() & 0o2010 == 0o2010 && facts.gid() != getgid().as_raw()
            || !getuid().is_root() && getxattr(path, "security.capability", &mut [0; 64]).is_ok();
        asks && rustix::thread::no_new_privs() != Ok(true)
    }
}
