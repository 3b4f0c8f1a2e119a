//! One traced process: reads its rings in a causal order, and turns their records into events.

mod activity;
mod cuda;
mod devices;
mod dispatch;
mod domains;
mod events;
mod gpu;
mod gpu_memory;
mod gpu_request;
mod hip;
mod hip_transfers;
mod live_thread;
mod liveness;
mod markers;
mod numbers;
mod observer;
mod output;
mod probes;
mod python;
mod queued_work;
mod recent_map;
mod ring_reader;
mod stacks;
mod state;
mod switching;
mod threads;
mod unrecorded;
mod unseen_gpu;

pub(crate) use activity::GPU_MEMORY;
pub(crate) use liveness::Liveness;
pub(crate) use observer::{Message, Observer, SamplerRecord};
pub(crate) use output::Output;
pub(crate) use threads::Threads;

use crate::{
    clock::{Clock, Ticks, boot_time},
    memory::SharedMemory,
    options::Options,
    ring::Ring,
};
use ring_reader::RingReader;
use rocsys_trace_schema::{Incident, Nanos, ProcessId, Recorder, Survivor};
use state::ProcessState;
use std::{cmp::Reverse, collections::BinaryHeap, os::fd::BorrowedFd, sync::atomic::Ordering::*};

struct ThreadRing {
    ring: Ring,
    /// The position in [`Threads`] of the thread that has the ring now.
    thread: Option<usize>,
    dropped_so_far: u64,
}

/// A process, from its start or an `exec` to its end or its next `exec`.
pub(crate) struct TracedProcess {
    memory: SharedMemory,
    rings: Vec<ThreadRing>,
    state: ProcessState,
    liveness: Liveness,
    ended_at: Option<Nanos>,
    dropped_without_ring: u64,
    /// The end of the last pass in which it made progress.
    progressed_at: Option<Nanos>,
}

impl TracedProcess {
    pub(crate) fn start_of(memory: &SharedMemory, clock: &Clock) -> Nanos {
        clock.converter().nanos_at(Ticks(memory.header().start.load(Relaxed)))
    }

    pub(crate) fn new(
        pid: u32,
        memory: SharedMemory,
        start: Nanos,
        options: &Options,
        output: &mut Output,
        observer: &mut dyn Observer,
    ) -> Self {
        let header = memory.header();
        let facts = state::initial_facts(pid, start, header, options.records_secrets);
        Self {
            state: ProcessState::new(facts, header.pid.load(Relaxed), options, output, observer),
            memory,
            rings: Vec::new(),
            liveness: Liveness::of(pid),
            ended_at: None,
            dropped_without_ring: 0,
            progressed_at: None,
        }
    }

    pub(crate) fn id(&self) -> ProcessId {
        self.state.id
    }

    pub(crate) fn pid(&self) -> u32 {
        self.state.facts.pid
    }

    pub(crate) fn threads(&mut self) -> &mut Threads {
        &mut self.state.threads
    }

    pub(crate) fn as_survivor(&self) -> Survivor {
        Survivor { pid: self.pid(), name: self.state.facts.name.clone() }
    }

    pub(crate) fn check_liveness(&mut self) {
        self.ended_at = self.liveness.has_ended().then(boot_time);
    }

    pub(crate) fn fatal_signal(&self) -> Option<i32> {
        self.liveness.fatal_signal()
    }

    pub(crate) fn ended_at(&self) -> Option<Nanos> {
        self.ended_at
    }

