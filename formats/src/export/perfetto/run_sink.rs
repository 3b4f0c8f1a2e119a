//! Writes the tracks and the events of one run.

use super::{
    PerfettoWriter,
    events::{Extras, Sequence, Tail},
    proto::*,
    sampled_time::SampledTime,
    samples::Stacks,
};
use crate::export::timeline::{
    ARRIVAL_MARK, Annotator, LeadingZeros, TRUST_SLICE, TimelineOptions, Track, Tracks,
    WAIT_CATEGORY, WaitSlice, process_orders, trust_annotations, unsure_arrows,
};
use foldhash::HashMap;
use rocsys_trace_schema::{
    ArrowEnd, CounterId, Ending, EventType, GpuWork, Link, NameCache, Nanos, ProcessId, Reading,
    Roles, Run, Sample, Sink, Slice, SliceId, ThreadId, Wait,
};
use std::{io, mem, ops::Range};

/// Past this many over all threads, names are forgotten and get interned again when they recur.
const MAX_REMEMBERED_NAMES: usize = 1 << 19;

struct ThreadTrack {
    uuid: u64,
    pid: u32,
    tid: u32,
    sequence: Option<Box<Sequence>>,
    end_tail: Option<Tail>,
}

pub(super) struct RunSink<'a> {
    writer: &'a mut PerfettoWriter,
    run: &'a Run,
    /// The sequence for events that do not arrive in order of time, such as GPU work.
    shared: Sequence,
    processes: Vec<u64>,
    threads: Vec<ThreadTrack>,
    /// The track of each counter, or 0 until it has a reading to show.
    counters: Vec<u64>,
    zeros: LeadingZeros,
    tracks: Tracks<'a>,
    track_uuids: Vec<u64>,
    annotator: Annotator<'a>,
    stacks: Stacks,
    first_flow: u64,
    multiple_flows: HashMap<SliceId, Range<u64>>,
    /// Those of the slice that is about to begin or end.
    arrows: Vec<ArrowEnd>,
    remembered_names: usize,
    /// The encoded begin event that each name had last, for slices without annotations or flows.
    begin_tails: NameCache<(ThreadId, Tail)>,
}

impl<'a> RunSink<'a> {
    /// Describes the tracks of `run`.
    pub(super) fn new(
        writer: &'a mut PerfettoWriter,
        run: &'a Run,
        shared: Sequence,
        options: TimelineOptions,
    ) -> io::Result<Self> {
        // Each slice has one flow id. One that starts several links gets a range of further ids.
        let first_flow = writer.next_flow;
        writer.next_flow += run.slice_id_limit;
        let mut multiple_flows = HashMap::default();
        let mut link_counts: Vec<_> = run.link_counts.iter().collect();
        link_counts.sort_unstable();
        for (&call, &count) in link_counts {
            let count = u64::from(count).min(run.totals.gpu_work() + run.totals.slices());
            multiple_flows.insert(call, writer.next_flow..writer.next_flow + count);
            writer.next_flow += count;
        }
        let mut sink = Self {
            writer,
            run,
            shared,
            processes: Vec::new(),
            threads: Vec::new(),
            counters: vec![0; run.counters.len()],
            zeros: LeadingZeros::new(run),
            tracks: Tracks::new(run, options),
            track_uuids: Vec::new(),
            annotator: Annotator::new(run, options),
            stacks: Stacks::default(),
            first_flow,
            multiple_flows,
            arrows: Vec::new(),
            remembered_names: 0,
            begin_tails: NameCache::default(),
        };
        sink.describe_run()?;
        Ok(sink)
    }

    fn describe(&mut self, track: TrackDescriptor) -> u64 {
        self.writer.last_track += 1;
        let track_descriptor = Some(TrackDescriptor { uuid: self.writer.last_track, ..track });
        self.writer.put(self.shared.id, TracePacket { track_descriptor, ..TracePacket::default() });
        self.writer.last_track
    }

