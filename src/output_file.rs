//! Writes a file so that it appears under its name only when it is complete.

use anyhow::{Context, Result, ensure};
use std::{
    fs::{self, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};
use tempfile::NamedTempFile;

/// Refuses a path that a finished file must not be renamed to. Run as root, that would replace
/// `/dev/null`, or `/dev/stdout`, which is a link into `/proc` and can lead to a regular file.
pub fn check_replaceable(path: &Path) -> Result<()> {
    let is_descriptor = fs::read_link(path).is_ok_and(|target| target.starts_with("/proc"));
    ensure!(
        !is_descriptor && !fs::metadata(path).is_ok_and(|it| !it.is_file()),
        "{} is a directory, a device or a pipe; name a regular file",
        path.display()
    );
    Ok(())
}

/// Lets `write` fill a hidden file, and then renames that to `path`, which it returns.
pub fn write_atomically(
    path: PathBuf,
    write: impl FnOnce(&mut NamedTempFile) -> Result<()>,
) -> Result<PathBuf> {
    let directory = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let work = || -> Result<()> {
        check_replaceable(&path)?;
        fs::create_dir_all(directory)?;
        let mut builder = tempfile::Builder::new();
        let mut file = builder
            .prefix(".rocsys-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(directory)?;
        write(&mut file)?;
        file.persist(&path)?;
        Ok(())
    };
    work().with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

/// Lets `write` fill a hidden directory, and then moves each of `files` from there into `path`.
pub fn write_files_atomically(
    path: &Path,
    files: &[&str],
    write: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let work = || -> Result<()> {
        fs::create_dir_all(path)?;
        let hidden = tempfile::Builder::new().prefix(".rocsys-").tempdir_in(path)?;
        write(hidden.path())?;
        Ok(files.iter().try_for_each(|it| fs::rename(hidden.path().join(it), path.join(it)))?)
    };
    work().with_context(|| format!("cannot write {}", path.display()))
}

/// [`write_atomically`], through a buffer.
pub fn write_buffered(
    path: PathBuf,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<PathBuf> {
    write_atomically(path, |file| {
        let mut out = BufWriter::new(file);
        write(&mut out)?;
        Ok(out.flush()?)
    })
}
