//! The functions of HIP and of CUDA's driver that are needed to time a kernel. The two vendors'
//! functions differ only in name.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::null;

use rocsys_system::rocm;

use super::benchmarks::{Benchmark, GROUP_THREADS};
use crate::profile::libraries::{CudaDriver, Library, cuda_library, functions};
use crate::profile::options::Vendor;
use crate::{Error, Result};

const MAX_BUFFER_BYTES: usize = 2 << 30;
/// Below this, a copy would measure the caches.
const MIN_BUFFER_BYTES: usize = 512 << 20;

/// The positions of the vendors' names in the declarations below.
const HIP: usize = 0;
const CUDA: usize = 1;

macro_rules! handles {
    ($($name:ident),*) => {$(
        #[repr(transparent)]
        #[derive(Clone, Copy, Default)]
        pub(super) struct $name(usize);
    )*};
}
handles!(Buffer, Context, Event, Kernel, Module, Program, Stream);

functions! {
    /// From `hip_runtime_api.h` and `cuda.h`.
    struct Api;
    fn device_count(count: &mut u32) = ["hipGetDeviceCount", "cuDeviceGetCount"];
    fn memory(free: &mut usize, total: &mut usize) = ["hipMemGetInfo", "cuMemGetInfo_v2"];
    fn allocate(buffer: &mut Buffer, bytes: usize) = ["hipMalloc", "cuMemAlloc_v2"];
    fn fill(buffer: Buffer, value: u8, bytes: usize) = ["hipMemsetD8", "cuMemsetD8_v2"];
    fn free(buffer: Buffer) = ["hipFree", "cuMemFree_v2"];
    fn create_event(event: &mut Event, flags: u32) = ["hipEventCreateWithFlags", "cuEventCreate"];
    fn record(event: Event, stream: Stream) = ["hipEventRecord", "cuEventRecord"];
    fn wait(event: Event) = ["hipEventSynchronize", "cuEventSynchronize"];
    fn elapsed(milliseconds: &mut f32, start: Event, end: Event)
        = ["hipEventElapsedTime", "cuEventElapsedTime"];
    fn load(module: &mut Module, image: *const u8) = ["hipModuleLoadData", "cuModuleLoadData"];
    fn find(kernel: &mut Kernel, module: Module, name: *const c_char)
        = ["hipModuleGetFunction", "cuModuleGetFunction"];
    fn launch(
        kernel: Kernel, groups_x: u32, groups_y: u32, groups_z: u32,
        threads_x: u32, threads_y: u32, threads_z: u32, shared_bytes: u32, stream: Stream,
        arguments: *const *const c_void, extra: *const *const c_void,
    ) = ["hipModuleLaunchKernel", "cuLaunchKernel"];
}

functions! {
    /// What only HIP has.
    struct HipDevices;
    fn select(device: u32) = ["hipSetDevice"];
}

functions! {
    /// What only CUDA's driver has.
    struct CudaContexts;
    fn retain(context: &mut Context, device: u32) = ["cuDevicePrimaryCtxRetain"];
    fn select(context: Context) = ["cuCtxSetCurrent"];
    fn release(device: u32) = ["cuDevicePrimaryCtxRelease_v2"];
}

functions! {
    /// From `hiprtc.h` and `nvrtc.h`.
    struct Compiler;
    fn create(
        program: &mut Program, source: *const c_char, name: *const c_char,
        header_count: c_int, headers: *const *const c_char, header_names: *const *const c_char,
    ) = ["hiprtcCreateProgram", "nvrtcCreateProgram"];
    fn compile(program: Program, count: c_int, options: *const *const c_char)
        = ["hiprtcCompileProgram", "nvrtcCompileProgram"];
    fn code_size(program: Program, size: &mut usize) = ["hiprtcGetCodeSize", "nvrtcGetCUBINSize"];
    fn code(program: Program, code: *mut u8) = ["hiprtcGetCode", "nvrtcGetCUBIN"];
    fn log_size(program: Program, size: &mut usize)
        = ["hiprtcGetProgramLogSize", "nvrtcGetProgramLogSize"];
    fn log(program: Program, log: *mut u8) = ["hiprtcGetProgramLog", "nvrtcGetProgramLog"];
    fn destroy(program: &mut Program) = ["hiprtcDestroyProgram", "nvrtcDestroyProgram"];
}

