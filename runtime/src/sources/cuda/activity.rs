//! Passes on CUPTI's records of kernels, copies, fills and whole replays of graphs.

use super::{buffers, cupti::Cupti, functions::REFUSED};
use crate::{
    core::{sys, writer},
    cupti_abi::{
        GraphReplay, Kernel, Transfer,
        activity_kind::{COPY, FILL, GRAPH, KERNEL, PEER_COPY},
        status::SUCCESS,
    },
    record,
};
use core::{
    ffi::CStr,
    ptr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

const KINDS: [u32; 4] = [KERNEL, COPY, FILL, PEER_COPY];

static IS_ENABLED: AtomicBool = AtomicBool::new(false);
static IS_RELEASED: AtomicBool = AtomicBool::new(false);

pub(super) fn register(cupti: &Cupti) -> Result<(), &'static str> {
    let is_registered = (cupti.set_clock)(now) == SUCCESS
        && (cupti.set_buffers)(buffers::provide, completed) == SUCCESS;
    if is_registered { Ok(()) } else { Err(REFUSED) }
}

pub(super) fn is_enabled() -> bool {
    IS_ENABLED.load(Relaxed)
}

pub(super) fn enable(cupti: &Cupti) -> Result<(), &'static str> {
    IS_ENABLED.store(true, Relaxed);
    let is_enabled = KINDS.iter().all(|&kind| (cupti.enable)(kind) == SUCCESS);
    if is_enabled { Ok(()) } else { Err(REFUSED) }
}

/// Work that has been launched still gets its record.
pub(super) fn disable(cupti: &Cupti) {
    if IS_ENABLED.swap(false, Relaxed) {
        KINDS.iter().for_each(|&kind| _ = (cupti.disable)(kind));
    }
}

pub(super) fn release(cupti: &Cupti) {
    disable(cupti);
    IS_RELEASED.store(true, Relaxed);
}

/// CUPTI cannot unregister a clock. Once we have left, give its next client the default clock.
extern "C" fn now() -> u64 {
    if IS_RELEASED.load(Relaxed) { sys::real_time() } else { sys::boot_time() }
}

unsafe extern "C" fn completed(_: usize, _: u32, buffer: *mut u8, _: usize, used: usize) {
    let Some(cupti) = Cupti::adopted().filter(|_| !buffer.is_null()) else { return };
    let mut record = ptr::null();
    // SAFETY: CUPTI gives whole, aligned records, each of which starts with its kind.
    unsafe {
        while used > 0 && (cupti.next_record)(buffer, used, &mut record) == SUCCESS {
            match *record {
                KERNEL => pass_kernel(&*record.cast()),
                kind @ (COPY | FILL | PEER_COPY) => pass_transfer(kind, &*record.cast()),
                GRAPH => pass_replay(&*record.cast()),
                _ => {}
            }
        }
    }
    buffers::reclaim(buffer, used);
}

pub(super) fn report_dropped(cupti: &Cupti) {
    let mut count = 0;
    if (cupti.dropped)(0, 0, &mut count) == SUCCESS && count > 0 {
        writer::emit(record::GpuRecordsDropped { count: count as u64 }, &[]);
    }
}

unsafe fn pass_kernel(kernel: &Kernel) {
    let &Kernel { begin, end, device, stream, correlation, grid, block, shared_bytes, .. } = kernel;
    // SAFETY: a kernel's name is null or a string.
    let name = (!kernel.name.is_null()).then(|| unsafe { CStr::from_ptr(kernel.name) });
    let shared_bytes = u64::from(shared_bytes[0]) + u64::from(shared_bytes[1]);
    let correlation = correlation.into();
    let kernel =
        record::CudaKernel { correlation, begin, end, device, stream, grid, block, shared_bytes };
    writer::emit(kernel, name.unwrap_or(c"(unnamed kernel)").to_bytes());
}

fn pass_transfer(kind: u32, transfer: &Transfer) {
    let &Transfer { begin, end, device, stream, bytes, .. } = transfer;
    let correlation =
        if kind == PEER_COPY { transfer.peer_correlation } else { transfer.correlation };
    let transfer = record::CudaTransfer {
        correlation: correlation.into(),
        begin,
        end,
        device,
        stream,
        bytes,
        is_fill: (kind == FILL).into(),
        copy_kind: transfer.copy_kind.into(),
    };
    writer::emit(transfer, &[]);
}

fn pass_replay(&GraphReplay { correlation, begin, end, stream, .. }: &GraphReplay) {
    let (correlation, stream) = (correlation.into(), stream.into());
    writer::emit(record::CudaGraph { correlation, begin, end, stream }, &[]);
}
