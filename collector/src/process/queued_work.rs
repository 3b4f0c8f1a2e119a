//! Joins the record of work being queued to that of its end, for ROCr and rocprofiler-sdk.

use super::{
    Context,
    call_type::CallType,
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
    Direction, Ending, EventType, Extent, Incident, KernelResources, KernelShape, Link, Nanos,
    Process, ProcessId, Roles, Value, ValueType,
};
use std::{collections::VecDeque, sync::Arc};

/// Far more than a GPU's queues hold. Work past this is counted as missing.
const MAX_IN_FLIGHT: usize = 1 << 20;
/// How much finished work may wait on one queue for earlier work that has not finished.
const MAX_HELD: usize = 1024;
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
    /// The begin and end, once it has finished.
    times: Option<(Nanos, Nanos)>,
    /// Whether later work of its [`Line`] has stopped waiting for it.
    was_passed: bool,
}

impl InFlight {
    fn new(what: Queued, request: Request, cause: Cause, node: u64, queue: u64) -> Self {
        let (correlation, node) = (cause.correlation, node as u32);
        Self { what, request, correlation, node, queue, times: None, was_passed: false }
    }

    /// Records it, or counts it as missing if it has not finished.
    fn record(self, process: ProcessId, facts: &mut Process, gpu: &mut Gpu, context: &mut Context) {
        let Self { request, correlation, queue, .. } = self;
        let Some((begin, end)) = self.times else {
            return context.recorder.count(Incident::GpuRecordsMissing, 1);
        };
        let what = match self.what {
            Queued::Kernel { ref symbol, shape } => What::Kernel { symbol, shape: Some(shape) },
            Queued::Copy { direction, bytes } => What::Copy { direction, bytes },
            Queued::Fill { bytes } => What::Fill { bytes },
        };
        let (device, stream) = (device_of_node(facts, self.node), request.stream);
        let work = Work { what, request, correlation, device, queue, stream, begin, end };
        gpu.record(work, process, context);
    }
}

/// The work of one queue. Ends are reported in any order, but work is recorded in the order in
/// which it was queued, so that exports keep it on one track and can number a call's flows.
#[derive(Default)]
struct Line {
    tickets: VecDeque<u64>,
    /// How many of them have finished.
    held: usize,
}

/// The calls that no other record names.
#[derive(Clone, Copy)]
struct CallTypes {
    dispatch: CallType,
    copy: CallType,
    allocate: CallType,
    allocate_on_host: CallType,
    free: CallType,
}

impl CallTypes {
    fn declare(context: &mut Context) -> Self {
        let mut declare = |name, roles, fields: &[_]| {
            let call = EventType::of_call(name, "hsa_call", "rocm_hsa_api", Roles::GPU_API | roles);
            CallType::declare(call, fields, context)
        };
        let [size, device] = ["size", "device"].map(|name| (name, ValueType::Unsigned));
        let [address, pointer] = ["address", "ptr"].map(|name| (name, ValueType::Pointer));
        let on_host = Roles::ALLOCATES | Roles::HOST_MEMORY;
        Self {
            dispatch: declare("HSA Kernel Dispatch", Roles::STARTS_LINKS | Roles::LAUNCHES, &[]),
            copy: declare("HSA Async Copy", Roles::STARTS_LINKS, &[size]),
            allocate: declare("HSA Allocate", Roles::ALLOCATES, &[size, address, device]),
            allocate_on_host: declare("HSA Host Allocate", on_host, &[size, address]),
            free: declare("HSA Free", Roles::FREES, &[pointer]),
        }
    }
}

#[derive(Default)]
pub(super) struct QueuedWork {
    kernels: HashMap<u64, Kernel>,
    in_flight: HashMap<u64, InFlight>,
    /// By node and queue.
    lines: HashMap<(u32, u64), Line>,
    /// HIP follows a copy that ROCr refuses with a kernel, which needs what the call asked for.
    refused: Option<(u64, Request)>,
    missing: u64,
    call_types: Option<CallTypes>,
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

