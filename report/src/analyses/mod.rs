//! The analyses behind a summary, one module each.
//!
//! An analysis observes the [walk](crate::walk) over one recording, merges with the same analysis
//! of other recordings, and finishes into a report. The report makes a section of the document.
//! What it holds after a recording has ended can be stored as [that rank's result](crate::rank_results).

#[macro_use]
mod combine;
mod timing;

pub(crate) mod collectives;
pub(crate) mod cpu_counters;
pub(crate) mod gpu_work;
pub(crate) mod gpus;
pub(crate) mod hot_code;
pub(crate) mod memory;
pub(crate) mod openmp;
pub(crate) mod operators;
pub(crate) mod ranks;
pub(crate) mod regions;
pub(crate) mod samples;
pub(crate) mod slow_python;
pub(crate) mod snapshot;
pub(crate) mod steps;
pub(crate) mod stuck;
pub(crate) mod unfinished;
pub(crate) mod waits;
pub(crate) mod whole_run;

use crate::{
    alignment::Alignment,
    document::Section,
    gpu_timeline::{GpuUsage, Schedule},
    messages::{Job, may_use_mpi},
    names::shorten_names,
    summary::Overview,
    walk::{NameTable, Observer},
};
use rocsys_trace_schema::{Nanos, Recording, Run, sorter::Store};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{collections::BTreeMap, io};

// The sections of a document are in this order.
analyses! {
    snapshot: snapshot::SnapshotReason,
    steps: steps::StepFinder,
    regions: regions::Regions,
    openmp: openmp::ParallelRegions,
    operators: operators::Operators,
    gpu_work: gpu_work::WorkByName,
    memory: memory::PeakMemory,
    samples: samples::SampledFunctions,
    hot_code: hot_code::HotCode,
    cpu_counters: cpu_counters::CpuCounters,
    slow_python: slow_python::TimeByLine,
    waits: waits::Waits,
    gpus: gpus::IdleTime,
    collectives: collectives::Communication,
    ranks: ranks::RankComparison,
    stuck: stuck::StuckThreads,
    unfinished: unfinished::UnfinishedThreads,
    whole_run: whole_run::WholeRunTotals,
}

pub(crate) trait Analysis: Observer + Send + Serialize + DeserializeOwned {
    type Report: Report;

    /// Called before the walk over each recording.
    fn start(input: &RecordingInput<'_>) -> io::Result<Self>;

    /// Called after that walk. Mark the fields that only the walk needs `#[serde(skip)]`. The others
    /// may depend on nothing but the input, and keep names only as [`NameId`](crate::walk::NameId)s or text.
    fn end_recording(&mut self, _input: &RecordingInput<'_>) -> io::Result<()> {
        Ok(())
    }

    /// Takes in the result of other recordings. They come in any order, and the report must not
    /// depend on it.
    fn merge(&mut self, other: Self);

    fn finish(self, input: &JobInput<'_>) -> io::Result<Self::Report>;
}

/// The figures that an analysis found.
pub(crate) trait Report: Default {
    fn section(&self, overview: &Overview, detail: Detail) -> Section<'_>;
}

/// What an analysis is told about the recording that it observes.
pub(crate) struct RecordingInput<'a> {
    pub run: &'a Run,
    /// Its position among the recordings of the job.
    pub position: usize,
    /// Its lowest MPI rank, or else its position. A recording of `mpirun` itself holds several.
    pub rank: u32,
    /// The rank of each process, by its index. Only a launcher's own processes have none.
    pub process_ranks: &'a [Option<u32>],
    /// Whether the job has several ranks, which are to be compared.
    pub is_compared: bool,
    /// The GPUs of the recordings that are read with it, as its schedule numbers them.
    pub gpus: &'a [GpuUsage],
    /// `None` if it has no GPU work, or only totals are wanted.
    pub schedule: Option<&'a Schedule>,
    /// For any sorter that the analysis needs.
    pub store: &'a Store,
    /// The name that the user gave for the steps.
    pub step_name: Option<&'a str>,
}

impl RecordingInput<'_> {
    /// The rank of each thread, by its index.
    pub(crate) fn thread_ranks(&self) -> Vec<Option<u32>> {
        self.run.threads.iter().map(|it| self.process_ranks[it.process.index()]).collect()
    }
}

/// What an analysis is told when all recordings have been merged.
pub(crate) struct JobInput<'a> {
    pub overview: &'a Overview,
    /// The threads and the clocks of all ranks, if they are compared and use MPI.
    pub job: &'a Job,
    pub names: &'a NameTable,
    /// By position, for an analysis that reads a short part again.
    pub recordings: &'a [Recording],
    pub gpus: &'a [GpuUsage],
    /// A position in `gpus`, by that of a recording and the number in its schedule.
    pub gpu_positions: &'a BTreeMap<(usize, usize), usize>,
}

impl Analyses {
    /// Puts the recordings on one clock by the collectives that the walks have noted. Without MPI,
    /// the job is empty.
    pub(crate) fn align(&self, recordings: &[Recording]) -> io::Result<Job> {
        if !recordings.iter().any(|recording| may_use_mpi(recording.run())) {
            return Ok(Job::default());
        }
        let alignment = Alignment::of_noted(recordings, |position, parts| {
            self.ranks.add_collectives_of(position, parts)?;
            self.collectives.parts_of(position).map_or(Ok(()), |it| parts.add_on_gpus(it))
        })?;
        Ok(Job::with_alignment(recordings, alignment))
    }
}

/// How much the tables of a document show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// A few rows of the main tables, for the end of a run.
    Brief,
    /// All tables, most of them with this many rows.
    Rows(usize),
}

impl Detail {
    /// The limit for a table that has `factor` times the usual rows, unless it is to be brief.
    fn rows(self, factor: usize) -> usize {
        match self {
            Self::Brief => 3,
            Self::Rows(rows) => rows.saturating_mul(factor),
        }
    }
}

/// Stands for the range of a thread that is in none.
const OUTSIDE_RANGES: &str = "(outside any range)";
const BACKWARD_PASS: &str = "(backward pass)";
const GARBAGE_ADVICE: &str =
    "Call `gc.freeze()` after setting up, or `gc.disable()` and collect at chosen steps.";

/// A finding names a cause that takes at least a tenth of the time.
fn stands_out(part: Nanos, whole: Nanos) -> bool {
    part > 0 && part >= whole / 10
}

/// A name as it stands in a finding.
fn quoted(name: &str) -> String {
    format!("`{}`", shorten_names(&[name], 60).concat())
}

/// Sums of times from a damaged or imported recording can be of any size.
#[inline(always)]
fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}
