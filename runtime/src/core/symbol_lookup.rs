//! A call of `dlsym` that the program is making, as the sources see it.

use super::{
    library::{Library, path_at, real_dlsym},
    sys,
};
use core::{
    ffi::{CStr, c_char, c_void},
    hint,
};

#[derive(Clone, Copy)]
pub(crate) struct SymbolLookup<'a> {
    /// Where the program searches: a library, [`Library::GLOBAL`] or [`Library::NEXT`].
    pub scope: Library,
    name: &'a CStr,
    /// The address that the call returns to.
    pub caller: usize,
}

/// Which definitions the lookup of a name that the runtime exports can reach.
pub(crate) enum Found {
    Theirs,
    OnlyOurs,
    Nothing,
}

impl<'a> SymbolLookup<'a> {
    /// # Safety
    /// The first two must be the arguments of a call of `dlsym` that outlives the result.
    pub(crate) unsafe fn new(library: *mut c_void, name: *const c_char, caller: usize) -> Self {
        // SAFETY: `dlsym` takes a string.
        Self { scope: Library(library), name: unsafe { CStr::from_ptr(name) }, caller }
    }

    pub(crate) fn name(self) -> &'a [u8] {
        self.name.to_bytes()
    }

    /// The library that is searched, unless the search is of the global scope.
    pub(crate) fn handle(self) -> Option<Library> {
        Some(self.scope).filter(|scope| ![Library::GLOBAL, Library::NEXT].contains(scope))
    }

    /// Tries the lookup out. Programs look up some names only to learn whether a library is there,
    /// so one that finds [`Found::OnlyOurs`] must be answered with [`skip_runtime`].
    pub(crate) fn find_exported_name(self) -> Found {
        let (name, handle) = (self.name, self.handle());
        let is_theirs =
            |found: *const c_void| path_at(found) != path_at(skip_runtime as *const c_void);
        let in_own_libraries = || {
            let (own, _) = Library::at(self.caller as *const c_void)?;
            let found = own.address(name);
            own.close();
            found
        };
        sys::keeping_errno(|| {
            match handle.map_or_else(in_own_libraries, |library| library.address(name)) {
                Some(found) if is_theirs(found) => Found::Theirs,
                None if handle.is_some() => Found::Nothing,
                _ => Library::NEXT.address(name).map_or(Found::OnlyOurs, |_| Found::Theirs),
            }
        })
    }
}

/// Fails as the lookup would have without us, with a message for `dlerror`.
pub(crate) unsafe extern "C" fn skip_runtime(
    _library: *mut c_void,
    name: *const c_char,
) -> *const c_void {
    // SAFETY: the name is that of a call of `dlsym`. A jump would make the program the caller.
    hint::black_box(unsafe { real_dlsym()(Library::NEXT.handle(), name) })
}
