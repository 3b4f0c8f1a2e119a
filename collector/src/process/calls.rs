//! Library calls, with their arguments.

use super::{
    Context,
    call_type::CallType,
    gpu::{Gpu, Request},
    threads::LiveThread,
};
use foldhash::HashMap;
use rocsys_runtime::{
    cuda_calls,
    gpu_calls::{Role, Type},
    hip_calls::{self, LEGACY_STREAM, PER_THREAD_STREAM, PER_THREAD_SUFFIX, copy_kind},
    record::{HOST_AGENT, Record, api},
};
use rocsys_trace_schema::{
    Direction, EventType, Extent, KernelShape, Link, Nanos, Roles, ThreadId, Value, ValueType,
};

struct Function {
    call_type: CallType,
    role: Role,
    parameters: Vec<(usize, Type)>,
    /// For copies whose name says it.
    direction: Option<Direction>,
    /// Whether its default stream is the thread's own.
    is_per_thread: bool,
    is_allocation: bool,
}

/// The beginning of a call.
#[derive(Clone, Copy)]
struct Beginning<Raw> {
    call: u64,
    correlation: u64,
    time: Nanos,
    arguments: Raw,
}

#[derive(Default)]
pub(super) struct Calls {
    functions: HashMap<u64, Function>,
    /// Allocations in progress. A slice gets its arguments as it begins, and theirs include the
    /// result, so they are recorded only as they end.
    held: HashMap<ThreadId, Beginning<Vec<u8>>>,
}

/// What a call of HIP or CUDA does, by its name.
fn roles_of(name: &str) -> Roles {
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let queries = ["GetDevice", "SetDevice", "GetLastError", "PeekAtLastError"];
    let (allocates, frees) = (has(&["Alloc", "alloc"]), has(&["Free"]));
    let mut roles = Roles::GPU_API;
    roles.set(Roles::STARTS_LINKS, !queries.iter().any(|query| name.ends_with(query)));
    roles.set(Roles::LAUNCHES, has(&["Launch"]));
    roles.set(Roles::LAUNCHES_GRAPH, has(&["GraphLaunch"]));
    roles.set(Roles::BLOCKS, has(&["Synchronize", "Memcpy", "Free"]) && !has(&["Async"]));
    roles.set(Roles::ALLOCATES, allocates);
    roles.set(Roles::FREES, frees);
    roles.set(Roles::HOST_MEMORY, (allocates || frees) && has(&["Host"]));
    roles
}

fn value_type(meaning: Type) -> ValueType {
    match meaning {
        Type::Int => ValueType::Signed,
        Type::Pointer | Type::Stream | Type::Destination | Type::Source => ValueType::Pointer,
        Type::GridInBlocks | Type::GridInItems | Type::Workgroup => ValueType::Extent,
        _ => ValueType::Unsigned,
    }
}

impl Calls {
    pub(super) fn define(&mut self, call: u64, name: String, context: &mut Context) -> Option<()> {
        let bytes = name.as_bytes();
        let ([kind, category], role, parameters): (_, _, Vec<_>) = match call & api::MASK {
            api::HIP => (
                ["hip_call", "rocm_hip_api"],
                hip_calls::role(bytes),
                hip_calls::arguments(bytes).collect(),
            ),
            api::CUDA => (
                ["cuda_call", "cuda_api"],
                cuda_calls::role(bytes),
                cuda_calls::arguments(bytes).to_vec(),
            ),
            _ => return None,
        };
        let filter = &context.options.filter;
        let is_shown = match name.starts_with("__hip") {
            true => filter.compiler_calls,
            false => filter.calls.as_ref().is_some_and(|calls| calls.keeps(&name)),
        };
        let mut fields: Vec<_> = parameters.iter().map(|it| (it.0, value_type(it.2))).collect();
        fields.extend([("address", ValueType::Pointer), ("device", ValueType::Unsigned)]);
        fields.push(("stream_id", ValueType::Unsigned));
        let event_type = EventType::of_call(&name, kind, category, roles_of(&name));
        let directions = [
            ("HtoD", Direction::HostToDevice),
            ("DtoH", Direction::DeviceToHost),
            ("DtoD", Direction::DeviceToDevice),
            ("Peer", Direction::DeviceToDevice),
        ];
        let function = Function {
            call_type: if is_shown {
                CallType::declare(event_type, &fields, context)
            } else {
                CallType(None)
            },
            role,
            parameters: parameters.iter().map(|&(_, at, it)| (at.into(), it)).collect(),
            direction: directions.iter().find(|it| name.contains(it.0)).map(|it| it.1),
            is_per_thread: name.ends_with(PER_THREAD_SUFFIX),
            is_allocation: hip_calls::is_allocation(bytes),
        };
        self.functions.insert(call, function);
        Some(())
    }

    pub(super) fn role(&self, call: u64) -> Role {
        self.functions.get(&call).map_or(Role::Other, |function| function.role)
    }

