//! Where programs and Python's packages are installed.

use std::env;
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Where a shell would find a program.
pub(crate) fn find_program(name: &OsStr) -> Option<PathBuf> {
    let is_executable = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    if name.as_encoded_bytes().contains(&b'/') {
        return Some(name.into()).filter(is_executable);
    }
    let folders = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    env::split_paths(&folders).map(|folder| folder.join(name)).find(is_executable)
}

/// The folder above the one that holds a program on `PATH`.
pub(crate) fn prefix_of(program: &str) -> Option<PathBuf> {
    Some(find_program(program.as_ref())?.parent()?.parent()?.to_owned())
}

/// Sorted by name.
pub(crate) fn entries_starting_with(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
    let mut paths: Vec<_> = matching.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The folders into which pip installs below a prefix, such as a virtual environment.
pub(crate) fn site_packages_below(prefix: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let versions = entries_starting_with(&prefix.join("lib"), "python3").into_iter();
    versions.flat_map(|version| ["site-packages", "dist-packages"].map(|name| version.join(name)))
}

/// Those of the active virtual environment, then those of `python3`.
pub(crate) fn site_packages() -> impl Iterator<Item = PathBuf> {
    let prefixes = [env::var_os("VIRTUAL_ENV").map(PathBuf::from), prefix_of("python3")];
    prefixes.into_iter().flatten().flat_map(|prefix| site_packages_below(&prefix))
}