    pub(crate) fn end_descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.liveness.descriptor()
    }

    /// Call before asking whether it [is filling](Self::is_filling), so that no wake-up is missed.
    pub(crate) fn rearm_doorbell(&self) {
        self.memory.header().has_rung.store(0, SeqCst);
    }

    pub(crate) fn is_filling(&self) -> bool {
        self.rings.iter().any(|it| it.ring.is_filling())
    }

    /// How many bytes wait in its rings.
    pub(crate) fn backlog(&self) -> u64 {
        self.rings.iter().map(|it| it.ring.backlog()).sum()
    }

    /// Whether one of its threads will soon have to wait for the collector, or does already.
    pub(crate) fn is_falling_behind(&self) -> bool {
        self.rings.iter().any(|it| it.ring.is_half_full())
    }

    /// Handles every record from before `now`. Call [`deliver_messages`](Self::deliver_messages) next.
    ///
    /// Whatever caused such a record was published before it was stamped, and so is in a ring
    /// already. Records that concern other threads are therefore taken in order of time; the rest,
    /// nearly all, are taken as they come.
    pub(crate) fn drain(&mut self, now: Ticks, clock: &Clock, output: &mut Output) {
        let clock = &mut clock.converter();
        self.map_new_slots(output);
        let header = self.memory.header();
        if header.dropped.load(Relaxed) > 0 || self.rings.iter().any(|it| it.ring.dropped() > 0) {
            self.state.note_drops();
        }
        let is_strict = header.has_nested_writers.load(SeqCst) != 0;
        let first_times = self.rings.iter_mut().map(|it| it.ring.begin_pass(now));
        let mut waiting: BinaryHeap<_> = first_times
            .zip(0..)
            .filter_map(|(time, index)| Some(Reverse((time?, index))))
            .collect();
        header.heartbeat.fetch_add(1, Relaxed);
        while let Some(Reverse((_, index))) = waiting.pop() {
            let next_elsewhere = waiting.peek().map_or(u64::MAX, |Reverse((time, _))| time.0);
            let reader = RingReader { now, next_elsewhere, is_strict, header };
            match reader.read(&mut self.rings[index], &mut self.state, clock, output) {
                Some(time) => waiting.push(Reverse((time, index))),
                None => _ = header.heartbeat.fetch_add(1, Relaxed),
            }
        }
        self.count_losses(&mut output.recorder);
        if std::mem::take(&mut output.activity.has_progressed) {
            self.progressed_at = Some(clock.nanos_at(now));
            output.progressed_at = self.progressed_at;
        }
        self.state.look_for_unseen_gpu(self.memory.inode());
        if output.recorder.drops_its_past() {
            self.state.threads.end_vanished(clock.nanos_at(now), output);
        }
        if self.state.sites.needs_tick {
            self.memory.start_tick();
        }
    }

    pub(crate) fn deliver_messages(&mut self, output: &mut Output, observer: &mut dyn Observer) {
        self.state.deliver_messages(output, observer);
    }

    /// Tells the recorder what it otherwise learns only at the end, for a snapshot.
    pub(crate) fn note_so_far(&mut self, now: Nanos, output: &mut Output) {
        let ProcessState { threads, unrecorded, facts, .. } = &mut self.state;
        threads.live().for_each(|thread| thread.note_overhead(output));
        unrecorded.note_so_far(now, facts, &mut output.recorder);
    }

    /// Frees the memory of idle rings. A thread that resumes then pays a page fault for every
    /// 4 KiB, so this waits a second, unless the rings of the process use much memory.
    pub(crate) fn free_quiet_rings(&mut self, now: Nanos) {
        const MUCH: u64 = 32 << 20;
        let resident: u64 = self.rings.iter().map(|it| it.ring.resident_len()).sum();
        let patience = if resident > MUCH { 50_000_000 } else { 1_000_000_000 };
        self.rings.iter_mut().for_each(|it| it.ring.free_if_quiet(now, patience));
    }

    fn map_new_slots(&mut self, output: &mut Output) {
        for _ in self.rings.len()..self.memory.slots_used() {
            match self.memory.map_next_slot() {
                Ok(slot) => self.rings.push(ThreadRing {
                    ring: Ring::new(slot),
                    thread: None,
                    dropped_so_far: 0,
                }),
                Err(error) => {
                    // Otherwise the thread would wait for good on a ring that nobody reads.
                    self.memory.header().closed.store(1, SeqCst);
                    return output.recorder.report_loss(format!(
                        "tracing of {} stopped early, since the collector cannot map its rings: {error}",
                        self.state.facts.name
                    ));
                }
            }
        }
    }

    fn count_losses(&mut self, recorder: &mut Recorder) {
        let count = |recorder: &mut Recorder, so_far: &mut u64, total: u64| {
            recorder.count(Incident::EventsDropped, total.saturating_sub(*so_far));
            *so_far = total.max(*so_far);
        };
        let without_ring = self.memory.header().dropped.load(Relaxed);
        if without_ring > 0 && self.dropped_without_ring == 0 {
            recorder.warn(format!(
                "{} had events for which it could get no ring; raise ulimit -f and -v, or lower RING_SIZE_KB",
                self.state.facts.name
            ));
        }
        count(recorder, &mut self.dropped_without_ring, without_ring);
        recorder.count(Incident::SamplesLost, self.memory.header().samples_lost.swap(0, Relaxed));
        for ThreadRing { ring, dropped_so_far, .. } in &mut self.rings {
            count(recorder, dropped_so_far, ring.dropped());
            recorder.count(Incident::RingsDamaged, std::mem::take(&mut ring.damage));
        }
    }

    /// Takes the last records and closes what is open. `end` is `None` if the process lives on.
    pub(crate) fn finish(
        mut self,
        end: Option<Nanos>,
        clock: &mut Clock,
        output: &mut Output,
        observer: &mut dyn Observer,
    ) {
        let (ticks, now) = clock.mark();
        self.drain(ticks, clock, output);
        let counters: Vec<_> = self.rings.iter().map(|it| it.ring.site_counters()).collect();
        let last_tick = end.map(|_| self.memory.header().tick.load(Relaxed));
        self.state.sites.finish(&counters, last_tick, output);
        self.state.finish(end.unwrap_or(now), end.is_some(), output, observer);
    }
}
