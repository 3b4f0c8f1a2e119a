//! Where programs and Python's packages are installed.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::files::entries_starting_with;

/// `PATH`, or the usual folders if it is not set.
pub fn search_path() -> OsString {
    env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into())
}

/// The executable file that a shell would run for `name`. A path is returned as it was given,
/// because a script sees it as `$0`.
pub fn find_program(name: &OsStr) -> Option<PathBuf> {
    let found = which::which_in(name, Some(search_path()), ".").ok()?;
    Some(if name.as_encoded_bytes().contains(&b'/') { name.into() } else { found })
}

/// The folder above the one that holds a program on `PATH`.
pub(crate) fn prefix_of(program: &str) -> Option<PathBuf> {
    Some(find_program(program.as_ref())?.parent()?.parent()?.to_owned())
}

/// The folders into which pip installs below a prefix, such as a virtual environment.
pub(crate) fn site_packages_below(prefix: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let versions = entries_starting_with(&prefix.join("lib"), "python3").into_iter();
    versions.flat_map(|version| ["site-packages", "dist-packages"].map(|name| version.join(name)))
}

/// The package folders of the active virtual environment, then those of `python3`.
pub(crate) fn site_packages() -> impl Iterator<Item = PathBuf> {
    let prefixes = [env::var_os("VIRTUAL_ENV").map(PathBuf::from), prefix_of("python3")];
    prefixes.into_iter().flatten().flat_map(|prefix| site_packages_below(&prefix))
}

/// The folders of `LD_LIBRARY_PATH`.
pub(crate) fn library_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("LD_LIBRARY_PATH").unwrap_or_default()).collect()
}
