//! Times every kernel with CUPTI's activity records, in a run that no counter disturbs. Kernels
//! run one at a time, as they do under the counters.

use std::ffi::c_int;
use std::fmt::Write;

use super::cupti::{
    Context, cuptiActivityEnable, cuptiActivityFlushAll, cuptiActivityGetNextRecord,
    cuptiActivityGetNumDroppedRecords, cuptiActivityRegisterCallbacks,
};
use super::cupti_abi::{Kernel, activity_kind::SERIAL_KERNEL, flush_flag::FORCED};
use super::ffi::text;
use super::protocol::{COMPLETE, TIMED};
use super::{Result, is_reporting_process, report, report_failure};

const BUFFER_BYTES: usize = 1 << 20;

unsafe extern "C" {
    fn atexit(function: extern "C" fn()) -> c_int;
    fn calloc(count: usize, size: usize) -> *mut u8;
    fn free(memory: *mut u8);
}

pub(super) fn start() -> Result<()> {
    // SAFETY: the library is never unloaded, so the three functions stay callable.
    unsafe {
        cuptiActivityRegisterCallbacks(on_buffer_requested, on_buffer_completed)?;
        cuptiActivityEnable(SERIAL_KERNEL)?;
        atexit(finish);
    }
    Ok(())
}

extern "C" fn finish() {
    if is_reporting_process() {
        // SAFETY: it takes no handle and no pointer.
        match unsafe { cuptiActivityFlushAll(FORCED) } {
            Ok(()) => report(&format!("{COMPLETE}\n")),
            Err(message) => report_failure(&message),
        }
    }
}

extern "C" fn on_buffer_requested(
    buffer: &mut *mut u8,
    size: &mut usize,
    most_records: &mut usize,
) {
    // SAFETY: `calloc` has no conditions. CUPTI takes a null buffer as a refusal.
    (*buffer, *size, *most_records) = (unsafe { calloc(BUFFER_BYTES, 1) }, BUFFER_BYTES, 0);
}

/// # Safety
/// `buffer` came from `on_buffer_requested`, holds `used` bytes of CUPTI's records, and is not used
/// again.
unsafe extern "C" fn on_buffer_completed(
    context: Context,
    stream: u32,
    buffer: *mut u8,
    _: usize,
    used: usize,
) {
    let (mut record, mut dropped, mut lines) = (std::ptr::null(), 0, String::new());
    // SAFETY: CUPTI aligns its records, each starts with its kind, and a kernel's name is a C string.
    unsafe {
        while cuptiActivityGetNextRecord(buffer, used, &mut record).is_ok() {
            if *record == SERIAL_KERNEL {
                let kernel = &*record.cast::<Kernel>();
                describe(kernel, &text(kernel.name), &mut lines);
            }
        }
        free(buffer);
        let _ = cuptiActivityGetNumDroppedRecords(context, stream, &mut dropped);
    }
    report(&lines);
    if dropped > 0 {
        report_failure(&format!("CUPTI dropped the records of {dropped} kernels"));
    }
}

fn describe(kernel: &Kernel, symbol: &str, lines: &mut String) {
    let product = |sizes: [u32; 3]| sizes.into_iter().map(u64::from).fold(1, u64::wrapping_mul);
    let cells = [
        kernel.device.into(),
        product(kernel.grid).wrapping_mul(product(kernel.block)),
        kernel.correlation.into(),
        kernel.graph.into(),
        product(kernel.block),
        kernel.shared_bytes.into_iter().map(u64::from).sum(),
        kernel.local_bytes_per_thread.into(),
        kernel.registers_per_thread.into(),
        kernel.begin,
        kernel.end,
    ];
    let _ = writeln!(lines, "{TIMED}\t{symbol}\t{}", cells.map(|cell| cell.to_string()).join("\t"));
}