pub(super) struct Runtime {
    pub cuda: Option<CudaDriver>,
    api: Api,
    compiler: Compiler,
}

/// Wheels have no link without a version, and the version changes with ROCm's.
fn rocm_library(name: &str) -> Result<Library> {
    let names = ["", ".7", ".6"].map(|version| PathBuf::from(format!("{name}.so{version}")));
    Library::open(rocm::libraries(&format!("{name}.so")).into_iter().chain(names))
        .map_err(|error| Error::new(format!("{error}; set ROCM_PATH")))
}

impl Runtime {
    pub(super) fn open(vendor: Vendor) -> Result<Self> {
        if vendor == Vendor::Amd {
            let (api, compiler) = (rocm_library("libamdhip64")?, rocm_library("libhiprtc")?);
            return Ok(Self { cuda: None, api: Api(api, HIP), compiler: Compiler(compiler, HIP) });
        }
        let driver = CudaDriver::open()?;
        let mut paths = cuda_library("libnvrtc", "libnvrtc-builtins.so", driver.major_version())?;
        let compiler = Compiler(Library::open(paths.pop())?, CUDA);
        Library::open(paths).ok();
        Ok(Self { cuda: Some(driver), api: Api(driver.library(), CUDA), compiler })
    }

    pub(super) fn device_count(&self) -> Result<u32> {
        let mut count = 0;
        // SAFETY: it takes no handle or raw pointer.
        unsafe { self.api.device_count(&mut count)? };
        Ok(count)
    }

    /// Compiles to the device's machine code.
    pub(super) fn compile(&self, source: &str, architecture: &str) -> Result<Vec<u8>> {
        let text = |text: &str| CString::new(text).map_err(Error::new);
        let target = text(&match (self.cuda, architecture) {
            (None, _) => format!("--offload-arch={architecture}"),
            // Only this target has Hopper's fastest matrix instructions.
            (Some(_), "sm_90") => "--gpu-architecture=sm_90a".into(),
            (Some(_), _) => format!("--gpu-architecture={architecture}"),
        })?;
        let options = [target.as_ptr(), c"-std=c++17".as_ptr(), c"-O3".as_ptr()];
        // NVRTC always optimises, and has no flag for it.
        let count = if self.cuda.is_some() { 2 } else { 3 };
        let (compiler, source, name) = (self.compiler, text(source)?, c"ceilings.cu");
        let (mut program, mut size) = (Program::default(), 0);
        // SAFETY: the texts outlive the program, and each output has the size just asked for.
        unsafe {
            compiler.create(&mut program, source.as_ptr(), name.as_ptr(), 0, null(), null())?;
            let code = match compiler.compile(program, count, options.as_ptr()) {
                Ok(()) => {
                    compiler.code_size(program, &mut size)?;
                    let mut code = vec![0; size];
                    compiler.code(program, code.as_mut_ptr()).map(|()| code)
                }
                Err(error) => {
                    compiler.log_size(program, &mut size)?;
                    let mut log = vec![0; size + 1];
                    compiler.log(program, log.as_mut_ptr())?;
                    let log =
                        CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                    let cause = log.lines().find(|line| line.contains("error")).unwrap_or_default();
                    Err(Error::new(format!("{error} for {architecture}: {cause}")))
                }
            };
            compiler.destroy(&mut program)?;
            code
        }
    }

