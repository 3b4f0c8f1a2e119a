//! CUPTI's records of kernels, copies and fills.

use super::{
    Output,
    devices::device_at,
    gpu::{Gpu, LATEST_TIME, Work, WorkKind},
    gpu_request::Request,
};
use rocsys_runtime::record::{CudaKernel, CudaTransfer, cuda_node};
use rocsys_trace_schema::{Direction, Extent, Incident, KernelShape, Process};
use std::{array, mem};

pub(super) fn record_kernel(kernel: CudaKernel, symbol: &[u8], gpu: &mut Gpu, output: &mut Output) {
    let CudaKernel { correlation, begin, end, device, stream, grid, block, shared_bytes } = kernel;
    let shape = KernelShape {
        grid: Extent(array::from_fn(|axis| u64::from(grid[axis]) * u64::from(block[axis]))),
        workgroup: Extent(block.map(u64::from)),
        shared_bytes,
        resources: None,
    };
    let kind = WorkKind::Kernel { symbol, shape: Some(shape) };
    // CUDA does not tell which hardware queue served a stream.
    let queue = stream.into();
    record(Work { kind, correlation, device, queue, stream, begin, end }, gpu, output);
}

pub(super) fn record_transfer(transfer: CudaTransfer, gpu: &mut Gpu, output: &mut Output) {
    let CudaTransfer { correlation, begin, end, device, stream, bytes, .. } = transfer;
    // These are the values of `CUpti_ActivityMemcpyKind`, in which arrays are on the device.
    let direction = match transfer.copy_kind {
        1 | 3 => Direction::HostToDevice,
        2 | 4 => Direction::DeviceToHost,
        5..=8 | 10 => Direction::DeviceToDevice,
        9 => Direction::HostToHost,
        _ => Direction::Unknown,
    };
    let kind = match transfer.is_fill {
        0 => WorkKind::Copy { direction, bytes },
        _ => WorkKind::Fill { bytes },
    };
    let queue = stream.into();
    record(Work { kind, correlation, device, queue, stream, begin, end }, gpu, output);
}

fn record(work: Work<'_>, gpu: &mut Gpu, output: &mut Output) {
    let Work { correlation, begin, end, .. } = work;
    let request = gpu.take_request(correlation, matches!(work.kind, WorkKind::Kernel { .. }));
    // CUPTI leaves out the times of work that had not finished, or that it had no room to time.
    if begin == 0 || end < begin || end >= LATEST_TIME {
        return output.recorder.count(Incident::GpuRecordsMissing, 1);
    }
    let request = request.unwrap_or_else(|| Request {
        is_wanted: output.slices.covers(begin) && gpu.was_wanted_before(correlation),
        ..Request::default()
    });
    gpu.record(work, &request, output);
}

/// Says whether that changed `facts`.
pub(super) fn note_device(device: u32, facts: &mut Process) -> bool {
    let node = &mut device_at(facts, device).node;
    mem::replace(node, cuda_node(device)) != *node
}
