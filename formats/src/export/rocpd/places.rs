//! The rows that say where events happened: hosts, processes, threads, agents, queues and streams.

use super::{
    RocpdWriter, agents,
    store::{Id, Store, Table, row},
};
use foldhash::{HashMap, HashSet};
use md5::{Digest, Md5};
use rocsys_trace_schema::{Host, ProcessId, Run, Thread, ThreadId};
use serde_json::json;
use std::io;

/// Above every pid that Linux gives out.
const FIRST_SPARE_ID: Id = 1 << 23;

/// Gives a row its natural id, such as a pid, unless another row already has that id.
#[derive(Default)]
struct PreferredIds {
    taken: HashSet<u64>,
    spares_used: Id,
}

impl PreferredIds {
    fn claim(&mut self, number: u64) -> Id {
        if number < FIRST_SPARE_ID as u64 && self.taken.insert(number) {
            return number as Id;
        }
        self.spares_used += 1;
        FIRST_SPARE_ID + self.spares_used
    }
}

/// The ids that earlier runs in the database have taken.
#[derive(Default)]
pub(super) struct TakenIds {
    /// By machine id and host name, because nodes booted from one image share a machine id.
    nodes: HashMap<String, HashMap<String, Id>>,
    processes: PreferredIds,
    queues: PreferredIds,
    streams: PreferredIds,
    has_default_queue: bool,
}

impl TakenIds {
    fn node(&mut self, store: &mut Store, host: &Host) -> io::Result<Id> {
        let nodes_by_name = self.nodes.entry(host.machine_id.clone()).or_default();
        if let Some(&node) = nodes_by_name.get(&host.name) {
            return Ok(node);
        }
        let machine = if nodes_by_name.is_empty() && !host.machine_id.is_empty() {
            host.machine_id.clone()
        } else {
            format!("{}@{}", host.machine_id, host.name)
        };
        let hash = (u128::from_be_bytes(Md5::digest(&machine).into()) >> 65) as i64;
        let Host { system, name, release, version, hardware, .. } = host;
        let node = store
            .add(Table::Node, row![hash, &machine, system, name, release, version, hardware])?;
        nodes_by_name.insert(name.clone(), node);
        Ok(node)
    }
}

/// The columns `nid`, `pid` and `tid` of a row.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub node: Id,
    pub process: Id,
    pub thread: Id,
}

/// The ids of one run's rows. Agents, queues and streams get theirs on first use.
pub(super) struct Places<'a> {
    run: &'a Run,
    node: Id,
    processes: Vec<Id>,
    threads: Vec<Place>,
    main_threads: HashMap<ProcessId, Place>,
    agents: HashMap<(ProcessId, Option<u32>), Id>,
    queues: HashMap<(ProcessId, u32, u64), Id>,
    streams: HashMap<(ProcessId, u32), Id>,
}

impl<'a> Places<'a> {
    pub(super) fn write(
        RocpdWriter { store, taken_ids, .. }: &mut RocpdWriter,
        run: &'a Run,
    ) -> io::Result<Self> {
        let mut places = Self {
            run,
            node: taken_ids.node(store, &run.origin.host)?,
            processes: vec![0; run.processes.len()],
            threads: Vec::new(),
            main_threads: HashMap::default(),
            agents: HashMap::default(),
            queues: HashMap::default(),
            streams: HashMap::default(),
        };
        let environment = serde_json::to_string(&run.origin.environment)?;
        // In reverse, so that after an `exec` the last program is the one whose id is the pid.
        for (process, id) in run.processes.iter().zip(&mut places.processes).rev() {
            *id = taken_ids.processes.claim(process.pid.into());
            let (start, end) = (process.start, process.end.unwrap_or(run.end));
            // `rocpd convert` takes the first word without looking whether there is one.
            let commands = [process.command.join(" "), process.name.clone()];
            let command = commands.into_iter().find(|it| !it.trim().is_empty());
            let command = command.unwrap_or_else(|| process.pid.to_string());
            let extra = json!({"name": process.name, "rank": run.rank_of(process)}).to_string();
            let (node, parent, pid) = (places.node, process.parent_pid, process.pid);
            let row =
                row![node, parent, pid, start, end, start, end, &command, &environment, &extra];
            store.add_as(Table::Process, *id, row)?;
        }
        for (thread, id) in run.threads.iter().zip(0..) {
            let place = places.add_thread(store, thread, &run.thread_name(ThreadId(id)))?;
            places.threads.push(place);
            if thread.number == 0 {
                places.main_threads.insert(thread.process, place);
            }
        }
        for (process, id) in run.processes.iter().zip(0..) {
            places.agent(store, ProcessId(id), None)?;
            for device in &process.devices {
                places.agent(store, ProcessId(id), Some(device.index))?;
            }
        }
        Ok(places)
    }

