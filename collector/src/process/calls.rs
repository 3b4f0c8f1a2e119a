//! Library calls, with their arguments.

use super::{
    Context,
    gpu::{Gpu, Request},
    threads::LiveThread,
};
use crate::Filter;
use foldhash::HashMap;
use rocsys_runtime::{
    cuda_calls,
    gpu_calls::{Role, Type},
    hip_calls::{self, copy_kind},
    record::{Record, api},
};
use rocsys_trace_schema::{
    Arg, Direction, Extent, KernelShape, Label, Launch, Nanos, SliceKind, Value,
};

struct Function {
    name: Label,
    kind: SliceKind,
    role: Role,
    is_shown: bool,
    parameters: Vec<(Label, usize, Type)>,
    /// For copies whose name says it.
    direction: Option<Direction>,
}

pub(super) struct Calls {
    functions: HashMap<u64, Function>,
    stream_id: Label,
}

impl Default for Calls {
    fn default() -> Self {
        Self { functions: HashMap::default(), stream_id: Label::new("stream_id") }
    }
}

impl Calls {
    pub(super) fn define(&mut self, call: u64, name: String, filter: &Filter) -> Option<()> {
        let bytes = name.as_bytes();
        let (kind, role, parameters) = match call & api::MASK {
            api::HIP => (SliceKind::HipCall, hip_calls::role(bytes), hip_calls::arguments(bytes)),
            api::CUDA => {
                (SliceKind::CudaCall, cuda_calls::role(bytes), cuda_calls::arguments(bytes))
            }
            _ => return None,
        };
        let parameters = parameters.iter();
        let directions = [
            ("HtoD", Direction::HostToDevice),
            ("DtoH", Direction::DeviceToHost),
            ("DtoD", Direction::DeviceToDevice),
            ("Peer", Direction::DeviceToDevice),
        ];
        let function = Function {
            kind,
            role,
            is_shown: match name.starts_with("__hip") {
                true => filter.compiler_calls,
                false => filter.calls.as_ref().is_some_and(|calls| calls.keeps(&name)),
            },
            parameters: parameters
                .map(|&(name, at, it)| (Label::new(name), at.into(), it))
                .collect(),
            direction: directions.iter().find(|it| name.contains(it.0)).map(|it| it.1),
            name: Label::new(name),
        };
        self.functions.insert(call, function);
        Some(())
    }

    pub(super) fn role(&self, call: u64) -> Role {
        self.functions.get(&call).map_or(Role::Other, |function| function.role)
    }

    pub(super) fn begin(
        &self,
        record: &Record<'_>,
        thread: &mut LiveThread,
        time: Nanos,
        gpu: &mut Gpu,
        context: &mut Context,
    ) -> Option<()> {
        let ([call, correlation], raw) = record.words()?;
        let Some(function) = self.functions.get(&call) else {
            // Its name was dropped.
            thread.calls.push(None);
            return Some(());
        };
        let is_wanted = context.slices.covers(time);
        let mut request =
            Request { is_wanted, direction: function.direction, ..Request::default() };
        let mut args = Vec::with_capacity(function.parameters.len() * 2);
        for (name, offset, meaning) in &function.parameters {
            let value = read(raw.get(*offset..)?, *meaning, &mut request, gpu)?;
            args.push(Arg { name, value });
        }
        if request.stream != 0 {
            args.push(Arg { name: &self.stream_id, value: Value::Unsigned(request.stream.into()) });
        }
        let is_shown = thread.keeps(function.kind, time, context) && function.is_shown;
        let slice = is_shown.then(|| {
            let Function { kind, name, .. } = function;
            context.recorder.begin_with_args(thread.id, time, *kind, name, correlation, &args)
        });
        thread.calls.push(slice);
        let begin = context.recorder.latest(thread.id);
        request.launch = slice.map(|call| Launch { thread: thread.id, call, begin, ordinal: 0 });
        gpu.note_call(function.role, correlation, request);
        Some(())
    }
}

/// Reads one argument, and notes in `request` what it says about the work to come.
fn read<'a>(
    raw: &[u8],
    meaning: Type,
    request: &mut Request,
    gpu: &mut Gpu,
) -> Option<Value<&'a Label>> {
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
            request.stream = gpu.stream_id(word()?);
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
