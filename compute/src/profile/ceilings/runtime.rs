//! The little of HIP and of CUDA's driver that timing a kernel takes. Their functions differ only
//! in name.
#![allow(unsafe_code)]

use std::ffi::{CString, c_int};
use std::path::PathBuf;

use super::benchmarks::{Benchmark, GROUP_THREADS};
use crate::profile::libraries::{CudaDriver, Library, cuda_library};
use crate::profile::options::Vendor;
use crate::{Error, Result, rocm};

const MAX_BUFFER_BYTES: usize = 2 << 30;
/// Below this, a copy would measure the caches.
const MIN_BUFFER_BYTES: usize = 512 << 20;

pub(super) struct Runtime {
    pub cuda: Option<CudaDriver>,
    library: Library,
    compiler: Library,
}

fn rocm_library(name: &str) -> Result<Library> {
    let names = ["", ".7", ".6"].map(|version| format!("{name}.so{version}"));
    let installed = names.iter().filter_map(|name| rocm::find(&format!("lib/{name}")));
    Library::open(installed.chain(names.iter().map(PathBuf::from)))
        .map_err(|error| Error::new(format!("{error}; set ROCM_PATH")))
}

impl Runtime {
    pub(super) fn open(vendor: Vendor) -> Result<Self> {
        if vendor == Vendor::Amd {
            let (library, compiler) = (rocm_library("libamdhip64")?, rocm_library("libhiprtc")?);
            return Ok(Self { cuda: None, library, compiler });
        }
        let driver = CudaDriver::open()?;
        let mut paths = cuda_library("libnvrtc", "libnvrtc-builtins.so", driver.major_version)?;
        let compiler = Library::open(paths.pop())?;
        Library::open(paths).ok();
        Ok(Self { cuda: Some(driver), library: driver.library, compiler })
    }

    fn name<'a>(&self, hip: &'a str, cuda: &'a str) -> &'a str {
        if self.cuda.is_some() { cuda } else { hip }
    }

    pub(super) fn device_count(&self) -> Result<u32> {
        // SAFETY: both write an `int`.
        unsafe { self.library.get(self.name("hipGetDeviceCount", "cuDeviceGetCount"), &[]) }
    }

    /// Compiles to the device's machine code.
    pub(super) fn compile(&self, source: &str, architecture: &str) -> Result<Vec<u8>> {
        let text = |text: &str| CString::new(text).map_err(Error::new);
        let target = self.name("--offload-arch", "--gpu-architecture");
        let (source, target) = (text(source)?, text(&format!("{target}={architecture}"))?);
        let options = [target.as_ptr(), c"-std=c++17".as_ptr(), c"-O3".as_ptr()];
        // NVRTC always optimises, and has no flag for it.
        let options = &options[..if self.cuda.is_some() { 2 } else { 3 }];
        let name = |function: &str| format!("{}{function}", self.name("hiprtc", "nvrtc"));
        // SAFETY: as `hiprtc.h` and `nvrtc.h` declare them; each output has the size just asked for.
        unsafe {
            let arguments = [source.as_ptr() as usize, c"ceilings.cu".as_ptr() as usize];
            let mut program: usize = self.compiler.get(&name("CreateProgram"), &arguments)?;
            let output = move |what: &str| {
                let mut size = 0_usize;
                self.compiler
                    .call(&name(&format!("Get{what}Size")), &[program, &raw mut size as usize])?;
                let mut bytes = vec![0_u8; size + 1];
                self.compiler
                    .call(&name(&format!("Get{what}")), &[program, bytes.as_mut_ptr() as usize])?;
                Ok::<_, Error>(bytes)
            };
            let arguments = [program, options.len(), options.as_ptr() as usize];
            let code = match self.compiler.call(&name("CompileProgram"), &arguments) {
                Ok(()) => output(self.name("Code", "CUBIN")),
                Err(error) => {
                    let log = output("ProgramLog").unwrap_or_default();
                    let log = String::from_utf8_lossy(&log);
                    let cause = log.lines().find(|line| line.contains("error")).unwrap_or_default();
                    Err(Error::new(format!("{error} for {architecture}: {cause}")))
                }
            };
            self.compiler.call(&name("DestroyProgram"), &[&raw mut program as usize])?;
            code
        }
    }

