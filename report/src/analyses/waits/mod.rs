//! Where threads were blocked or preempted, and how much of that held the program up.

mod delay;
mod report;

use report::{ThreadWait, WaitsReport};
use serde::{Deserialize, Serialize};

use super::{Analysis, JobInput, RecordingInput, add};
use crate::walk::{Observer, Places, SampleNames};
use delay::{Activity, Bins};
use foldhash::HashMap;
use rocsys_trace_schema::{Nanos, Sample, SampleClock, ThreadId, Wait, WaitKind};
use std::{cmp::Reverse, collections::BTreeMap, io, mem, sync::Arc};

/// Past this many in a recording, a thread's further waits are kept without their places.
const MAX_ENTRIES: usize = 1 << 15;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Waits {
    #[serde(skip)]
    places: Places,
    #[serde(skip)]
    activity: Activity,
    /// For the recording that is being walked, by thread, kind and place.
    #[serde(skip)]
    entries: HashMap<(ThreadId, WaitKind, Option<u32>), Totals>,
    /// Of the recordings that have ended, each with its position.
    waits: Vec<(usize, ThreadWait)>,
}

#[derive(Default)]
struct Totals {
    ns: Nanos,
    /// The part that was shared out among short waits.
    estimated_ns: Nanos,
    longest_ns: Nanos,
    bins: Bins,
}

impl Observer for Waits {
    type SpanState = ();

    fn sample(&mut self, sample: &Sample<'_>, _: &SampleNames<'_>) -> io::Result<()> {
        // Samples of real time also fall in waits, and those are taken off again.
        let time = sample.time.saturating_sub(sample.weight)..sample.time;
        self.activity.sampled(sample.thread, time, sample.clock == SampleClock::RealTime);
        Ok(())
    }

    fn wait(&mut self, wait: &Wait<'_>, _: &SampleNames<'_>) -> io::Result<()> {
        let mut key = (wait.thread, wait.kind, self.places.find(wait.frames));
        if self.entries.len() >= MAX_ENTRIES && !self.entries.contains_key(&key) {
            key.2 = None;
        }
        let totals = self.entries.entry(key).or_default();
        add(&mut totals.ns, wait.duration);
        add(&mut totals.estimated_ns, if wait.is_single() { 0 } else { wait.duration });
        totals.longest_ns = totals.longest_ns.max(wait.duration);
        self.activity.waited(wait, &mut totals.bins);
        Ok(())
    }
}

/// A thread's waits of one kind in one function, at whichever of its lines.
#[derive(Default)]
struct InFunction {
    totals: Totals,
    guessed_ns: Nanos,
    /// The line with the most time.
    line: Option<(Nanos, String)>,
}

type FunctionKey = (ThreadId, WaitKind, Option<Arc<str>>);

impl Analysis for Waits {
    type Report = WaitsReport;

    fn start(input: &RecordingInput<'_>) -> io::Result<Self> {
        Ok(Self { activity: Activity::new(input), ..Self::default() })
    }

    fn end_recording(&mut self, input: &RecordingInput<'_>) -> io::Result<()> {
        let (places, activity) = (mem::take(&mut self.places), mem::take(&mut self.activity));
        let mut by_function = BTreeMap::<FunctionKey, InFunction>::new();
        for ((thread, kind, place), more) in mem::take(&mut self.entries) {
            let place = place.map(|number| places.get(number));
            let function = place.map(|it| Arc::clone(&it.function));
            let InFunction { totals, guessed_ns, line } =
                by_function.entry((thread, kind, function)).or_default();
            add(&mut totals.ns, more.ns);
            add(&mut totals.estimated_ns, more.estimated_ns);
            totals.longest_ns = totals.longest_ns.max(more.longest_ns);
            totals.bins.merge(&more.bins);
            add(guessed_ns, if place.is_some_and(|it| it.is_guessed) { more.ns } else { 0 });
            *line = line.take().max(place.and_then(|it| Some((more.ns, it.short_line()?))));
        }
        let delays = activity.delays(input, &by_function);
        for (((id, kind, function), it), delay_ns) in by_function.into_iter().zip(delays) {
            let (run, thread) = (input.run, input.run.thread(id));
            let is_preempted = kind == WaitKind::Preempted;
            let wait = ThreadWait {
                rank: input.process_ranks[thread.process.index()].unwrap_or(input.rank),
                pid: run.process(thread.process).pid,
                tid: thread.tid,
                thread: run.thread_name(id),
                kind,
                guessed: function.is_some() && (is_preempted || it.guessed_ns > it.totals.ns / 2),
                function,
                line: it.line.map(|it| it.1),
                ns: it.totals.ns,
                delay_ns,
                estimated: !is_preempted && it.totals.estimated_ns > it.totals.ns / 10,
                position: input.position,
            };
            self.waits.push((input.position, wait));
        }
        Ok(())
    }

    fn merge(&mut self, mut other: Self) {
        self.waits.append(&mut other.waits);
    }

    fn finish(self, input: &JobInput<'_>) -> io::Result<WaitsReport> {
        let waits = self.waits.into_iter().map(|(position, wait)| ThreadWait { position, ..wait });
        let mut waits = Vec::from_iter(waits);
        waits.sort_by_key(|it| (Reverse(it.ns), it.position));
        let names_ranks = waits.iter().any(|it| it.rank != waits[0].rank);
        Ok(WaitsReport { waits, names_ranks, has_gpus: !input.gpus.is_empty() })
    }
}
