//! The figures of each GPU, and their tables. The field names are JSON keys.

use super::{causes::IdleAmount, findings};
use crate::{
    analyses::{Detail, Report},
    document::{Accuracy, Cell, CsvRow, Importance, Section, Table},
    gpu_timeline::GpuUsage,
    summary::Overview,
};
use rocsys_trace_schema::{Nanos, Roles, WaitKind, python};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, ops::Deref};

/// Stands for the range of a launch that is not in the recording.
pub(super) const NO_LAUNCH: &str = "(launch not recorded)";
/// Stands for the range in which tracing caused idle time.
const TRACING: &str = "(tracing)";

#[derive(Default)]
pub(crate) struct GpusReport {
    /// By host and index.
    pub gpus: Vec<Gpu>,
}

impl GpusReport {
    /// The longest that tracing kept one GPU idle.
    pub(crate) fn tracing_ns(&self) -> Nanos {
        self.gpus.iter().map(|gpu| gpu.tracing_ns).max().unwrap_or(0)
    }
}

/// Both lists have their largest entry first.
#[derive(Debug, Serialize)]
pub(crate) struct Gpu {
    #[serde(flatten)]
    pub usage: GpuUsage,
    pub idle_by: Vec<IdleCause>,
    pub syncs: Vec<Synchronisation>,
}

impl Deref for Gpu {
    type Target = GpuUsage;

    fn deref(&self) -> &GpuUsage {
        &self.usage
    }
}

impl Gpu {
    /// Adds the idle time that tracing caused to the causes. No finding looks at its activity.
    pub(super) fn add_own_cost(&mut self) {
        let (ns, activity) = (self.tracing_ns, Activity::Tracing);
        let (call, call_roles, line, wait, python) = (None, Roles::empty(), None, None, None);
        let (startup, estimated) = (false, true);
        let part =
            IdlePart { activity, call, call_roles, line, wait, startup, ns, estimated, python };
        let cause = (ns > 0).then(|| IdleCause { name: TRACING.into(), ns, parts: vec![part] });
        self.idle_by.extend(cause);
        self.idle_by.sort_by_key(|cause| Reverse(cause.ns));
    }

    /// The idle time after start-up.
    pub(super) fn steady_idle_ns(&self) -> Nanos {
        self.idle_ns - self.startup_ns
    }

    /// The causes with only the parts for which `counts` is true, the largest first.
    pub(super) fn causes(&self, counts: impl Fn(&IdlePart) -> bool) -> Vec<PartialCause<'_>> {
        let causes = self.idle_by.iter().filter_map(|cause| {
            let parts = || cause.parts.iter().filter(|part| counts(part));
            let ns = parts().map(|part| part.ns).sum();
            let is_estimate =
                parts().any(|part| part.estimated) && cause.is_function() || cause.is_tracing();
            Some(PartialCause { name: &cause.name, ns, is_estimate, largest: parts().next()? })
        });
        let mut causes: Vec<_> = causes.collect();
        causes.sort_by_key(|cause| Reverse(cause.ns));
        causes
    }

    /// The parts after start-up that are at a line of Python.
    pub(super) fn python_parts(&self) -> impl Iterator<Item = PythonPart<'_>> {
        self.idle_by.iter().flat_map(|cause| {
            cause.parts.iter().filter(|part| !part.startup).filter_map(|part| {
                let (line, idle) = part.line.as_deref().zip(part.python)?;
                Some(PythonPart { cause: &cause.name, line, idle, part })
            })
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct PythonPart<'a> {
    /// The name of its [`IdleCause`].
    pub cause: &'a str,
    pub line: &'a str,
    pub idle: IdleAmount,
    pub part: &'a IdlePart,
}

/// Some of the parts of an [`IdleCause`].
pub(super) struct PartialCause<'a> {
    pub name: &'a str,
    pub ns: Nanos,
    pub is_estimate: bool,
    pub largest: &'a IdlePart,
}

/// The idle time that one range or function is blamed for.
#[derive(Debug, Serialize)]
pub(crate) struct IdleCause {
    pub name: String,
    pub ns: Nanos,
    pub parts: Vec<IdlePart>,
}

impl IdleCause {
    fn is_tracing(&self) -> bool {
        self.parts.first().is_some_and(|part| part.activity == Activity::Tracing)
    }

