//! What is compared of one run.

use super::{
    causes::{Causes, SAMPLE, WAIT},
    outside_steps,
};
use crate::{
    analyses::{
        Reports,
        gpu_work::Graph,
        operators::{NO_OPERATOR, OperatorsReport},
        steps::{Steps, without_number},
    },
    document::Accuracy,
    summary::{Options, Overview, Summary},
};
use rocsys_trace_schema::{Exit, Incident, Nanos, Recording, RecordingError};
use std::collections::{BTreeMap, BTreeSet};

/// A kind and a name.
pub(super) type Key = (String, String);
/// Time and count.
pub(super) type Totals = BTreeMap<Key, (f64, f64)>;

pub(super) const WHOLE_RUN: (&str, &str) = ("run", "(whole run)");
/// What [`WHOLE_RUN`] is called where a run has only a window.
pub(super) const WINDOW: (&str, &str) = ("run", "(window)");
pub(crate) const TYPICAL_STEP: (&str, &str) = ("run", "(typical step)");
pub(super) const ALL_KERNELS: (&str, &str) = ("run", "(all kernels)");
pub(super) const OPERATOR: &str = "operator";
pub(super) const GRAPH: &str = "graph";

pub(super) fn key((kind, name): (&str, &str)) -> Key {
    (kind.to_owned(), name.to_owned())
}

/// Whether it is the total of one kernel, or of one kind of copy.
pub(super) fn is_node(key: &Key) -> bool {
    ["kernel", "copy"].contains(&&*key.0)
}

/// Whether it is one step with a name of its own, such as `step 12`.
pub(super) fn is_numbered((_, name): &Key, steps: &str) -> bool {
    name != steps && without_number(name) == steps
}

/// The totals of one run, as the mean of its ranks.
#[derive(Debug, Default)]
pub struct Measurement {
    pub(super) totals: Totals,
    /// The totals that are not exact.
    pub(super) accuracies: BTreeMap<Key, Accuracy>,
    /// The operators that have time of their own, and do not only call others.
    pub(super) working_operators: BTreeSet<String>,
    /// Whether the time of an operator is that of the GPU work that it launched.
    pub(super) has_gpu_operators: bool,
    /// Whether graphs were replayed whose kernels are in no kernel's total.
    pub(super) has_unsampled_graphs: bool,
    pub(super) causes: Causes,
    pub(super) steps: Option<PerStep>,
    pub(super) is_window: bool,
    exit_status: i32,
    flaw: Option<&'static str>,
    remarks: Vec<String>,
}

#[derive(Debug)]
pub(super) struct PerStep {
    pub name: String,
    pub count: u64,
    pub median_ns: Nanos,
    /// Means over the steps after the warm-up, of the names that those have.
    pub means: Totals,
}

impl Measurement {
    /// Reads the recordings of one run, one for each rank.
    pub fn of(recordings: &[Recording]) -> Result<Self, RecordingError> {
        Self::with(recordings, &Options::default())
    }

    /// Like [`of`](Self::of), with the user's choices.
    pub fn with(recordings: &[Recording], options: &Options) -> Result<Self, RecordingError> {
        let mut summary = Summary::totals(recordings, options)?;
        let has_gpu_work = recordings.iter().any(|it| it.run().totals.gpu_work() > 0);
        if has_gpu_work && !summary.reports.operators.operators.is_empty() {
            summary = Summary::with(recordings, options, &|_| {})?;
        }
        let Summary { overview, reports, .. } = summary;
        let mut run =
            Self { flaw: flaw(&overview), is_window: overview.window.is_some(), ..Self::default() };
        let ranks = overview.rank_count as f64;
        run.add_totals(recordings, &reports, ranks);
        run.add_causes(&reports, ranks);
        run.add_operators(&reports.operators, ranks);
        if let Some(steps) = &reports.steps.steps {
            run.steps = Some(run.per_step(recordings, steps, &reports.gpu_work.graphs, ranks)?);
        }
        run.exit_status = if let Some(Exit::Code(code)) = overview.exit { code } else { 0 };
        run.remarks = overview.trust.remarks;
        if run.exit_status != 0 {
            run.remarks.push(format!("the program's exit status was {}", run.exit_status));
        }
        Ok(run)
    }

    /// Adds one `share` of a time and a count.
    pub(super) fn add(&mut self, name: (&str, &str), time: Nanos, count: u64, share: f64) {
        let total = self.totals.entry(key(name)).or_default();
        *total = (total.0 + time as f64 / share, total.1 + count as f64 / share);
    }

