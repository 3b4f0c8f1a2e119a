//! Lets the sources answer the program's calls of `dlsym`, which would otherwise bypass preloading.

use crate::core::{
    library::{Dlsym, real_dlsym},
    source::{AllSources, Source},
    symbol_lookup::SymbolLookup,
};
use core::{
    arch::naked_asm,
    ffi::{CStr, c_char, c_void},
};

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

unsafe extern "C" fn choose(library: *mut c_void, name: *const c_char, caller: usize) -> Dlsym {
    // SAFETY: these are the arguments of a call of `dlsym`.
    let lookup = unsafe { SymbolLookup::new(library, name, caller) };
    AllSources::answer_lookup(lookup).unwrap_or_else(|| {
        let has_stand_in =
            lookup.handle().is_some() && AllSources::stand_in(lookup.name()).is_some();
        if has_stand_in { substitute } else { real_dlsym() }
    })
}

/// Gives our function, but only where the library has one too.
unsafe extern "C" fn substitute(library: *mut c_void, name: *const c_char) -> *const c_void {
    // SAFETY: these are the arguments of a call of `dlsym`.
    let (theirs, name) = unsafe { (real_dlsym()(library, name), CStr::from_ptr(name).to_bytes()) };
    AllSources::stand_in(name)
        .filter(|_| !theirs.is_null() && AllSources::may_replace(name, theirs))
        .unwrap_or(theirs)
}

/// Our `dlsym`, if `address` is the one that it passes lookups on to.
pub(super) fn stand_in_for(address: usize) -> Option<usize> {
    (address == real_dlsym() as usize).then_some(dlsym as *const () as usize)
}