    /// Makes a device current, and allocates what the benchmarks use.
    pub(super) fn open_device(&self, index: u32) -> Result<OpenDevice> {
        let api = self.api;
        let mut device = OpenDevice {
            api,
            retained: None,
            buffers: Vec::new(),
            buffer_bytes: 0,
            events: Default::default(),
        };
        let (mut context, mut free, mut total) = (Context::default(), 0, 0);
        // SAFETY: each handle was made just before, and each buffer has the size that is filled.
        unsafe {
            if self.cuda.is_some() {
                let contexts = CudaContexts(api.0, 0);
                contexts.retain(&mut context, index)?;
                device.retained = Some((contexts, index));
                contexts.select(context)?;
            } else {
                HipDevices(api.0, 0).select(index)?;
            }
            api.memory(&mut free, &mut total)?;
            device.buffer_bytes = 1 << (free / 3).clamp(1, MAX_BUFFER_BYTES).ilog2();
            if device.buffer_bytes < MIN_BUFFER_BYTES {
                let needed = (3 * MIN_BUFFER_BYTES) >> 20;
                return Err(Error::new(format!(
                    "{} MiB are free, and {needed} are needed",
                    free >> 20
                )));
            }
            for event in &mut device.events {
                api.create_event(event, 0)?;
            }
            for _ in 0..2 {
                let mut buffer = Buffer::default();
                api.allocate(&mut buffer, device.buffer_bytes)?;
                device.buffers.push(buffer);
                api.fill(buffer, 1, device.buffer_bytes)?;
            }
        }
        Ok(device)
    }
}

pub(super) struct OpenDevice {
    api: Api,
    /// The CUDA device whose primary context has to be released.
    retained: Option<(CudaContexts, u32)>,
    buffers: Vec<Buffer>,
    pub buffer_bytes: usize,
    events: [Event; 2],
}

impl OpenDevice {
    /// `code` comes from [`Runtime::compile`]. It stays loaded as long as the device is open.
    pub(super) fn load(&self, code: &[u8]) -> Result<Module> {
        let mut module = Module::default();
        // SAFETY: a compiled image says how long it is.
        unsafe { self.api.load(&mut module, code.as_ptr())? };
        Ok(module)
    }

    /// Launches a benchmark once, and returns the seconds that it took on the device.
    pub(super) fn time(&self, module: Module, benchmark: &Benchmark) -> Result<f64> {
        let (api, [start, end], stream) = (self.api, self.events, Stream::default());
        let name = CString::new(benchmark.kernel).map_err(Error::new)?;
        let (mask, rounds) = (benchmark.mask as u32, benchmark.rounds as u32);
        let arguments: [*const c_void; 4] = [
            (&raw const self.buffers[0]).cast(),
            (&raw const self.buffers[1]).cast(),
            (&raw const mask).cast(),
            (&raw const rounds).cast(),
        ];
        let (groups, threads) = (benchmark.groups as u32, GROUP_THREADS as u32);
        let (mut kernel, mut milliseconds) = (Kernel::default(), 0.0);
        // SAFETY: the module and the events are this device's. Every kernel takes these four
        // arguments, and its benchmark keeps it inside the buffers.
        unsafe {
            api.find(&mut kernel, module, name.as_ptr())?;
            api.record(start, stream)?;
            api.launch(kernel, groups, 1, 1, threads, 1, 1, 0, stream, arguments.as_ptr(), null())?;
            api.record(end, stream)?;
            api.wait(end)?;
            api.elapsed(&mut milliseconds, start, end)?;
        }
        Ok(f64::from(milliseconds) / 1000.0)
    }
}

impl Drop for OpenDevice {
    fn drop(&mut self) {
        // SAFETY: the buffers and the context are this value's, and are not used again.
        unsafe {
            for &buffer in &self.buffers {
                let _ = self.api.free(buffer);
            }
            if let Some((contexts, device)) = self.retained {
                let _ = contexts.release(device);
            }
        }
    }
}