    /// Makes a device current, and allocates what the benchmarks use.
    pub(super) fn open_device(&self, index: u32) -> Result<OpenDevice<'_>> {
        let library = self.library;
        let mut device = OpenDevice {
            runtime: self,
            index,
            buffers: Vec::new(),
            buffer_bytes: 0,
            events: [0; 2],
        };
        // SAFETY: as `hip_runtime_api.h` and `cuda.h` declare them.
        unsafe {
            if self.cuda.is_some() {
                let context: usize = library.get("cuDevicePrimaryCtxRetain", &[index as usize])?;
                library.call("cuCtxSetCurrent", &[context])?;
            } else {
                library.call("hipSetDevice", &[index as usize])?;
            }
            let mut total = 0_usize;
            let free: usize = library
                .get(self.name("hipMemGetInfo", "cuMemGetInfo_v2"), &[&raw mut total as usize])?;
            device.buffer_bytes = 1 << (free / 3).clamp(1, MAX_BUFFER_BYTES).ilog2();
            if device.buffer_bytes < MIN_BUFFER_BYTES {
                let needed = (3 * MIN_BUFFER_BYTES) >> 20;
                return Err(Error::new(format!(
                    "{} MiB are free, and {needed} are needed",
                    free >> 20
                )));
            }
            for event in &mut device.events {
                *event =
                    library.get(self.name("hipEventCreateWithFlags", "cuEventCreate"), &[0])?;
            }
            for _ in 0..2 {
                let bytes = device.buffer_bytes;
                let buffer = library.get(self.name("hipMalloc", "cuMemAlloc_v2"), &[bytes])?;
                device.buffers.push(buffer);
                library.call(self.name("hipMemsetD8", "cuMemsetD8_v2"), &[buffer, 1, bytes])?;
            }
        }
        Ok(device)
    }
}

pub(super) struct OpenDevice<'a> {
    runtime: &'a Runtime,
    index: u32,
    buffers: Vec<usize>,
    pub buffer_bytes: usize,
    events: [usize; 2],
}

/// Loaded code. It stays for the life of the device's context.
#[derive(Clone, Copy)]
pub(super) struct Module(usize);

impl OpenDevice<'_> {
    /// `code` comes from [`Runtime::compile`].
    pub(super) fn load(&self, code: &[u8]) -> Result<Module> {
        let name = self.runtime.name("hipModuleLoadData", "cuModuleLoadData");
        // SAFETY: it takes the address of a compiled image.
        unsafe { self.runtime.library.get(name, &[code.as_ptr() as usize]).map(Module) }
    }

    /// Launches a benchmark once, and returns the seconds that it took on the device.
    pub(super) fn time(&self, module: Module, benchmark: &Benchmark) -> Result<f64> {
        let (library, [start, end]) = (self.runtime.library, self.events);
        let name = |hip, cuda| self.runtime.name(hip, cuda);
        let kernel = CString::new(benchmark.kernel).map_err(Error::new)?;
        let (mask, rounds) = (benchmark.mask as c_int, benchmark.rounds as c_int);
        let arguments = [
            &raw const self.buffers[0] as usize,
            &raw const self.buffers[1] as usize,
            &raw const mask as usize,
            &raw const rounds as usize,
        ];
        let (groups, threads) = (benchmark.groups as usize, GROUP_THREADS as usize);
        // SAFETY: as the headers declare them. Every kernel takes these four arguments, and its
        // benchmark keeps it inside the buffers.
        unsafe {
            let find = name("hipModuleGetFunction", "cuModuleGetFunction");
            let function = library.get(find, &[module.0, kernel.as_ptr() as usize])?;
            let launch = [function, groups, 1, 1, threads, 1, 1, 0, 0, arguments.as_ptr() as usize];
            library.call(name("hipEventRecord", "cuEventRecord"), &[start])?;
            library.call(name("hipModuleLaunchKernel", "cuLaunchKernel"), &launch)?;
            library.call(name("hipEventRecord", "cuEventRecord"), &[end])?;
            library.call(name("hipEventSynchronize", "cuEventSynchronize"), &[end])?;
            let elapsed = name("hipEventElapsedTime", "cuEventElapsedTime");
            Ok(f64::from(library.get::<f32>(elapsed, &[start, end])?) / 1000.0)
        }
    }
}

impl Drop for OpenDevice<'_> {
    fn drop(&mut self) {
        let Runtime { library, cuda, .. } = self.runtime;
        // SAFETY: the buffers and the context are this value's, and are not used again.
        unsafe {
            for &buffer in &self.buffers {
                let _ = library.call(self.runtime.name("hipFree", "cuMemFree_v2"), &[buffer]);
            }
            if cuda.is_some() {
                let _ = library.call("cuDevicePrimaryCtxRelease_v2", &[self.index as usize]);
            }
        }
    }
}