    /// Whether it is a Python function. The time in a range is exact, even if its parts are not.
    fn is_function(&self) -> bool {
        let line =
            self.parts.first().filter(|it| it.python.is_some()).and_then(|it| it.line.as_ref());
        line.is_some_and(|line| python::function_of_place(line) == self.name)
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct IdlePart {
    pub activity: Activity,
    pub call: Option<String>,
    #[serde(skip)]
    pub call_roles: Roles,
    /// The line of Python at which the thread was, or else that at which most samples found it.
    pub line: Option<String>,
    /// What it waited for there, if it did not run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<WaitKind>,
    pub startup: bool,
    pub ns: Nanos,
    /// Whether samples have told how much of the time is at this line.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    /// The same time in more detail, if the line is Python's.
    #[serde(skip)]
    pub python: Option<IdleAmount>,
}

/// Why the next piece of work had not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Activity {
    /// The thread was in no traced call.
    Host,
    /// It was in a call, before the one that launched the work.
    Call,
    /// It had begun the launch, and the work was on its way.
    Launch,
    /// The work was launched before the GPU fell idle or long before it began, and waited for something.
    Queued,
    /// Tracing had made the launch, or those before it, take longer.
    Tracing,
    /// The launch is not in the recording.
    Unknown,
}

/// A call in which the launching thread waited until the GPU ran out of work.
#[derive(Debug, Serialize)]
pub(crate) struct Synchronisation {
    pub name: String,
    pub call: String,
    /// The line of Python that made the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
    pub count: u64,
    /// The most idle time that not waiting there could save.
    pub ns: Nanos,
    /// All the idle time that followed.
    pub idle_after_ns: Nanos,
}

impl Report for GpusReport {
    fn section(&self, overview: &Overview, detail: Detail) -> Section<'_> {
        let mut idlest_first = Vec::from_iter(&self.gpus);
        idlest_first.sort_by_key(|gpu| Reverse(gpu.steady_idle_ns()));
        let mut tables =
            vec![gpu_table(&idlest_first, detail.rows(2)).with_importance(Importance::Essential)];
        if let Detail::Rows(rows) = detail {
            let shown = idlest_first.iter().take(rows.div_ceil(3));
            tables.extend(shown.map(|gpu| cause_table(gpu, rows)));
        }
        Section {
            findings: findings::of(
                &self.gpus,
                &idlest_first,
                overview.trust.imported_from.is_some(),
            ),
            tables,
            json: vec![("gpus", &self.gpus)],
            csv: Some(Box::new(self.gpus.iter().flat_map(csv_rows))),
            ..Section::default()
        }
    }
}

fn csv_rows(gpu: &Gpu) -> impl Iterator<Item = CsvRow<'_>> {
    let times = [("busy", gpu.busy_ns), ("idle", gpu.idle_ns), ("startup", gpu.startup_ns)];
    let unrecorded = (gpu.unrecorded_ns > 0).then_some(("unrecorded", gpu.unrecorded_ns));
    let times = times.into_iter().chain(unrecorded).map(|(name, ns)| CsvRow::new("gpu", name, ns));
    let causes = gpu.idle_by.iter().map(|it| CsvRow {
        accuracy: it.is_tracing().then_some(Accuracy::Estimated),
        ..CsvRow::new("idle_by", &it.name, it.ns)
    });
    times.chain(causes).map(|row| CsvRow { gpu: gpu.name.as_str().into(), ..row })
}

fn gpu_table(gpus: &[&Gpu], rows: usize) -> Table {
    let figures = ["Busy", "Idle", "Idle share", "Start-up", "Not recorded"];
    let mut table = Table::of_figures("GPU, from first to last work", &figures, rows)
        .with_text_column("Idle most in");
    for gpu in gpus {
        let mut name = gpu.name.clone();
        name.extend((gpu.processes > 1).then(|| format!(", {} processes", gpu.processes)));
        table.push([
            Cell::Text(name),
            Cell::Duration(gpu.busy_ns),
            Cell::Duration(gpu.idle_ns),
            Cell::Share(gpu.idle_ns, gpu.busy_ns + gpu.idle_ns),
            Cell::duration_if_any(gpu.startup_ns),
            Cell::duration_if_any(gpu.unrecorded_ns),
            gpu.causes(|part| !part.startup).first().map_or(Cell::Empty, |it| it.name.into()),
        ]);
    }
    table
}

fn cause_table(gpu: &Gpu, rows: usize) -> Table {
    let title = match gpu.startup_ns {
        0 => format!("{} was idle during", gpu.name),
        _ => format!("After start-up, {} was idle in", gpu.name),
    };
    let mut table = Table::of_figures(&title, &["Idle", "Share"], rows).with_text_column("Mostly");
    for cause in gpu.causes(|part| !part.startup) {
        let (idle, share) = (Cell::Duration(cause.ns), Cell::Share(cause.ns, gpu.steady_idle_ns()));
        let [idle, share] = match cause.is_estimate {
            true => [idle, share].map(|it| it.with_accuracy(Accuracy::Estimated)),
            false => [idle, share],
        };
        table.push([cause.name.into(), idle, share, describe(cause.largest).into()]);
    }
    table
}

fn describe(part: &IdlePart) -> String {
    let call = part.call.as_deref().unwrap_or_default();
    let what = match part.activity {
        Activity::Host => {
            part.wait.map_or("host code".to_owned(), |it| format!("waiting ({})", it.name()))
        }
        Activity::Call => format!("in {call}"),
        Activity::Launch => format!("launch latency of {call}"),
        Activity::Queued => format!("start delay after {call}"),
        Activity::Tracing => "what recording adds to launches".to_owned(),
        Activity::Unknown => String::new(),
    };
    part.line.as_ref().map_or(what.clone(), |line| format!("{what} at {line}"))
}
