//! For how long recording was stopped from outside, or paused by the program or by a filter.

use super::Overview;
use crate::{
    document::{Paragraph, Tone},
    text::duration,
};
use rocsys_trace_schema::{Incident, Nanos, Recording, Run, Unrecorded};
use serde::Serialize;

/// Of the process that went unrecorded for longest. The field names are JSON keys.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Stopped {
    ns: Nanos,
    /// Whether the process had more pauses than were noted.
    at_least: bool,
}

impl Stopped {
    /// `None` if recording was never off for a whole process.
    pub(super) fn of(recordings: &[Recording]) -> Option<Self> {
        let processes = recordings.iter().flat_map(|it| Self::of_processes(it.run()));
        processes.filter(|it| it.ns > 0).max_by_key(|it| it.ns)
    }

    fn of_processes(run: &Run) -> Vec<Self> {
        // A filter on kernels makes all gaps between them unknown, and stops nothing else.
        let is_filter = |it: &Unrecorded| {
            it.begin <= run.origin.start && it.end >= run.end && run.totals.gpu_work() > 0
        };
        let mut times = Vec::from_iter(run.unrecorded.iter().filter(|it| !is_filter(it)));
        times.sort_unstable_by_key(|it| (it.process, it.begin));
        let of_process = |times: &[&Unrecorded]| {
            let process = run.process(times[0].process);
            let (mut ns, mut reached) = (0, process.start.max(run.origin.start));
            for time in times.iter().filter(|it| it.tid.is_none()) {
                let end = time.end.min(process.end.unwrap_or(run.end)).min(run.end);
                ns += end.saturating_sub(time.begin.max(reached));
                reached = reached.max(end);
            }
            let is_capped = times.len() as u64 >= Unrecorded::MAX_WITHOUT_GPU;
            Self { ns, at_least: is_capped && process.devices.is_empty() }
        };
        times.chunk_by(|one, next| one.process == next.process).map(of_process).collect()
    }

    pub(super) fn paragraph(self, overview: &Overview) -> Paragraph {
        let state = match overview.trust.incidents.contains_key(&Incident::SegmentsMissing) {
            true => "stopped, paused or lost",
            false => "stopped or paused",
        };
        let bound = if self.at_least { "at least " } else { "" };
        let whose =
            if overview.rank_count > 1 { " on the rank where that lasted longest" } else { "" };
        let (time, share) = (duration(self.ns), overview.share(self.ns));
        let text = format!("Recording was {state} for {bound}{time} ({share}){whose}.");
        Paragraph { lead: "Stopped: ", text, tone: Tone::Plain }
    }
}
