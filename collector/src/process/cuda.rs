//! CUPTI's records of kernels, copies, fills and whole replays of graphs.

use super::{
    Output,
    devices::device_at,
    gpu::{Gpu, LATEST_TIME, Work, WorkKind},
    gpu_request::{Awaited, Request},
};
use rocsys_runtime::record::{CudaGraph, CudaGraphLaunch, CudaKernel, CudaTransfer, cuda_node};
use rocsys_trace_schema::{Direction, Extent, Incident, KernelShape, Nanos, Process};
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

pub(super) fn note_graph_launch(launch: CudaGraphLaunch, gpu: &mut Gpu) {
    let CudaGraphLaunch { correlation, is_whole, graph, device } = launch;
    gpu.note_graph(correlation.into(), graph, device);
    if is_whole != 0 {
        gpu.await_work(correlation.into(), Awaited::Graph);
    }
}

pub(super) fn record_replay(replay: CudaGraph, gpu: &mut Gpu, output: &mut Output) {
    let CudaGraph { correlation, begin, end, stream: queue } = replay;
    // A launch that was not recorded has named no graph.
    let request = gpu.take_request(correlation, false).filter(|request| request.graph != 0);
    if let Some(request @ Request { device, .. }) = request.filter(|_| is_timed(begin, end, output))
    {
        let (kind, stream) = (WorkKind::Graph, queue as u32);
        gpu.record(Work { kind, correlation, device, queue, stream, begin, end }, &request, output);
    }
}

fn record(work: Work<'_>, gpu: &mut Gpu, output: &mut Output) {
    let Work { correlation, begin, end, .. } = work;
    let request = gpu.take_request(correlation, matches!(work.kind, WorkKind::Kernel { .. }));
    let is_wanted = request.map_or_else(|| gpu.was_wanted_before(correlation), |it| it.is_wanted);
    if is_wanted && is_timed(begin, end, output) {
        let unknown = || Request { is_wanted: output.slices.covers(begin), ..Request::default() };
        gpu.record(work, &request.unwrap_or_else(unknown), output);
    }
}

/// Counts the work as missing if not. CUPTI leaves out the times of work that had not finished, or
/// that it had no room to time.
fn is_timed(begin: Nanos, end: Nanos, output: &mut Output) -> bool {
    let is_timed = begin != 0 && begin <= end && end < LATEST_TIME;
    if !is_timed {
        output.recorder.count(Incident::GpuRecordsMissing, 1);
    }
    is_timed
}

/// Says whether that changed `facts`.
pub(super) fn note_device(device: u32, facts: &mut Process) -> bool {
    let node = &mut device_at(facts, device).node;
    mem::replace(node, cuda_node(device)) != *node
}
