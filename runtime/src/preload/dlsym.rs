//! Looking up symbols, and answering the lookups that would go around preloading.

use crate::{
    core::{
        libc::{dladdr, dlclose, dlerror, dlopen},
        next::Next,
        sys,
    },
    sources::{
        cuda, mpi,
        rocm::{self, hip},
        roctx,
    },
};
use core::{
    arch::naked_asm,
    ffi::{CStr, c_char, c_int, c_void},
    hint, mem, ptr,
};

pub(crate) type Lookup = unsafe extern "C" fn(*mut c_void, *const c_char) -> *const c_void;

const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;

/// Leaves by a jump, so that the real function still sees who is asking for `RTLD_NEXT`.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(library: *mut c_void, name: *const c_char) -> *const c_void {
    naked_asm!(
        ".cfi_startproc",
        "mov rdx, [rsp]",
        "push rdi; .cfi_adjust_cfa_offset 8",
        "push rsi; .cfi_adjust_cfa_offset 8",
        "push rax; .cfi_adjust_cfa_offset 8",
        "call {choose}",
        "pop rsi; .cfi_adjust_cfa_offset -8",
        "pop rsi; .cfi_adjust_cfa_offset -8",
        "pop rdi; .cfi_adjust_cfa_offset -8",
        "jmp rax",
        ".cfi_endproc",
        choose = sym choose,
    )
}

unsafe extern "C" fn choose(library: *mut c_void, name: *const c_char, caller: usize) -> Lookup {
    // SAFETY: callers of `dlsym` pass a string.
    let name = unsafe { CStr::from_ptr(name) };
    let (symbol, is_by_handle) = (name.to_bytes(), !library.is_null() && library != RTLD_NEXT);
    if !is_by_handle && mpi::is_found_globally(symbol, (library == RTLD_NEXT).then_some(caller)) {
        return give_ours;
    }
    if let Some(answer) = rocm::answer_lookup(library, symbol, caller) {
        return answer;
    }
    // Libraries ask for these names to learn whether ROCm or CUPTI is there.
    if symbol == b"hsa_init" || cuda::is_entrance(symbol) {
        let handle = is_by_handle.then_some(Library(library));
        match sys::keeping_errno(|| find_stood_in_for(name, handle, caller)) {
            Found::Theirs if cuda::is_entrance(symbol) => cuda::step_aside(),
            Found::Theirs if is_by_handle && hip::is_in_hip(caller) => return watch_hsa_init,
            Found::OnlyOurs => return look_past_ours,
            Found::Theirs | Found::Nothing => {}
        }
    }
    cuda::note_lookup(symbol);
    if is_by_handle && ours(symbol).is_some() { substitute } else { real() }
}

enum Found {
    Theirs,
    OnlyOurs,
    Nothing,
}

/// What the program's lookup of a name that we export can reach.
fn find_stood_in_for(name: &CStr, handle: Option<Library>, caller: usize) -> Found {
    let is_theirs = |found: *const c_void| path_at(found) != path_at(choose as *const c_void);
    let in_own_libraries = || {
        let (own, _) = Library::at(caller as *const c_void)?;
        let found = own.address(name);
        own.close();
        found
    };
    match handle.map_or_else(in_own_libraries, |library| library.address(name)) {
        Some(found) if is_theirs(found) => Found::Theirs,
        None if handle.is_some() => Found::Nothing,
        _ => Library::NEXT.address(name).map_or(Found::OnlyOurs, |_| Found::Theirs),
    }
}

/// Fails as the lookup would have without us, with a message for `dlerror`.
unsafe extern "C" fn look_past_ours(_library: *mut c_void, name: *const c_char) -> *const c_void {
    // SAFETY: the name is that of a call of `dlsym`. A jump would make the program the caller.
    hint::black_box(unsafe { real()(RTLD_NEXT, name) })
}

fn ours(name: &[u8]) -> Option<*const c_void> {
    roctx::lookup(name).or_else(|| hip::lookup(name)).or_else(|| mpi::lookup(name))
}

unsafe extern "C" fn give_ours(_library: *mut c_void, name: *const c_char) -> *const c_void {
    // SAFETY: these are the arguments of a call of `dlsym`.
    ours(unsafe { CStr::from_ptr(name) }.to_bytes()).unwrap_or_default()
}

/// Gives our function, but only where the library has one too.
unsafe extern "C" fn substitute(library: *mut c_void, name: *const c_char) -> *const c_void {
    // SAFETY: these are the arguments of a call of `dlsym`.
    let (theirs, name) = unsafe { (real()(library, name), CStr::from_ptr(name).to_bytes()) };
    ours(name)
        .filter(|&ours| !theirs.is_null() && hip::may_replace(theirs, ours))
        .filter(|_| mpi::may_replace(name, theirs))
        .unwrap_or(theirs)
}

/// For a HIP that opens ROCr itself.
///
/// # Safety
/// The arguments must be those of a call of `dlsym` for `hsa_init`.
unsafe extern "C" fn watch_hsa_init(library: *mut c_void, name: *const c_char) -> *const c_void {
    // SAFETY: the arguments are valid for `dlsym`, so it finds an `hsa_init` or nothing.
    unsafe {
        let theirs = real()(library, name);
        hip::stand_in_for_hsa_init(theirs as usize).map_or(theirs, |ours| ours as *const c_void)
    }
}

/// Our `dlsym`, if `address` is the one that it passes lookups on to.
pub(crate) fn stand_in_for(address: usize) -> Option<usize> {
    (address == real() as usize).then_some(dlsym as *const () as usize)
}

fn real() -> Lookup {
    static DLSYM: Next = Next::new(c"dlsym");
    // SAFETY: that is the type of `dlsym`, which glibc has.
    unsafe { DLSYM.get() }
}

/// A loaded library, with those that it depends on.
#[derive(Clone, Copy)]
pub(crate) struct Library(*mut c_void);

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
    fn close(self) {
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
        or_clear_error(unsafe { real()(self.0, name.as_ptr()) })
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
