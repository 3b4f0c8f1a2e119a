//! Joins rocprofiler-sdk as it starts, and starts it where it is needed.
//!
//! SDK 1.0 takes tools only at its start, so whoever starts it locks out every later tool. By
//! default we therefore leave the start to the program, and answer the last of the lookups by which
//! the SDK finds tools. That needs no variable and no symbol that other processes would see.

use super::{
    defines, distrust_hip_times, is_beside, is_loaded, rocr, sdk_events, sdk_reports_work,
};
use crate::{
    config::key,
    core::{
        bytes, environment,
        library::{Library, path_at},
        objects, session, sys, writer,
    },
    sdk_interface::Connect,
};
use core::{
    arch::naked_asm,
    ffi::{CStr, c_char, c_int, c_void},
    mem,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

/// From this version on, AMD's changelog says that the SDK takes tools after it has started.
const FIRST_WITH_LATE_TOOLS: [u32; 3] = [1, 4, 1];

/// Only the SDK defines this.
const SDK_ENTRY: &CStr = c"rocprofiler_set_api_table";
const HAND_OVER: &CStr = c"rocprofiler_register_library_api_table";

type Path = [u8; 4096];
type HandOver = unsafe extern "C" fn(*const c_char, usize, u32, *const usize, u64, usize) -> c_int;

/// The code of the SDK, once we have seen it start.
static SDK_CODE: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
/// ROCr's table, while it is being handed over.
static ROCR_TABLE: AtomicUsize = AtomicUsize::new(0);
static MUST_START: AtomicBool = AtomicBool::new(false);
static HAS_SEEN_HAND_OVER: AtomicBool = AtomicBool::new(false);

fn is_backend(name: &[u8]) -> bool {
    session::config().value(key::ROCM_BACKEND) == Some(name)
}

pub(super) fn is_tracing() -> bool {
    session::current().is_some() && session::config().is_on(key::HIP)
}

/// Whether HIP's calls are to come from the SDK.
pub(super) fn needs_sdk() -> bool {
    is_backend(b"sdk") || (!is_backend(b"hip") && !is_loaded(b"hipRegisterTracerCallback"))
}

#[inline]
pub(super) fn is_in_sdk(address: usize) -> bool {
    (SDK_CODE[0].load(Relaxed)..SDK_CODE[1].load(Relaxed)).contains(&address)
}

fn has_seen_start() -> bool {
    SDK_CODE[0].load(Relaxed) != 0
}

pub(super) fn sdk_function(name: &[u8]) -> Option<usize> {
    let code = SDK_CODE[0].load(Relaxed);
    objects::find(|object| object.contains(code).then(|| object.definition(&[name])))?
}

/// Whether a lookup of `rocprofiler_configure` is to find our tool.
pub(super) fn offers_tool(library: *mut c_void, caller: usize) -> bool {
    // rocprofiler-register asks only to learn whether it should start the SDK.
    if library.is_null() {
        return MUST_START.load(Relaxed) && is_beside(caller, HAND_OVER.to_bytes());
    }
    // If this lookup would have found a tool, the SDK goes on to search every loaded file.
    if library != Library::NEXT.handle()
        || !is_beside(caller, SDK_ENTRY.to_bytes())
        || !is_tracing()
    {
        return false;
    }
    let code = objects::find(|object| object.code().find(|code| code.0.contains(&caller)));
    let Some((code, _)) = code else { return false };
    SDK_CODE[1].store(code.end, Relaxed);
    SDK_CODE[0].store(code.start, Relaxed);
    hook_beneath_sdk();
    !is_backend(b"hip") && load_tool().is_some()
}

/// The SDK keeps a copy of ROCr's table, so hooks that are there first also see the SDK's calls.
fn hook_beneath_sdk() {
    let table = ROCR_TABLE.load(Relaxed);
    if table != 0 && has_seen_start() {
        // SAFETY: it is ROCr's table, and ROCr is starting.
        unsafe { rocr::install(table) };
    }
}

/// Gives the tool's `rocprofiler_configure`.
pub(super) fn load_tool() -> Option<*const c_void> {
    let name = session::config().value(key::SDK_TOOL)?;
    let tool = Library::load(beside(load_tool as *const c_void, name, &mut [0; _])?)?;
    // SAFETY: that is its type in the tool.
    unsafe { tool.function::<Connect>(c"rocsys_sdk_connect") }?(&sdk_events::RUNTIME);
    tool.address(c"rocprofiler_configure")
}

/// The path of the file `name`, in the folder of the library that holds `address`.
fn beside<'a>(address: *const c_void, name: &[u8], buffer: &'a mut Path) -> Option<&'a CStr> {
    let path = path_at(address)?.to_bytes();
    let folder = path.get(..path.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1))?;
    joined(folder, name, buffer)
}

fn joined<'a>(first: &[u8], second: &[u8], buffer: &'a mut Path) -> Option<&'a CStr> {
    CStr::from_bytes_until_nul(bytes::join(buffer, &[first, second, b"\0"])).ok()
}

/// Each of ROCm's libraries calls this as it starts, to hand its functions to the SDK if there is
/// a tool. The caller's address goes in as a further argument.
#[unsafe(naked)]
#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn rocprofiler_register_library_api_table() {
    naked_asm!(
        ".cfi_startproc",
        "push qword ptr [rsp]; .cfi_adjust_cfa_offset 8",
        "call {}",
        "pop rcx; .cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        sym hand_over,
    )
}

