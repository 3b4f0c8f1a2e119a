//! What the records of one program image mean.

use super::{
    Context,
    calls::Calls,
    cuda, devices,
    domains::Domains,
    gpu::{Gpu, Request},
    hip,
    markers::StartedRanges,
    mpi::{MpiCalls, is_mpi_call},
    probes::Sites,
    queued_work::{QueuedWork, Scope},
    threads::Threads,
    unrecorded::UnrecordedTime,
    unseen_gpu::UnseenGpu,
};
use crate::clock::Ticks;
use rocsys_runtime::{
    record::{Kind, Misuse, Record},
    shared::Header,
};
use rocsys_trace_schema::{EventTypeId, Incident, Nanos, Process, ProcessId, SliceId, redaction};
use std::{fs, sync::atomic::Ordering::Relaxed};

pub(super) struct Image {
    id: ProcessId,
    pub facts: Process,
    root: Option<SliceId>,
    pub threads: Threads,
    started: StartedRanges,
    pub domains: Domains,
    pub sites: Sites,
    calls: Calls,
    mpi: Option<MpiCalls>,
    gpu: Gpu,
    queued_work: Option<QueuedWork>,
    unrecorded: UnrecordedTime,
    /// `None` once the runtime has told of a GPU, or if none is to be traced.
    unseen_gpu: Option<UnseenGpu>,
}

