//! HIP's records of kernels, copies and fills.

use super::{
    Context,
    devices::device_of_node,
    gpu::{Gpu, LATEST_TIME, Request, What, Work},
};
use rocsys_runtime::record::Record;
use rocsys_trace_schema::{Direction, Extent, KernelShape, Process, ProcessId};

/// Says whether `facts` gained a device.
pub(super) fn work(
    record: &Record<'_>,
    process: ProcessId,
    facts: &mut Process,
    gpu: &mut Gpu,
    context: &mut Context,
) -> Option<bool> {
    let ([command, correlation, begin, end, node, queue, bytes], symbol) = record.words()?;
    if begin.max(end) >= LATEST_TIME {
        return None;
    }
    let request = gpu.answer(correlation, !symbol.is_empty());
    let request = request
        .unwrap_or(Request { is_wanted: context.slices.covers(begin), ..Request::default() });
    let what = match symbol {
        [] => transfer(command, bytes, &request),
        _ => What::Kernel { symbol, shape: shape(&request) },
    };
    let device_count = facts.devices.len();
    let (device, stream) = (device_of_node(facts, node as u32), request.stream);
    let work = Work { what, request, correlation, device, queue, stream, begin, end };
    gpu.record(work, process, context);
    Some(facts.devices.len() > device_count)
}

fn shape(request: &Request) -> Option<KernelShape> {
    let mut shape = request.shape?;
    if request.is_grid_in_blocks {
        shape.grid = Extent([0, 1, 2].map(|axis| shape.grid.0[axis] * shape.workgroup.0[axis]));
    }
    Some(shape)
}

/// HIP reports no size for copies to pinned memory, and up to 6.3 takes a copy on the device for
/// one from the host, so the call's arguments come first.
fn transfer(command: u64, bytes: u64, request: &Request) -> What<'static> {
    let bytes = request.bytes.unwrap_or(bytes);
    // These are OpenCL's command types, plain and rectangular.
    let reported = match command {
        0x1207 | 0x1208 => return What::Fill { bytes },
        0x11f3 | 0x1201 => Direction::DeviceToHost,
        0x11f4 | 0x1202 => Direction::HostToDevice,
        0x11f5 | 0x1203 => Direction::DeviceToDevice,
        _ => Direction::Unknown,
    };
    What::Copy { direction: request.direction.unwrap_or(reported), bytes }
}