unsafe extern "C" fn hand_over(
    name: *const c_char,
    import: usize,
    version: u32,
    tables: *const usize,
    count: u64,
    id: usize,
    caller: *const c_void,
) -> c_int {
    const NO_TOOLS: c_int = 1;
    let Some(real) = sys::keeping_errno(|| real_hand_over(caller)) else { return NO_TOOLS };
    // SAFETY: the caller passes a string and `count` tables, and that is the function's type.
    let (library, table, forward) = unsafe {
        let is_ours = is_tracing() && !name.is_null() && count > 0;
        let library = if is_ours { CStr::from_ptr(name).to_bytes() } else { b"" };
        let real = mem::transmute::<*const c_void, HandOver>(real);
        let forward = move || real(name, import, version, tables, count, id);
        (library, if is_ours { *tables } else { 0 }, forward)
    };
    // The table for the compiler's calls comes from constructors, long before a program's own tool
    // has had its turn. With these two, the time for tools is over anyway.
    let is_hip = library == b"hip";
    let is_rocr = library == b"hsa";
    if (is_hip && needs_sdk()) || (is_rocr && is_backend(b"sdk")) {
        sys::keeping_errno(|| prepare_start(real));
    }
    if !is_rocr {
        return forward();
    }
    HAS_SEEN_HAND_OVER.store(true, Relaxed);
    ROCR_TABLE.store(table, Relaxed);
    hook_beneath_sdk();
    let status = forward();
    ROCR_TABLE.store(0, Relaxed);
    if status == 0 && !sdk_reports_work() {
        if !has_seen_start() {
            distrust_hip_times();
        }
        // SAFETY: it is ROCr's table, and ROCr is starting.
        unsafe { rocr::watch_above_sdk(table) };
    }
    status
}

fn real_hand_over(caller: *const c_void) -> Option<*const c_void> {
    let ours = rocprofiler_register_library_api_table as *const c_void;
    let in_own_libraries = || Library::at(caller)?.0.address(HAND_OVER).filter(|&it| it != ours);
    Library::NEXT.address(HAND_OVER).or_else(in_own_libraries)
}

/// Has rocprofiler-register start the SDK, if that is safe.
fn prepare_start(register: *const c_void) {
    if has_seen_start() || MUST_START.load(Relaxed) {
        return;
    }
    let starts_tools = |object: &objects::Object| {
        let mut found = false;
        object.each_reference(b"r", |name, _| found |= name == b"rocprofiler_force_configure");
        (found && !defines(object, SDK_ENTRY.to_bytes())).then_some(())
    };
    // Any program may load a tool later, so only a request lets us start an SDK that refuses it.
    let oldest = if is_backend(b"sdk") { [1, 0, 0] } else { FIRST_WITH_LATE_TOOLS };
    // Told of a tool, rocprofiler-register aborts if it finds no SDK.
    let is_safe = objects::find(starts_tools).is_none()
        && load_sdk(register).is_some_and(|sdk| version(sdk) >= Some(oldest))
        && load_tool().is_some();
    MUST_START.store(is_safe, Relaxed);
}

/// Puts the SDK in the global scope, which is where rocprofiler-register looks first.
fn load_sdk(register: *const c_void) -> Option<Library> {
    let buffer = &mut [0; _];
    let loaded = objects::find(|object| object.definition(&[SDK_ENTRY.to_bytes()]));
    let sdk = if let Some(address) = loaded {
        Library::load_globally(path_at(address as *const c_void)?)
    } else if let Some(path) = environment::variable(c"ROCPROFILER_REGISTER_LIBRARY") {
        Library::load_globally(joined(path, b"", buffer)?)
    } else {
        // Python wheels ship only the second name.
        let names = [c"librocprofiler-sdk.so", c"librocprofiler-sdk.so.1"];
        let mut load_beside =
            |name: &CStr| Library::load_globally(beside(register, name.to_bytes(), buffer)?);
        let found = names.into_iter().find_map(&mut load_beside);
        found.or_else(|| names.into_iter().find_map(Library::load_globally))
    };
    sdk.filter(|_| Library::GLOBAL.address(SDK_ENTRY).is_some())
}

fn version(sdk: Library) -> Option<[u32; 3]> {
    type GetVersion = extern "C" fn(&mut u32, &mut u32, &mut u32) -> c_int;
    // SAFETY: that is its type in every SDK.
    let get_version: GetVersion = unsafe { sdk.function(c"rocprofiler_get_version") }?;
    let [mut major, mut minor, mut patch] = [0; 3];
    (get_version(&mut major, &mut minor, &mut patch) == 0).then_some([major, minor, patch])
}

/// To be called once ROCr has started, and on attaching to a process in which it has.
pub(crate) fn note_rocr_start() {
    if !is_tracing() {
        return;
    }
    if sdk_reports_work() {
        return rocr::describe_agents();
    }
    // Without hooks beneath a running SDK, nothing tells whether its tools time kernels.
    if !(has_seen_start() && HAS_SEEN_HAND_OVER.load(Relaxed)) && is_sdk_running() {
        distrust_hip_times();
    }
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    if is_backend(b"sdk") && !HAS_WARNED.swap(true, Relaxed) {
        writer::warn(if HAS_SEEN_HAND_OVER.load(Relaxed) {
            b"--rocm-backend sdk was not followed: there is no rocprofiler-sdk 1.0 or later, or \
              starting it would lock out a tool that the program can start later"
        } else {
            b"--rocm-backend sdk was not followed: this ROCm was built without \
              rocprofiler-register, or had started before rocsys came"
        });
    }
}

fn is_sdk_running() -> bool {
    let address = objects::find(|object| object.definition(&[b"rocprofiler_is_initialized"]));
    let mut status = 0;
    // SAFETY: that is its type in every SDK.
    address.is_some_and(|address| unsafe {
        mem::transmute::<usize, extern "C" fn(&mut c_int) -> c_int>(address)(&mut status);
        status != 0
    })
}
