//! The libraries that a program is linked to, and which of them get probes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rocsys_rewriter::{Selection, is_excluded_library};

const SYSTEM_DIRECTORIES: [&str; 6] =
    ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/opt/rocm", "/usr/local/cuda"];

pub(crate) struct Library {
    /// The name under which it is asked for.
    pub name: Vec<u8>,
    pub path: PathBuf,
}

/// Whether a module filter asks for a library.
pub(crate) fn is_named(library: &Path, selection: &Selection) -> bool {
    let name = library.file_name().unwrap_or_default().to_string_lossy();
    selection.modules.include.is_match(&name) || selection.modules.restrict.is_match(&name)
}

/// The user's own libraries are instrumented, and the system's when a module filter names them.
pub(crate) fn why_unwanted(library: &Path, selection: &Selection) -> Option<&'static str> {
    let name = library.file_name().unwrap_or_default().to_string_lossy();
    let path = library.as_os_str().as_bytes();
    let is_system = SYSTEM_DIRECTORIES.iter().any(|start| path.starts_with(start.as_bytes()));
    if is_excluded_library(&name) {
        Some("built-in exclusion")
    } else if selection.modules.exclude.is_match(&name) {
        Some("it matches --module-exclude")
    } else if is_system && !is_named(library, selection) {
        Some("it is the system's, and neither -MI nor -MR names it")
    } else {
        None
    }
}

/// Asks the program's loader, which knows every search rule, for the libraries in load order.
pub(crate) fn linked_to(program: &Path, loader: &Path) -> Result<Vec<Library>> {
    let mut command = Command::new(loader);
    command.arg("--list").arg(program).env_remove("LD_PRELOAD").stdin(Stdio::null());
    let listed = command.output().with_context(|| format!("cannot run {}", loader.display()))?;
    ensure!(listed.status.success(), "{}", String::from_utf8_lossy(&listed.stderr).trim());
    let line = regex::bytes::Regex::new(r"(?m-u)^\t(.+?)(?: => (.+))? \(0x[0-9a-f]+\)$")
        .expect("the pattern is valid");
    let libraries = line.captures_iter(&listed.stdout).filter_map(|found| {
        let path = found.get(2).map_or(&found[1], |path| path.as_bytes());
        let path =
            std::path::absolute(OsStr::from_bytes(path)).ok().filter(|path| path.is_file())?;
        Some(Library { name: found[1].to_vec(), path }).filter(|library| library.path != loader)
    });
    Ok(libraries.collect())
}
