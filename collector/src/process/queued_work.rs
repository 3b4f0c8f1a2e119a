//! Joins the record of work being queued to that of its end, for ROCr and rocprofiler-sdk.

use super::{
    Context,
    devices::device_of_node,
    gpu::{Gpu, LATEST_TIME, Request, What, Work},
    threads::LiveThread,
};
use foldhash::HashMap;
use rocsys_runtime::{
    gpu_work::{
        Allocation, Cause, CopyQueued, DefineKernel, KernelQueued, NO_NODE, WorkFinished,
        WorkRefused, WorkUntimed,
    },
    record::{Kind, Record},
};
use rocsys_trace_schema::{
    Arg, Direction, Ending, Extent, Incident, KernelResources, KernelShape, Label, Launch, Nanos,
    Process, ProcessId, Recorder, SliceKind, Value,
};
use std::sync::Arc;

/// Far more than a GPU's queues hold. Work past this is counted as missing.
const MAX_IN_FLIGHT: usize = 1 << 20;
/// How the names of the kernels begin with which HIP does its own work.
const HIP_PREFIX: &[u8] = b"__amd_rocclr_";
const UNNAMED: &[u8] = b"(unnamed kernel)";

struct Kernel {
    symbol: Arc<[u8]>,
    registers: Option<KernelResources>,
}

enum Queued {
    Kernel { symbol: Arc<[u8]>, shape: KernelShape },
    Copy { direction: Direction, bytes: u64 },
    Fill { bytes: u64 },
}

struct InFlight {
    what: Queued,
    request: Request,
    correlation: u64,
    node: u32,
    queue: u64,
}

/// The names of the calls that no other record names, and of their arguments.
struct Labels {
    dispatch: Label,
    copy: Label,
    allocate: Label,
    allocate_on_host: Label,
    free: Label,
    size: Label,
    address: Label,
    pointer: Label,
    device: Label,
}

impl Default for Labels {
    fn default() -> Self {
        Self {
            dispatch: Label::new("HSA Kernel Dispatch"),
            copy: Label::new("HSA Async Copy"),
            allocate: Label::new("HSA Allocate"),
            allocate_on_host: Label::new("HSA Host Allocate"),
            free: Label::new("HSA Free"),
            size: Label::new("size"),
            address: Label::new("address"),
            pointer: Label::new("ptr"),
            device: Label::new("device"),
        }
    }
}

#[derive(Default)]
pub(super) struct QueuedWork {
    kernels: HashMap<u64, Kernel>,
    in_flight: HashMap<u64, InFlight>,
    /// HIP follows a copy that ROCr refuses with a kernel, which needs what the call asked for.
    refused: Option<(u64, Request)>,
    missing: u64,
    labels: Labels,
}

/// What handling a record may read and change.
pub(super) struct Scope<'a> {
    pub process: ProcessId,
    pub facts: &'a mut Process,
    pub gpu: &'a mut Gpu,
    pub thread: &'a mut LiveThread,
    pub time: Nanos,
    pub context: &'a mut Context,
}

impl QueuedWork {
    /// `None` if the record is malformed.
    pub(super) fn take(&mut self, record: &Record<'_>, mut scope: Scope<'_>) -> Option<()> {
        let device_count = scope.facts.devices.len();
        match record.kind {
            Kind::DefineKernel => self.define(DefineKernel::read(record)?),
            Kind::KernelQueued => self.queue_kernel(KernelQueued::read(record)?.0, &mut scope),
            Kind::CopyQueued => self.queue_copy(CopyQueued::read(record)?.0, &mut scope),
            Kind::WorkFinished => self.finish_work(WorkFinished::read(record)?.0, &mut scope)?,
            Kind::WorkRefused => {
                let refused = self.in_flight.remove(&WorkRefused::read(record)?.0.ticket);
                self.refused = refused.map(|work| (work.correlation, work.request));
            }
            Kind::WorkUntimed => {
                let WorkUntimed { correlation, is_kernel } = WorkUntimed::read(record)?.0;
                let request = self.request(correlation, is_kernel != 0, &mut scope);
                self.missing += u64::from(request.is_wanted);
            }
            Kind::Allocation => self.allocate(Allocation::read(record)?.0, &mut scope),
            _ => return None,
        }
        if scope.facts.devices.len() > device_count {
            scope.context.recorder.update_process(scope.process, scope.facts);
        }
        Some(())
    }