    pub(super) fn begin(
        &mut self,
        record: &Record<'_>,
        thread: &mut LiveThread,
        time: Nanos,
        gpu: &mut Gpu,
        context: &mut Context,
    ) -> Option<()> {
        let ([call, correlation], arguments) = record.words()?;
        self.begin_held(thread, None, gpu, context);
        if self.functions.get(&call).is_some_and(|function| function.is_allocation) {
            let arguments = arguments.to_vec();
            self.held.insert(thread.id, Beginning { call, correlation, time, arguments });
            return Some(());
        }
        self.record(Beginning { call, correlation, time, arguments }, None, thread, gpu, context)
    }

    /// Begins the allocation that the thread is in, if any. `memory` is its address and its device.
    pub(super) fn begin_held(
        &mut self,
        thread: &mut LiveThread,
        memory: Option<[u64; 2]>,
        gpu: &mut Gpu,
        context: &mut Context,
    ) {
        if !self.held.is_empty()
            && let Some(beginning) = self.held.remove(&thread.id)
        {
            self.record(beginning, memory, thread, gpu, context);
        }
    }

    fn record(
        &self,
        Beginning { call, correlation, time, arguments }: Beginning<impl AsRef<[u8]>>,
        memory: Option<[u64; 2]>,
        thread: &mut LiveThread,
        gpu: &mut Gpu,
        context: &mut Context,
    ) -> Option<()> {
        let Some(function) = self.functions.get(&call) else {
            // Its name was dropped.
            thread.calls.push(None);
            return Some(());
        };
        let is_wanted = context.slices.covers(time);
        let mut request =
            Request { is_wanted, direction: function.direction, ..Request::default() };
        let mut args = Vec::with_capacity(function.parameters.len() + 3);
        let (raw, mut stream) = (arguments.as_ref(), None);
        // A call whose arguments are not known has none in its record.
        for (offset, meaning) in function.parameters.iter().filter(|_| !raw.is_empty()) {
            args.push(Some(read(raw.get(*offset..)?, *meaning, &mut request, &mut stream)?));
        }
        args.resize(function.parameters.len(), None);
        args.push(memory.map(|[address, _]| Value::Pointer(address)));
        args.push(memory.map(|it| it[1]).filter(|&it| it != HOST_AGENT).map(Value::Unsigned));
        let stream = stream.or((function.role == Role::Work && !raw.is_empty()).then_some(0));
        request.stream = match stream {
            Some(..=LEGACY_STREAM) if function.is_per_thread => gpu.own_stream_id(thread.tid()),
            Some(PER_THREAD_STREAM) => gpu.own_stream_id(thread.tid()),
            _ => gpu.stream_id(stream.unwrap_or(0)),
        };
        args.push((request.stream != 0).then_some(Value::Unsigned(request.stream.into())));
        let slice = function.call_type.begin(thread, time, correlation, &args, context);
        thread.calls.push(slice);
        let begin = context.recorder.latest(thread.id);
        request.launch =
            slice.map(|call| Link { thread: thread.id, slice: call, begin, ordinal: 0 });
        gpu.note_call(function.role, correlation, request);
        Some(())
    }
}

/// Reads one argument, and notes in `request` what it says about the work to come.
fn read(
    raw: &[u8],
    meaning: Type,
    request: &mut Request,
    stream: &mut Option<u64>,
) -> Option<Value<&'static str>> {
    let word = || Some(u64::from_le_bytes(*raw.first_chunk()?));
    let half = |index: usize| Some(u32::from_le_bytes(*raw.get(4 * index..)?.first_chunk()?));
    let extent = || Some(Extent([half(0)?, half(1)?, half(2)?].map(u64::from)));
    let empty = KernelShape::default();
    Some(match meaning {
        Type::Int => Value::Signed((half(0)? as i32).into()),
        Type::Flags => Value::Unsigned(half(0)?.into()),
        Type::Size => Value::Unsigned(word()?),
        Type::Pointer => Value::Pointer(word()?),
        Type::Stream => {
            *stream = word();
            Value::Pointer(word()?)
        }
        Type::GridInBlocks | Type::GridInItems => {
            request.is_grid_in_blocks = meaning == Type::GridInBlocks;
            request.shape.get_or_insert(empty).grid = extent()?;
            Value::Extent(extent()?)
        }
        Type::Workgroup => {
            request.shape.get_or_insert(empty).workgroup = extent()?;
            Value::Extent(extent()?)
        }
        Type::Shared32 | Type::Shared64 => {
            let bytes = if meaning == Type::Shared32 { half(0)?.into() } else { word()? };
            request.shape.get_or_insert(empty).shared_bytes = bytes;
            Value::Unsigned(bytes)
        }
        Type::Destination => {
            request.destination = word()?;
            Value::Pointer(request.destination)
        }
        Type::Source => {
            request.source = word()?;
            Value::Pointer(request.source)
        }
        Type::Count(item) => {
            let factor = word()?.saturating_mul(item.into());
            request.bytes = Some(request.bytes.unwrap_or(1).saturating_mul(factor));
            Value::Unsigned(word()?)
        }
        Type::CopyKind => {
            request.direction = match half(1)? {
                copy_kind::DEVICE_TO_DEVICE_NO_CU => Some(Direction::DeviceToDevice),
                // HIP numbers the four directions as we do.
                kind @ ..copy_kind::DEFAULT => Direction::from_code(kind as u8),
                _ => None,
            };
            Value::Unsigned(half(0)?.into())
        }
    })
}
