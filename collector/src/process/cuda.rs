//! CUPTI's records of kernels, copies and fills.

use super::{
    Context,
    calls::Calls,
    gpu::{Gpu, Request, device_at},
};
use rocsys_runtime::record::{CUDA_FILL, Kind, Record, cuda_node};
use rocsys_trace_schema::{
    Direction, Extent, FILL_NAME, GpuWork, Incident, KernelShape, Label, Operation, Process,
    ProcessId,
};

/// Takes a record that only CUDA gives, and says whether it changed `facts`.
pub fn take(
    record: &Record<'_>,
    (process, facts): (ProcessId, &mut Process),
    calls: &Calls,
    gpu: &mut Gpu,
    context: &mut Context,
) -> Option<bool> {
    let ([subject], rest) = record.words()?;
    match record.kind {
        Kind::CudaCallHidden => {
            let ([call, correlation], _) = record.words()?;
            gpu.note_call(calls.role(call), correlation, Request::default());
        }
        Kind::CudaLaunchFailed => _ = gpu.answer(subject, true),
        Kind::CudaRecordsDropped => context.recorder.count(Incident::GpuRecordsDropped, subject),
        Kind::NameCudaStream => {
            facts.stream_labels.insert(subject as u32, String::from_utf8_lossy(rest).into_owned());
            return Some(true);
        }
        _ => return work(record, process, facts, gpu, context),
    }
    Some(false)
}

fn work(
    record: &Record<'_>,
    process: ProcessId,
    facts: &mut Process,
    gpu: &mut Gpu,
    context: &mut Context,
) -> Option<bool> {
    let ([correlation, begin, end, device, stream], _) = record.words()?;
    let (device, stream) = (device as u32, stream as u32);
    let is_kernel = record.kind == Kind::CudaKernel;
    gpu.has_seen_kernel |= is_kernel;
    let request = gpu.answer(correlation, is_kernel);
    // CUPTI leaves out the times of work that had not finished, or that it had no room to time.
    if begin == 0 || end < begin || end >= 1 << 60 {
        context.recorder.count(Incident::GpuRecordsMissing, 1);
        return Some(false);
    }
    let request = request.unwrap_or_else(|| Request {
        is_wanted: context.slices.covers(begin) && gpu.was_wanted_before(correlation),
        ..Request::default()
    });
    let transfer_name;
    let (name, operation, is_shown) = if is_kernel {
        let ([.., a, b, c, d, e, f, shared_bytes], symbol) = record.words::<12>()?;
        let grid = Extent([(a, d), (b, e), (c, f)].map(|(count, len)| count.saturating_mul(len)));
        let shape = Some(KernelShape { grid, workgroup: Extent([d, e, f]), shared_bytes });
        let kernel = gpu.kernel(symbol, context);
        (&kernel.name, Operation::Kernel { symbol: &kernel.symbol, shape }, kernel.is_shown)
    } else {
        let ([.., what, bytes], _) = record.words::<7>()?;
        let (name, operation) = transfer(what, bytes, &request);
        transfer_name = Label::new(name);
        let transfers = context.options.filter.transfers.as_ref();
        (&transfer_name, operation, transfers.is_some_and(|it| it.keeps(name)))
    };
    if is_shown && request.is_wanted {
        context.recorder.gpu_work(&GpuWork {
            process,
            name,
            operation,
            device,
            // CUDA does not tell which hardware queue served a stream.
            queue: stream.into(),
            stream,
            begin,
            end,
            correlation,
            launch: request.launch,
        });
    }
    let node = &mut device_at(facts, device).node;
    Some(std::mem::replace(node, cuda_node(device)) != *node)
}

fn transfer<Text>(what: u64, bytes: u64, request: &Request) -> (&'static str, Operation<Text>) {
    // These are the values of `CUpti_ActivityMemcpyKind`, in which arrays are on the device.
    let direction = match what {
        CUDA_FILL => return (FILL_NAME, Operation::Fill { bytes }),
        1 | 3 => Direction::HostToDevice,
        2 | 4 => Direction::DeviceToHost,
        5..=8 | 10 => Direction::DeviceToDevice,
        9 => Direction::HostToHost,
        _ => Direction::Unknown,
    };
    let Request { source, destination, .. } = *request;
    (direction.name(), Operation::Copy { direction, bytes, source, destination })
}