    fn define(&mut self, (kernel, symbol): (DefineKernel, &[u8])) {
        let symbol = symbol.strip_suffix(b".kd").unwrap_or(symbol);
        let registers = (kernel.has_registers != 0).then_some(KernelResources {
            scalar_registers: kernel.scalar_registers,
            vector_registers: kernel.vector_registers,
            accumulator_registers: kernel.accumulator_registers,
            scratch_bytes: 0,
        });
        let symbol = if symbol.is_empty() { UNNAMED } else { symbol }.into();
        self.kernels.insert(kernel.id, Kernel { symbol, registers });
    }

    fn queue_kernel(&mut self, queued: KernelQueued, scope: &mut Scope<'_>) {
        let KernelQueued { cause, queue, scratch_bytes, .. } = queued;
        let kernel = self.kernels.get(&queued.kernel);
        let symbol = kernel.map_or_else(|| UNNAMED.into(), |kernel| kernel.symbol.clone());
        let registers = kernel.and_then(|kernel| kernel.registers);
        let hip_job = symbol.strip_prefix(HIP_PREFIX);
        let request = match cause.begins_call {
            0 => self.request(cause.correlation, hip_job.is_none(), scope),
            _ => begin_call(&self.labels.dispatch, cause, &[], scope),
        };
        let bytes = request.bytes.unwrap_or(0);
        let what = match hip_job {
            Some(job) if job.starts_with(b"fill") => Queued::Fill { bytes },
            Some(job) if job.starts_with(b"copy") => {
                Queued::Copy { direction: request.direction.unwrap_or(Direction::Unknown), bytes }
            }
            // These stand for hipStreamWaitValue and its kin, which leave the GPU idle.
            Some(job) if job.starts_with(b"streamOps") || job.starts_with(b"batchMemOp") => return,
            _ => {
                let shape = KernelShape {
                    grid: Extent(queued.grid.map(u64::from)),
                    workgroup: Extent(queued.workgroup.map(u64::from)),
                    shared_bytes: queued.shared_bytes.into(),
                    resources: registers.map(|it| KernelResources { scratch_bytes, ..it }),
                };
                Queued::Kernel { symbol, shape }
            }
        };
        let (correlation, node) = (cause.correlation, queued.node as u32);
        self.await_end(cause.ticket, InFlight { what, request, correlation, node, queue });
    }

    fn queue_copy(&mut self, queued: CopyQueued, scope: &mut Scope<'_>) {
        let CopyQueued { cause, bytes, source, destination, .. } = queued;
        let request = match cause.begins_call {
            0 => self.request(cause.correlation, false, scope),
            _ => {
                let size = Arg { name: &self.labels.size, value: Value::Unsigned(bytes) };
                begin_call(&self.labels.copy, cause, &[size], scope)
            }
        };
        // HIP may copy through a buffer of its own, so its call's addresses come first.
        let request = match request.destination {
            0 => Request { source, destination, ..request },
            _ => request,
        };
        let direction = match (queued.is_from_device != 0, queued.is_to_device != 0) {
            (false, false) => Direction::HostToHost,
            (false, true) => Direction::HostToDevice,
            (true, false) => Direction::DeviceToHost,
            (true, true) => Direction::DeviceToDevice,
        };
        let what = Queued::Copy { direction, bytes };
        let (correlation, node) = (cause.correlation, queued.node as u32);
        self.await_end(cause.ticket, InFlight { what, request, correlation, node, queue: 0 });
    }

