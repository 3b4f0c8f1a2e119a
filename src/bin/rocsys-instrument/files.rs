//! Finding the input, naming the output, and writing it whole or not at all.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::BufWriter;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rocsys_rewriter::{Function, Module, OutputOptions};
use tempfile::NamedTempFile;

/// A bare name is looked up as a shell would; a file to rewrite is first sought here.
pub fn find_input(name: &OsStr, prefer_here: bool) -> Result<PathBuf> {
    let path = Path::new(name);
    if name.as_encoded_bytes().contains(&b'/') || prefer_here && path.exists() {
        return Ok(path.to_owned());
    }
    let search = |variable| {
        std::env::split_paths(&std::env::var_os(variable).unwrap_or_default()).collect::<Vec<_>>()
    };
    let directories =
        search("PATH").into_iter().chain([PathBuf::from(".")]).chain(search("LD_LIBRARY_PATH"));
    let found = directories.map(|directory| directory.join(path)).find(|path| path.is_file());
    found.with_context(|| {
        format!("{}: no such file here, in PATH or in LD_LIBRARY_PATH", path.display())
    })
}

/// The input's name in the current directory, unless that is the input itself.
pub fn default_output(input: &Path, is_library: bool) -> PathBuf {
    let name = input.file_name().unwrap_or_default();
    match (is_same_file(input, Path::new(name)), is_library) {
        (false, _) => name.into(),
        (true, true) => Path::new("instrumented").join(name),
        (true, false) => [name, OsStr::new(".inst")].into_iter().collect::<OsString>().into(),
    }
}

pub fn check_output(input: &Path, output: &Path) -> Result<()> {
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
    Ok(())
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

pub fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes the copy beside its final place, where it vanishes unless it is persisted.
pub fn stage(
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

/// A path as it is typed to a shell.
pub fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.chars().all(|c| c.is_alphanumeric() || "/._-+:,@=".contains(c)) {
        return text.into_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
