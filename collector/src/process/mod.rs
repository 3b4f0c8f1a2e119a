//! One traced process: reads its rings in a causal order and hands each record to its meaning.

mod call_type;
mod calls;
mod cuda;
mod devices;
mod domains;
mod gpu;
mod hip;
mod image;
mod liveness;
mod markers;
mod mpi;
mod probes;
mod queued_work;
mod selection;
mod stacks;
mod threads;
mod turn;
mod unrecorded;
mod unseen_gpu;

pub(crate) use liveness::Liveness;
pub(crate) use selection::Selection;
pub(crate) use threads::Threads;

use crate::{
    clock::{Clock, Ticks, boot_time},
    collect::Options,
    filter::SliceFilter,
    memory::SharedMemory,
    observers::Observers,
    ring::Ring,
};
use image::Image;
use rocsys_trace_schema::{Incident, Nanos, Recorder, Survivor};
use std::{cmp::Reverse, collections::BinaryHeap, os::fd::BorrowedFd, sync::atomic::Ordering::*};
use turn::Turn;

/// What all processes of a run share.
pub(crate) struct Context {
    pub recorder: Recorder,
    pub clock: Clock,
    pub options: Options,
    pub slices: SliceFilter,
    pub selection: Selection,
    pub observers: Observers,
    /// In picoseconds.
    pub record_cost: u64,
}

struct Stream {
    ring: Ring,
    /// The position in [`threads::Threads`] of the thread that has the ring now.
    thread: Option<usize>,
    dropped_so_far: u64,
}

pub(crate) struct Traced {
    memory: SharedMemory,
    streams: Vec<Stream>,
    image: Image,
    liveness: Liveness,
    ended_at: Option<Nanos>,
    dropped_without_ring: u64,
}

impl Traced {
    pub(crate) fn start_of(memory: &SharedMemory, context: &mut Context) -> Nanos {
        context.clock.nanos_at(Ticks(memory.header().start.load(Relaxed)))
    }

    pub(crate) fn new(pid: u32, memory: SharedMemory, context: &mut Context) -> Self {
        let start = Self::start_of(&memory, context);
        Self {
            image: Image::new(pid, start, memory.header(), context),
            memory,
            streams: Vec::new(),
            liveness: Liveness::of(pid),
            ended_at: None,
            dropped_without_ring: 0,
        }
    }

    pub(crate) fn pid(&self) -> u32 {
        self.image.facts.pid
    }

    pub(crate) fn threads(&mut self) -> &mut Threads {
        &mut self.image.threads
    }

    pub(crate) fn as_survivor(&self) -> Survivor {
        Survivor { pid: self.pid(), name: self.image.facts.name.clone() }
    }

    pub(crate) fn check_liveness(&mut self) {
        self.ended_at = self.liveness.has_ended().then(boot_time);
    }

    pub(crate) fn ended_at(&self) -> Option<Nanos> {
        self.ended_at
    }

    pub(crate) fn end_descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.liveness.descriptor()
    }

    /// Call before asking whether it [is filling](Self::is_filling), so that no ring goes unheard.
    pub(crate) fn allow_ringing(&self) {
        self.memory.header().has_rung.store(0, SeqCst);
    }

    pub(crate) fn is_filling(&self) -> bool {
        self.streams.iter().any(|stream| stream.ring.is_filling())
    }

    /// Handles every record from before `now`.
    ///
    /// Whatever caused such a record was published before it was stamped, and so is in a ring
    /// already. Records that concern other threads are therefore taken in order of time; the rest,
    /// nearly all, run ahead.
    pub(crate) fn drain(&mut self, context: &mut Context, now: Ticks) {
        self.map_new_slots(context);
        let header = self.memory.header();
        if header.dropped.load(Relaxed) > 0 || self.streams.iter().any(|it| it.ring.dropped() > 0) {
            self.image.note_drops();
        }
        let is_strict = header.has_nested_writers.load(SeqCst) != 0;
        let first_times = self.streams.iter_mut().map(|stream| stream.ring.begin_pass(now));
        let mut waiting: BinaryHeap<_> = first_times
            .zip(0..)
            .filter_map(|(time, index)| Some(Reverse((time?, index))))
            .collect();
        header.heartbeat.fetch_add(1, Relaxed);
        while let Some(Reverse((_, index))) = waiting.pop() {
            let end = waiting.peek().map_or(u64::MAX, |Reverse((time, _))| time.0);
            let turn = Turn { now, end, is_strict, header };
            match turn.take(&mut self.streams[index], &mut self.image, context) {
                Some(time) => waiting.push(Reverse((time, index))),
                None => _ = header.heartbeat.fetch_add(1, Relaxed),
            }
        }
        self.count_losses(&mut context.recorder);
        self.image.look_for_unseen_gpu();
        if self.image.sites.needs_tick {
            self.memory.start_tick();
        }
    }

    /// Gives back the memory of rings that have gone quiet. A thread that resumes pays a page fault
    /// for every 4 KiB, so this is done soon only where the rings of a process add up to much.
    pub(crate) fn free_quiet_rings(&mut self, now: Nanos) {
        const MUCH: u64 = 32 << 20;
        let resident: u64 = self.streams.iter().map(|stream| stream.ring.resident_len()).sum();
        let patience = if resident > MUCH { 50_000_000 } else { 1_000_000_000 };
        self.streams.iter_mut().for_each(|stream| stream.ring.free_if_quiet(now, patience));
    }

    fn map_new_slots(&mut self, context: &mut Context) {
        for _ in self.streams.len()..self.memory.slots_used() {
            match self.memory.map_next_slot() {
                Ok(slot) => self.streams.push(Stream {
                    ring: Ring::new(slot),
                    thread: None,
                    dropped_so_far: 0,
                }),
                Err(error) => {
                    // Otherwise the thread would wait for good on a ring that nobody reads.
                    self.memory.header().closed.store(1, SeqCst);
                    return context.recorder.report_loss(format!(
                        "tracing of {} stopped early, since the collector cannot map its rings: {error}",
                        self.image.facts.name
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
                self.image.facts.name
            ));
        }
        count(recorder, &mut self.dropped_without_ring, without_ring);
        recorder.count(Incident::SamplesLost, self.memory.header().samples_lost.swap(0, Relaxed));
        for Stream { ring, dropped_so_far, .. } in &mut self.streams {
            count(recorder, dropped_so_far, ring.dropped());
            recorder.count(Incident::RingsDamaged, std::mem::take(&mut ring.damage));
        }
    }

    /// Takes the last records and closes what is open. `end` is `None` if the process lives on.
    pub(crate) fn finish(mut self, context: &mut Context, end: Option<Nanos>) {
        let (ticks, now) = context.clock.mark();
        self.drain(context, ticks);
        let counters: Vec<_> = self.streams.iter().map(|it| it.ring.site_counters()).collect();
        let last_tick = end.map(|_| self.memory.header().tick.load(Relaxed));
        self.image.sites.finish(&counters, last_tick, context);
        self.image.finish(context, end.unwrap_or(now), end.is_some());
    }
}
