//! The libraries that a program is linked to, and which of them get probes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rocsys_rewriter::{Selection, is_excluded_library, is_gpu_library, needed_libraries};

const SYSTEM_DIRECTORIES: [&str; 4] = ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"];
const GPU_DIRECTORIES: [&str; 2] = ["/opt/rocm", "/usr/local/cuda"];

pub(crate) struct Library {
    /// The name under which it is asked for.
    pub name: Vec<u8>,
    pub path: PathBuf,
    /// Whether it is part of ROCm or CUDA, or is loaded only because they need it.
    pub is_for_gpu: bool,
}

impl Library {
    pub(crate) fn is_system_library(&self) -> bool {
        self.is_under(&SYSTEM_DIRECTORIES)
    }

    fn is_under(&self, directories: &[&str]) -> bool {
        let path = self.path.as_os_str().as_bytes();
        directories.iter().any(|start| path.starts_with(start.as_bytes()))
    }
}

pub(crate) fn file_name(library: &Path) -> std::borrow::Cow<'_, str> {
    library.file_name().unwrap_or_default().to_string_lossy()
}

/// Whether a module filter asks for a library.
pub(crate) fn is_named(library: &Path, selection: &Selection) -> bool {
    let name = file_name(library);
    selection.modules.include.is_match(&name) || selection.modules.restrict.is_match(&name)
}

/// Why a library gets no probes even if a module filter asks for it.
pub(crate) fn why_excluded(library: &Path, selection: &Selection) -> Option<&'static str> {
    let name = file_name(library);
    if is_excluded_library(&name) {
        Some("built-in exclusion")
    } else {
        selection.modules.exclude.is_match(&name).then_some("it matches --module-exclude")
    }
}

/// Marks the libraries of ROCm and CUDA, and those that the program needs only through them.
fn mark_those_for_gpus(program: &Path, libraries: &mut [Library]) {
    let paths = libraries.iter().map(|it| it.path.as_path()).chain([program]);
    let needs: Vec<Vec<usize>> = paths
        .map(|path| {
            let position = |name: &Vec<u8>| libraries.iter().position(|it| it.name == *name);
            needed_libraries(path).iter().filter_map(position).collect()
        })
        .collect();
    let is_vendor_library =
        |it: &Library| is_gpu_library(&file_name(&it.path)) || it.is_under(&GPU_DIRECTORIES);
    let reached = |passes: &dyn Fn(&Library) -> bool| {
        let (mut reached, mut pending) =
            (vec![false; libraries.len()], needs[libraries.len()].clone());
        while let Some(index) = pending.pop() {
            if passes(&libraries[index]) && !std::mem::replace(&mut reached[index], true) {
                pending.extend(&needs[index]);
            }
        }
        reached
    };
    let (at_all, past_gpus) = (reached(&|_| true), reached(&|it| !is_vendor_library(it)));
    for (index, library) in libraries.iter_mut().enumerate() {
        library.is_for_gpu = is_vendor_library(library) || at_all[index] && !past_gpus[index];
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
        Some(Library { name: found[1].to_vec(), path, is_for_gpu: false })
            .filter(|library| library.path != loader)
    });
    let mut libraries: Vec<_> = libraries.collect();
    mark_those_for_gpus(program, &mut libraries);
    Ok(libraries)
}
