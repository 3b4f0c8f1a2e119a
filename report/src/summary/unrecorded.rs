//! When each GPU may have run work that was not recorded. Such time is neither busy nor idle.

use foldhash::{HashMap, HashSet};
use rocsys_trace_schema::{GpuWork, Nanos, ProcessId, Run};
use std::ops::Range;

/// Gathers, for each GPU, the unrecorded time of the processes and threads that used it.
#[derive(Default)]
pub(super) struct Gatherer {
    /// The GPUs of each process and of each thread in the current recording.
    users: HashMap<(ProcessId, Option<u32>), HashSet<usize>>,
    spans: HashMap<usize, Vec<Range<Nanos>>>,
}

impl Gatherer {
    #[inline]
    pub(super) fn add_work(&mut self, work: &GpuWork, gpu: usize, run: &Run) {
        if !run.unrecorded.is_empty() {
            for tid in [None, work.launch.map(|launch| run.thread(launch.thread).tid)] {
                self.users.entry((work.process, tid)).or_default().insert(gpu);
            }
        }
    }

    pub(super) fn finish_recording(&mut self, run: &Run) {
        for span in run.unrecorded.iter().filter(|span| span.begin < span.end) {
            for &gpu in self.users.get(&(span.process, span.tid)).into_iter().flatten() {
                self.spans.entry(gpu).or_default().push(span.begin..span.end);
            }
        }
        self.users.clear();
    }

    pub(super) fn take(&mut self, gpu: usize) -> Pauses {
        let mut spans = self.spans.remove(&gpu).unwrap_or_default();
        spans.sort_unstable_by_key(|span| span.start);
        spans.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        Pauses(spans)
    }
}

/// The unrecorded time of one GPU's users, in order and without overlap.
pub(super) struct Pauses(Vec<Range<Nanos>>);

impl Pauses {
    #[inline]
    fn during(&self, time: Range<Nanos>) -> impl Iterator<Item = &Range<Nanos>> {
        let first = self.0.partition_point(|span| span.end <= time.start);
        self.0[first..].iter().take_while(move |span| span.start < time.end)
    }

    #[inline]
    pub(super) fn overlap(&self, time: Range<Nanos>) -> bool {
        self.during(time).next().is_some()
    }

    /// The parts of `time` that were recorded.
    #[inline]
    pub(super) fn recorded_in(&self, time: Range<Nanos>) -> impl Iterator<Item = Range<Nanos>> {
        let mut from = time.start;
        let pauses = self.during(time.clone()).cloned().chain(Some(time.end..time.end));
        let before = pauses.map(move |pause| std::mem::replace(&mut from, pause.end)..pause.start);
        before.filter(|part| !part.is_empty())
    }
}
