//! Finds the functions of CUPTI and of the driver at run time, and declares them with their types.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::NonNull;
use std::sync::OnceLock;

use super::Result;
use super::cupti::{cuGetErrorName, cuptiGetResultString};
use super::cupti_abi::{CUPTI_FILES, status::INSUFFICIENT_PRIVILEGES};

/// A handle from `dlopen`, or 0.
type Library = usize;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> Library;
    fn dlsym(library: Library, name: *const c_char) -> Option<NonNull<c_void>>;
    fn dlerror() -> *const c_char;
}

const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;

/// CUPTI and the driver.
static LIBRARIES: OnceLock<(Library, Library)> = OnceLock::new();

fn open(path: &str, flags: c_int) -> Result<Library> {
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
    let loaded = |(_, name): &(u32, &str)| open(name, RTLD_LAZY | RTLD_NOLOAD).ok();
    let cupti = match CUPTI_FILES.iter().find_map(loaded) {
        Some(handle) => handle,
        None => paths.lines().try_fold(0, |_, path| open(path, RTLD_LAZY))?,
    };
    let _ = LIBRARIES.set((cupti, open("libcuda.so.1", RTLD_LAZY)?));
    Ok(())
}

/// # Safety
/// `pointer` is null or a C string.
pub(super) unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: it is not null here, so it is a C string, which is copied before this returns.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) });
    text.unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn address_of(name: &str) -> Result<NonNull<c_void>> {
    let &(cupti, driver) = LIBRARIES.get().ok_or("CUPTI is not loaded")?;
    let symbol = CString::new(name).map_err(|error| error.to_string())?;
    let library = if name.starts_with("cupti") { cupti } else { driver };
    // SAFETY: the libraries are never closed, and the name is a C string.
    unsafe { dlsym(library, symbol.as_ptr()) }
        .ok_or_else(|| format!("{name} is missing; CUPTI must be of CUDA 12.6 or later"))
}

/// Turns any status but success into a message for the user.
pub(super) fn check(name: &str, status: c_int) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    let is_cupti = name.starts_with("cupti");
    let mut meaning = std::ptr::null();
    if !matches!(name, "cuptiGetResultString" | "cuGetErrorName") {
        let explain = if is_cupti { cuptiGetResultString } else { cuGetErrorName };
        // SAFETY: both only write the address of a constant string.
        let _ = unsafe { explain(status, &mut meaning) };
    }
    // SAFETY: it is that constant string, or still null.
    let meaning = unsafe { text(meaning) };
    let advice = match status as u32 {
        INSUFFICIENT_PRIVILEGES if is_cupti => {
            "; run as root, or load the driver with NVreg_RestrictProfilingToAdminUsers=0"
        }
        _ if is_cupti => "; is another profiler, such as ncu, nsys or DCGM, using this GPU?",
        _ => "",
    };
    Err(format!("{name} failed with {meaning} ({status}){advice}"))
}

/// Declares functions that return a status.
macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?);)*) => {$(
        /// # Safety
        /// The handles are live, and the pointers are valid for what NVIDIA's header says of them.
        #[allow(non_snake_case)]
        pub(super) unsafe fn $name($($argument: $type),*) -> Result<()> {
            type Function = unsafe extern "C" fn($($type),*) -> c_int;
            let address = address_of(stringify!($name))?;
            // SAFETY: the declaration gives the types that the header has for this name.
            let status = unsafe {
                std::mem::transmute::<NonNull<c_void>, Function>(address)($($argument),*)
            };
            check(stringify!($name), status)
        }
    )*};
}

/// Declares functions whose one argument is a `_Params` structure, by its fields after `pPriv`.
macro_rules! parameter_functions {
    ($(fn $name:ident($structure:ident { $($field:ident: $type:ty),* $(,)? });)*) => {$(
        #[repr(C)]
        #[derive(Default)]
        pub(super) struct $structure {
            /// `call` fills this in.
            pub header: Header,
            $(pub $field: $type,)*
        }

        impl $structure {
            /// Returns the structure as the function left it.
            ///
            /// # Safety
            /// The handles are live, and each pointer leads to as much as its size field says.
            pub(super) unsafe fn call(mut self) -> Result<Self> {
                type Function = unsafe extern "C" fn(&mut $structure) -> c_int;
                // CUPTI tells versions apart by where the last field ends, without padding.
                self.header.size = size_of::<Header>();
                $(self.header.size = std::mem::offset_of!(Self, $field) + size_of::<$type>();)*
                let address = address_of(stringify!($name))?;
                // SAFETY: the structure has the header's layout, and says how much of it there is.
                let status = unsafe {
                    std::mem::transmute::<NonNull<c_void>, Function>(address)(&mut self)
                };
                check(stringify!($name), status).map(|()| self)
            }
        }
    )*};
}

pub(super) use {functions, parameter_functions};
