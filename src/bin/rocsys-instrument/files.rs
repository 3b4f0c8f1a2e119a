//! Finding the input, naming the output, and writing it whole or not at all.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::BufWriter;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rocsys::{launch::find_program, output_file::check_replaceable};
use rocsys_rewriter::{Function, Module, OutputOptions};
use tempfile::NamedTempFile;

/// The file to rewrite. A bare name is sought here, then among programs, then among libraries.
pub(crate) fn find_input(name: &OsStr) -> Result<PathBuf> {
    let path = Path::new(name);
    if name.as_encoded_bytes().contains(&b'/') || path.exists() {
        return Ok(path.to_owned());
    }
    let libraries = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let mut libraries = std::env::split_paths(&libraries).map(|directory| directory.join(path));
    let found = find_program(name).ok().or_else(|| libraries.find(|path| path.is_file()));
    found.with_context(|| {
        format!("{}: no such file here, in PATH or in LD_LIBRARY_PATH", path.display())
    })
}

/// The input's name in the current directory, unless that is the input itself.
pub(crate) fn default_output(input: &Path, is_library: bool) -> PathBuf {
    let name = input.file_name().unwrap_or_default();
    match (is_same_file(input, Path::new(name)), is_library) {
        (false, _) => name.into(),
        (true, true) => Path::new("instrumented").join(name),
        (true, false) => [name, OsStr::new(".inst")].into_iter().collect::<OsString>().into(),
    }
}

pub(crate) fn check_output(input: &Path, output: &Path) -> Result<()> {
    if is_same_file(input, output) {
        bail!(
            "{} is the input file, which is never modified; give -o another name",
            output.display()
        );
    }
    if output.as_os_str().as_encoded_bytes().ends_with(b"/")
        || output.metadata().is_ok_and(|found| !found.is_file())
    {
        bail!("{} is not a regular file; give -o the name of the file to write", output.display());
    }
    check_replaceable(output)
}

pub(crate) fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

pub(crate) fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// What `$ORIGIN` means in a file. A link to a program is followed, and one to a library is not.
pub(crate) fn origin_of(path: &Path, is_library: bool) -> std::io::Result<PathBuf> {
    directory_of(&if is_library { path.to_owned() } else { path.canonicalize()? }).canonicalize()
}

/// Writes the copy beside its final place, where it vanishes unless it is persisted.
pub(crate) fn stage(
    module: &Module,
    functions: &[Function],
    options: &OutputOptions,
    input: &Path,
    directory: &Path,
) -> Result<NamedTempFile> {
    let cannot_write = || format!("cannot write to {}", directory.display());
    fs::create_dir_all(directory).with_context(cannot_write)?;
    // Set-user-ID bits are dropped, and the owner may always replace the copy.
    let permissions = Permissions::from_mode(input.metadata()?.mode() & 0o777 | 0o600);
    let mut builder = tempfile::Builder::new();
    let staged = builder
        .prefix(".rocsys-instrument")
        .permissions(permissions)
        .tempfile_in(directory)
        .with_context(cannot_write)?;
    let mut out = BufWriter::<&File>::with_capacity(1 << 18, staged.as_file());
    match module.write_elf(functions, options, &mut out) {
        Err(rocsys_rewriter::Error::Io(error)) => return Err(error).with_context(cannot_write),
        result => result.with_context(|| input.display().to_string())?,
    }
    drop(out);
    Ok(staged)
}
