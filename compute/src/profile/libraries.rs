//! Finds and calls the vendors' libraries at run time: none is needed to build.
#![allow(unsafe_code)]

use std::env;
use std::ffi::{CStr, c_char, c_int};
use std::path::{Path, PathBuf};

use super::application::find_program;
use crate::{Error, Result};

/// Where CUDA's libraries lie below a toolkit, a conda environment or Python's packages.
const CUDA_FOLDERS: [&str; 8] = [
    "lib64",
    "extras/CUPTI/lib64",
    "targets/x86_64-linux/lib",
    "lib",
    "lib/x86_64-linux-gnu",
    "nvidia/cu13/lib",
    "nvidia/cuda_cupti/lib",
    "nvidia/cuda_nvrtc/lib",
];

fn entries_starting_with(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
    matching.map(|entry| entry.path()).collect()
}

/// The folders that can hold a library of the CUDA toolkit, the likeliest first.
pub fn cuda_folders() -> Vec<PathBuf> {
    let above =
        |program: &str| Some(find_program(program.as_ref())?.parent()?.parent()?.to_owned());
    let named =
        ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].map(|v| env::var_os(v).map(PathBuf::from));
    let mut roots: Vec<PathBuf> = named.into_iter().flatten().chain(above("nvcc")).collect();
    roots.push("/usr/local/cuda".into());
    for python in [env::var_os("VIRTUAL_ENV").map(PathBuf::from), above("python3")].iter().flatten()
    {
        let versions = entries_starting_with(&python.join("lib"), "python3");
        roots.extend(versions.iter().map(|version| version.join("site-packages")));
    }
    roots.push("/usr".into());
    let loader_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    env::split_paths(&loader_path)
        .chain(roots.iter().flat_map(|root| CUDA_FOLDERS.map(|folder| root.join(folder))))
        .filter_map(|folder| folder.canonicalize().ok())
        .collect()
}

/// What to load for a library of the CUDA toolkit, in order: the `companions` that it will look for
/// by name, then itself. The newest major version that the driver can run wins.
pub(super) fn cuda_library(
    name: &str,
    companions: &str,
    driver_major: c_int,
) -> Result<Vec<PathBuf>> {
    let folders = cuda_folders();
    for major in (12..=driver_major).rev() {
        let file = format!("{name}.so.{major}");
        if let Some(folder) = folders.iter().find(|folder| folder.join(&file).is_file()) {
            let mut paths = entries_starting_with(folder, companions);
            paths.retain(|path| path.extension() != Some("a".as_ref()));
            paths.push(folder.join(file));
            return Ok(paths);
        }
    }
    Err(Error::new(format!(
        "found no {name} of CUDA 12 or later that this driver (CUDA {driver_major}) can run; set \
         CUDA_HOME to the toolkit, or add the library's folder to LD_LIBRARY_PATH"
    )))
}

/// A loaded library whose functions return a status, 0 for success. It is never unloaded: GPU
/// runtimes leave threads and exit handlers behind.
#[derive(Clone, Copy)]
pub(super) struct Library(&'static libloading::Library);

impl Library {
    /// The first of these that loads.
    pub(super) fn open(candidates: impl IntoIterator<Item = PathBuf>) -> Result<Self> {
        let mut first_error = None;
        for path in candidates {
            // SAFETY: these are the vendors' runtimes, whose initialisers expect to be loaded so.
            match unsafe { libloading::Library::new(&path) } {
                Ok(library) => return Ok(Self(Box::leak(Box::new(library)))),
                Err(error) => _ = first_error.get_or_insert(Error::new(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| Error::new("no library was named")))
    }

    /// # Safety
    /// The function takes only integers and pointers, at most eleven, and `arguments` are valid for
    /// it. The calling convention lets it ignore the rest.
    pub(super) unsafe fn call(self, name: &str, arguments: &[usize]) -> Result<()> {
        type U = usize;
        type Function = unsafe extern "C" fn(U, U, U, U, U, U, U, U, U, U, U) -> c_int;
        let [a, b, c, d, e, f, g, h, i, j, k] =
            std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        // SAFETY: the caller's promise.
        let status = unsafe {
            self.0.get::<Function>(name.as_bytes()).map_err(Error::new)?(
                a, b, c, d, e, f, g, h, i, j, k,
            )
        };
        if status == 0 {
            Ok(())
        } else {
            Err(Error::new(format!("{name} failed with status {status}")))
        }
    }

    /// Calls a function that writes its result through its first argument.
    ///
    /// # Safety
    /// As for [`call`](Self::call), and the result is a `T`.
    pub(super) unsafe fn get<T: Default>(self, name: &str, arguments: &[usize]) -> Result<T> {
        let mut result = T::default();
        // SAFETY: the caller's promise.
        unsafe { self.call(name, &[&[&raw mut result as usize], arguments].concat())? };
        Ok(result)
    }
}

/// NVIDIA's driver, initialised. Asking it about devices creates no context on them.
#[derive(Clone, Copy)]
pub(super) struct CudaDriver {
    pub library: Library,
    pub major_version: c_int,
}

impl CudaDriver {
    pub(super) fn open() -> Result<Self> {
        let library = Library::open(["libcuda.so.1".into()])?;
        // SAFETY: as `cuda.h` declares them.
        let version: c_int = unsafe {
            library.call("cuInit", &[0])?;
            library.get("cuDriverGetVersion", &[])?
        };
        Ok(Self { library, major_version: version / 1000 })
    }

    /// A `CUdevice_attribute`.
    pub(super) fn attribute(self, device: u64, attribute: usize) -> Result<u64> {
        // SAFETY: as `cuda.h` declares it.
        let value: u32 =
            unsafe { self.library.get("cuDeviceGetAttribute", &[attribute, device as usize])? };
        Ok(value.into())
    }

    pub(super) fn name(self, device: u64) -> Result<String> {
        let mut name = [0_u8; 256];
        let arguments = [name.as_mut_ptr().cast::<c_char>() as usize, name.len(), device as usize];
        // SAFETY: as `cuda.h` declares it.
        unsafe { self.library.call("cuDeviceGetName", &arguments)? };
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }
}

/// The newest CUDA that NVIDIA's driver can run, as 1000 times the major version plus 10 times the
/// minor one.
pub fn cuda_driver_version() -> Result<u32> {
    // SAFETY: as `cuda.h` declares it.
    unsafe { CudaDriver::open()?.library.get("cuDriverGetVersion", &[]) }
}

/// What a CUPTI library gives as its `CUPTI_API_VERSION`.
pub fn cupti_version(path: &Path) -> Result<u32> {
    // SAFETY: as `cupti_version.h` declares it.
    unsafe { Library::open([path.to_owned()])?.get("cuptiGetVersion", &[]) }
}
