//! The rows of kernels, copies and allocations.

use super::{
    RocpdSink,
    events::Event,
    places::Place,
    store::{Id, Table, row},
};
use crate::{Direction, GpuWork, Name, Nanos, Operation, ProcessId, Slice, Value};
use foldhash::HashMap;
use serde_json::json;
use std::io;

/// Past this many, symbols are forgotten, and one that is used again gets a second row.
const MAX_SYMBOLS: usize = 1 << 16;

#[derive(Default)]
pub struct State {
    code_objects: HashMap<Id, Id>,
    /// By agent and the serial of the symbol's name.
    symbols: HashMap<(Id, u64), Id>,
    dispatch_counts: HashMap<ProcessId, u64>,
}

impl RocpdSink<'_> {
    pub(super) fn add_gpu_work(&mut self, work: &GpuWork) -> io::Result<()> {
        let store = &mut self.writer.store;
        let (place, stack_id, parent) = match work.launch {
            Some(launch) => {
                let parent = self.call_parents.get(launch.call).unwrap_or(0);
                (self.places.thread(launch.thread), self.stack_id(launch.call), parent)
            }
            None => (self.places.main_thread(store, work.process)?, 0, 0),
        };
        let Place { node, process, thread } = place;
        let (start, end, name) = (work.begin, work.end, self.name(&work.name)?);
        let gpu = self.places.agent(&mut self.writer.store, work.process, Some(work.device))?;
        let stream = self.places.stream(self.writer, work.process, work.stream)?;
        let (direction, bytes, source, destination) = match &work.operation {
            Operation::Kernel { symbol, shape } => {
                let event = self.add_event(Event::new("rocm_kernel_dispatch", stack_id, parent))?;
                let queue =
                    self.places.queue(self.writer, work.process, work.device, work.queue)?;
                let kernel = self.kernel_symbol(place, gpu, symbol, &work.name)?;
                let dispatch = self.gpu.dispatch_counts.entry(work.process).or_default();
                *dispatch += 1;
                let shared = shape.map(|shape| shape.shared_bytes);
                let (group, grid) = shape.map(|it| (it.workgroup.0, it.grid.0)).unwrap_or_default();
                let row = row![
                    node, process, thread, start, end, queue, stream, name, event, gpu, kernel,
                    *dispatch, shared, group[0], group[1], group[2], grid[0], grid[1], grid[2]
                ];
                return self.writer.store.add(Table::Dispatch, row).map(drop);
            }
            &Operation::Copy { direction, bytes, source, destination } => {
                (direction, bytes, Some(source), Some(destination))
            }
            &Operation::Fill { bytes } => (Direction::DeviceToDevice, bytes, None, None),
        };
        let cpu = self.places.agent(&mut self.writer.store, work.process, None)?;
        let (from, to) = match direction {
            Direction::HostToHost => (cpu, cpu),
            Direction::HostToDevice => (cpu, gpu),
            Direction::DeviceToHost => (gpu, cpu),
            Direction::DeviceToDevice | Direction::Unknown => (gpu, gpu),
        };
        let event = self.add_event(Event::new("rocm_memory_copy", stack_id, parent))?;
        let queue = self.places.default_queue(self.writer, work.process)?;
        let row = row![
            node,
            process,
            thread,
            start,
            end,
            queue,
            stream,
            name,
            event,
            name,
            to,
            destination,
            from,
            source,
            bytes
        ];
        self.writer.store.add(Table::Copy, row).map(drop)
    }

    fn kernel_symbol(&mut self, at: Place, agent: Id, symbol: &Name, name: &str) -> io::Result<Id> {
        let (State { code_objects, symbols, .. }, store) = (&mut self.gpu, &mut self.writer.store);
        if let Some(&id) = symbols.get(&(agent, symbol.serial())) {
            return Ok(id);
        }
        let code = match code_objects.get(&agent) {
            Some(&id) => id,
            None => store.add(Table::CodeObject, row![at.node, at.process, agent])?,
        };
        code_objects.insert(agent, code);
        let extra = json!({"formatted_kernel_name": name, "demangled_kernel_name": name});
        let extra = extra.to_string();
        let row = row![at.node, at.process, code, &**symbol, name, &extra];
        let id = store.add(Table::KernelSymbol, row)?;
        if symbols.len() == MAX_SYMBOLS {
            symbols.clear();
        }
        symbols.insert((agent, symbol.serial()), id);
        Ok(id)
    }

    /// The row of the stream that a GPU call names; without a `stream_id`, that is the default.
    pub(super) fn stream_of(&mut self, call: &Slice) -> io::Result<Id> {
        let stream = number(call, "stream_id").unwrap_or(0) as u32;
        self.places.stream(self.writer, self.run.thread(call.thread).process, stream)
    }

    /// Adds a row if `call` allocates or frees memory. Arguments are taken as a call begins, so
    /// an allocation has no address yet, and a free no size.
    pub(super) fn add_allocation(
        &mut self,
        call: &Slice,
        end: Nanos,
        parent: u64,
    ) -> io::Result<()> {
        let Some(pointer) = number(call, "ptr").or_else(|| number(call, "dev_ptr")) else {
            return Ok(());
        };
        let (kind, address, size) = match number(call, "size") {
            Some(size) if call.name.contains("Malloc") => ("ALLOC", None, size),
            None if call.name.contains("Free") && pointer != 0 => ("FREE", Some(pointer), 0),
            _ => return Ok(()),
        };
        let (owner, store) = (self.run.thread(call.thread).process, &mut self.writer.store);
        // The call does not name its device, so only a sole GPU is certain.
        let agent = match &self.run.process(owner).devices[..] {
            _ if call.name.contains("Host") => Some(self.places.agent(store, owner, None)?),
            [only] => Some(self.places.agent(store, owner, Some(only.index))?),
            _ => None,
        };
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

fn number(call: &Slice, name: &str) -> Option<u64> {
    match call.args.iter().find(|arg| &*arg.name == name)?.value {
        Value::Unsigned(number) | Value::Pointer(number) => Some(number),
        _ => None,
    }
}