    fn describe_run(&mut self) -> io::Result<()> {
        let run = self.run;
        // The programs that one process executes share its tracks, which are named after the last.
        let (mut process_tracks, orders) = (HashMap::default(), process_orders(run));
        for (index, process) in run.processes.iter().enumerate().rev() {
            let pid = self.writer.ids.show(process.pid);
            let uuid = *process_tracks.entry(pid).or_insert_with(|| {
                let process_name = run.process_title(ProcessId(index as u32));
                let process =
                    Some(ProcessDescriptor { pid, cmdline: process.command.clone(), process_name });
                let sibling_order_rank = orders.get(index).copied().unwrap_or(0);
                self.describe(TrackDescriptor {
                    process,
                    sibling_order_rank,
                    ..TrackDescriptor::default()
                })
            });
            self.processes.push(uuid);
            self.writer.stream.send_if_full()?;
        }
        self.processes.reverse();
        let mut thread_tracks = HashMap::default();
        for (index, thread) in run.threads.iter().enumerate().rev() {
            let [pid, tid] =
                [run.process(thread.process).pid, thread.tid].map(|id| self.writer.ids.show(id));
            let uuid = *thread_tracks.entry((pid, tid)).or_insert_with(|| {
                let thread_name = run.thread_name(ThreadId(index as u32));
                let thread = Some(ThreadDescriptor { pid, tid, thread_name });
                self.describe(TrackDescriptor { thread, ..TrackDescriptor::default() })
            });
            self.threads.push(ThreadTrack { uuid, pid, tid, sequence: None, end_tail: None });
            self.writer.stream.send_if_full()?;
        }
        self.threads.reverse();
        self.write_statement_of_trust();
        Ok(())
    }

    fn counter_track(&mut self, id: CounterId) -> u64 {
        if self.counters[id.index()] == 0 {
            let counter = self.run.counter(id);
            let (categories, unit_name) = (vec![counter.name.clone()], counter.unit.clone());
            self.counters[id.index()] = self.describe(TrackDescriptor {
                name: counter.title.clone(),
                parent_uuid: self.processes[counter.process.index()],
                counter: Some(CounterDescriptor { categories, unit_name }),
                ..TrackDescriptor::default()
            });
        }
        self.counters[id.index()]
    }

    fn write_statement_of_trust(&mut self) {
        let parent_uuid = self.processes.first().copied().unwrap_or(0);
        let track = self.describe(TrackDescriptor {
            name: "rocsys".into(),
            parent_uuid,
            ..TrackDescriptor::default()
        });
        let remarks = self.run.trust.remarks().join("\n");
        let extras = Extras {
            track,
            annotations: &trust_annotations(self.run, &remarks),
            ..Extras::default()
        };
        let (out, category) = (&mut self.writer.stream.block, EventType::TRACER_CATEGORY);
        self.shared.instant(out, self.run.end, category, TRUST_SLICE, &extras);
    }

    fn uuid(&mut self, track: Track) -> u64 {
        if let Some(name) = track.name {
            let parent_uuid = self.processes[track.process.index()];
            let uuid =
                self.describe(TrackDescriptor { name, parent_uuid, ..TrackDescriptor::default() });
            self.track_uuids.push(uuid);
        }
        self.track_uuids[track.number as usize]
    }

    fn flows_of(&self, call: SliceId) -> Range<u64> {
        let own = self.first_flow + call.0;
        self.multiple_flows.get(&call).cloned().unwrap_or(own..own + 1)
    }

    /// The flow that ends at `time`. There is none if it would run backwards, which can happen when
    /// a GPU's clock is slightly off.
    fn flow_to(&self, link: Option<&Link>, time: Nanos) -> Option<u64> {
        let link = link.filter(|link| link.begin <= time)?;
        self.flows_of(link.slice).nth(link.ordinal as usize)
    }

