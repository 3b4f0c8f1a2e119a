//! Finds the program to run, and sees whether it can be traced.

use object::{
    Endianness, ReadCache,
    elf::{FileHeader64, PT_INTERP},
    read::elf::{FileHeader, ProgramHeader},
};
use rustix::{
    fs::{Access, access, getxattr},
    process::{getgid, getuid},
};
use std::{
    env,
    ffi::OsStr,
    fs::File,
    io,
    os::unix::fs::MetadataExt,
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

/// Looks for `name` as a shell would.
pub fn find_program(name: &OsStr) -> Result<PathBuf, CannotRun> {
    let is_path = name.as_encoded_bytes().contains(&b'/');
    let search_path = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let candidates: Vec<PathBuf> = match is_path {
        true => vec![name.into()],
        false => env::split_paths(&search_path)
            .map(|directory| Path::new(".").join(directory).join(name))
            .filter(|it| it.is_file())
            .collect(),
    };
    if let Some(found) =
        candidates.iter().find(|path| path.is_file() && access(*path, Access::EXEC_OK).is_ok())
    {
        return Ok(found.clone());
    }
    let shown = name.display();
    let (status, reason) = match candidates.iter().find(|path| path.exists()) {
        Some(path) if path.is_dir() => (126, "it is a directory".to_owned()),
        Some(path) => (126, format!("it is not executable; try chmod +x {}", path.display())),
        None if is_path => (127, "no such file".to_owned()),
        None if Path::new(name).is_file() => (127, format!("not found in PATH; write ./{shown}")),
        None => (127, "not found in PATH".to_owned()),
    };
    Err(CannotRun { message: format!("cannot run {shown}: {reason}"), status })
}

/// Why the loader will not put the runtime into this program, if it will not.
pub(super) fn obstacle(path: &Path) -> Option<&'static str> {
    let facts = path.metadata().ok()?;
    if facts.mode() & 0o4000 != 0 && facts.uid() != getuid().as_raw() {
        return Some("is setuid, so the loader ignores LD_PRELOAD; trace a copy without that bit");
    }
    if facts.mode() & 0o2000 != 0 && facts.gid() != getgid().as_raw() {
        return Some("is setgid, so the loader ignores LD_PRELOAD; trace a copy without that bit");
    }
    if !getuid().is_root() && getxattr(path, "security.capability", &mut [0; 64]).is_ok() {
        return Some("has file capabilities, so the loader ignores LD_PRELOAD; trace a copy");
    }
    let file = ReadCache::new(File::open(path).ok()?);
    let header = FileHeader64::<Endianness>::parse(&file).ok()?;
    let endian = header.endian().ok()?;
    let has_loader =
        header.program_headers(endian, &file).ok()?.iter().any(|it| it.p_type(endian) == PT_INTERP);
    let is_loader = path.file_name()?.as_encoded_bytes().starts_with(b"ld-");
    (!has_loader && !is_loader)
        .then_some("is statically linked, so it cannot load the runtime; link it dynamically")
}
