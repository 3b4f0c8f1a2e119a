//! Keeps AddressSanitizer from seeing the runtime while it starts.
//!
//! It ends a program in which any library comes before its own. The option that turns the check
//! off can be set only in places that belong to the program, so the check is instead shown the
//! libraries that it would see without us.

use crate::core::{
    elf::Visit,
    libc,
    next::Next,
    objects::{self, Object},
};
use core::{
    arch::naked_asm,
    ffi::{c_int, c_void},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

static DL_ITERATE_PHDR: Next = Next::new(c"dl_iterate_phdr");
static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// For the constructor, which runs after the sanitizer's.
pub(super) fn stop_hiding() {
    HAS_STARTED.store(true, Relaxed);
}

/// Leaves by a jump, since the real function lists the namespace of its caller.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dl_iterate_phdr(visit: Visit, data: *mut c_void) -> c_int {
    naked_asm!(
        ".cfi_startproc",
        "push rdi; .cfi_adjust_cfa_offset 8",
        "push rsi; .cfi_adjust_cfa_offset 8",
        "push rax; .cfi_adjust_cfa_offset 8",
        "mov rdi, [rsp + 24]",
        "call {choose}",
        "pop rsi; .cfi_adjust_cfa_offset -8",
        "pop rsi; .cfi_adjust_cfa_offset -8",
        "pop rdi; .cfi_adjust_cfa_offset -8",
        "jmp rax",
        ".cfi_endproc",
        choose = sym choose,
    )
}

extern "C" fn choose(caller: usize) -> usize {
    let is_sanitizer =
        |object: &Object| object.contains(caller).then(|| object.definition(&[b"__asan_init"]));
    if !HAS_STARTED.load(Relaxed) && objects::find(is_sanitizer).flatten().is_some() {
        return list_without_runtime as *const () as usize;
    }
    DL_ITERATE_PHDR.address()
}

extern "C" fn list_without_runtime(visit: Visit, data: *mut c_void) -> c_int {
    extern "C" fn visit_other(object: &Object, len: usize, theirs: *mut c_void) -> c_int {
        // SAFETY: this is the pointer passed below.
        let (visit, data) = unsafe { *theirs.cast::<(Visit, *mut c_void)>() };
        if object.contains(choose as *const () as usize) { 0 } else { visit(object, len, data) }
    }
    let mut theirs = (visit, data);
    // SAFETY: the pair outlives the call.
    unsafe { libc::dl_iterate_phdr(visit_other, (&raw mut theirs).cast()) }
}
