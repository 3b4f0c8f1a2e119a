//! What a call of a GPU runtime says about the work that it causes.

use super::{
    gpu::Gpu,
    numbers::{extent, half, word},
};
use rocsys_runtime::gpu_calls::{
    ArgumentType, Effect, GpuCall, LEGACY_STREAM, PER_THREAD_STREAM, copy_kind,
};
use rocsys_trace_schema::{Direction, KernelShape, Link};

/// What a call asked for. The GPU's own record of the work leaves this out or gets it wrong.
#[derive(Clone, Copy, Default)]
pub(super) struct Request {
    pub launch: Option<Link>,
    /// Whether the call is in the part of the run that is recorded.
    pub is_wanted: bool,
    /// Whether it is sure to give one kernel and nothing more.
    pub is_single_kernel: bool,
    /// Set until the first record of its work arrives, unless it is a single kernel.
    pub awaited: Option<Awaited>,
    pub stream: u32,
    /// For the launch of a graph that can be recorded whole: its number, and its device.
    pub graph: u32,
    pub device: u32,
    pub shape: Option<KernelShape>,
    pub is_grid_in_blocks: bool,
    pub direction: Option<Direction>,
    pub bytes: Option<u64>,
    pub source: u64,
    pub destination: u64,
}

/// The work for which a call is to give at least one record.
#[derive(Clone, Copy)]
pub(super) enum Awaited {
    Transfer,
    /// It gives none after all if the graph has no work for the GPU.
    Graph,
}

impl Request {
    /// Fills in what follows from the function and its arguments. `None` if those are too short.
    pub(super) fn read_call<'a>(
        &mut self,
        call: GpuCall,
        arguments: impl Iterator<Item = (ArgumentType, &'a [u8])>,
        tid: u32,
        gpu: &mut Gpu,
    ) -> Option<()> {
        self.direction = direction(call.copy_kind);
        let mut stream = None;
        for (argument_type, bytes) in arguments {
            // Work whose call has arguments, but no stream among them, goes to the default one.
            stream = stream.or((call.effect == Effect::Work).then_some(0));
            match argument_type {
                ArgumentType::Int
                | ArgumentType::Flags
                | ArgumentType::Size
                | ArgumentType::Pointer => {}
                ArgumentType::Stream => stream = Some(word(bytes)?),
                ArgumentType::GridInBlocks | ArgumentType::GridInItems => {
                    self.is_grid_in_blocks = argument_type == ArgumentType::GridInBlocks;
                    self.shape().grid = extent(bytes)?;
                }
                ArgumentType::Workgroup => self.shape().workgroup = extent(bytes)?,
                ArgumentType::Shared32 => self.shape().shared_bytes = half(bytes, 0)?.into(),
                ArgumentType::Shared64 => self.shape().shared_bytes = word(bytes)?,
                ArgumentType::Destination => self.destination = word(bytes)?,
                ArgumentType::Source => self.source = word(bytes)?,
                ArgumentType::Count => self.multiply_size(word(bytes)?, 1),
                ArgumentType::Count16 => self.multiply_size(word(bytes)?, 2),
                ArgumentType::Count32 => self.multiply_size(word(bytes)?, 4),
                ArgumentType::CopyKind => self.direction = direction(half(bytes, 1)?),
            }
        }
        self.stream = match stream {
            None => 0,
            Some(..=LEGACY_STREAM) if call.is_per_thread => gpu.per_thread_stream_id(tid),
            Some(PER_THREAD_STREAM) => gpu.per_thread_stream_id(tid),
            Some(handle) => gpu.stream_id(handle),
        };
        Some(())
    }

    fn shape(&mut self) -> &mut KernelShape {
        self.shape.get_or_insert_default()
    }

    fn multiply_size(&mut self, count: u64, item_bytes: u64) {
        self.bytes = Some(self.bytes.unwrap_or(1).saturating_mul(count).saturating_mul(item_bytes));
    }
}

fn direction(kind: u32) -> Option<Direction> {
    match kind {
        copy_kind::HOST_TO_HOST => Some(Direction::HostToHost),
        copy_kind::HOST_TO_DEVICE => Some(Direction::HostToDevice),
        copy_kind::DEVICE_TO_HOST => Some(Direction::DeviceToHost),
        copy_kind::DEVICE_TO_DEVICE | copy_kind::DEVICE_TO_DEVICE_NO_CU => {
            Some(Direction::DeviceToDevice)
        }
        _ => None,
    }
}