    /// What the HIP call asked for, as it applies to the next piece of its work.
    fn request(&mut self, correlation: u64, is_kernel: bool, scope: &mut Scope<'_>) -> Request {
        let again = self.refused.take_if(|refused| refused.0 == correlation).map(|it| it.1);
        again.or_else(|| scope.gpu.answer(correlation, is_kernel)).unwrap_or(Request {
            is_wanted: scope.context.slices.covers(scope.time),
            ..Request::default()
        })
    }

    fn await_end(&mut self, ticket: u64, work: InFlight) {
        if self.in_flight.len() >= MAX_IN_FLIGHT {
            self.missing += u64::from(work.request.is_wanted);
        } else if work.request.is_wanted {
            self.in_flight.insert(ticket, work);
        }
    }

    fn finish_work(&mut self, finished: WorkFinished, scope: &mut Scope<'_>) -> Option<()> {
        let WorkFinished { ticket, begin, end } = finished;
        if begin.max(end) >= LATEST_TIME {
            return None;
        }
        // Work that was queued in a pause has only this record.
        let Some(InFlight { what, request, correlation, node, queue }) =
            self.in_flight.remove(&ticket)
        else {
            return Some(());
        };
        let what = match what {
            Queued::Kernel { ref symbol, shape } => What::Kernel { symbol, shape: Some(shape) },
            Queued::Copy { direction, bytes } => What::Copy { direction, bytes },
            Queued::Fill { bytes } => What::Fill { bytes },
        };
        let (device, stream) = (device_of_node(scope.facts, node), request.stream);
        let work = Work { what, request, correlation, device, queue, stream, begin, end };
        scope.gpu.record(work, scope.process, scope.context);
        Some(())
    }

    fn allocate(&self, allocation: Allocation, scope: &mut Scope<'_>) {
        let Allocation { begin, end, address, bytes, node, is_free } = allocation;
        let Scope { facts, thread, time, context, .. } = scope;
        if address == 0 || !thread.keeps(SliceKind::HsaCall, *time, context) {
            return;
        }
        let labels = &self.labels;
        let arg = |name, value| Arg { name, value };
        let size = arg(&labels.size, Value::Unsigned(bytes));
        let result = arg(&labels.address, Value::Pointer(address));
        let (name, args) = match node {
            _ if is_free != 0 => {
                (&labels.free, vec![arg(&labels.pointer, Value::Pointer(address))])
            }
            NO_NODE => (&labels.allocate_on_host, vec![size, result]),
            _ => {
                let device = Value::Unsigned(device_of_node(facts, node).into());
                (&labels.allocate, vec![size, result, arg(&labels.device, device)])
            }
        };
        let (begin, end) = (begin.min(*time), end.min(*time));
        let kind = SliceKind::HsaCall;
        let slice = context.recorder.begin_with_args(thread.id, begin, kind, name, 0, &args);
        thread.end(Some(slice), end, Ending::Normal, context);
    }

    pub(super) fn finish(&self, recorder: &mut Recorder) {
        recorder.count(Incident::GpuRecordsMissing, self.missing + self.in_flight.len() as u64);
    }
}

/// Begins the call of ROCr by which a program queues work with no HIP call around it.
fn begin_call(name: &Label, cause: Cause, args: &[Arg<&Label>], scope: &mut Scope<'_>) -> Request {
    let Scope { thread, time, context, .. } = scope;
    let kind = SliceKind::HsaCall;
    let slice = thread.keeps(kind, *time, context).then(|| {
        context.recorder.begin_with_args(thread.id, *time, kind, name, cause.correlation, args)
    });
    thread.calls.push(slice);
    let begin = context.recorder.latest(thread.id);
    Request {
        launch: slice.map(|call| Launch { thread: thread.id, call, begin, ordinal: 0 }),
        is_wanted: context.slices.covers(*time),
        ..Request::default()
    }
}
