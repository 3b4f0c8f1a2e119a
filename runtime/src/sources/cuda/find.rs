//! Finds the CUPTI that belongs to the program.
//!
//! The one that is loaded first also serves every library that asks for it later, so the search
//! starts with what the program would load itself.

use super::devices;
use crate::{
    config::CUPTI_VARIABLE,
    core::{environment, library::Library, objects, sys},
    cupti_abi::CUPTI_FILES,
    executable::file_name,
};
use core::ffi::CStr;

/// Where CUPTI lies from the folder of the CUDA runtime, in toolkits and in wheels.
const BESIDE_RUNTIME: [&[u8]; 4] =
    [b"", b"../extras/CUPTI/lib64/", b"../../../extras/CUPTI/lib64/", b"../../cuda_cupti/lib/"];
const IN_PYTHON_PACKAGES: [&[u8]; 2] = [b"nvidia/cu13/lib/", b"nvidia/cuda_cupti/lib/"];

pub(super) fn cupti() -> Option<Library> {
    loaded_cupti().or_else(|| {
        let newest = runtime_major().or_else(devices::driver_major).unwrap_or(u32::MAX);
        CUPTI_FILES.iter().filter(|file| file.0 <= newest).find_map(|file| named(file.1.as_bytes()))
    })
}

pub(super) fn loaded_cupti() -> Option<Library> {
    let mut path = Path([0; _]);
    any_loaded(|it| file_name(it).starts_with(b"libcupti") && path.set(&[it]))
        .then(|| path.load())?
}

fn named(file: &[u8]) -> Option<Library> {
    let mut path = Path([0; _]);
    let mut is_in = |root: &[u8], folders: &[&[u8]]| {
        folders.iter().any(|folder| path.set(&[root, folder, file]) && path.exists())
    };
    let mut found_by_launcher =
        environment::variable(CUPTI_VARIABLE).unwrap_or_default().split(|&byte| byte == b':');
    let is_found = any_loaded(|library| {
        up_to(library, b"-packages/").is_some_and(|root| is_in(root, &IN_PYTHON_PACKAGES))
    }) || any_loaded(|library| {
        let folder = library.strip_suffix(file_name(library)).unwrap_or_default();
        file_name(library).starts_with(b"libcudart") && is_in(folder, &BESIDE_RUNTIME)
    }) || found_by_launcher
        .any(|folder| !folder.is_empty() && is_in(folder, &[b"/"]));
    if !is_found {
        path.set(&[file]);
    }
    path.load()
}

/// `None` if the CUDA runtime is linked statically, as it is by default, or not at all.
fn runtime_major() -> Option<u32> {
    let has = |file: &[u8]| any_loaded(|library| file_name(library).starts_with(file));
    has(b"libcudart.so.13").then_some(13).or_else(|| has(b"libcudart.so.12").then_some(12))
}

/// The longest start of `path` that ends with `end`.
fn up_to<'a>(path: &'a [u8], end: &[u8]) -> Option<&'a [u8]> {
    (0..=path.len()).rev().filter_map(|len| path.get(..len)).find(|start| start.ends_with(end))
}

/// Whether the path of any loaded library passes `test`, which must not load one.
fn any_loaded(mut test: impl FnMut(&[u8]) -> bool) -> bool {
    objects::find(|object| test(object.path()).then_some(())).is_some()
}

struct Path([u8; 4096]);

impl Path {
    /// Says whether the parts fit.
    fn set(&mut self, parts: &[&[u8]]) -> bool {
        let bytes = parts.iter().copied().flatten().chain(&[0]);
        self.0.iter_mut().zip(bytes).map(|(to, from)| *to = *from).count() < self.0.len()
    }

    fn exists(&self) -> bool {
        // SAFETY: the path was set, and so ends with a zero.
        unsafe { sys::call(sys::number::ACCESS, [self.0.as_ptr() as usize]) }.is_some()
    }

    fn load(&self) -> Option<Library> {
        Library::load(CStr::from_bytes_until_nul(&self.0).ok()?)
    }
}