    /// The flows that begin at a slice. Perfetto does not draw a flow that never ends.
    #[inline]
    fn flows_from(&self, slice: &Slice) -> Range<u64> {
        if slice.is(Roles::STARTS_LINKS) { self.flows_of(slice.id) } else { 0..0 }
    }

    #[inline(always)]
    fn sequence(&mut self, thread: ThreadId, time: Nanos) -> (&mut Sequence, &mut Vec<u8>) {
        let ThreadTrack { uuid, sequence, .. } = &mut self.threads[thread.index()];
        let sequence = sequence
            .get_or_insert_with(|| Box::new(self.writer.start_sequence(Some((*uuid, time)))));
        (sequence, &mut self.writer.stream.block)
    }

    #[inline(always)]
    fn is_plain(&self, slice: &Slice) -> bool {
        !slice.on_lane && !self.annotator.annotates(slice) && self.arrows.is_empty()
    }

    /// Begins a slice without annotations or flows, and keeps the encoded events, so that the next
    /// slice with this thread and name only copies them.
    #[inline(never)]
    fn begin_and_keep_tails(&mut self, slice: &Slice) -> io::Result<()> {
        self.begin_any(slice)?;
        let (sequence, out) = self.sequence(slice.thread, slice.begin);
        let begin_tail = sequence.begin_tail(out, slice.category(), &slice.name);
        self.threads[slice.thread.index()].end_tail = sequence.end_tail(out);
        if let Some(tail) = begin_tail {
            self.begin_tails.insert(&slice.name, (slice.thread, tail));
        }
        Ok(())
    }

    #[inline(never)]
    fn begin_any(&mut self, slice: &Slice) -> io::Result<()> {
        if slice.on_lane {
            return Ok(());
        }
        let annotations = if self.annotator.annotates(slice) {
            self.annotator.at_begin(slice)
        } else {
            Vec::new()
        };
        let ended_flow = self.flow_to(slice.link.as_deref(), slice.begin);
        let arrows = &mem::take(&mut self.arrows);
        let extras = Extras {
            arrows,
            track: 0,
            flows: self.flows_from(slice),
            ended_flow,
            annotations: &annotations,
        };
        let (sequence, out) = self.sequence(slice.thread, slice.begin);
        let known = sequence.names.len();
        sequence.begin(out, slice.begin, slice.category(), &slice.name, &extras);
        let added = sequence.names.len() - known;
        self.after_names(added)
    }

    #[inline(never)]
    fn end_any(&mut self, slice: &Slice, end: Nanos, ending: Ending) -> io::Result<()> {
        let is_plain = ending == Ending::Normal && !self.annotator.annotates(slice);
        let mut at_end =
            if is_plain { Vec::new() } else { self.annotator.at_end(slice, end, ending) };
        let mut arrows = mem::take(&mut self.arrows);
        at_end.extend(unsure_arrows(&arrows));
        if !slice.on_lane {
            let (sequence, out) = self.sequence(slice.thread, end);
            let awaited = &Vec::from_iter(arrows.extract_if(.., |head| head.is_awaited));
            if !awaited.is_empty() {
                let extras = Extras { arrows: awaited, ..Extras::default() };
                sequence.instant(out, end, ARRIVAL_MARK.0, ARRIVAL_MARK.1, &extras);
            }
            sequence.end_with_arrows(out, end, 0, &at_end, &arrows);
            return self.writer.stream.send_if_full();
        }
        let track = self.tracks.for_overlap(slice, end);
        let (track, annotations) = (self.uuid(track), &self.annotator.at_begin(slice));
        let ended_flow = self.flow_to(slice.link.as_deref(), slice.begin);
        let extras =
            Extras { track, flows: self.flows_from(slice), ended_flow, annotations, arrows: &[] };
        let (known, out) = (self.shared.names.len(), &mut self.writer.stream.block);
        self.shared.begin(out, slice.begin, slice.category(), &slice.name, &extras);
        self.shared.end(out, end, track, &at_end);
        self.after_names(self.shared.names.len() - known)
    }

