//! Joins the passes of a workload, each of which ran the program and read some of the counters.

use foldhash::HashMap;

use super::recorded::dense_gpu_numbers;
use super::{Dispatch, Recorded};
use crate::metrics::formula::{ColumnName, DURATION};

/// How long a dispatch took in one pass.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    /// A position in [`Recorded::dispatches`].
    pub row: u32,
    /// How many rows of counters gave this time.
    pub counters: u32,
    pub duration: f64,
}

/// What was read from one pass, or from several that are already joined.
pub(super) struct Pass {
    pub recorded: Recorded,
    pub timings: Vec<Timing>,
    /// The level counter that it accumulates, if that is known.
    pub level: Option<String>,
    /// Whether it had a row for each dispatch and counter.
    pub is_long: bool,
}

/// What makes dispatches of different passes the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Matching {
    /// They are the n-th launch of a kernel with the same sizes on a GPU.
    Sizes,
    /// They are the n-th launch of a kernel on a GPU.
    Kernel,
    /// They have the same id, because all files come from a single run.
    Id,
}

impl Matching {
    /// A key that is equal for launches that may be matched with each other.
    fn class(self, dispatch: &Dispatch, gpu: u64) -> (usize, u64, [u64; 3]) {
        match self {
            Self::Sizes => (dispatch.kernel, gpu, dispatch.shape),
            Self::Kernel => (dispatch.kernel, gpu, [0; 3]),
            Self::Id => (dispatch.kernel, dispatch.id, dispatch.shape),
        }
    }
}

impl Pass {
    /// A pass of the long layout with no dispatches yet.
    pub(super) fn long(columns: usize) -> Self {
        Self { recorded: Recorded::new(columns), timings: Vec::new(), level: None, is_long: true }
    }

    /// Adds the dispatches of another process in the same pass.
    pub(super) fn append(&mut self, other: Self) {
        let first_row = self.recorded.dispatches.len() as u32;
        self.timings.extend(other.timings.iter().map(|t| Timing { row: first_row + t.row, ..*t }));
        self.recorded.append(other.recorded);
    }
}

/// The passes so far.
pub(super) struct Join<'a> {
    total: Option<Pass>,
    wanted: &'a [ColumnName],
    matching: Matching,
    /// Whether each column came from the pass of its own level counter, which no other replaces.
    is_final: Vec<bool>,
    /// Whether a later pass had a dispatch that the first lacks.
    has_grown: bool,
}

impl<'a> Join<'a> {
    pub(super) fn new(wanted: &'a [ColumnName], matching: Matching) -> Self {
        Self {
            total: None,
            wanted,
            matching,
            is_final: vec![false; wanted.len()],
            has_grown: false,
        }
    }

    /// Of a counter that several passes have, the long layout keeps the last value and the wide
    /// one the first, as the merged files of AMD's tool do.
    pub(super) fn add(&mut self, mut pass: Pass) {
        let is_own = |slot: usize| pass.level.is_some() && self.wanted[slot].level == pass.level;
        let Some(total) = &mut self.total else {
            self.is_final = (0..self.wanted.len()).map(is_own).collect();
            self.total = Some(pass);
            return;
        };
        let known = total.recorded.dispatches.len();
        let rows = match_rows(&mut total.recorded, &mut pass.recorded, self.matching);
        self.has_grown |= total.recorded.dispatches.len() > known;
        total
            .timings
            .extend(pass.timings.iter().map(|t| Timing { row: rows[t.row as usize], ..*t }));
        for (slot, values) in pass.recorded.columns.iter().enumerate() {
            let Some(values) = values else { continue };
            let replaces = is_own(slot) || (pass.is_long && !self.is_final[slot]);
            self.is_final[slot] |= is_own(slot);
            let joined = total.recorded.column(slot);
            for (&row, &value) in rows.iter().zip(values).filter(|(_, value)| !value.is_nan()) {
                let cell = &mut joined[row as usize];
                if replaces || cell.is_nan() {
                    *cell = value;
                }
            }
        }
    }

    /// Whether there are dispatches, but no pass has told how long any took.
    pub(super) fn lacks_times(&self) -> bool {
        let timings = self.total.as_ref().map_or(&[][..], |total| &total.timings);
        !timings.is_empty() && timings.iter().all(|timing| timing.duration.is_nan())
    }

