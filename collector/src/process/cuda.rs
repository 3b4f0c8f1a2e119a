//! CUPTI's records of kernels, copies and fills.

use super::{
    Context,
    devices::device_at,
    gpu::{Gpu, LATEST_TIME, Request, What, Work},
};
use rocsys_runtime::record::{CUDA_FILL, Kind, Record, cuda_node};
use rocsys_trace_schema::{Direction, Extent, Incident, KernelShape, Process, ProcessId};
use std::mem;

/// Says whether `facts` gained a device.
pub(super) fn work(
    record: &Record<'_>,
    process: ProcessId,
    facts: &mut Process,
    gpu: &mut Gpu,
    context: &mut Context,
) -> Option<bool> {
    let ([correlation, begin, end, device, stream], _) = record.words()?;
    let (device, stream) = (device as u32, stream as u32);
    let is_kernel = record.kind == Kind::CudaKernel;
    let request = gpu.answer(correlation, is_kernel);
    // CUPTI leaves out the times of work that had not finished, or that it had no room to time.
    if begin == 0 || end < begin || end >= LATEST_TIME {
        context.recorder.count(Incident::GpuRecordsMissing, 1);
        return Some(false);
    }
    let request = request.unwrap_or_else(|| Request {
        is_wanted: context.slices.covers(begin) && gpu.was_wanted_before(correlation),
        ..Request::default()
    });
    let what = if is_kernel { kernel(record) } else { transfer(record) }?;
    // CUDA does not tell which hardware queue served a stream.
    let queue = stream.into();
    let work = Work { what, request, correlation, device, queue, stream, begin, end };
    gpu.record(work, process, context);
    let node = &mut device_at(facts, device).node;
    Some(mem::replace(node, cuda_node(device)) != *node)
}

fn kernel<'a>(record: &Record<'a>) -> Option<What<'a>> {
    let ([.., a, b, c, d, e, f, shared_bytes], symbol) = record.words::<12>()?;
    let grid = Extent([(a, d), (b, e), (c, f)].map(|(count, len)| count.saturating_mul(len)));
    let shape =
        Some(KernelShape { grid, workgroup: Extent([d, e, f]), shared_bytes, resources: None });
    Some(What::Kernel { symbol, shape })
}

fn transfer(record: &Record<'_>) -> Option<What<'static>> {
    let ([.., kind, bytes], _) = record.words::<7>()?;
    // These are the values of `CUpti_ActivityMemcpyKind`, in which arrays are on the device.
    let direction = match kind {
        CUDA_FILL => return Some(What::Fill { bytes }),
        1 | 3 => Direction::HostToDevice,
        2 | 4 => Direction::DeviceToHost,
        5..=8 | 10 => Direction::DeviceToDevice,
        9 => Direction::HostToHost,
        _ => Direction::Unknown,
    };
    Some(What::Copy { direction, bytes })
}
