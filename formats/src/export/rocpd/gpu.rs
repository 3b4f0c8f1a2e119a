//! The rows of kernels, copies and allocations.

use super::{
    RocpdSink,
    agents::UNKNOWN_GPU,
    events::Event,
    places::Place,
    store::{Id, Table, row},
};
use foldhash::HashMap;
use rocsys_trace_schema::{
    GpuWork, KernelResources, KernelShape, Name, Nanos, Operation, Roles, Slice,
};
use serde_json::json;
use std::io;

/// Past this many, symbols are forgotten, and one that is used again gets a second row.
const MAX_SYMBOLS: usize = 1 << 16;

#[derive(Default)]
pub(super) struct State {
    code_objects: HashMap<Id, Id>,
    symbols: HashMap<Kernel, Id>,
}

/// Identifies a kernel. The symbol is not used, since HIP 7 mangles it only in a graph.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Kernel {
    agent: Id,
    name: Id,
    resources: Option<KernelResources>,
}

/// The columns that kernels and copies have in common.
struct Common {
    place: Place,
    name: Id,
    stream: Id,
    event: Id,
}

impl RocpdSink<'_> {
    pub(super) fn add_gpu_work(&mut self, work: &GpuWork) -> io::Result<()> {
        match work.operation {
            Operation::Kernel { ref symbol, shape } => self.add_kernel(work, symbol, shape),
            Operation::Copy { bytes, source, destination, .. } => {
                self.add_copy(work, bytes, Some(source), Some(destination))
            }
            Operation::Fill { bytes } => self.add_copy(work, bytes, None, None),
            Operation::Graph => self.add_kernel(work, &work.name, None),
        }
    }

    fn add_common(&mut self, work: &GpuWork, category: &'static str) -> io::Result<Common> {
        let (place, stack_id, parent) = match work.launch {
            Some(launch) => {
                let parent = self.call_parents.get(launch.slice).unwrap_or(0);
                (self.places.thread(launch.thread), self.stack_id(launch.slice), parent)
            }
            None => (self.places.main_thread(&mut self.writer.store, work.process)?, 0, 0),
        };
        let graph = (work.graph != 0).then(|| json!({"graph": work.graph}).to_string());
        let extra = graph.as_deref().unwrap_or("{}");
        Ok(Common {
            place,
            name: self.name(&work.name)?,
            stream: self.places.stream(self.writer, work.process, work.stream)?,
            event: self.add_event(Event { extra, ..Event::new(category, stack_id, parent) })?,
        })
    }

    fn add_kernel(
        &mut self,
        work: &GpuWork,
        symbol: &Name,
        shape: Option<KernelShape>,
    ) -> io::Result<()> {
        let Common { place, name, stream, event } =
            self.add_common(work, "rocm_kernel_dispatch")?;
        let gpu = self.places.agent(&mut self.writer.store, work.process, Some(work.device))?;
        let queue = self.places.queue(self.writer, work.process, work.device, work.queue)?;
        let resources = shape.and_then(|shape| shape.resources);
        let kernel = Kernel { agent: gpu, name, resources };
        let kernel = self.kernel_symbol(place, kernel, symbol, &work.name)?;
        let launched = work.launch.map_or(work.begin, |launch| launch.begin);
        let scratch = resources.map(|resources| resources.scratch_bytes);
        let shared = shape.map(|shape| shape.shared_bytes);
        let (group, grid) = shape.map(|it| (it.workgroup.0, it.grid.0)).unwrap_or_default();
        let (Place { node, process, thread }, start, end) = (place, work.begin, work.end);
        let row = row![
            node, process, thread, start, end, queue, stream, name, event, gpu, kernel, launched,
            shared, scratch, group[0], group[1], group[2], grid[0], grid[1], grid[2]
        ];
        self.writer.store.add(Table::Dispatch, row).map(drop)
    }

    fn add_copy(
        &mut self,
        work: &GpuWork,
        bytes: u64,
        source: Option<u64>,
        target: Option<u64>,
    ) -> io::Result<()> {
        let Common { place, name, stream, event } = self.add_common(work, "rocm_memory_copy")?;
        let (from, to) = work.ends();
        let from = self.places.agent(&mut self.writer.store, work.process, from)?;
        let to = self.places.agent(&mut self.writer.store, work.process, to)?;
        let queue = self.places.default_queue(self.writer, work.process)?;
        let (Place { node, process, thread }, start, end) = (place, work.begin, work.end);
        let row = row![
            node, process, thread, start, end, queue, stream, name, event, name, to, target, from,
            source, bytes
        ];
        self.writer.store.add(Table::Copy, row).map(drop)
    }

    fn kernel_symbol(
        &mut self,
        at: Place,
        kernel: Kernel,
        symbol: &str,
        name: &str,
    ) -> io::Result<Id> {
        let Kernel { agent, resources, .. } = kernel;
        let (State { code_objects, symbols }, store) = (&mut self.gpu, &mut self.writer.store);
        if let Some(&id) = symbols.get(&kernel) {
            return Ok(id);
        }
        let code = match code_objects.get(&agent) {
            Some(&id) => id,
            None => store.add(Table::CodeObject, row![at.node, at.process, agent])?,
        };
        code_objects.insert(agent, code);
        let extra = json!({"formatted_kernel_name": name, "demangled_kernel_name": name});
        let extra = extra.to_string();
        let scalar = resources.map(|it| it.scalar_registers);
        let vector = resources.map(|it| it.vector_registers);
        let accumulators = resources.map(|it| it.accumulator_registers);
        let row =
            row![at.node, at.process, code, symbol, name, scalar, vector, accumulators, &extra];
        let id = store.add(Table::KernelSymbol, row)?;
        if symbols.len() == MAX_SYMBOLS {
            symbols.clear();
        }
        symbols.insert(kernel, id);
        Ok(id)
    }

    /// The row of the stream that a GPU call names; without a `stream_id`, that is the default.
    pub(super) fn stream_of(&mut self, call: &Slice) -> io::Result<Id> {
        let stream = call.number("stream_id").unwrap_or(0) as u32;
        self.places.stream(self.writer, self.run.thread(call.thread).process, stream)
    }

    /// Adds a row if `call` allocates or frees memory. A free has no size, and an allocation has an
    /// address only if the call's result was recorded.
    pub(super) fn add_allocation(
        &mut self,
        call: &Slice,
        end: Nanos,
        parent: u64,
    ) -> io::Result<()> {
        let address = call.number("address");
        let freed = address.or_else(|| call.number("ptr")).or_else(|| call.number("dev_ptr"));
        let (kind, address, size) = match (call.number("size"), freed) {
            (_, Some(1..)) if call.is(Roles::FREES) => ("FREE", freed, 0),
            (Some(size), _) if call.is(Roles::ALLOCATES) => ("ALLOC", address, size),
            _ => return Ok(()),
        };
        let (owner, store) = (self.run.thread(call.thread).process, &mut self.writer.store);
        let agent = match (call.number("device"), &self.run.process(owner).devices[..]) {
            _ if call.is(Roles::HOST_MEMORY) => Some(None),
            (Some(device), _) => Some(Some(device.min(UNKNOWN_GPU.into()) as u32)),
            (None, [only]) => Some(Some(only.index)),
            (None, _) => (kind == "ALLOC").then_some(Some(UNKNOWN_GPU)),
        };
        let agent = agent.map(|gpu| self.places.agent(store, owner, gpu)).transpose()?;
        let event =
            self.add_event(Event::new("rocm_memory_allocate", self.stack_id(call.id), parent))?;
        let Place { node, process, thread } = self.places.thread(call.thread);
        let (start, stream) = (call.begin, self.stream_of(call)?);
        let row = row![
            node, process, thread, start, end, agent, kind, "REAL", address, size, stream, event
        ];
        self.writer.store.add(Table::Allocation, row).map(drop)
    }
}