    fn call_types(&mut self, context: &mut Context) -> CallTypes {
        *self.call_types.get_or_insert_with(|| CallTypes::declare(context))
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
            _ => begin_call(self.call_types(scope.context).dispatch, cause, &[], scope),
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
        self.await_end(cause.ticket, InFlight::new(what, request, cause, queued.node, queue));
    }

    fn queue_copy(&mut self, queued: CopyQueued, scope: &mut Scope<'_>) {
        let CopyQueued { cause, bytes, source, destination, .. } = queued;
        let request = match cause.begins_call {
            0 => self.request(cause.correlation, false, scope),
            _ => {
                let size = Some(Value::Unsigned(bytes));
                begin_call(self.call_types(scope.context).copy, cause, &[size], scope)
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
        self.await_end(cause.ticket, InFlight::new(what, request, cause, queued.node, 0));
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
            self.lines.entry((work.node, work.queue)).or_default().tickets.push_back(ticket);
            self.in_flight.insert(ticket, work);
        }
    }

    fn finish_work(&mut self, finished: WorkFinished, scope: &mut Scope<'_>) -> Option<()> {
        let WorkFinished { ticket, begin, end } = finished;
        if begin.max(end) >= LATEST_TIME {
            return None;
        }
        // Work that was queued in a pause has only this record.
        let Some(work) = self.in_flight.get_mut(&ticket).filter(|it| it.times.is_none()) else {
            return Some(());
        };
        work.times = Some((begin, end));
        let Scope { process, facts, gpu, context, .. } = scope;
        let mut record = |work: InFlight| work.record(*process, facts, gpu, context);
        let line = self.lines.get_mut(&(work.node, work.queue))?;
        if work.was_passed {
            record(self.in_flight.remove(&ticket)?);
            return Some(());
        }
        line.held += 1;
        while let Some(&first) = line.tickets.front() {
            match self.in_flight.get_mut(&first) {
                Some(work) if work.times.is_some() => {
                    line.held -= 1;
                    record(self.in_flight.remove(&first)?);
                }
                Some(work) if line.held > MAX_HELD => work.was_passed = true,
                Some(_) => break,
                // It was refused.
                None => {}
            }
            line.tickets.pop_front();
        }
        Some(())
    }

    fn allocate(&mut self, allocation: Allocation, scope: &mut Scope<'_>) {
        let Allocation { begin, end, address, bytes, node, is_free } = allocation;
        let Scope { facts, thread, time, context, .. } = scope;
        if address == 0 {
            return;
        }
        let types = self.call_types(context);
        let (size, address) = (Some(Value::Unsigned(bytes)), Some(Value::Pointer(address)));
        let (call, args) = match node {
            _ if is_free != 0 => (types.free, vec![address]),
            NO_NODE => (types.allocate_on_host, vec![size, address]),
            _ => {
                let device = Some(Value::Unsigned(device_of_node(facts, node).into()));
                (types.allocate, vec![size, address, device])
            }
        };
        let (begin, end) = (begin.min(*time), end.min(*time));
        let slice = call.begin(thread, begin, 0, &args, context);
        thread.end(slice, end, Ending::Normal, context);
    }

    pub(super) fn finish(
        mut self,
        process: ProcessId,
        facts: &mut Process,
        gpu: &mut Gpu,
        context: &mut Context,
    ) {
        let tickets = self.lines.into_values().flat_map(|line| line.tickets);
        for work in tickets.filter_map(|ticket| self.in_flight.remove(&ticket)) {
            work.record(process, facts, gpu, context);
        }
        let missing = self.missing + self.in_flight.len() as u64;
        context.recorder.count(Incident::GpuRecordsMissing, missing);
    }
}

/// Begins the call of ROCr by which a program queues work with no HIP call around it.
fn begin_call(
    call: CallType,
    cause: Cause,
    args: &[Option<Value<&str>>],
    scope: &mut Scope<'_>,
) -> Request {
    let Scope { thread, time, context, .. } = scope;
    let slice = call.begin(thread, *time, cause.correlation, args, context);
    thread.calls.push(slice);
    let begin = context.recorder.latest(thread.id);
    Request {
        launch: slice.map(|call| Link { thread: thread.id, slice: call, begin, ordinal: 0 }),
        is_wanted: context.slices.covers(*time),
        ..Request::default()
    }
}
