//! The JSON and CSV files of AMD's `rocprofv3`, and what they have in common with its databases.

mod csv;
mod json;
mod tables;

pub(super) use csv::CSV;
pub(super) use json::JSON;

use super::{
    event_types::{Class, transfer},
    trace::{FileTime, Relations, Trace, WorkDescription},
};
use rocsys_trace_schema::{Direction, Host, Operation, Origin, ProcessId, ThreadId};
use std::{io, ops::Range};

pub(super) const PRODUCER: &str = "rocprofv3";

pub(super) fn set_origin(trace: &mut Trace, producer: &str, host: Host) {
    // The files have no id of the boot, but the processes of a run on one host share a clock.
    let boot_id = if host.name.is_empty() { "" } else { "unknown" }.to_owned();
    (trace.origin.producer, trace.origin.clock) = (producer.into(), Origin::CLOCK.into());
    trace.origin.host = Host { boot_id, ..host };
}

/// Gives a process its command line and its name, and the run too if it has none.
pub(super) fn set_command(trace: &mut Trace, process: ProcessId, command: Vec<String>) {
    let process = &mut trace.places.processes[process.index()];
    if let Some(name) = command.first().and_then(|program| program.rsplit('/').next()) {
        process.name = name.into();
    }
    if trace.origin.command.is_empty() {
        trace.origin.command.clone_from(&command);
    }
    process.command = command;
}

/// A call into HIP, ROCr or another library, or a marker.
struct Call<'a> {
    category: &'a str,
    function: &'a str,
    /// The function, or a marker's message.
    name: &'a str,
    correlation: u64,
}

impl Call<'_> {
    fn add(&self, thread: ThreadId, time: Range<FileTime>, trace: &mut Trace) -> io::Result<()> {
        let class = Class::of_rocm_call(self.category, self.function, self.name);
        let description = trace.descriptions.of_class(class, self.name, &[])?;
        let relations = Relations { correlation: self.correlation, ..Relations::default() };
        trace.slice(thread, time, description, relations)
    }
}

pub(super) struct MemoryCopy<'a> {
    /// Such as `MEMORY_COPY_HOST_TO_DEVICE`.
    pub name: &'a str,
    pub bytes: u64,
    /// This and `gpus` hold the source, then the destination.
    pub addresses: [u64; 2],
    pub gpus: [Option<u32>; 2],
    pub stream: u32,
}

impl MemoryCopy<'_> {
    pub(super) fn description(&self) -> WorkDescription<'static> {
        let ([source, destination], stream) = (self.gpus, self.stream);
        let (name, operation) = transfer(self.name, self.bytes, self.addresses);
        let device = match operation {
            Operation::Copy { direction: Direction::HostToDevice, .. } => destination.or(source),
            _ => source.or(destination),
        };
        WorkDescription { name, operation, device: device.unwrap_or(0), queue: 0, stream, graph: 0 }
    }
}

/// Adds work, unless the driver failed to time it.
pub(super) fn add_work(
    trace: &mut Trace,
    process: ProcessId,
    time: Range<FileTime>,
    work: &WorkDescription<'_>,
    correlation: u64,
) -> io::Result<()> {
    if time == (0..0) {
        trace.unreadable_events += 1;
        return Ok(());
    }
    trace.gpu_work(Some(process), time, work, Relations { correlation, ..Relations::default() })
}