    /// `None` if there was no pass. The long layout's dispatches and GPUs are numbered from 0.
    pub(super) fn finish(self) -> Option<Recorded> {
        let Pass { mut recorded, mut timings, is_long, .. } = self.total?;
        recorded.pad_columns();
        let mut counters = vec![0u64; recorded.dispatches.len()];
        timings
            .iter()
            .for_each(|timing| counters[timing.row as usize] += u64::from(timing.counters));
        let most = counters.iter().max().unwrap_or(&0);
        let partial = counters.iter().filter(|&count| count < most).count();
        if partial > 0 && self.matching != Matching::Id {
            recorded.warnings.push(format!(
                "{partial} of {} dispatches lack some counters: a file is cut off, or the passes \
                 did not launch the same kernels",
                counters.len()
            ));
        }
        timings.retain(|timing| !timing.duration.is_nan());
        if is_long {
            set_median_durations(&mut recorded.dispatches, timings);
            let gpus = dense_gpu_numbers(&recorded.dispatches);
            recorded.dispatches.iter_mut().zip(gpus).for_each(|(dispatch, gpu)| dispatch.gpu = gpu);
        } else {
            set_mean_durations(&mut recorded.dispatches, &timings);
        }
        if is_long || self.has_grown {
            recorded.renumber_dispatches();
        }
        for (slot, column) in self.wanted.iter().enumerate() {
            let durations = || recorded.dispatches.iter().map(|d| d.duration).collect();
            recorded.columns[slot] = Some(match (&*column.name, is_long) {
                (DURATION, _) | ("End_Timestamp", true) => durations(),
                ("Start_Timestamp", true) => vec![0.0; recorded.dispatches.len()],
                _ => continue,
            });
        }
        Some(recorded)
    }
}

/// The row in `total` of each dispatch of `pass`. Those that it lacks are added to it.
fn match_rows(total: &mut Recorded, pass: &mut Recorded, matching: Matching) -> Vec<u32> {
    let (total_order, pass_order) = (total.launch_order(), pass.launch_order());
    total.adopt_kernels(pass);
    let classes = |dispatches: &[Dispatch], order: &[usize]| -> Vec<_> {
        let gpus = dense_gpu_numbers(dispatches);
        order.iter().map(|&row| matching.class(&dispatches[row], gpus[row])).collect()
    };
    let total_classes = classes(&total.dispatches, &total_order);
    let pass_classes = classes(&pass.dispatches, &pass_order);
    let mut rows = vec![0; pass_order.len()];
    if total_classes == pass_classes {
        pass_order.iter().zip(total_order).for_each(|(&row, known)| rows[row] = known as u32);
        return rows;
    }
    // The rows of each class, the earliest last.
    let mut unmatched: HashMap<_, Vec<usize>> = HashMap::default();
    for (class, row) in total_classes.into_iter().zip(total_order).rev() {
        unmatched.entry(class).or_default().push(row);
    }
    for (class, row) in pass_classes.iter().zip(pass_order) {
        rows[row] = unmatched.get_mut(class).and_then(Vec::pop).unwrap_or_else(|| {
            total.dispatches.push(pass.dispatches[row]);
            total.dispatches.len() - 1
        }) as u32;
    }
    rows
}

fn set_mean_durations(dispatches: &mut [Dispatch], timings: &[Timing]) {
    let mut sums = vec![(0.0, 0.0); dispatches.len()];
    for timing in timings {
        let (sum, count) = &mut sums[timing.row as usize];
        (*sum, *count) = (*sum + timing.duration, *count + 1.0);
    }
    for (dispatch, (sum, count)) in dispatches.iter_mut().zip(sums) {
        dispatch.duration = sum / count;
    }
}

/// The median over a dispatch's rows of counters, so a pass counts once for each that it has.
fn set_median_durations(dispatches: &mut [Dispatch], mut timings: Vec<Timing>) {
    timings.sort_unstable_by(|a, b| a.row.cmp(&b.row).then(a.duration.total_cmp(&b.duration)));
    for own in timings.chunk_by(|a, b| a.row == b.row) {
        let count: u64 = own.iter().map(|timing| u64::from(timing.counters)).sum();
        let at = |position: u64| {
            let mut seen = 0;
            let reaches = |timing: &&Timing| {
                seen += u64::from(timing.counters);
                seen > position
            };
            own.iter().find(reaches).unwrap_or(&own[0]).duration
        };
        dispatches[own[0].row as usize].duration =
            at(count.saturating_sub(1) / 2).midpoint(at(count / 2));
    }
}
