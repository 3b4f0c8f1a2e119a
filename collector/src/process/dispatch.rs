//! The one table of what each kind of record means.

use super::{
    Message, Output, SamplerRecord, cuda, devices,
    events::{Event, EventEnd},
    gpu::LATEST_TIME,
    gpu_request::{Awaited, Request},
    hip,
    state::ProcessState,
};
use rocsys_runtime::record::{self as kinds, AnyBody, Body, Kind, Misuse, Record};
use rocsys_trace_schema::{EventTypeId, Incident, Nanos};

impl ProcessState {
    /// Whether the record can be taken without waiting for the earlier records of other threads.
    pub(super) fn is_thread_local(&self, record: &Record<'_>) -> bool {
        let begin = || kinds::Begin::read(record.body).filter(|_| record.kind == Kind::Begin);
        record.kind.is_thread_local()
            || begin().is_some_and(|(begin, _)| self.events.is_thread_local(begin.event_type))
    }

    /// Handles a record from the ring of the thread `owner`, which the record may change.
    pub(super) fn take(
        &mut self,
        record: &Record<'_>,
        time: Nanos,
        owner: &mut Option<usize>,
        output: &mut Output,
    ) {
        let (device_count, mut facts_changed) = (self.facts.devices.len(), false);
        if self.dispatch(record, time, owner, &mut facts_changed, output).is_none() {
            output.recorder.count(Incident::RingsDamaged, 1);
        }
        if facts_changed || self.facts.devices.len() > device_count {
            output.recorder.update_process(self.id, &self.facts);
            self.messages.push(Message::FactsChanged);
        }
    }

