//! The top of the page: what was run, and a few figures.

use super::{HtmlReport, words::clip};
use crate::{
    document::Tone,
    gpu_timeline::GpuUsage,
    summary::Summary,
    text::{count, counted, duration, percent, signal_name},
};
use rocsys_trace_schema::{Exit, Nanos};
use std::collections::BTreeSet;

pub(super) struct Headline {
    pub title: String,
    pub facts: Vec<String>,
    pub figures: Vec<Figure>,
}

pub(super) struct Figure {
    pub label: &'static str,
    pub value: String,
    pub note: String,
    pub tone: Tone,
}

impl Figure {
    pub(super) fn class(&self) -> &'static str {
        super::tone_class(self.tone)
    }
}

impl Headline {
    /// `change` is how the run compares with a base.
    pub(super) fn new(report: &HtmlReport<'_>, change: Option<Figure>) -> Self {
        let Summary { overview, reports, .. } = report.summary;
        let runs = || report.recordings.iter().map(|recording| recording.run());
        let title = match overview.command.join(" ") {
            command if command.is_empty() => report.name.to_owned(),
            // The command of an import is the name of a file, which is only one rank's.
            _ if runs().len() > 1 && runs().all(|run| run.origin.is_imported()) => {
                report.name.to_owned()
            }
            command => command,
        };
        let mut facts = vec![overview.extent()];
        facts
            .extend((overview.rank_count > 1).then(|| counted(overview.rank_count as u64, "rank")));
        let devices = runs().flat_map(|run| &run.processes).flat_map(|process| &process.devices);
        let products = BTreeSet::from_iter(devices.map(|device| &*device.product));
        match (reports.gpus.gpus.len() as u64, &Vec::from_iter(products)[..]) {
            (0, _) => {}
            (gpus, [product]) if !product.is_empty() => {
                facts.push(format!("{gpus} \u{d7} {product}"))
            }
            (gpus, _) => facts.push(counted(gpus, "GPU")),
        }
        facts.extend(match overview.exit {
            None | Some(Exit::Code(0)) => None,
            Some(Exit::Code(code)) => Some(format!("exit status {code}")),
            Some(Exit::Signal(signal)) => Some(format!("ended by {}", signal_name(signal))),
        });
        let producer = runs().map(|run| &run.origin.producer).find(|it| !it.is_empty());
        facts.extend(producer.map(|producer| format!("recorded by {producer}")));
        Self {
            title: clip(&title, 200),
            facts: facts.iter().map(|fact| clip(fact, 100)).collect(),
            figures: change
                .into_iter()
                .chain(step_figures(report.summary))
                .chain(gpu_figures(report.summary))
                .collect(),
        }
    }
}

fn bad_if(is_bad: bool) -> Tone {
    if is_bad { Tone::Bad } else { Tone::Plain }
}

fn step_figures(summary: &Summary) -> Vec<Figure> {
    let Some(steps) = &summary.reports.steps.steps else { return Vec::new() };
    let mut figures = vec![Figure {
        label: if steps.count == 1 { "The only step" } else { "Typical step" },
        value: duration(steps.median_ns),
        note: match steps.count {
            1 => clip(&steps.name, 40),
            steps => format!("of {} steps", count(steps)),
        },
        tone: Tone::Plain,
    }];
    let slowest = steps.slowest.first().filter(|it| it.place.ns > steps.median_ns);
    figures.extend(slowest.map(|step| {
        let (ns, median) = (step.place.ns, steps.median_ns);
        let excess = match ns as f64 / median.max(1) as f64 {
            ..2.0 => format!("{} longer", percent(ns - median, median)),
            factor => format!("{factor:.1} times as long"),
        };
        let note = format!("number {}, {excess}", count(step.place.index));
        Figure { label: "Slowest step", value: duration(ns), note, tone: bad_if(step.is_outlier) }
    }));
    figures
}

/// Shares of the time from the first work to the last, over all GPUs.
fn gpu_figures(summary: &Summary) -> Vec<Figure> {
    let gpus = &summary.reports.gpus.gpus;
    let sum = |time: fn(&GpuUsage) -> Nanos| {
        gpus.iter().map(|gpu| time(gpu)).fold(0, Nanos::saturating_add)
    };
    let has_start_up = sum(|gpu| gpu.startup_ns) > 0;
    let (busy, idle) = (sum(|gpu| gpu.busy_ns), sum(|gpu| gpu.idle_ns - gpu.startup_ns));
    let whole = busy.saturating_add(idle);
    let figure = |label, ns, note: &str, bad_from| Figure {
        label,
        value: percent(ns, whole),
        note: note.into(),
        tone: bad_if(ns > whole / bad_from),
    };
    let span = if has_start_up { "of the time after start-up" } else { "from first to last work" };
    let mut figures = Vec::from_iter((whole > 0).then(|| figure("GPU idle", idle, span, 4)));
    for (label, ns) in [
        ("GPU communicating", sum(|gpu| gpu.exposed_communication_ns)),
        ("GPU copying", sum(|gpu| gpu.exposed_copy_ns)),
    ] {
        let mut shown = figure(label, ns, "with no compute beside it", 10);
        if sum(|gpu| gpu.whole_replay_ns) > 0 {
            shown.value.insert(0, '~');
        }
        figures.extend((ns > whole / 50).then_some(shown));
    }
    figures
}
