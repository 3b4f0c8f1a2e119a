//! Finds some occurrences of the ranges of one name.

use crate::{Ending, Nanos, ProcessId, Roles, Run, Sink, Slice, SliceId};
use std::{
    collections::BinaryHeap,
    io,
    ops::{Range, RangeInclusive},
};

/// What ranges are counted by.
type Order = (Nanos, SliceId);

#[derive(Clone, Default)]
struct Seen {
    count: u64,
    /// The earliest so far, each with its end. A replay has threads in no exact order of time.
    earliest: BinaryHeap<(Order, Nanos)>,
}

pub(super) struct Finder<'a> {
    run: &'a Run,
    name: &'a str,
    ordinals: RangeInclusive<u64>,
    processes: Vec<Seen>,
}

impl<'a> Finder<'a> {
    pub(super) fn new(run: &'a Run, name: &'a str, ordinals: RangeInclusive<u64>) -> Self {
        Self { run, name, ordinals, processes: vec![Seen::default(); run.processes.len()] }
    }

    pub(super) fn most_in_a_process(&self) -> u64 {
        self.processes.iter().map(|seen| seen.count).max().unwrap_or(0)
    }

    pub(super) fn finish(self) -> Occurrences {
        let skipped = self.ordinals.start().saturating_sub(1) as usize;
        let choose = |seen: Seen| {
            let sorted = seen.earliest.into_sorted_vec();
            let chosen = sorted.get(skipped..).unwrap_or_default();
            let spans = chosen.iter().map(|&((begin, _), end)| begin..end.max(begin + 1));
            let order = chosen.first().zip(chosen.last()).map(|(first, last)| first.0..=last.0);
            (seen.count > 0).then(|| Chosen { spans: join(spans), order })
        };
        let processes: Vec<_> = self.processes.into_iter().map(choose).collect();
        let mut all: Vec<_> = processes.iter().flatten().flat_map(|it| it.spans.clone()).collect();
        all.sort_unstable_by_key(|span| span.start);
        Occurrences { name: self.name.to_owned(), processes, all: join(all) }
    }
}

/// Joins those of the sorted `spans` that touch.
fn join(spans: impl IntoIterator<Item = Range<Nanos>>) -> Vec<Range<Nanos>> {
    let mut joined: Vec<Range<Nanos>> = Vec::new();
    for span in spans {
        match joined.last_mut().filter(|last| span.start <= last.end) {
            Some(last) => last.end = last.end.max(span.end),
            None => joined.push(span),
        }
    }
    joined
}

fn is_named(slice: &Slice, name: &str) -> bool {
    slice.is(Roles::USER_CODE) && *slice.name == *name
}

impl Sink for Finder<'_> {
    fn end(&mut self, slice: &Slice, end: Nanos, _: Ending) -> io::Result<()> {
        if is_named(slice, self.name) {
            let seen = &mut self.processes[self.run.thread(slice.thread).process.index()];
            seen.count += 1;
            seen.earliest.push(((slice.begin, slice.id), end));
            if seen.count > *self.ordinals.end() {
                seen.earliest.pop();
            }
        }
        Ok(())
    }
}

struct Chosen {
    spans: Vec<Range<Nanos>>,
    order: Option<RangeInclusive<Order>>,
}

pub(super) struct Occurrences {
    name: String,
    /// A process with no range of that name, such as a data loader, goes by those of the others.
    processes: Vec<Option<Chosen>>,
    all: Vec<Range<Nanos>>,
}

impl Occurrences {
    fn spans(&self, process: ProcessId) -> &[Range<Nanos>] {
        self.processes[process.index()].as_ref().map_or(&self.all, |chosen| &chosen.spans)
    }

    pub(super) fn hull(&self) -> Option<Range<Nanos>> {
        Some(self.all.first()?.start..self.all.last()?.end)
    }

    pub(super) fn hull_in(&self, process: ProcessId) -> Option<Range<Nanos>> {
        let spans = self.spans(process);
        Some(spans.first()?.start..spans.last()?.end)
    }

    pub(super) fn overlap(&self, process: ProcessId, time: Range<Nanos>) -> bool {
        let spans = self.spans(process);
        let next = spans.partition_point(|span| span.end <= time.start);
        spans.get(next).is_some_and(|span| span.start < time.end)
    }

    pub(super) fn rejects(&self, process: ProcessId, slice: &Slice) -> bool {
        let order = self.processes[process.index()].as_ref().and_then(|it| it.order.as_ref());
        is_named(slice, &self.name) && order.is_none_or(|it| !it.contains(&(slice.begin, slice.id)))
    }
}