    /// `None` if the record is malformed. The match has no wildcard, so that a new kind of record
    /// does not compile until it is handled here.
    #[inline(always)]
    fn dispatch(
        &mut self,
        record: &Record<'_>,
        time: Nanos,
        owner: &mut Option<usize>,
        facts_changed: &mut bool,
        output: &mut Output,
    ) -> Option<()> {
        let Self { facts, threads, started, domains, sites, events, gpu, .. } = self;
        let Self { id: process, gpu_memory, messages, .. } = self;
        let Self { hip_transfers, queued_work, unrecorded, unseen_gpu, python, .. } = self;
        let (body, rest) = record.split()?;
        let text = || String::from_utf8_lossy(rest).into_owned();
        // Every other record needs the thread that this one announces.
        if let AnyBody::ThreadStart(start) = body {
            *owner =
                Some(threads.start(start.thread_id as u32, text(), time, &mut output.recorder));
        }
        let thread = threads.get((*owner)?)?;
        if record.kind.is_event() {
            sites.unwind(thread, record.key, time, output);
        }
        let event = |event_type, present, end| Event {
            event_type,
            time,
            end,
            correlation: 0,
            present,
            arguments: rest,
        };
        let tid = thread.tid();
        let of_sampler = |record| Message::Sampler { record, time, tid };
        match body {
            AnyBody::Resync(_) => {
                sites.resync(thread, record.key, record.argument as u8, time, output);
            }
            // The fast path has taken those of every site that was defined.
            AnyBody::Enter(_) | AnyBody::EnterByJump(_) | AnyBody::Exit(_) => return None,
            AnyBody::DefineSite(site) => sites.define(site, text())?,
            AnyBody::Throttled(site) => sites.throttled(site, threads.live(), time, output)?,
            AnyBody::TailCall(kinds::TailCall { stub, return_address }) => {
                messages.push(Message::TailCallStub { stub, return_address });
            }
            AnyBody::Stack(stack) => sites.define_stack(stack, threads.live()),

            AnyBody::Push(_) => thread.push(record, time, output),
            AnyBody::Pop(_) => thread.pop(record, time, output),
            AnyBody::Mark(_) => thread.mark(rest, time, output),
            AnyBody::Start(kinds::Start { id, is_shown }) => {
                started.start(id, (is_shown != 0).then_some(rest), thread, time, output);
            }
            AnyBody::Stop(stop) => started.stop(stop.id, thread, time, output),
            AnyBody::DefineDomain(definition) => domains.define(definition.domain, text()),
            AnyBody::DomainPush(push) => domains.push(push, rest, thread, time, output),
            AnyBody::DomainPop(pop) => thread.pop_in_domain(pop, time, output),
            AnyBody::DomainMark(mark) => domains.mark(mark.domain, rest, thread, time, output),
            AnyBody::DomainStart(kinds::DomainStart { domain, id }) => {
                let range = EventTypeId::STARTED_RANGE;
                let slice = domains.begin(domain, range, rest, thread, time, output);
                started.add(id, thread.id, slice, time, output);
            }
            AnyBody::RangeSeen(seen) => messages
                .push(Message::RangeSeen { name: text(), is_selected: seen.is_selected != 0 }),

            AnyBody::DeclareType(declaration) => {
                let declared = events.declare(declaration, rest, output)?;
                if declared.gpu_call.is_some() {
                    *unseen_gpu = None;
                }
                if facts.launch_costs.is_unknown() && !declared.launch_costs.is_unknown() {
                    (facts.launch_costs, *facts_changed) = (declared.launch_costs, true);
                }
            }
            AnyBody::DefineCode(code) => events.define_code(code, rest, facts.pid, output)?,
            AnyBody::Begin(kinds::Begin { event_type, present, correlation }) => {
                let event = event(event_type, present, EventEnd::InLaterRecord);
                events.begin(Event { correlation, ..event }, thread, gpu, facts, output)?;
            }
            AnyBody::BeginStarted(kinds::BeginStarted { event_type, present, id }) => {
                let event = event(event_type, present, EventEnd::InLaterRecord);
                events.begin(event, thread, gpu, facts, output)?;
                started.add(id, thread.id, thread.events.pop()?.slice, time, output);
            }
            AnyBody::BeginEarlier(kinds::BeginEarlier { event_type, present, begin }) => {
                let event = event(event_type, present, EventEnd::InLaterRecord);
                let event = Event { time: begin.min(time), ..event };
                events.begin(event, thread, gpu, facts, output)?;
            }
            AnyBody::End(_) => thread.end_event(time, output),
            AnyBody::EndWithResults(end) => {
                events.end_with_results((end, rest), time, thread, facts, output)?;
            }
            AnyBody::Instant(kinds::Instant { event_type, present }) => {
                let event = event(event_type, present, EventEnd::Instant);
                events.begin(event, thread, gpu, facts, output)?;
            }
            AnyBody::Completed(kinds::Completed { event_type, present, begin, end }) => {
                let event = event(event_type, present, EventEnd::At(end.min(time)));
                events.begin(
                    Event { time: begin.min(time), ..event },
                    thread,
                    gpu,
                    facts,
                    output,
                )?;
            }

            AnyBody::HipWork(work) => {
                *unseen_gpu = None;
                hip::record_work(work, rest, facts, gpu, hip_transfers, output)?;
            }
            AnyBody::HipTransfer(transfer) if transfer.end >= LATEST_TIME => return None,
            AnyBody::HipTransfer(transfer) => hip_transfers.add(transfer),
            AnyBody::CudaKernel(kernel) => {
                cuda::record_kernel(kernel, rest, gpu, output);
                *facts_changed = cuda::note_device(kernel.device, facts);
            }
            AnyBody::CudaTransfer(transfer) => {
                cuda::record_transfer(transfer, gpu, output);
                *facts_changed = cuda::note_device(transfer.device, facts);
            }
            AnyBody::CudaGraphLaunch(launch) => {
                cuda::note_graph_launch(launch, gpu);
                *facts_changed = cuda::note_device(launch.device, facts);
            }
            AnyBody::CudaGraph(replay) => cuda::record_replay(replay, gpu, output),
            AnyBody::TracingCost(cost) => thread.add_cost(cost.nanos),
            AnyBody::DefineKernel(kernel) => queued_work.define_kernel(kernel, rest),
            AnyBody::KernelQueued(kernel) => queued_work.queue_kernel(kernel, time, gpu, output),
            AnyBody::CopyQueued(copy) => queued_work.queue_copy(copy, time, gpu, output),
            AnyBody::WorkFinished(work) => queued_work.finish_work(work, facts, gpu, output)?,
            AnyBody::WorkRefused(work) => queued_work.refuse(work.ticket),
            AnyBody::WorkUntimed(work) => queued_work.count_untimed(work, time, gpu, output),

            AnyBody::LaunchFailed(launch) => gpu.launch_failed(launch.correlation),
            AnyBody::WorkDue(kinds::WorkDue { correlation, may_be_empty_graph }) => {
                let work = if may_be_empty_graph != 0 { Awaited::Graph } else { Awaited::Transfer };
                gpu.await_work(correlation, work);
            }
            AnyBody::GpuCallHidden(kinds::GpuCallHidden { event_type, correlation }) => {
                let effect = events.gpu_effect(event_type);
                thread.add_cost_of_call(effect, time, &facts.launch_costs);
                gpu.note_call(effect, correlation.into(), &Request::default());
            }
            AnyBody::GpuRecordsDropped(dropped) => {
                output.recorder.count(Incident::GpuRecordsDropped, dropped.count);
            }
            AnyBody::GpuMemory(totals) => gpu_memory.record(*process, totals, time, output),
            AnyBody::HipJoined(_) => *unseen_gpu = None,
            AnyBody::HipFlushed(_) => gpu.is_flushed = true,

            AnyBody::PythonInterpreter(addresses) => {
                messages.push(Message::PythonStarted(addresses))
            }
            AnyBody::DefinePythonCode(code) => python.define_code(code, &mut thread.python)?,
            AnyBody::PythonCodeText(_) => python.add_code_text(rest, &mut thread.python)?,
            AnyBody::DefinePythonStack(part) => {
                python.define_stack(part, rest, &mut thread.python)?
            }
            AnyBody::PythonStack(stack) => python.set_stack(stack.hash, &mut thread.python),
            AnyBody::PythonCall(call) => python.begin_call(call.code, time, thread, output),

            // It was handled above.
            AnyBody::ThreadStart(_) => {}
            AnyBody::ThreadEnd(_) => threads.end(owner.take()?, time, output),
            AnyBody::Delay(delay) => {
                if delay.dropped_events > 0 {
                    events.note_gap();
                }
                thread.delay(delay, time, output);
            }
            AnyBody::Pause(kinds::Pause { subject, is_paused }) => {
                match is_paused {
                    0 => unrecorded.resume(subject, time, facts, &mut output.recorder),
                    _ => unrecorded.pause(subject, time),
                }
                events.note_gap();
                messages.push(Message::Pause { subject, time, is_paused: is_paused != 0 });
            }
            AnyBody::PausedFromStart(kinds::PausedFromStart { subject }) => {
                unrecorded.pause(subject, time);
                messages.push(Message::Pause { subject, time: 0, is_paused: true });
            }

            AnyBody::NameThread(_) => thread.rename(text(), &mut output.recorder),
            AnyBody::NameThreadById(named) => {
                threads.rename(named.thread_id as u32, text(), time, &mut output.recorder);
            }
            AnyBody::NameDevice(device) => {
                devices::device_at(facts, device.index as u32).label = Some(text());
                *facts_changed = true;
            }
            AnyBody::NameStream(stream) => {
                devices::label_stream(facts, gpu.stream_id(stream.handle), text());
                *facts_changed = true;
            }
            AnyBody::NameStreamById(stream) => {
                devices::label_stream(facts, stream.id as u32, text());
                *facts_changed = true;
            }
            AnyBody::Device(device) => {
                devices::describe(device, &text(), facts);
                (*unseen_gpu, *facts_changed) = (None, true);
            }
            AnyBody::HostNode(host) => {
                facts.host_node = facts.host_node.min(host.node as u32);
                (*unseen_gpu, *facts_changed) = (None, true);
            }
            AnyBody::Rank(kinds::Rank { rank }) => {
                facts.rank = Some(rank as u32);
                *facts_changed = true;
            }

            AnyBody::Mistake(mistake) => {
                let incident = match Misuse::from_code(mistake.misuse.try_into().ok()?)? {
                    Misuse::StrayPop => Incident::StrayPops,
                    Misuse::NullName => Incident::NullNames,
                    Misuse::NameCut => Incident::NamesCut,
                };
                output.recorder.count(incident, 1);
            }
            AnyBody::Warning(_) => output.recorder.warn(text()),
            AnyBody::Loss(_) => output.recorder.report_loss(text()),

            AnyBody::Sample(sample) => {
                let (sample, stack) = (Box::new(sample), rest.to_vec());
                messages.push(of_sampler(SamplerRecord::Sample { sample, stack }));
            }
            AnyBody::StackTop(_) => messages.push(of_sampler(SamplerRecord::StackTop(rest.into()))),
            AnyBody::OuterFrames(_) => {
                messages.push(of_sampler(SamplerRecord::OuterFrames(rest.into())));
            }
            AnyBody::ThreadIndex(thread) => {
                messages.push(of_sampler(SamplerRecord::ThreadIndex(thread.index)));
            }
            AnyBody::Code(code) => {
                messages.push(of_sampler(SamplerRecord::Code { code, path: rest.into() }));
            }
            AnyBody::CodeUnloaded(_) => messages.push(of_sampler(SamplerRecord::CodeUnloaded)),
            AnyBody::CodeInherited(_) => messages.push(of_sampler(SamplerRecord::CodeInherited)),
        }
        Some(())
    }
}
