//! Attaches to HIP through its tracer callback, whenever and however HIP is loaded.

mod agents;
mod callback;
mod flush;
pub(super) mod late;
mod streams;
mod version;

pub(super) use agents::{index_of_agent, index_of_ordinal};
pub(super) use flush::await_records;

use super::{dlsym::Library, session, sys, writer};
use crate::config::key;
use core::{
    arch::{asm, naked_asm},
    ffi::c_void,
    ptr,
    sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*},
};

type Register = extern "C" fn(*const c_void);

/// A process may hold several copies of HIP, such as a Python wheel's and the system's.
const MAX_COPIES: usize = 4;

static COPIES: [AtomicPtr<c_void>; MAX_COPIES] =
    [const { AtomicPtr::new(ptr::null_mut()) }; MAX_COPIES];
/// The copy whose tracer slot another tool has asked for.
static CONTESTED: AtomicUsize = AtomicUsize::new(0);

fn library(copy: usize) -> Option<Library> {
    Some(Library(COPIES.get(copy)?.load(Acquire))).filter(|hip| !hip.0.is_null())
}

fn register_function(hip: Library) -> Option<Register> {
    // SAFETY: that is its type in every HIP that has it.
    unsafe { hip.function(c"hipRegisterTracerCallback") }
}

pub(super) fn attach_if_linked() {
    let function: *const c_void;
    // SAFETY: reads a weak reference. Unlike a failed `dlsym`, that allocates nothing.
    unsafe {
        asm!(".weak hipApiName", "mov {}, [rip + hipApiName@GOTPCREL]", out(reg) function,
            options(pure, nomem, nostack));
    }
    if !function.is_null() {
        sys::keeping_errno(|| attach(function));
    }
}

/// Attaches if `address` lies in a HIP library, and says which copy that is.
/// No traced HIP function may be called from here.
fn attach(address: *const c_void) -> Option<usize> {
    if session::current().is_none() || !session::config().is_on(key::HIP) {
        return None;
    }
    let (caller, _) = Library::at(address)?;
    let (hip, path) = Library::at(caller.address(c"hipApiName")?)?;
    let claim = |(copy, place): (usize, &AtomicPtr<c_void>)| match place.compare_exchange(
        ptr::null_mut(),
        hip.0,
        AcqRel,
        Acquire,
    ) {
        Ok(_) => Some((copy, true)),
        Err(other) => (other == hip.0).then_some((copy, false)),
    };
    let Some((copy, is_new)) = COPIES.iter().enumerate().find_map(claim) else {
        writer::warn(b"more than four copies of HIP are in use; only four are traced");
        return None;
    };
    if !is_new {
        return Some(copy);
    }
    let Some(register) = register_function(hip) else {
        writer::warn(b"this HIP has no tracer callback, so it is not traced; use ROCm 6 or 7");
        return None;
    };
    if session::config().is_on(key::TRUST_HIP) || version::has_known_layout(hip, path) {
        callback::trace_calls(copy, hip);
    } else {
        writer::warn(
            b"this HIP version has an unknown layout, so HIP calls, flows, streams and launch sizes \
              are missing; kernels and copies are kept (known: 6.0 to 7.2; \
              ROCSYS_TRUST_HIP_LAYOUT=ON tries anyway, and may crash the program)",
        );
    }
    register(callback::for_copy(copy));
    Some(copy)
}

/// HIP calls this before its first traced call, even when it was loaded late and locally.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn hsa_init() -> u32 {
    naked_asm!(".cfi_startproc", "mov rdi, [rsp]", "jmp {}", ".cfi_endproc", sym initialise)
}

extern "C" fn initialise(caller: *const c_void) -> u32 {
    const HSA_STATUS_ERROR: u32 = 0x1000;
    let has_hsa = |library: &Library| {
        library.address(c"hsa_init").is_some_and(|found| found != hsa_init as *const c_void)
    };
    let hsa = Some(Library::NEXT).filter(has_hsa);
    let Some(hsa) = hsa.or_else(|| Some(Library::at(caller)?.0).filter(has_hsa)) else {
        return HSA_STATUS_ERROR;
    };
    // SAFETY: that is its type in the HSA specification.
    let real = unsafe { hsa.function::<extern "C" fn() -> u32>(c"hsa_init") };
    let status = real.map_or(HSA_STATUS_ERROR, |real| real());
    sys::keeping_errno(|| {
        if let Some(copy) = attach(caller).filter(|_| status == 0) {
            agents::describe(hsa);
            flush::arrange(copy);
        }
    });
    status
}

/// Our stand-in for a function that another tool looks up in HIP.
pub(super) fn lookup(name: &[u8]) -> Option<*const c_void> {
    (name == b"hipRegisterTracerCallback").then_some(hand_over as *const c_void)
}

/// Whether `ours` can stand in for `theirs`: the hand-over works only on a traced copy of HIP.
pub(super) fn may_replace(theirs: *const c_void, ours: *const c_void) -> bool {
    ours != hand_over as *const c_void
        || attach(theirs).inspect(|&copy| CONTESTED.store(copy, Relaxed)).is_some()
}

/// HIP has one slot for a tracer. A tool of the program's own gets it, until it gives it back.
extern "C" fn hand_over(callback: *const c_void) {
    let copy = CONTESTED.load(Relaxed);
    let Some(register) = library(copy).and_then(register_function) else { return };
    if callback.is_null() {
        return register(callback::for_copy(copy));
    }
    writer::warn(
        b"another profiler (roctracer, as in torch.profiler) took HIP's tracer callback; \
          HIP calls and GPU work are missing while it held it",
    );
    register(callback);
}
