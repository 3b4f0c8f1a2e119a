//! Finds the functions of CUPTI and of the driver at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::OnceLock;

use super::Result;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> usize;
    fn dlsym(library: usize, name: *const c_char) -> *mut c_void;
    fn dlerror() -> *const c_char;
}

const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;
const INSUFFICIENT_PRIVILEGES: c_int = 35;

/// The handles of CUPTI and the driver.
static LIBRARIES: OnceLock<[usize; 2]> = OnceLock::new();

fn open(path: &str, flags: c_int) -> Result<usize> {
    let path = CString::new(path).map_err(|error| error.to_string())?;
    // SAFETY: the path is a C string, and `dlerror` gives one or null.
    unsafe {
        match dlopen(path.as_ptr(), flags) {
            0 => Err(text(dlerror())),
            handle => Ok(handle),
        }
    }
}

/// Prefers a CUPTI that the application has loaded, as PyTorch does: two cannot work together.
pub(super) fn load(paths: &str) -> Result<()> {
    let loaded = |name: &&str| open(name, RTLD_LAZY | RTLD_NOLOAD).ok();
    let cupti = match ["libcupti.so.13", "libcupti.so.12"].iter().find_map(loaded) {
        Some(handle) => handle,
        None => paths.lines().try_fold(0, |_, path| open(path, RTLD_LAZY))?,
    };
    let _ = LIBRARIES.set([cupti, open("libcuda.so.1", RTLD_LAZY)?]);
    Ok(())
}

/// # Safety
/// `pointer` is null or a C string.
pub(super) unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) });
    text.unwrap_or_default().to_string_lossy().into_owned()
}

/// Calls a function of CUPTI or the driver, and returns its status.
///
/// # Safety
/// The function takes at most four integers or pointers, and `arguments` are valid for it.
/// The calling convention lets it ignore the rest.
pub(super) unsafe fn status(name: &CStr, arguments: &[usize]) -> Result<c_int> {
    let is_cupti = name.to_bytes().starts_with(b"cupti");
    let library = LIBRARIES.get().ok_or("CUPTI is not loaded")?[usize::from(!is_cupti)];
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> c_int;
    // SAFETY: the handle is open, and the caller vouches for the signature.
    unsafe {
        let function: Option<Function> = std::mem::transmute(dlsym(library, name.as_ptr()));
        let function = function
            .ok_or_else(|| format!("{name:?} is missing; CUPTI must be of CUDA 12.6 or later"))?;
        Ok(function(argument(0), argument(1), argument(2), argument(3)))
    }
}

/// Like [`status`], but any status other than success is an error.
///
/// # Safety
/// As for [`status`].
pub(super) unsafe fn call(name: &CStr, arguments: &[usize]) -> Result<()> {
    // SAFETY: the caller's promise.
    let code = unsafe { status(name, arguments)? };
    if code == 0 {
        return Ok(());
    }
    let is_cupti = name.to_bytes().starts_with(b"cupti");
    let mut meaning: *const c_char = std::ptr::null();
    let explain = if is_cupti { c"cuptiGetResultString" } else { c"cuGetErrorName" };
    // SAFETY: both take a status and the address of a string pointer.
    let meaning = unsafe {
        status(explain, &[code as usize, &raw mut meaning as usize])?;
        text(meaning)
    };
    let advice = match code {
        INSUFFICIENT_PRIVILEGES if is_cupti => {
            "; run as root, or load the driver with NVreg_RestrictProfilingToAdminUsers=0"
        }
        _ if is_cupti => "; is another profiler, such as ncu, nsys or DCGM, using this GPU?",
        _ => "",
    };
    Err(format!("{} failed with {meaning} ({code}){advice}", name.to_string_lossy()))
}

/// Calls a function whose one argument is a `_Params` structure, and returns its fields afterwards.
/// `fields` are the words after `structSize` and `pPriv`; the last is `last_bytes` long.
///
/// # Safety
/// `fields` follow the function's structure, and the pointers among them are valid.
pub(super) unsafe fn call_with<const N: usize>(
    name: &CStr,
    fields: [usize; N],
    last_bytes: usize,
) -> Result<[usize; N]> {
    #[repr(C)]
    struct Parameters<const N: usize>(usize, usize, [usize; N]);
    let mut parameters = Parameters(8 * (N + 1) + last_bytes, 0, fields);
    // SAFETY: the caller's promise.
    unsafe { call(name, &[&raw mut parameters as usize])? };
    Ok(parameters.2)
}
