//! The metrics of a run, and what the text and the JSON of one have in common.

use super::{
    ProfileOptions,
    counted::CountedTree,
    tree::{Branch, NodeId, Tree},
};
use rocsys_trace_schema::Run;
use std::borrow::Cow;

/// The finished profiles of a run.
pub struct Profiles<'a> {
    pub(super) run: &'a Run,
    pub(super) options: ProfileOptions,
    pub(super) traced: Tree,
    pub(super) on_cpu: Tree,
    pub(super) in_real_time: Tree,
    pub(super) counted: Vec<CountedTree>,
}

impl Profiles<'_> {
    /// `wall_clock`, then those profiles for which there are samples.
    pub fn iter(&self) -> impl Iterator<Item = Profile<'_>> {
        let (cpu, real) = (&self.on_cpu, &self.in_real_time);
        let all = [
            (&WALL_CLOCK, &self.traced),
            if real.is_empty() {
                (&SAMPLING_WALL_CLOCK_ON_CPU, cpu)
            } else {
                (&SAMPLING_WALL_CLOCK, real)
            },
            (&SAMPLING_CPU_CLOCK, cpu),
            (&SAMPLING_PERCENT, if cpu.is_empty() { real } else { cpu }),
        ];
        let (run, options) = (self.run, self.options);
        let counted = self.counted.iter().map(|it| (&it.metric, &it.tree, it.unsampled));
        (all.into_iter().map(|(metric, tree)| (metric, tree, 0)).chain(counted))
            .filter(|(metric, tree, _)| metric.name == WALL_CLOCK.name || !tree.is_empty())
            .map(move |(metric, tree, unsampled)| Profile { run, options, metric, tree, unsampled })
    }
}

pub(super) struct Metric {
    pub(super) name: Cow<'static, str>,
    pub(super) description: Cow<'static, str>,
    pub(super) unit: Unit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unit {
    Seconds,
    /// A percentage of the samples of the row's thread.
    Percent,
    Count,
}

impl Metric {
    const fn new(name: &'static str, description: &'static str, unit: Unit) -> Self {
        Self { name: Cow::Borrowed(name), description: Cow::Borrowed(description), unit }
    }
}

static WALL_CLOCK: Metric =
    Metric::new("wall_clock", "Real-clock timer (i.e. wall-clock timer)", Unit::Seconds);
static SAMPLING_WALL_CLOCK: Metric =
    Metric::new("sampling_wall_clock", "Real time that the samples stand for", Unit::Seconds);
static SAMPLING_WALL_CLOCK_ON_CPU: Metric = Metric::new(
    "sampling_wall_clock",
    "Real time on a CPU, without waiting (--sample realtime has both)",
    Unit::Seconds,
);
static SAMPLING_CPU_CLOCK: Metric =
    Metric::new("sampling_cpu_clock", "CPU time that the samples stand for", Unit::Seconds);
static SAMPLING_PERCENT: Metric =
    Metric::new("sampling_percent", "Percentage of samples", Unit::Percent);

/// One metric of a run, ready to be written.
pub struct Profile<'a> {
    pub(super) run: &'a Run,
    pub(super) options: ProfileOptions,
    pub(super) metric: &'a Metric,
    pub(super) tree: &'a Tree,
    /// The part of a CPU counter that is in no row.
    unsampled: u64,
}

/// The rows under one root, as both layouts need them.
pub(super) struct Section {
    pub(super) root: NodeId,
    /// The MPI rank, or else the place of the process among those of the run.
    pub(super) rank: u32,
    /// What each label starts with.
    tag: String,
    /// Turns nanoseconds or counts into the metric's unit.
    pub(super) scale: f64,
}

impl<'a> Profile<'a> {
    /// The name of the metric, which is also that of its files.
    pub fn name(&self) -> &'a str {
        &self.metric.name
    }

    pub(super) fn unit(&self) -> &'static str {
        match self.metric.unit {
            Unit::Seconds => "sec",
            Unit::Percent => "%",
            Unit::Count => "count",
        }
    }

    pub(super) fn sections(&self) -> Vec<Section> {
        let mut processes: Vec<_> = self.tree.roots().map(|(branch, _)| branch.process).collect();
        processes.dedup();
        let mpi_rank = self.run.origin.rank.filter(|_| processes.len() == 1);
        let shows_rank =
            !self.options.collapse_processes && (mpi_rank.is_some() || processes.len() > 1);
        let last_thread = self.tree.roots().filter_map(|(branch, _)| branch.thread).max();
        let digits = last_thread.unwrap_or(0).to_string().len();
        let section = |(branch, root): (Branch, NodeId)| {
            let place = processes.partition_point(|&process| process < branch.process);
            let rank = mpi_rank.unwrap_or(place as u32);
            let process = if shows_rank { format!("|{rank}") } else { String::new() };
            let thread = branch.thread.map(|it| format!("|{it:0digits$}")).unwrap_or_default();
            let whole = self.tree.node(root).inclusive.sum.max(1) as f64;
            let scale = match self.metric.unit {
                Unit::Seconds => 1e-9,
                Unit::Percent => 100.0 / whole,
                Unit::Count => 1.0,
            };
            Section { root, rank, tag: format!("{process}{thread}>>> "), scale }
        };
        self.tree.roots().map(section).collect()
    }

    /// What a reader must know before believing the rows.
    pub(super) fn remarks(&self) -> Vec<String> {
        let mut remarks = self.run.trust.remarks();
        remarks.extend(self.tree.remarks());
        if self.unsampled > 0 {
            let unit = if self.metric.unit == Unit::Seconds { "ns" } else { "events" };
            remarks.push(format!(
                "no sample read {} more {unit}, which are in no row",
                self.unsampled
            ));
        }
        remarks.extend(self.partial_names().map(|name| {
            format!("the rows of {name} are partial: they lack the calls after it was throttled")
        }));
        remarks
    }

    /// The throttled functions and loops, whose rows lack calls. Sampled profiles have no such rows.
    pub(super) fn partial_names(&self) -> impl Iterator<Item = &str> {
        let sites = self.run.trust.throttled.iter().filter(|_| self.name() == WALL_CLOCK.name);
        sites.map(|site| &*site.name)
    }
}

impl Section {
    pub(super) fn label(&self, depth: u32, name: &str) -> String {
        match depth.checked_sub(1) {
            None => format!("{}{name}", self.tag),
            Some(indent) => format!("{}{}|_{name}", self.tag, "  ".repeat(indent as usize)),
        }
    }
}
