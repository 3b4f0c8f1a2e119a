//! All that the collector knows about one process between two of its records.

use super::{
    Message, Observer, Output, domains::Domains, events::DeclaredEvents, gpu::Gpu,
    gpu_memory::MemoryCounters, hip_transfers::HipTransfers, markers::StartedRanges, probes::Sites,
    python::PythonProcess, queued_work::QueuedWork, threads::Threads, unrecorded::UnrecordedTime,
    unseen_gpu::UnseenGpu,
};
use crate::options::Options;
use rocsys_runtime::shared::Header;
use rocsys_trace_schema::{EventTypeId, Incident, Nanos, Process, ProcessId, SliceId, redaction};
use std::{fs, mem, sync::atomic::Ordering::Relaxed};

pub(super) struct ProcessState {
    pub id: ProcessId,
    pub facts: Process,
    root: Option<SliceId>,
    pub threads: Threads,
    pub started: StartedRanges,
    pub domains: Domains,
    pub sites: Sites,
    pub events: DeclaredEvents,
    pub python: PythonProcess,
    pub gpu: Gpu,
    pub gpu_memory: MemoryCounters,
    pub hip_transfers: HipTransfers,
    pub queued_work: QueuedWork,
    pub unrecorded: UnrecordedTime,
    /// `None` once the runtime has told of a GPU, or if none is to be traced.
    pub unseen_gpu: Option<UnseenGpu>,
    pub messages: Vec<Message>,
}

/// What a process says about itself in its header.
pub(super) fn initial_facts(
    pid: u32,
    start: Nanos,
    header: &Header,
    keeps_secrets: bool,
) -> Process {
    let bytes = header.command.iter().take(header.command_len.load(Relaxed) as usize);
    let bytes: Vec<u8> = bytes.map(|byte| byte.load(Relaxed)).collect();
    let command = String::from_utf8_lossy(&bytes);
    let mut command: Vec<String> = command.split_terminator('\0').map(str::to_owned).collect();
    if !keeps_secrets {
        // If the process has ended already, its directory was most likely the run's own.
        let directory = fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
        command = redaction::command(&command, &directory);
    }
    let name = command.first().and_then(|path| path.rsplit('/').next()).filter(|it| !it.is_empty());
    Process {
        pid,
        parent_pid: header.parent_pid.load(Relaxed),
        name: name.unwrap_or("(unnamed)").to_owned(),
        command,
        start,
        ..Process::default()
    }
}

impl ProcessState {
    /// `own_pid` is the process's id in its own namespace.
    pub(super) fn new(
        facts: Process,
        own_pid: u32,
        options: &Options,
        output: &mut Output,
        observer: &mut dyn Observer,
    ) -> Self {
        let (recorder, start) = (&mut output.recorder, facts.start);
        let id = recorder.add_process(&facts);
        observer.process_began(id, &facts);
        let unrecorded = UnrecordedTime::new(id, own_pid, start, options, recorder);
        let threads = Threads::new(id, &facts, own_pid, recorder);
        let is_shown = !options.filter.hidden_types.contains(&EventTypeId::ROOT);
        let root = is_shown.then(|| {
            recorder.begin(threads.main().id, start, EventTypeId::ROOT, facts.name.as_str())
        });
        Self {
            id,
            facts,
            root,
            threads,
            started: StartedRanges::default(),
            domains: Domains::default(),
            sites: Sites::new(options.throttle),
            events: DeclaredEvents::default(),
            python: PythonProcess::default(),
            gpu: Gpu::new(id),
            gpu_memory: MemoryCounters::default(),
            hip_transfers: HipTransfers::default(),
            queued_work: QueuedWork::default(),
            unrecorded,
            unseen_gpu: options.filter.kernels.as_ref().map(|_| UnseenGpu::default()),
            messages: Vec::new(),
        }
    }

    pub(super) fn deliver_messages(&mut self, output: &mut Output, observer: &mut dyn Observer) {
        for message in mem::take(&mut self.messages) {
            if observer.take(message, self.id, &self.facts).is_none() {
                output.recorder.count(Incident::RingsDamaged, 1);
            }
        }
    }

    pub(super) fn look_for_unseen_gpu(&mut self, memory_inode: u64) {
        self.unseen_gpu.iter_mut().for_each(|it| it.look(self.facts.pid, memory_inode));
    }

    /// From now on, a stop with no start may be one whose start was dropped.
    pub(super) fn note_drops(&mut self) {
        self.started.has_dropped = true;
    }

    /// Closes all that is open, at `end` or the last event after it.
    pub(super) fn finish(
        mut self,
        end: Nanos,
        has_ended: bool,
        output: &mut Output,
        observer: &mut dyn Observer,
    ) {
        self.deliver_messages(output, observer);
        let latest = self.threads.live().map(|thread| output.recorder.latest(thread.id)).max();
        let end = end.max(latest.unwrap_or(0));
        let main = self.threads.main().id;
        self.threads.finish(self.started.into_open(), end, has_ended, output);
        if let Some(root) = self.root {
            output.recorder.end_root(main, root, end);
        }
        self.queued_work.finish(&mut self.facts, &mut self.gpu, output);
        self.gpu.finish(&self.facts, &mut output.recorder);
        self.unseen_gpu.inspect(|it| it.report(&self.facts, &mut output.recorder));
        output.activity.forget(self.id);
        self.facts.end = has_ended.then_some(end);
        self.unrecorded.finish(&self.facts, &mut output.recorder);
        output.recorder.update_process(self.id, &self.facts);
        observer.process_ended(&self.facts, self.threads, end);
    }
}
