//! Opens libraries and looks up their symbols, for the runtime's own use.

use super::{
    libc::{dladdr, dlclose, dlerror, dlopen},
    next::Next,
};
use core::{
    ffi::{CStr, c_char, c_int, c_void},
    mem, ptr,
};

/// The type of `dlsym`.
pub(crate) type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *const c_void;

const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;

/// The `dlsym` that ours passes lookups on to.
pub(crate) fn real_dlsym() -> Dlsym {
    static DLSYM: Next = Next::new(c"dlsym");
    // SAFETY: that is the type of `dlsym`, which glibc has.
    unsafe { DLSYM.get() }
}

/// A loaded library, with those that it depends on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Library(pub(super) *mut c_void);

impl Library {
    /// The libraries after ours in the global scope.
    pub(crate) const NEXT: Self = Self(RTLD_NEXT);
    pub(crate) const GLOBAL: Self = Self(ptr::null_mut());

    /// # Safety
    /// `handle` must be what [`handle`](Self::handle) gave, for a library that stays loaded.
    pub(crate) unsafe fn from_handle(handle: *mut c_void) -> Self {
        Self(handle)
    }

    pub(crate) fn handle(self) -> *mut c_void {
        self.0
    }

    /// The library that holds `address`, which then stays loaded, and its path.
    pub(crate) fn at(address: *const c_void) -> Option<(Self, &'static CStr)> {
        const LAZY_AND_ONLY_IF_LOADED: c_int = 1 | 4;
        let path = path_at(address)?;
        // SAFETY: the path is a string.
        let handle = or_clear_error(unsafe { dlopen(path.as_ptr(), LAZY_AND_ONLY_IF_LOADED) })?;
        Some((Self(handle.cast_mut()), path))
    }

    /// Undoes [`at`](Self::at).
    pub(super) fn close(self) {
        // SAFETY: the handle is valid, and the library is in use, so it stays loaded.
        unsafe { dlclose(self.0) };
    }

    /// Loads a library for good, without adding its symbols to the global scope.
    pub(crate) fn load(path: &CStr) -> Option<Self> {
        const LAZY: c_int = 1;
        // SAFETY: the path is a string.
        Some(Self(or_clear_error(unsafe { dlopen(path.as_ptr(), LAZY) })?.cast_mut()))
    }

    /// Loads a library for good, or finds it loaded, and adds its symbols to the global scope.
    pub(crate) fn load_globally(path: &CStr) -> Option<Self> {
        const LAZY_AND_GLOBAL: c_int = 1 | 0x100;
        // SAFETY: the path is a string.
        Some(Self(or_clear_error(unsafe { dlopen(path.as_ptr(), LAZY_AND_GLOBAL) })?.cast_mut()))
    }

    pub(crate) fn address(self, name: &CStr) -> Option<*const c_void> {
        // SAFETY: the handle is valid and the name is a string.
        or_clear_error(unsafe { real_dlsym()(self.0, name.as_ptr()) })
    }

    /// # Safety
    /// `F` must be the type of that function.
    pub(crate) unsafe fn function<F: Copy>(self, name: &CStr) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: the address is that of a function of type `F`, and the two have one size.
        Some(unsafe { mem::transmute_copy(&self.address(name)?) })
    }
}

/// The path of the library that holds `address`.
pub(crate) fn path_at(address: *const c_void) -> Option<&'static CStr> {
    let mut info = [ptr::null(); 4];
    // SAFETY: the array has the layout of a `Dl_info`, whose path lives as long as the library.
    unsafe {
        (dladdr(address, &mut info) != 0 && !info[0].is_null()).then(|| CStr::from_ptr(info[0]))
    }
}

/// The program's next `dlerror` must not report a failure of ours.
fn or_clear_error(result: *const c_void) -> Option<*const c_void> {
    if result.is_null() {
        // SAFETY: it takes no arguments.
        unsafe { dlerror() };
        return None;
    }
    Some(result)
}