impl Image {
    pub(super) fn new(pid: u32, start: Nanos, header: &Header, context: &mut Context) -> Self {
        let bytes = header.command.iter().take(header.command_len.load(Relaxed) as usize);
        let bytes: Vec<u8> = bytes.map(|byte| byte.load(Relaxed)).collect();
        let command = String::from_utf8_lossy(&bytes);
        let mut command: Vec<String> = command.split_terminator('\0').map(str::to_owned).collect();
        if !context.options.records_secrets {
            // A process that has ended was most likely where the run began.
            let directory = fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
            command = redaction::command(&command, &directory);
        }
        let name =
            command.first().and_then(|path| path.rsplit('/').next()).filter(|it| !it.is_empty());
        let facts = Process {
            pid,
            parent_pid: header.parent_pid.load(Relaxed),
            name: name.unwrap_or("(unnamed)").to_owned(),
            command,
            start,
            ..Process::default()
        };
        let recorder = &mut context.recorder;
        let id = recorder.add_process(&facts);
        context.observers.process_began(id, &facts);
        let own_pid = header.pid.load(Relaxed);
        let unrecorded = UnrecordedTime::new(id, own_pid, start, &context.options, recorder);
        let threads = Threads::new(id, &facts, own_pid, recorder);
        let is_shown = !context.options.filter.hidden_types.contains(&EventTypeId::ROOT);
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
            sites: Sites::default(),
            calls: Calls::default(),
            mpi: None,
            gpu: Gpu::default(),
            queued_work: None,
            unrecorded,
            unseen_gpu: context.options.filter.kernels.as_ref().map(|_| UnseenGpu::default()),
        }
    }

    pub(super) fn look_for_unseen_gpu(&mut self) {
        self.unseen_gpu.iter_mut().for_each(|it| it.look(self.facts.pid));
    }

    /// From now on, a stop with no start may be one whose start was dropped.
    pub(super) fn note_drops(&mut self) {
        self.started.has_dropped = true;
    }

    /// Handles a record from the ring that `owner` has, which the record may change.
    pub(super) fn take(
        &mut self,
        record: &Record<'_>,
        owner: &mut Option<usize>,
        context: &mut Context,
    ) {
        let time = context.clock.nanos_at(Ticks(record.time));
        if self.try_take(record, time, owner, context).is_none() {
            context.recorder.count(Incident::RingsDamaged, 1);
        }
    }

    /// `None` if the record is malformed, as is a probe's that has not been taken by now.
    fn try_take(
        &mut self,
        record: &Record<'_>,
        time: Nanos,
        owner: &mut Option<usize>,
        context: &mut Context,
    ) -> Option<()> {
        if record.kind == Kind::ThreadStart {
            let ([tid], name) = record.words()?;
            *owner = Some(self.threads.start(tid as u32, text(name), time, &mut context.recorder));
            return Some(());
        }
        let thread = self.threads.get((*owner)?)?;
        if record.kind.is_event() {
            self.sites.unwind(thread, record.key, time, context);
        }
        match record.kind {
            Kind::ThreadIdQuery => thread.thread_id_query(word(record)?, time, context),
            Kind::Start => {
                let ([id, is_shown], name) = record.words()?;
                self.started.start(id, (is_shown != 0).then_some(name), thread, time, context);
            }
            Kind::Stop => self.started.stop(word(record)?, thread, time, context),
            Kind::CallBegin if is_mpi_call(record) => self
                .mpi
                .get_or_insert_with(|| MpiCalls::new(context))
                .begin(record, thread, time, context)?,
            Kind::CallBegin => self.calls.begin(record, thread, time, &mut self.gpu, context)?,
            Kind::CallEnd => {
                let memory = record.words().map(|(memory, _)| memory);
                self.calls.begin_held(thread, memory, &mut self.gpu, context);
                thread.end_call(time, context);
            }
            Kind::DefineKernel
            | Kind::KernelQueued
            | Kind::CopyQueued
            | Kind::WorkFinished
            | Kind::WorkRefused
            | Kind::WorkUntimed
            | Kind::Allocation => {
                let (process, facts, gpu) = (self.id, &mut self.facts, &mut self.gpu);
                let scope = Scope { process, facts, gpu, thread, time, context };
                self.queued_work.get_or_insert_default().take(record, scope)?
            }
            Kind::DomainPush => self.domains.push_or_pop(record, thread, time, context),
            Kind::DomainMark => self.domains.mark(record, thread, time, context)?,
            Kind::DomainStart => {
                let ([domain, id], name) = record.words()?;
                let kind = EventTypeId::STARTED_RANGE;
                let slice = self.domains.begin(domain, kind, name, thread, time, context);
                self.started.add(id, thread.id, slice, time, context);
            }
            Kind::NameThread => thread.rename(text(record.body), &mut context.recorder),
            Kind::NameThreadById => {
                let ([tid], name) = record.words()?;
                self.threads.rename(tid as u32, text(name), time, &mut context.recorder);
            }
            Kind::ThreadEnd => self.threads.end(owner.take()?, time, context),
            Kind::Delay => {
                let ([dropped, waited], _) = record.words()?;
                self.calls.begin_held(thread, None, &mut self.gpu, context);
                thread.delay(dropped, waited, time, context);
            }
            Kind::Resync => {
                self.sites.resync(thread, record.key, record.argument as u8, time, context);
            }
            Kind::Throttled => {
                self.sites.throttled(record.words()?.0, self.threads.live(), time, context)?;
            }
            Kind::Stack => self.sites.define_stack(record.words()?.0, self.threads.live()),
            Kind::Pause | Kind::PausedFromStart => {
                let ([subject, is_paused], _) = record.words()?;
                match is_paused {
                    0 => self.unrecorded.resume(subject, time, &self.facts, &mut context.recorder),
                    _ => self.unrecorded.pause(subject, time),
                }
                context.observers.take(record, time, &self.facts, thread.tid())?
            }
            Kind::Sample
            | Kind::StackTop
            | Kind::Code
            | Kind::CodeUnloaded
            | Kind::CodeInherited
            | Kind::TailCall => context.observers.take(record, time, &self.facts, thread.tid())?,
            _ => {
                if self.take_for_process(record, context)? {
                    context.recorder.update_process(self.id, &self.facts);
                    context.observers.process_changed(self.id, &self.facts);
                }
            }
        }
        Some(())
    }

    /// For the kinds that concern no thread. Says whether the facts of the process changed.
    fn take_for_process(&mut self, record: &Record<'_>, context: &mut Context) -> Option<bool> {
        if matches!(record.kind, Kind::Device | Kind::DefineCall | Kind::HipWork | Kind::HipJoined)
        {
            self.unseen_gpu = None;
        }
        let Self { id, facts, gpu, .. } = self;
        match record.kind {
            Kind::HipWork => return hip::work(record, *id, facts, gpu, context),
            Kind::CudaKernel | Kind::CudaTransfer => {
                return cuda::work(record, *id, facts, gpu, context);
            }
            Kind::LaunchFailed => gpu.launch_failed(word(record)?),
            Kind::WorkDue => {
                let ([correlation, may_be_empty], _) = record.words()?;
                gpu.work_due(correlation, may_be_empty != 0);
            }
            Kind::HipFlushed => gpu.is_flushed = true,
            Kind::HipJoined => {}
            Kind::CudaCallHidden => {
                let ([call, correlation], _) = record.words()?;
                gpu.note_call(self.calls.role(call), correlation, Request::default());
            }
            Kind::CudaRecordsDropped => {
                context.recorder.count(Incident::GpuRecordsDropped, word(record)?);
            }
            Kind::DefineDomain => self.domains.define(record)?,
            Kind::DefineSite => {
                let ([site, loop_depth], name) = record.words()?;
                self.sites.define(site, loop_depth.try_into().ok()?, text(name))?;
            }
            Kind::DefineCall => {
                let ([call], name) = record.words()?;
                self.calls.define(call, text(name), context)?;
            }
            Kind::Misuse => context.recorder.count(incident_of(word(record)?)?, 1),
            Kind::Warning => context.recorder.warn(text(record.body)),
            Kind::Loss => context.recorder.report_loss(text(record.body)),
            Kind::RangeSeen => {
                let ([is_selected], name) = record.words()?;
                context.selection.saw(text(name), is_selected != 0);
            }
            _ => return self.take_fact(record).map(|()| true),
        }
        Some(false)
    }

    fn take_fact(&mut self, record: &Record<'_>) -> Option<()> {
        let (facts, ([subject], label)) = (&mut self.facts, record.words()?);
        match record.kind {
            Kind::MpiRank => facts.rank = Some(subject as u32),
            Kind::Device => devices::describe(record, facts)?,
            Kind::NameDevice => devices::device_at(facts, subject as u32).label = Some(text(label)),
            Kind::NameStream => {
                _ = facts.stream_labels.insert(self.gpu.stream_id(subject), text(label))
            }
            Kind::NameCudaStream => _ = facts.stream_labels.insert(subject as u32, text(label)),
            _ => return None,
        }
        Some(())
    }

    /// Closes all that is open, at `end` or the last event after it.
    pub(super) fn finish(mut self, context: &mut Context, end: Nanos, has_ended: bool) {
        for thread in self.threads.live() {
            self.calls.begin_held(thread, None, &mut self.gpu, context);
        }
        let latest = self.threads.live().map(|thread| context.recorder.latest(thread.id)).max();
        let end = end.max(latest.unwrap_or(0));
        let main = self.threads.main().id;
        self.threads.finish(self.started.into_open(), end, has_ended, context);
        if let Some(root) = self.root {
            context.recorder.end_root(main, root, end);
        }
        if let Some(work) = self.queued_work {
            work.finish(self.id, &mut self.facts, &mut self.gpu, context);
        }
        self.gpu.finish(&self.facts, &mut context.recorder);
        self.unseen_gpu.inspect(|it| it.report(&self.facts, &mut context.recorder));
        self.facts.end = has_ended.then_some(end);
        self.unrecorded.finish(&self.facts, &mut context.recorder);
        context.recorder.update_process(self.id, &self.facts);
        context.observers.process_ended(&self.facts, self.threads, end);
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn word(record: &Record<'_>) -> Option<u64> {
    record.words().map(|([word], _)| word)
}

fn incident_of(misuse: u64) -> Option<Incident> {
    let incidents = [
        (Misuse::StrayPop, Incident::StrayPops),
        (Misuse::NullName, Incident::NullNames),
        (Misuse::NameCut, Incident::NamesCut),
    ];
    Some(incidents.into_iter().find(|it| it.0 as u64 == misuse)?.1)
}
