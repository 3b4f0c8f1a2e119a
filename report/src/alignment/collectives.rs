//! Finds the collectives that hold every rank, and brings each one's members together.

use super::Clock;
use crate::{
    gpu_collectives::{self, Joiner},
    messages::worlds,
};
use rocsys_trace_schema::{
    Ending, GpuWork, Nanos, Roles, Run, Sink, Slice, sortable_record,
    sorter::{Sorted, Sorter, Store},
};
use std::{io, ops::Range};

sortable_record! {
    /// One rank's part in a collective, in the times of its own clock.
    pub(super) struct Part {
        communicator: u64,
        sequence: u64,
        clock: u32,
        begin: Nanos,
        end: Nanos,
    }
}

pub(super) type Parts = Sorted<Part>;

#[derive(Clone, Copy)]
pub(super) struct Member {
    pub clock: usize,
    pub begin: i64,
    pub end: i64,
}

/// Takes the collectives of one recording.
pub(crate) struct PartSorter<'a> {
    pub(super) clock: usize,
    pub(super) parts: &'a mut Sorter<Part>,
}

impl PartSorter<'_> {
    pub(crate) fn add(
        &mut self,
        communicator: u64,
        sequence: u64,
        time: Range<Nanos>,
    ) -> io::Result<()> {
        let (clock, begin, end) = (self.clock as u32, time.start, time.end);
        self.parts.push(Part { communicator, sequence, clock, begin, end })
    }

    /// Adds the collectives of GPUs, whose kernels hold every rank as MPI's calls do.
    pub(crate) fn add_on_gpus(&mut self, parts: &Sorted<gpu_collectives::Part>) -> io::Result<()> {
        parts.for_each(|it| match it.bounds_clocks() {
            true => self.add(it.series, it.sequence, it.begin..it.begin + it.duration),
            false => Ok(()),
        })
    }
}

/// Finds the collectives in a replay.
pub(super) struct Finder<'a> {
    run: &'a Run,
    worlds: Vec<u32>,
    on_gpus: Joiner,
    parts: PartSorter<'a>,
}

impl<'a> Finder<'a> {
    pub(super) fn new(run: &'a Run, parts: PartSorter<'a>, store: &Store) -> Self {
        Self { run, worlds: worlds(run), on_gpus: Joiner::new(store), parts }
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        self.parts.add_on_gpus(&self.on_gpus.finish(self.run)?)
    }
}

impl Sink for Finder<'_> {
    fn gpu_work(&mut self, work: &GpuWork) -> io::Result<()> {
        self.on_gpus.add_work(work);
        Ok(())
    }

    fn end(&mut self, call: &Slice, end: Nanos, ending: Ending) -> io::Result<()> {
        self.on_gpus.add_slice(call, end)?;
        if !call.is(Roles::HOLDS_ALL_RANKS) || ending != Ending::Normal {
            return Ok(());
        }
        let holds_all = call.number("bytes") != Some(0);
        let identity = call.number("comm").zip(call.number("sequence"));
        let Some((comm, sequence)) = identity.filter(|_| holds_all) else { return Ok(()) };
        let world = self.worlds[self.run.thread(call.thread).process.index()];
        self.parts.add(comm ^ u64::from(world) << 48, sequence, call.begin..end)
    }
}

/// Visits each collective that several clocks saw, with their times as estimated. The ranks of
/// one clock count as one member, from the last arrival to the first departure.
pub(super) fn each_collective(
    parts: &Parts,
    clocks: &[Clock<'_>],
    mut visit: impl FnMut(&[Member]),
) -> io::Result<()> {
    let (mut cursor, mut members) = (parts.cursor()?, Vec::<Member>::new());
    while let Some(&Part { communicator, sequence, .. }) = cursor.peek() {
        members.clear();
        while let Some(Part { clock, begin, end, .. }) =
            cursor.next_if(|it| (it.communicator, it.sequence) == (communicator, sequence))?
        {
            let clock = clock as usize;
            let [begin, end] = [begin, end].map(|time| time as i64 + clocks[clock].estimate);
            match members.last_mut().filter(|last| last.clock == clock) {
                Some(last) => (last.begin, last.end) = (last.begin.max(begin), last.end.min(end)),
                None => members.push(Member { clock, begin, end }),
            }
        }
        if members.len() > 1 {
            visit(&members);
        }
    }
    Ok(())
}