    fn add_thread(&self, store: &mut Store, thread: &Thread, name: &str) -> io::Result<Place> {
        let (node, process) = (self.node, self.processes[thread.process.index()]);
        let owner = self.run.process(thread.process);
        let end = thread.end.or(owner.end).unwrap_or(self.run.end);
        let extra = json!({"index": thread.number, "overhead_ns": thread.overhead}).to_string();
        let row =
            row![node, process, owner.parent_pid, thread.tid, name, thread.start, end, &extra];
        Ok(Place { node, process, thread: store.add(Table::Thread, row)? })
    }

    pub(super) fn thread(&self, thread: ThreadId) -> Place {
        self.threads[thread.index()]
    }

    /// The place of rows that belong to no thread. They need one, or the views would drop them.
    pub(super) fn main_thread(&mut self, store: &mut Store, id: ProcessId) -> io::Result<Place> {
        if let Some(&place) = self.main_threads.get(&id) {
            return Ok(place);
        }
        let process = self.run.process(id);
        let thread =
            Thread { process: id, tid: process.pid, start: process.start, ..Thread::default() };
        let place = self.add_thread(store, &thread, &process.name)?;
        self.main_threads.insert(id, place);
        Ok(place)
    }

    /// A GPU of a process, or with `None` its CPU.
    pub(super) fn agent(
        &mut self,
        store: &mut Store,
        id: ProcessId,
        gpu: Option<u32>,
    ) -> io::Result<Id> {
        if let Some(&agent) = self.agents.get(&(id, gpu)) {
            return Ok(agent);
        }
        let owners = [self.node, self.processes[id.index()]];
        let agent = agents::add(store, owners, self.run.process(id), gpu)?;
        self.agents.insert((id, gpu), agent);
        Ok(agent)
    }

    /// The row of queue 0, to which all copies refer.
    pub(super) fn default_queue(&self, writer: &mut RocpdWriter, id: ProcessId) -> io::Result<Id> {
        if !std::mem::replace(&mut writer.taken_ids.has_default_queue, true) {
            let row = row![self.node, self.processes[id.index()], "Default Queue"];
            writer.store.add_as(Table::Queue, 0, row)?;
        }
        Ok(0)
    }

    pub(super) fn queue(
        &mut self,
        RocpdWriter { store, taken_ids, .. }: &mut RocpdWriter,
        id: ProcessId,
        gpu: u32,
        number: u64,
    ) -> io::Result<Id> {
        if let Some(&queue) = self.queues.get(&(id, gpu, number)) {
            return Ok(queue);
        }
        taken_ids.queues.taken.insert(0);
        let (queue, name) = (taken_ids.queues.claim(number), format!("Queue {number}"));
        self.queues.insert((id, gpu, number), queue);
        store.add_as(Table::Queue, queue, row![self.node, self.processes[id.index()], &name])
    }

    pub(super) fn stream(
        &mut self,
        RocpdWriter { store, taken_ids, .. }: &mut RocpdWriter,
        id: ProcessId,
        number: u32,
    ) -> io::Result<Id> {
        if let Some(&stream) = self.streams.get(&(id, number)) {
            return Ok(stream);
        }
        let name = match self.run.process(id).stream_labels.get(&number) {
            Some(label) => label.clone(),
            None if number == 0 => "Default Stream".to_owned(),
            None => format!("Stream {number}"),
        };
        let stream = taken_ids.streams.claim(number.into());
        self.streams.insert((id, number), stream);
        store.add_as(Table::Stream, stream, row![self.node, self.processes[id.index()], &name])
    }
}
