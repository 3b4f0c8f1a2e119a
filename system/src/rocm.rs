//! Finds files in the machine's ROCm installation, whether it came from packages or from wheels.

use std::env;
use std::path::{Path, PathBuf};

use crate::files::entries_starting_with;
use crate::programs::{find_program, library_path, site_packages, site_packages_below};

/// Each of ROCm's wheels unpacks a part of an installation into a folder that starts with this, such
/// as `_rocm_sdk_core` or `_rocm_profiler`.
const WHEEL_PREFIX: &str = "_rocm_";

/// `root`, and the folders of the other wheels if it is a wheel's.
fn with_other_wheels(root: &Path) -> Vec<PathBuf> {
    let is_wheel =
        root.file_name().is_some_and(|name| name.to_string_lossy().starts_with(WHEEL_PREFIX));
    let packages = root.parent().filter(|_| is_wheel);
    let others = packages.map(|folder| entries_starting_with(folder, WHEEL_PREFIX));
    [root.to_owned()].into_iter().chain(others.unwrap_or_default()).collect()
}

fn wheels_in(packages: impl Iterator<Item = PathBuf>) -> impl Iterator<Item = PathBuf> {
    packages.flat_map(|folder| entries_starting_with(&folder, WHEEL_PREFIX))
}

/// The folders of the installation that one of ROCm's programs belongs to. That of a wheel is a
/// script in the environment's `bin`, which starts the real one.
pub fn roots_of(program: &Path) -> Vec<PathBuf> {
    let program = program.canonicalize().unwrap_or_default();
    let Some(prefix) = program.ancestors().nth(2) else { return Vec::new() };
    with_other_wheels(prefix).into_iter().chain(wheels_in(site_packages_below(prefix))).collect()
}

/// `$ROCM_PATH` if that is set. Else the installation of the `rocprofv3` on `PATH`, then the wheels
/// of the Python environment, then `/opt/rocm`.
pub fn roots() -> Vec<PathBuf> {
    if let Some(root) = env::var_os("ROCM_PATH").filter(|root| !root.is_empty()) {
        return with_other_wheels(root.as_ref());
    }
    let of_tool = find_program("rocprofv3".as_ref()).map(|tool| roots_of(&tool));
    let wheels = wheels_in(site_packages());
    of_tool.into_iter().flatten().chain(wheels).chain(["/opt/rocm".into()]).collect()
}

/// A path below the first of the [`roots`] that has it.
pub fn find(relative: &str) -> Option<PathBuf> {
    roots().iter().map(|root| root.join(relative)).find(|path| path.exists())
}

/// The libraries whose file names start with `name`, in the order of the [`roots`].
pub fn libraries(name: &str) -> Vec<PathBuf> {
    roots().iter().flat_map(|root| entries_starting_with(&root.join("lib"), name)).collect()
}

/// The [`libraries`], and those that a program may load from other places. They are sorted, with
/// links followed.
pub fn all_libraries(name: &str) -> Vec<PathBuf> {
    let prefixes = ["HIP_PATH", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    let folders = (library_path().into_iter())
        .chain(prefixes.map(|prefix| Path::new(&prefix).join("lib")))
        .chain(["/opt/rocm/lib", "/usr/lib/x86_64-linux-gnu", "/usr/lib64"].map(PathBuf::from));
    let paths = folders.flat_map(|folder| entries_starting_with(&folder, name));
    let mut found: Vec<_> =
        paths.chain(libraries(name)).filter_map(|path| path.canonicalize().ok()).collect();
    found.sort();
    found.dedup();
    found
}
