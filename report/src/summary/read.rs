//! Merges the analyses of all recordings of a job, which it walks or takes from their results.

use super::{
    Options, Overview, Summary,
    batches::{Unit, batches, has_gpu_work},
    heaviest_names, stored,
    walker::{Depth, MAX_NAMES_IN_PARALLEL, Walker},
};
use crate::{
    analyses::{Analyses, JobInput},
    gpu_timeline::{GpuTimeline, JobGpus, UsedGpu, UsedGpus},
    messages::Job,
    parallel,
    walk::{MAX_NAMES, Member, NameTable, SharedNames},
};
use rocsys_trace_schema::{Recording, RecordingError, sorter::Store};
use std::{
    collections::BTreeSet,
    io,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

pub(super) fn summarise(
    recordings: &[Recording],
    depth: Depth,
    options: &Options,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<Summary, RecordingError> {
    let walker = Walker { depth, options, progress };
    let room = if recordings.len() > 1 { MAX_NAMES_IN_PARALLEL } else { MAX_NAMES };
    let reader = Reader::new(recordings, walker, NameTable::stopping_at(room));
    let read = reader.read_in_parallel();
    if !reader.names.lock().has_overflowed() {
        return read.and_then(|()| reader.finish().map_err(RecordingError::Output));
    }
    drop(reader);
    let names = heaviest_names::choose(recordings, progress)?;
    Reader::new(recordings, walker, names).read_in_order(0..recordings.len())
}

pub(super) struct Reader<'a> {
    recordings: &'a [Recording],
    walker: Walker<'a>,
    names: SharedNames,
    store: Store,
    merged: Mutex<(Option<Analyses>, UsedGpus)>,
    results_used: AtomicUsize,
}

impl<'a> Reader<'a> {
    pub(super) fn new(recordings: &'a [Recording], walker: Walker<'a>, names: NameTable) -> Self {
        let (store, merged, results_used) = Default::default();
        Self { recordings, walker, names: SharedNames::new(names), store, merged, results_used }
    }

    fn member(&self, position: usize) -> Member<'_> {
        let (recording, is_one_of_many) = (&self.recordings[position], self.recordings.len() > 1);
        Member { position, recording, names: &self.names, is_one_of_many }
    }

    /// It looks for each result as late as it can, since other processes may be storing them.
    fn read_in_parallel(&self) -> Result<(), RecordingError> {
        for units in batches(&Vec::from_iter(self.recordings.iter().enumerate())) {
            let lacking = parallel::map(&units, |_, unit| {
                let mut lacking = self.take_results(unit);
                if let Some(position) = lacking.pop_if(|_| !has_gpu_work(unit[0].1)) {
                    self.walk(&self.member(position), &GpuTimeline::default())?;
                }
                Ok(lacking)
            })?;
            let (mut members, mut unread) = (Vec::new(), BTreeSet::new());
            for (unit, lacking) in units.iter().zip(lacking).filter(|it| !it.1.is_empty()) {
                members.extend(unit.iter().map(|&(position, _)| self.member(position)));
                unread.extend(lacking);
            }
            let timeline = self.walker.timeline(&members)?;
            members.retain(|member| unread.contains(&member.position));
            parallel::map(&members, |_, member| self.walk(member, &timeline))?;
        }
        Ok(())
    }

    /// Reads the recordings at these positions on this thread, and uses no stored result.
    pub(super) fn read_in_order(
        self,
        positions: impl IntoIterator<Item = usize>,
    ) -> Result<Summary, RecordingError> {
        let members = Vec::from_iter(positions.into_iter().map(|position| self.member(position)));
        let timeline = self.walker.timeline(&members)?;
        members.iter().try_for_each(|member| self.walk(member, &timeline))?;
        self.finish().map_err(RecordingError::Output)
    }

    /// Returns the positions of the recordings that must be walked.
    fn take_results(&self, unit: &Unit<'_>) -> Vec<usize> {
        let Walker { depth, options, progress } = self.walker;
        if depth == Depth::Totals || self.recordings.len() == 1 {
            return unit.iter().map(|it| it.0).collect();
        }
        stored::take_results(
            unit,
            options,
            (&self.names, &self.store),
            |position, analyses, gpus| {
                progress(self.recordings[position].byte_len() * (1 + u64::from(!gpus.is_empty())));
                self.results_used.fetch_add(1, Relaxed);
                self.merge(position, analyses, gpus);
            },
        )
    }

    fn walk(&self, member: &Member<'_>, timeline: &GpuTimeline) -> Result<(), RecordingError> {
        let analyses = self.walker.walk(member, timeline, &self.store)?;
        let gpus = timeline.used.get(&member.position).cloned().unwrap_or_default();
        self.merge(member.position, analyses, gpus);
        Ok(())
    }

    fn merge(&self, position: usize, analyses: Analyses, gpus: Vec<UsedGpu>) {
        let (merged, used) = &mut *self.merged.lock().unwrap_or_else(PoisonError::into_inner);
        used.insert(position, gpus);
        match merged {
            Some(merged) => merged.merge(analyses),
            None => *merged = Some(analyses),
        }
    }

    fn finish(self) -> io::Result<Summary> {
        let Self { recordings, results_used, .. } = self;
        let (merged, used) = self.merged.into_inner().unwrap_or_else(PoisonError::into_inner);
        let (names, JobGpus { gpus, positions }) = (&self.names.into_table(), JobGpus::of(used));
        // Its file goes away once the analyses have sorted their records for the whole job.
        drop(self.store);
        let mut overview = Overview::of(recordings);
        if names.has_overflowed() {
            let remark = "too many names to list: those with the least time are in `(other names)`";
            overview.trust.remarks.push(remark.to_owned());
        }
        let job = &match &merged {
            Some(merged) if self.walker.depth == Depth::Everything => merged.align(recordings)?,
            _ => Job::default(),
        };
        let input = JobInput {
            overview: &overview,
            job,
            names,
            recordings,
            gpus: &gpus,
            gpu_positions: &positions,
        };
        let mut reports = merged.map(|it| it.finish(&input)).transpose()?.unwrap_or_default();
        if let Some(steps) = &mut reports.steps.steps {
            let slow = reports.snapshot.snapshot.as_ref().and_then(|it| it.slow.as_ref());
            let step = steps.slowest.iter().find(|step| step.is_outlier);
            steps.is_explained =
                slow.zip(step).is_some_and(|(slow, step)| slow.explains(&step.place));
            reports.operators.count_sample(steps);
        }
        Ok(Summary { reports, overview, results_used: results_used.into_inner() })
    }
}
