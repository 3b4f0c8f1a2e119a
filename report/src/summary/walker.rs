//! Walks one recording of a job into analyses of its own.

use super::Options;
use crate::{
    analyses::{Analyses, RecordingInput},
    gpu_timeline::GpuTimeline,
    walk::{MAX_NAMES, Member, WalkOptions, walk},
};
use rocsys_trace_schema::{RecordingError, sorter::Store};

/// Each core holds the figures of one rank. So that this stays small, the ranks of a job with more
/// names of one kind than this are read one after the other.
pub(super) const MAX_NAMES_IN_PARALLEL: usize = MAX_NAMES / 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Depth {
    Totals,
    Everything,
}

/// What the walks over all recordings have in common.
#[derive(Clone, Copy)]
pub(super) struct Walker<'a> {
    pub depth: Depth,
    pub options: &'a Options,
    pub progress: &'a (dyn Fn(u64) + Sync),
}

impl Walker<'_> {
    pub(super) fn timeline(&self, members: &[Member<'_>]) -> Result<GpuTimeline, RecordingError> {
        match self.depth {
            Depth::Totals => Ok(GpuTimeline::default()),
            Depth::Everything => GpuTimeline::of(members, self.progress),
        }
    }

    /// `timeline` is that of some recordings with `member` among them.
    pub(super) fn walk(
        &self,
        &Member { position, recording, names, is_one_of_many }: &Member<'_>,
        timeline: &GpuTimeline,
        store: &Store,
    ) -> Result<Analyses, RecordingError> {
        let (run, schedule) = (recording.run(), timeline.schedules.get(&position));
        let lowest_rank = run.ranks().first().copied();
        let rank = lowest_rank.unwrap_or(position as u32);
        let process_ranks = &match lowest_rank {
            Some(_) => run.process_ranks(),
            None => vec![Some(rank); run.processes.len()],
        };
        let input = RecordingInput {
            run,
            position,
            rank,
            process_ranks,
            is_compared: self.depth == Depth::Everything
                && (is_one_of_many || run.ranks().len() > 1),
            gpus: &timeline.gpus,
            schedule,
            store,
            step_name: self.options.step.as_deref(),
        };
        let options = WalkOptions { names: Some(names), position, schedule, windows: None };
        let analyses = Analyses::start(&input).map_err(RecordingError::Output)?;
        let mut analyses = walk(recording, options, analyses, &mut |read| (self.progress)(read))?;
        analyses.end_recording(&input).map_err(RecordingError::Output)?;
        Ok(analyses)
    }
}