    fn add_totals(&mut self, recordings: &[Recording], reports: &Reports, ranks: f64) {
        for run in recordings.iter().map(Recording::run) {
            self.add(WHOLE_RUN, run.end - run.origin.start, 1, recordings.len() as f64);
        }
        for region in reports.regions.regions.iter().filter(|region| region.is_user_code()) {
            let name = (&*region.kind.name, &*region.name);
            self.add(name, region.timing.total_ns, region.timing.count, ranks);
            self.mark(name, region.accuracy);
        }
        // Such totals are partial only beside a run that has the kernels of its graphs.
        let comparable = |it| if it == Accuracy::Partial { Accuracy::Exact } else { it };
        for kernel in &reports.gpu_work.kernels {
            for name in [("kernel", &*kernel.name), ALL_KERNELS] {
                self.add(name, kernel.timing.total_ns, kernel.timing.count, ranks);
                self.mark(name, comparable(kernel.accuracy));
            }
        }
        for copy in &reports.gpu_work.copies {
            self.add(("copy", &copy.name), copy.timing.total_ns, copy.timing.count, ranks);
            self.mark(("copy", &copy.name), comparable(copy.accuracy));
        }
        for graph in &reports.gpu_work.graphs {
            let name = (GRAPH, &*graph.name);
            self.add(name, graph.estimated_ns(), graph.replay_count(), ranks);
            if graph.sampled_count > 0 {
                self.mark(name, Accuracy::Estimated);
            }
            if graph.unsampled_ns > 0 {
                self.has_unsampled_graphs = true;
                self.add(ALL_KERNELS, graph.unsampled_ns, 0, ranks);
                self.mark(ALL_KERNELS, Accuracy::Estimated);
            }
        }
    }

    fn mark(&mut self, name: (&str, &str), accuracy: Accuracy) {
        self.accuracies.extend((accuracy != Accuracy::Exact).then(|| (key(name), accuracy)));
    }

    /// A sample of steps is scaled to all of them.
    fn add_operators(&mut self, report: &OperatorsReport, ranks: f64) {
        let share = match report.sample {
            None => ranks,
            Some(sample) if sample.steps == 0 => return,
            Some(sample) => ranks * sample.steps as f64 / sample.of_steps as f64,
        };
        self.has_gpu_operators = report.on_gpu;
        for operator in &report.operators {
            let (time, own) = match report.on_gpu {
                true => (operator.inside_gpu_ns(), operator.self_gpu_ns),
                false => (operator.total_ns, operator.self_ns()),
            };
            let name = (OPERATOR, &*operator.name);
            if time > 0 {
                self.add(name, time, operator.count, share);
                self.accuracies.extend(report.sample.map(|_| (key(name), Accuracy::Estimated)));
                self.working_operators.extend((own >= time / 4).then(|| name.1.to_owned()));
            }
        }
        if report.on_gpu && report.other_gpu_ns > 0 {
            self.add((OPERATOR, NO_OPERATOR), report.other_gpu_ns, 1, ranks);
            self.working_operators.insert(NO_OPERATOR.to_owned());
        }
    }

    fn per_step(
        &self,
        recordings: &[Recording],
        steps: &Steps,
        graphs: &[Graph],
        ranks: f64,
    ) -> Result<PerStep, RecordingError> {
        let mut means = self.totals.clone();
        for (&position, window) in &steps.steady_times {
            let outside = outside_steps::totals(&recordings[position], window.clone(), graphs)?;
            for (name, time, count) in outside {
                let all = (name.0 == "kernel").then(|| key(ALL_KERNELS));
                for name in all.into_iter().chain([name]).filter(|name| name.0 != OPERATOR) {
                    means.entry(name).and_modify(|it| {
                        *it = (it.0 - time as f64 / ranks, it.1 - count as f64 / ranks)
                    });
                }
            }
        }
        for ((kind, _), (time, count)) in
            Vec::from_iter(means.extract_if(.., |key, _| is_numbered(key, &steps.name)))
        {
            let all = means.entry((kind, steps.name.clone())).or_default();
            *all = (all.0 + time, all.1 + count);
        }
        let steady = (steps.count - steps.warm_up.count) as f64;
        means.insert(
            key(WHOLE_RUN),
            (steps.total_ns.saturating_sub(steps.warm_up.ns) as f64, steady),
        );
        means.retain(|_, &mut (time, _)| time >= 1.0);
        for ((kind, _), (time, count)) in &mut means {
            let steps = match () {
                () if kind == OPERATOR => steps.count as f64,
                () if kind == SAMPLE || kind == WAIT => steady,
                // What lies between two steps comes once less than they do.
                () if steady > 2.0 && (*count - steady).abs() <= 1.0 => *count,
                () => steady,
            };
            (*time, *count) = (*time / steps, count.max(1.0) / steps);
        }
        means.insert(key(TYPICAL_STEP), (steps.median_ns as f64, 1.0));
        Ok(PerStep {
            name: steps.name.clone(),
            count: steps.count,
            median_ns: steps.median_ns,
            means,
        })
    }

    pub fn has_steps(&self) -> bool {
        self.steps.is_some()
    }

    /// Why its totals are too small to be compared, as in "the run was cut short".
    pub fn flaw(&self) -> Option<&'static str> {
        self.flaw
    }

    /// The program's exit status; 0 if it has none.
    pub fn exit_status(&self) -> i32 {
        self.exit_status
    }

    /// What else is wrong with the run.
    pub fn remarks(&self) -> &[String] {
        &self.remarks
    }
}

fn flaw(overview: &Overview) -> Option<&'static str> {
    let had = |incident| overview.trust.incidents.contains_key(&incident);
    match overview.exit {
        _ if overview.trust.in_progress => Some("is still going"),
        _ if overview.trust.cut_short => Some("was cut short"),
        Some(Exit::Signal(_)) => Some("was ended by a signal"),
        _ if had(Incident::EventsDropped) || had(Incident::RingsDamaged) => Some("dropped events"),
        _ if had(Incident::GpuRecordsDropped) => Some("dropped GPU records"),
        _ if !overview.trust.complete => Some("is incomplete"),
        _ => None,
    }
}
