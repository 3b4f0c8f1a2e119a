//! The tables in `rocprofv3`'s JSON to which its records refer by number.

use super::{PRODUCER, set_command, set_origin};
use crate::import::{
    Cause,
    json::{Raw, members},
    trace::Trace,
};
use foldhash::HashMap;
use rocsys_trace_schema::{Device, Host, KernelResources, ProcessId};

/// The `type` of an agent.
const GPU: u32 = 2;

members! {
    struct SymbolRecord {
        id: b"kernel_id",
        symbol: b"kernel_name",
        formatted_name: b"formatted_kernel_name",
        scalar_registers: b"sgpr_count",
        vector_registers: b"arch_vgpr_count",
        accumulator_registers: b"accum_vgpr_count",
    }
}

pub(super) struct Kernel {
    pub name: String,
    pub symbol: String,
    pub resources: KernelResources,
}

/// The tables of one process.
#[derive(Default)]
pub(super) struct Tables {
    pub pid: i64,
    /// By the handle of the agent.
    gpus: HashMap<u64, Device>,
    /// The name of each kind of record, and those of its operations.
    kinds: Vec<(String, Vec<String>)>,
    pub kernels: HashMap<u64, Kernel>,
}

impl Tables {
    pub(super) fn read_metadata(
        &mut self,
        metadata: Raw<'_>,
        trace: &mut Trace,
    ) -> Result<(), Cause> {
        let text = |key| metadata.get("node").get(key).text().into_owned();
        let host = Host {
            name: text("hostname"),
            machine_id: text("machine_id"),
            system: text("system_name"),
            release: text("release"),
            version: text("version"),
            hardware: text("hardware_name"),
            ..Host::default()
        };
        set_origin(trace, PRODUCER, host);
        self.pid = metadata.get("pid").signed().unwrap_or(0);
        let process = trace.places.process(self.pid)?;
        let command = metadata.get("command").items().into_iter().map(|word| word.text().into());
        set_command(trace, process, command.collect());
        Ok(())
    }

    pub(super) fn read_agent(&mut self, agent: Raw<'_>) {
        let number = |key| agent.get(key).unsigned::<u32>();
        if number("type") == Some(GPU) {
            let device = Device {
                index: number("logical_node_type_id").unwrap_or(self.gpus.len() as u32),
                node: number("node_id").unwrap_or(0),
                architecture: agent.get("name").text().into(),
                product: agent.get("product_name").text().into(),
                ..Device::default()
            };
            self.gpus.insert(handle(agent.get("id")), device);
        }
    }

    pub(super) fn read_kind(&mut self, kind: Raw<'_>) {
        let operations = kind.get("operations").items().into_iter().map(|it| it.text().into());
        self.kinds.push((kind.get("kind").text().into(), operations.collect()));
    }

    pub(super) fn read_kernel(&mut self, kernel: Raw<'_>) {
        let mut record = SymbolRecord::default();
        kernel.for_each_member(|key, value| record.set(key, value));
        let symbol = record.symbol.text().trim_end_matches(".kd").to_owned();
        let name = match record.formatted_name.text() {
            name if name.is_empty() => rocsys_system::demangle(&symbol),
            name => name.trim_end_matches(".kd").to_owned(),
        };
        let resources = KernelResources {
            scalar_registers: record.scalar_registers.unsigned().unwrap_or(0),
            vector_registers: record.vector_registers.unsigned().unwrap_or(0),
            accumulator_registers: record.accumulator_registers.unsigned().unwrap_or(0),
            scratch_bytes: 0,
        };
        self.kernels
            .extend(record.id.unsigned().map(|id| (id, Kernel { name, symbol, resources })));
    }

    pub(super) fn add_process(&self, trace: &mut Trace) -> Result<ProcessId, Cause> {
        let process = trace.places.process(self.pid)?;
        let mut devices = Vec::from_iter(self.gpus.values().cloned());
        devices.sort_by_key(|device| device.index);
        trace.places.processes[process.index()].devices = devices;
        Ok(process)
    }

    pub(super) fn gpu(&self, agent: Raw<'_>) -> Option<u32> {
        self.gpus.get(&handle(agent)).map(|device| device.index)
    }

    /// The names of a record's kind and operation.
    pub(super) fn names(&self, kind: usize, operation: usize) -> Option<(&str, &str)> {
        let (kind, operations) = self.kinds.get(kind)?;
        Some((kind, operations.get(operation)?))
    }
}

/// The number in an id of rocprofiler-sdk.
pub(super) fn handle(id: Raw<'_>) -> u64 {
    id.get("handle").unsigned().unwrap_or(0)
}
