//! Detects HIP's start. HIP calls `hsa_init` before its first traced call.
//!
//! A HIP that is linked to ROCr finds the `hsa_init` that is exported here, even when it was loaded
//! late and locally. One that looks in its own libraries first, or opens ROCr itself, is given a
//! stand-in for the function that it found.

use super::{agents, attach, flush, flusher, measure_layout};
use crate::{
    core::{
        library::{Dlsym, Library, real_dlsym},
        objects,
        symbol_lookup::{Found, SymbolLookup, skip_runtime},
        sys,
    },
    sources::rocm,
};
use core::{
    arch::naked_asm,
    ffi::{c_char, c_void},
    mem,
    sync::atomic::{AtomicUsize, Ordering::*},
};

const HSA_STATUS_ERROR: u32 = 0x1000;
const STAND_IN_COUNT: usize = 4;

/// The `hsa_init` that each stand-in calls, or 0 if it is not in use.
static REAL: [AtomicUsize; STAND_IN_COUNT] = [const { AtomicUsize::new(0) }; STAND_IN_COUNT];

#[unsafe(naked)]
#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn hsa_init() -> u32 {
    naked_asm!(".cfi_startproc", "mov rdi, [rsp]", "jmp {}", ".cfi_endproc", sym find_and_start)
}

extern "C" fn find_and_start(caller: *const c_void) -> u32 {
    let real_in = |library: Library| {
        library.address(c"hsa_init").filter(|&found| found != hsa_init as *const c_void)
    };
    let hsa = Some(Library::NEXT).filter(|&next| real_in(next).is_some());
    let hsa =
        hsa.or_else(|| Some(Library::at(caller)?.0)).filter(|_| !measure_layout::is_running());
    let Some(real) = hsa.and_then(real_in) else { return HSA_STATUS_ERROR };
    // SAFETY: the loader found it under that name.
    unsafe { start(caller, real, || hsa) }
}

/// A function that calls `real` and then attaches to the HIP that called it.
///
/// # Safety
/// `real` must be the address of an `hsa_init`.
pub(crate) unsafe fn stand_in_for_hsa_init(real: usize) -> Option<usize> {
    let stand_ins: [extern "C" fn() -> u32; STAND_IN_COUNT] =
        [stand_in::<0>, stand_in::<1>, stand_in::<2>, stand_in::<3>];
    if real == 0 || real == hsa_init as *const () as usize {
        return None;
    }
    let claim = |place: &AtomicUsize| {
        place.compare_exchange(0, real, AcqRel, Acquire).err().is_none_or(|other| other == real)
    };
    REAL.iter().zip(stand_ins).find(|(place, _)| claim(place)).map(|(_, it)| it as usize)
}

/// Libraries look for `hsa_init` to learn whether ROCm is there, and HIP does to call it.
pub(crate) fn answer_hsa_init_lookup(lookup: SymbolLookup<'_>) -> Option<Dlsym> {
    match lookup.find_exported_name() {
        Found::Theirs if lookup.handle().is_some() && is_in_hip(lookup.caller) => {
            Some(watch_hsa_init)
        }
        Found::OnlyOurs => Some(skip_runtime),
        Found::Theirs | Found::Nothing => None,
    }
}

/// For a HIP that opens ROCr itself.
///
/// # Safety
/// The arguments must be those of a call of `dlsym` for `hsa_init`.
unsafe extern "C" fn watch_hsa_init(library: *mut c_void, name: *const c_char) -> *const c_void {
    // SAFETY: the arguments are valid for `dlsym`, so it finds an `hsa_init` or nothing.
    unsafe {
        let theirs = real_dlsym()(library, name);
        stand_in_for_hsa_init(theirs as usize).map_or(theirs, |ours| ours as *const c_void)
    }
}

/// Whether `address` lies in a HIP library.
fn is_in_hip(address: usize) -> bool {
    objects::find(|object| object.contains(address).then(|| object.definition(&[b"hipApiName"])))
        .is_some_and(|definition| definition.is_some())
}

#[unsafe(naked)]
extern "C" fn stand_in<const N: usize>() -> u32 {
    naked_asm!(".cfi_startproc", "mov rdi, [rsp]", "jmp {}", ".cfi_endproc", sym start_known::<N>)
}

extern "C" fn start_known<const N: usize>(caller: *const c_void) -> u32 {
    let real = REAL[N].load(Acquire) as *const c_void;
    if measure_layout::is_running() {
        return HSA_STATUS_ERROR;
    }
    // SAFETY: a stand-in is given out only once its place holds an `hsa_init`.
    unsafe { start(caller, real, || Some(Library::at(real)?.0)) }
}

/// # Safety
/// `real` must be the address of an `hsa_init`.
unsafe fn start(
    caller: *const c_void,
    real: *const c_void,
    hsa: impl FnOnce() -> Option<Library>,
) -> u32 {
    // SAFETY: that is its type in the HSA specification.
    let status = unsafe { mem::transmute::<*const c_void, extern "C" fn() -> u32>(real)() };
    sys::keeping_errno(|| {
        if status == 0 {
            rocm::note_rocr_start();
        }
        if let Some(copy) = attach(caller).filter(|_| status == 0) {
            hsa().and_then(agents::describe);
            flush::arrange(copy);
            if !rocm::sdk_reports_work() {
                flusher::start();
            }
        } else if status == 0 {
            // Libraries such as UCX start ROCr in processes that may never use the GPU.
            rocm::rocr::describe_agents();
        }
    });
    status
}
