//! Hears of HIP's start, which calls `hsa_init` before its first traced call.
//!
//! A HIP that is linked to ROCr finds the `hsa_init` that is exported here, even when it was loaded
//! late and locally. One that looks in its own libraries first, or opens ROCr itself, is given a
//! stand-in for the function that it found.

use super::{agents, attach, flush, flusher, layout_probe};
use crate::{
    core::{objects, sys},
    preload::dlsym::Library,
    sources::rocm,
};
use core::{
    arch::naked_asm,
    ffi::c_void,
    mem,
    sync::atomic::{AtomicUsize, Ordering::*},
};

const HSA_STATUS_ERROR: u32 = 0x1000;
const STAND_IN_COUNT: usize = 4;

/// The `hsa_init` that each stand-in calls, or 0 if it is not in use.
static REAL: [AtomicUsize; STAND_IN_COUNT] = [const { AtomicUsize::new(0) }; STAND_IN_COUNT];

#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn hsa_init() -> u32 {
    naked_asm!(".cfi_startproc", "mov rdi, [rsp]", "jmp {}", ".cfi_endproc", sym find_and_start)
}

extern "C" fn find_and_start(caller: *const c_void) -> u32 {
    let real_in = |library: Library| {
        library.address(c"hsa_init").filter(|&found| found != hsa_init as *const c_void)
    };
    let hsa = Some(Library::NEXT).filter(|&next| real_in(next).is_some());
    let hsa = hsa.or_else(|| Some(Library::at(caller)?.0)).filter(|_| !layout_probe::is_running());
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

/// Whether `address` lies in a HIP library.
pub(crate) fn is_in_hip(address: usize) -> bool {
    objects::find(|object| object.contains(address).then(|| object.definition(&[b"hipApiName"])))
        .is_some_and(|definition| definition.is_some())
}

#[unsafe(naked)]
extern "C" fn stand_in<const N: usize>() -> u32 {
    naked_asm!(".cfi_startproc", "mov rdi, [rsp]", "jmp {}", ".cfi_endproc", sym start_known::<N>)
}

extern "C" fn start_known<const N: usize>(caller: *const c_void) -> u32 {
    let real = REAL[N].load(Acquire) as *const c_void;
    if layout_probe::is_running() {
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
        }
    });
    status
}
