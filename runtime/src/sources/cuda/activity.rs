//! Passes on CUPTI's records of kernels, copies and fills.

use super::{buffers, callback::REFUSED, cupti::Cupti};
use crate::{
    core::{sys, writer},
    cupti_abi::{
        Kernel, Transfer,
        activity_kind::{COPY, FILL, KERNEL, PEER_COPY},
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

static IS_STOPPED: AtomicBool = AtomicBool::new(false);

pub(super) fn start(cupti: &Cupti) -> Result<(), &'static str> {
    let is_started = (cupti.set_clock)(now) == SUCCESS
        && (cupti.set_buffers)(buffers::provide, completed) == SUCCESS
        && KINDS.iter().all(|&kind| (cupti.enable)(kind) == SUCCESS);
    if is_started { Ok(()) } else { Err(REFUSED) }
}

pub(super) fn stop(cupti: &Cupti) {
    KINDS.iter().for_each(|&kind| _ = (cupti.disable)(kind));
    IS_STOPPED.store(true, Relaxed);
}

/// CUPTI cannot unregister a clock. Once we have stopped, give its next client the default clock.
extern "C" fn now() -> u64 {
    if IS_STOPPED.load(Relaxed) { sys::real_time() } else { sys::boot_time() }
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
                _ => {}
            }
        }
        buffers::reclaim(buffer, used);
    }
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
