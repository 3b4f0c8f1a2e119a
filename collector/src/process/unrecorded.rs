//! Notes when a process or a thread was not being recorded, so that no report calls that idle.

use crate::{filter::Filter, options::Options};
use foldhash::HashMap;
use rocsys_runtime::record::{OUTSIDE_SELECTION, WHOLE_PROCESS};
use rocsys_trace_schema::{Nanos, Process, ProcessId, Recorder, Unrecorded};

/// The subject of the pause in which recording is stopped from outside.
pub(super) const SWITCHED_OFF: u64 = OUTSIDE_SELECTION - 1;

pub(super) struct UnrecordedTime {
    process: ProcessId,
    /// The process's id in its own namespace, by which it names its main thread.
    own_pid: u32,
    /// By the subject of each pause that is going on.
    paused_since: HashMap<u64, Nanos>,
    count: u64,
    /// Only changes are announced, so no record says that it starts outside the selected regions.
    awaits_first_region: bool,
}

impl UnrecordedTime {
    /// Notes what the filters leave out, which is known from the start.
    pub(super) fn new(
        process: ProcessId,
        own_pid: u32,
        process_start: Nanos,
        options: &Options,
        recorder: &mut Recorder,
    ) -> Self {
        let (start, window) = (options.start, &options.filter.window);
        let [from, to] = [window.start, window.end].map(|it| it.saturating_add(start));
        // Any gap may hold a kernel that a filter left out.
        let to = if hides_kernels_among_work(&options.filter) { start } else { to };
        for (begin, end) in [(start, from), (to, Nanos::MAX)] {
            if begin < end {
                recorder.unrecorded(Unrecorded { process, tid: None, begin, end });
            }
        }
        let from_start = options.filter.starts_paused.then_some((WHOLE_PROCESS, process_start));
        let (paused_since, awaits_first_region) =
            (from_start.into_iter().collect(), !options.selected_regions.is_empty());
        Self { process, own_pid, paused_since, count: 0, awaits_first_region }
    }

    pub(super) fn pause(&mut self, subject: u64, time: Nanos) {
        self.paused_since.entry(subject).or_insert(time);
    }

    pub(super) fn resume(
        &mut self,
        subject: u64,
        time: Nanos,
        facts: &Process,
        recorder: &mut Recorder,
    ) {
        recorder.resumed(self.process, time);
        self.awaits_first_region &= subject != OUTSIDE_SELECTION;
        // Only a change is announced, so a process that enters a selected region was outside.
        let since_start = (subject == OUTSIDE_SELECTION).then_some(facts.start);
        let Some(begin) = self.paused_since.remove(&subject).or(since_start) else { return };
        self.count += u64::from(subject != SWITCHED_OFF);
        if self.count <= Unrecorded::MAX_WITHOUT_GPU
            || subject == SWITCHED_OFF
            || !facts.devices.is_empty()
        {
            recorder.unrecorded(self.span(subject, begin, time, facts));
        }
    }

    /// Notes the pauses that are going on as far as `now`, for a snapshot.
    pub(super) fn note_so_far(&mut self, now: Nanos, facts: &Process, recorder: &mut Recorder) {
        for (subject, begin) in Vec::from_iter(self.paused_since.drain()) {
            if begin < now {
                recorder.unrecorded(self.span(subject, begin, now, facts));
            }
            self.paused_since.insert(subject, begin.max(now));
        }
    }

    /// Whether the program has paused the whole process, or is outside the selected regions.
    pub(super) fn is_paused_by_program(&self) -> bool {
        self.awaits_first_region
            || [WHOLE_PROCESS, OUTSIDE_SELECTION]
                .iter()
                .any(|it| self.paused_since.contains_key(it))
    }

    pub(super) fn finish(&self, facts: &Process, recorder: &mut Recorder) {
        for (&subject, &begin) in &self.paused_since {
            recorder.unrecorded(self.span(subject, begin, facts.end.unwrap_or(Nanos::MAX), facts));
        }
    }

    fn span(&self, subject: u64, begin: Nanos, end: Nanos, facts: &Process) -> Unrecorded {
        let tid = match subject {
            WHOLE_PROCESS | OUTSIDE_SELECTION | SWITCHED_OFF => None,
            tid if tid == u64::from(self.own_pid) => Some(facts.pid),
            tid => Some(tid as u32),
        };
        Unrecorded { process: self.process, tid, begin, end }
    }
}

/// Whether some GPU work is recorded, but not every kernel.
fn hides_kernels_among_work(filter: &Filter) -> bool {
    match &filter.kernels {
        Some(names) => !(names.include.is_empty() && names.exclude.is_empty()),
        None => filter.transfers.is_some(),
    }
}