    #[inline]
    fn after_names(&mut self, added: usize) -> io::Result<()> {
        self.remembered_names += added;
        if self.remembered_names >= MAX_REMEMBERED_NAMES {
            let sequences = self.threads.iter_mut().filter_map(|it| it.sequence.as_deref_mut());
            sequences.chain([&mut self.shared]).for_each(|it| it.names = Default::default());
            self.remembered_names = 0;
        }
        self.writer.stream.send_if_full()
    }
}

impl Sink for RunSink<'_> {
    #[inline(always)]
    fn begin(&mut self, slice: &Slice) -> io::Result<()> {
        if slice.is(Roles::STARTS_LINKS) || slice.link.is_some() || !self.is_plain(slice) {
            return self.begin_any(slice);
        }
        if let Some((thread, tail)) = self.begin_tails.get(&slice.name)
            && thread == slice.thread
            && let Some(sequence) = &mut self.threads[thread.index()].sequence
            && sequence.try_plain(&mut self.writer.stream.block, slice.begin, &tail)
        {
            return self.writer.stream.send_if_full();
        }
        self.begin_and_keep_tails(slice)
    }

    #[inline(always)]
    fn end(&mut self, slice: &Slice, end: Nanos, ending: Ending) -> io::Result<()> {
        if ending == Ending::Normal
            && self.is_plain(slice)
            && let ThreadTrack { sequence: Some(sequence), end_tail: Some(tail), .. } =
                &mut self.threads[slice.thread.index()]
            && sequence.try_plain(&mut self.writer.stream.block, end, tail)
        {
            return self.writer.stream.send_if_full();
        }
        self.end_any(slice, end, ending)
    }

    fn arrows(&mut self, ends: &[ArrowEnd]) {
        self.arrows = ends.to_vec();
    }

    fn gpu_work(&mut self, work: &GpuWork) -> io::Result<()> {
        let (track, category) = self.tracks.for_work(work);
        let (track, annotations) = (self.uuid(track), &self.annotator.of_work(work));
        let ended_flow = self.flow_to(work.launch.as_ref(), work.begin);
        let extras = Extras { track, flows: 0..0, ended_flow, annotations, arrows: &[] };
        let (known, out) = (self.shared.names.len(), &mut self.writer.stream.block);
        self.shared.begin(out, work.begin, category, &work.name, &extras);
        self.shared.end(out, work.end, track, &[]);
        self.after_names(self.shared.names.len() - known)
    }

    fn sample(&mut self, sample: &Sample<'_>) -> io::Result<()> {
        let ThreadTrack { pid, tid, .. } = self.threads[sample.thread.index()];
        let PerfettoWriter { stream, samples, .. } = &mut *self.writer;
        let samples =
            samples.get_or_insert_with(|| SampledTime::start(self.run, self.shared.id, stream));
        let (stack, packets) = self.stacks.packets(sample, self.shared.id, pid);
        packets.iter().for_each(|packet| stream.put(packet));
        samples.add(sample, (pid, tid), stack)?;
        stream.send_if_full()
    }

    fn wait(&mut self, wait: &Wait<'_>) -> io::Result<()> {
        let (track, slice) = (self.tracks.for_wait(wait), WaitSlice::of(wait));
        let (track, annotations) = (self.uuid(track), &slice.annotations());
        let (out, time) = (&mut self.writer.stream.block, slice.begin..wait.end);
        let extras = Extras { track, annotations, ..Extras::default() };
        self.shared.whole_slice(out, time, WAIT_CATEGORY, wait.kind.name(), &extras);
        self.writer.stream.send_if_full()
    }

    fn reading(&mut self, reading: &Reading) -> io::Result<()> {
        for Reading { counter, time, value } in self.zeros.pass(reading) {
            let track = self.counter_track(counter);
            self.shared.counter(&mut self.writer.stream.block, time, track, value);
        }
        self.writer.stream.send_if_full()
    }
}
