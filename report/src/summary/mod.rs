//! Where the time of a run went, and why its GPUs were idle.
//!
//! One pass over the recordings adds up each name ([`tally`]). GPU work arrives late and in no
//! order, so it is sorted ([`gpu`]), and a second pass finds what each thread was inside when it
//! launched work or kept a GPU waiting ([`blame`]). Memory does not grow with the run.

mod blame;
mod data;
mod devices;
mod durations;
mod findings;
mod folded;
mod gpu;
mod kind;
mod ledger;
mod ranks;
mod render;
mod rows;
mod samples;
mod schedule;
mod spreadsheet;
mod tally;
#[cfg(test)]
mod tests;
mod throttling;
mod trust;
mod unrecorded;

pub(crate) use data::Accuracy;
pub use data::Summary;
pub use folded::{Stacks, write_folded};

use data::{
    Activity, Finding, Gpu, HotFunction, IdleCause, IdlePart, Kernel, LateRank, Region, Share,
    Spread, Statement, Sync, ThreadAtEnd, ThreadWork, Timing, Transfer,
};
use kind::Kind;
use ranks::Extremes;
use rocsys_trace_schema::{Exit, Recording, RecordingError};
use rows::{Row, Rows};
use schedule::Offsets;
use std::cmp::Reverse;
use tally::Tally;

const VERSION: u32 = 1;

impl Summary {
    /// Summarises the recordings of one run, one for each rank. `progress` is told the length of
    /// each block that is read; a run with GPU work is read twice.
    pub fn of(
        recordings: &[Recording],
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self, RecordingError> {
        Self::build(recordings, true, progress)
    }

    /// Leaves out what needs the events in order: GPUs, GPU time of ranges and late ranks.
    pub(crate) fn totals(recordings: &[Recording]) -> Result<Self, RecordingError> {
        Self::build(recordings, false, &mut |_| {})
    }

    fn build(
        recordings: &[Recording],
        in_depth: bool,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self, RecordingError> {
        let (mut tally, mut extremes) = first_pass(recordings, Rows::new(), in_depth, progress)?;
        let overflowed = tally.rows.overflowed();
        if overflowed {
            let rows = { tally }.rows.heaviest();
            (tally, extremes) = first_pass(recordings, rows, in_depth, progress)?;
        }
        let Tally { mut rows, samples, activities, collectives, unfinished } = tally;
        let runs = || recordings.iter().map(Recording::run);
        let mut summary = Self {
            version: VERSION,
            command: runs().next().map(|run| run.origin.command.clone()).unwrap_or_default(),
            duration_ns: runs().map(|run| run.end - run.origin.start).max().unwrap_or(0),
            exit: runs().filter_map(|run| run.exit).min_by_key(|exit| match exit {
                Exit::Signal(_) => 0,
                Exit::Code(0) => 2,
                Exit::Code(_) => 1,
            }),
            trust: trust::statement(recordings),
            unfinished,
            ..Self::default()
        };
        if overflowed {
            let remark = "too many names to list: those with the least time are in `(other names)`";
            summary.trust.remarks.push(remark.to_owned());
        }
        if let Some(activities) = activities {
            let (mut gpus, schedule) = activities.finish().map_err(RecordingError::Output)?;
            summary.outside_ranges =
                blame::assign(recordings, &schedule, (&mut rows, &samples), &mut gpus, progress)?;
            gpus.sort_by(|a, b| (&a.host, a.index, &a.uuid).cmp(&(&b.host, b.index, &b.uuid)));
            summary.gpus = gpus;
        }
        summary.ranks.count = recordings.len();
        if let Some(collectives) = collectives {
            summary.ranks.spread = extremes.spread(&rows);
            summary.ranks.waited_for =
                collectives.waited_for(&rows).map_err(RecordingError::Output)?;
        }
        summary.list(rows);
        throttling::add_unrecorded_calls(&mut summary.regions, &summary.trust.throttled);
        summary.findings = findings::of(&summary);
        Ok(summary)
    }

    fn list(&mut self, rows: Rows) {
        let mut rows: Vec<Row> = rows.into_used().collect();
        rows.sort_unstable_by(|a, b| (b.total, &a.name, a.kind).cmp(&(a.total, &b.name, b.kind)));
        for mut row in rows {
            let (name, kind, self_ns) = (row.name.to_string(), row.kind, row.own);
            let timing = Timing {
                count: row.count,
                total_ns: row.total,
                median_ns: row.durations.percentile(50),
                p99_ns: row.durations.percentile(99),
                min_ns: row.durations.min,
                max_ns: row.durations.max,
            };
            if let Some(category) = kind.category() {
                self.regions.push(Region {
                    name,
                    category,
                    kind,
                    timing,
                    self_ns,
                    gpu_ns: row.gpu,
                    accuracy: Accuracy::Exact,
                });
            } else if kind == Kind::Kernel {
                self.kernels.push(Kernel { name, timing });
            } else if kind == Kind::Copy {
                let bytes_per_second =
                    (row.own > 0).then(|| row.bytes as f64 * 1e9 / row.own as f64);
                self.copies.push(Transfer { name, timing, bytes: row.bytes, bytes_per_second });
            } else {
                let clock = if kind == Kind::CpuSample { "cputime" } else { "realtime" };
                let (samples, total_ns) = (row.count, row.total);
                self.hot_functions.push(HotFunction { name, clock, samples, self_ns, total_ns });
            }
        }
        self.hot_functions.sort_by_key(|function| Reverse(function.self_ns));
    }
}

fn first_pass(
    recordings: &[Recording],
    rows: Rows,
    in_depth: bool,
    progress: &mut dyn FnMut(u64),
) -> Result<(Tally, Extremes), RecordingError> {
    let has_gpu_work = recordings.iter().any(|it| it.run().totals.gpu_work() > 0);
    let mut tally = Tally {
        rows,
        samples: Default::default(),
        activities: (in_depth && has_gpu_work).then(Default::default),
        collectives: (in_depth && recordings.len() > 1).then(Default::default),
        unfinished: Vec::new(),
    };
    let (mut extremes, mut offsets) = (Extremes::default(), Offsets::default());
    for (position, recording) in (0..).zip(recordings) {
        let rank = recording.run().origin.rank.unwrap_or(position);
        tally.add(recording, rank, offsets, progress)?;
        extremes.add_rank(rank, &tally.rows);
        offsets = offsets.after(recording.run());
    }
    Ok((tally, extremes))
}
