//! Finds and calls the vendors' libraries at run time: none is needed to build.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::path::{Path, PathBuf};

use rocsys_system::{cuda, files::entries_starting_with};

use crate::{Error, Result};

/// What to load for a library of the CUDA toolkit, in order: the `companions` that it will look for
/// by name, then itself. The newest major version that the driver can run wins.
pub(super) fn cuda_library(
    name: &str,
    companions: &str,
    driver_major: c_int,
) -> Result<Vec<PathBuf>> {
    let folders = cuda::library_folders();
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

    /// Calls a function, and turns any status but success into an error.
    ///
    /// # Safety
    /// `F` is the type of the function `name`.
    pub(super) unsafe fn call<F: Copy>(
        self,
        name: &str,
        call: impl FnOnce(F) -> c_int,
    ) -> Result<()> {
        // SAFETY: the symbol has that type, and the library is never unloaded.
        match call(*unsafe { self.0.get::<F>(name.as_bytes()) }.map_err(Error::new)?) {
            0 => Ok(()),
            status => Err(Error::new(format!("{name} failed with status {status}"))),
        }
    }
}

/// Declares a library's functions as the methods of a type. Where two vendors have the same
/// function under different names, the type's second field is the position of the name to use.
macro_rules! functions {
    (
        $(#[$about:meta])*
        $visibility:vis struct $api:ident;
        $(fn $method:ident($($argument:ident: $type:ty),* $(,)?) = $names:expr;)*
    ) => {
        $(#[$about])*
        #[derive(Clone, Copy)]
        $visibility struct $api($visibility Library, $visibility usize);

        impl $api {$(
            /// # Safety
            /// The handles are live, and the pointers are valid for what the header says of them.
            #[allow(clippy::too_many_arguments)]
            $visibility unsafe fn $method(self, $($argument: $type),*) -> Result<()> {
                type Function = unsafe extern "C" fn($($type),*) -> std::ffi::c_int;
                // SAFETY: the declaration gives the types that the header has for this name.
                unsafe { self.0.call($names[self.1], |call: Function| call($($argument),*)) }
            }
        )*}
    };
}
pub(super) use functions;

/// Values of `CUdevice_attribute`.
#[repr(i32)]
#[derive(Clone, Copy)]
pub(super) enum Attribute {
    MaxBlockThreads = 1,
    WarpSize = 10,
    ClockKhz = 13,
    Multiprocessors = 16,
    MemoryClockKhz = 36,
    L2Bytes = 38,
    MaxMultiprocessorThreads = 39,
    CapabilityMajor = 75,
    CapabilityMinor = 76,
}

functions! {
    /// From `cuda.h`.
    struct Driver;
    fn initialize(flags: u32) = ["cuInit"];
    fn version(version: &mut c_int) = ["cuDriverGetVersion"];
    fn attribute(value: &mut u32, which: Attribute, device: c_int) = ["cuDeviceGetAttribute"];
    fn name(name: *mut u8, length: c_int, device: c_int) = ["cuDeviceGetName"];
}

functions! {
    /// From `cupti_version.h`.
    struct Cupti;
    fn version(version: &mut u32) = ["cuptiGetVersion"];
}

/// NVIDIA's driver, initialised. Asking it about devices creates no context on them.
#[derive(Clone, Copy)]
pub(super) struct CudaDriver {
    functions: Driver,
    version: c_int,
}

impl CudaDriver {
    pub(super) fn open() -> Result<Self> {
        let (functions, mut version) = (Driver(Library::open(["libcuda.so.1".into()])?, 0), 0);
        // SAFETY: neither takes a handle or a raw pointer.
        unsafe {
            functions.initialize(0)?;
            functions.version(&mut version)?;
        }
        Ok(Self { functions, version })
    }

    pub(super) fn library(self) -> Library {
        self.functions.0
    }

    pub(super) fn major_version(self) -> c_int {
        self.version / 1000
    }

    pub(super) fn attribute(self, device: u64, which: Attribute) -> Result<u64> {
        let mut value = 0;
        // SAFETY: the driver checks the device's number.
        unsafe { self.functions.attribute(&mut value, which, device as c_int)? };
        Ok(value.into())
    }

    pub(super) fn name(self, device: u64) -> Result<String> {
        let mut name = [0; 256];
        // SAFETY: the buffer has the length that is passed.
        unsafe { self.functions.name(name.as_mut_ptr(), name.len() as c_int, device as c_int)? };
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }
}

/// The newest CUDA that NVIDIA's driver can run, as 1000 times the major version plus 10 times the
/// minor one.
pub fn cuda_driver_version() -> Result<u32> {
    Ok(CudaDriver::open()?.version as u32)
}

/// What a CUPTI library gives as its `CUPTI_API_VERSION`.
pub fn cupti_version(path: &Path) -> Result<u32> {
    let mut version = 0;
    // SAFETY: it takes no handle or raw pointer.
    unsafe { Cupti(Library::open([path.to_owned()])?, 0).version(&mut version)? };
    Ok(version)
}
