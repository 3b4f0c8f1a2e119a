//! Which times the report looks at closely: a typical and the slowest step, or else the whole run.

use super::{Limits, breakdown::BreakdownView, timeline::TimelineView, words::Name};
use crate::{
    analyses::steps::Place,
    document::{Finding, Scope},
    gpu_timeline::GpuUsage,
    pictures::{Pictures, Split, TimeUse, Window},
    summary::Summary,
    text::{count, duration, percent},
};
use rocsys_trace_schema::{Nanos, Recording};
use std::cmp::Reverse;

pub(super) struct Focus<'a> {
    summary: &'a Summary,
    /// The first is also the one whose time is broken down.
    shown: Vec<Shown>,
}

struct Shown {
    window: Window,
    title: String,
    remark: Option<String>,
}

impl<'a> Focus<'a> {
    pub(super) fn of(summary: &'a Summary, recordings: &[Recording]) -> Self {
        let Some(steps) = &summary.reports.steps.steps else {
            let whole_run = recordings.first().map(Recording::run).map(|run| {
                let (begin, end) = (run.origin.start, run.end);
                let rank = run.origin.rank.filter(|_| recordings.len() > 1);
                let rank = rank.map(|rank| format!(" of rank {rank}")).unwrap_or_default();
                let part = if summary.overview.window.is_some() { "window" } else { "run" };
                let title = format!("The whole {part}{rank}: {}", duration(end - begin));
                Shown {
                    window: Window { position: 0, thread: None, begin, end, steady: None },
                    title,
                    remark: None,
                }
            });
            return Self { summary, shown: Vec::from_iter(whole_run) };
        };
        let step = |adjective: &str, place: &Place, remark| {
            let &Place { index, ns, rank, position, thread, begin, end } = place;
            let mut number = format!("number {}", count(index));
            number.extend((summary.overview.rank_count > 1).then(|| format!(" on rank {rank}")));
            let title = format!("{adjective} step, {number}: {}", duration(ns));
            let steady_count = steps.count.saturating_sub(steps.warm_up.count).max(1);
            let steady =
                steps.steady_times.get(&position).map(|it| (it.start, it.end, steady_count));
            Shown {
                window: Window { position, thread: Some(thread), begin, end, steady },
                title,
                remark,
            }
        };
        let typical = &steps.typical.place;
        let mut shown = vec![step("A typical", typical, None)];
        if let Some(slowest) = steps.slowest.first().filter(|it| it.place.ns > typical.ns) {
            let remark = format!("Compared with a typical step: {}.", slowest.cause);
            shown.push(step("The slowest", &slowest.place, Some(remark)));
        } else if steps.count == 1 {
            shown[0].title = format!("The only step: {}", duration(typical.ns));
        }
        Self { summary, shown }
    }

    pub(super) fn windows(&self) -> Vec<Window> {
        self.shown.iter().map(|shown| shown.window).collect()
    }

    pub(super) fn timelines(&self, pictures: &Pictures, limits: Limits) -> Vec<TimelineView> {
        let views = self.shown.iter().zip(&pictures.close_ups).filter_map(|(shown, close_up)| {
            TimelineView::new(close_up, shown.title.clone(), shown.remark.as_deref(), limits)
        });
        views.collect()
    }

    /// What to say in place of findings: on which side the time goes, and to which name.
    pub(super) fn largest_cost(&self, pictures: &Pictures) -> Option<Finding> {
        let gpus = || self.summary.reports.gpus.gpus.iter();
        let busy = gpus().map(|gpu| gpu.busy_ns).fold(0, Nanos::saturating_add);
        let whole = gpus().map(|gpu| gpu.idle_ns).fold(busy, Nanos::saturating_add);
        let close_up = pictures.close_ups.first()?;
        let is_gpu_bound = busy > whole / 4 * 3
            && close_up.breakdown.gpu_names.total_ns > close_up.window.length() / 2;
        let (names, what) = match is_gpu_bound {
            true => (&close_up.breakdown.gpu_names, "the time of kernels and copies"),
            false if close_up.breakdown.sampled_names.total_ns > 0 => {
                (&close_up.breakdown.sampled_names, "the sampled CPU time")
            }
            false => (&close_up.breakdown.host_names, "the host's self time"),
        };
        let largest = *names.heaviest_first().first()?;
        let name = Name::all([&*largest.name], 80).remove(0).short;
        let mut text = "No cause of lost time stands out.".to_owned();
        if is_gpu_bound {
            let subject = if gpus().len() == 1 { "GPU is" } else { "GPUs are" };
            text += &format!(" The {subject} busy for {} of the time.", percent(busy, whole));
        }
        let place = if close_up.window.thread.is_some() { " in a step" } else { "" };
        let share = percent(largest.ns, names.total_ns);
        text += &format!(" `{name}` is the largest part of {what}{place}, with {share}.");
        let advice = match is_gpu_bound {
            true => {
                "Make the longest kernels faster or fewer. `rocsys-compute` says what limits one."
            }
            false if self.summary.overview.trust.samples > 0 => {
                "Look in the flame graph for what calls it, and what it calls."
            }
            false => "To see the functions inside it, record the program with `rocsys-run -S`.",
        };
        Some(Finding::new("largest_cost", Scope::Run, text).with_advice(advice))
    }

    pub(super) fn breakdown(&self, pictures: &Pictures) -> Option<BreakdownView> {
        let (shown, breakdown) = (self.shown.first()?, &pictures.close_ups.first()?.breakdown);
        let mut about = format!("{}.", shown.title);
        if shown.window.thread.is_some() {
            if !breakdown.gpus.is_empty() {
                about += " A GPU's bar is what it ran in that time, whichever step launched it.";
            }
            return BreakdownView::new(breakdown, &breakdown.gpus, about);
        }
        let mut gpus = Vec::from_iter(&self.summary.reports.gpus.gpus);
        gpus.sort_by_key(|gpu| Reverse(gpu.idle_ns));
        if !gpus.is_empty() {
            about += " A GPU's bar is the time from its first work to its last.";
        }
        if gpus.iter().any(|gpu| gpu.whole_replay_ns > 0) {
            about +=
                " The split of its busy time is an estimate, since graphs were replayed whole.";
        }
        BreakdownView::new(breakdown, &Vec::from_iter(gpus.iter().map(|it| split(it))), about)
    }
}

fn split(gpu: &GpuUsage) -> Split {
    let times = [
        (TimeUse::Compute, gpu.compute_ns),
        (TimeUse::Communication, gpu.exposed_communication_ns),
        (TimeUse::Copy, gpu.exposed_copy_ns),
        (TimeUse::Idle, gpu.idle_ns),
        (TimeUse::Unknown, gpu.unrecorded_ns),
    ];
    Split { name: gpu.name.clone(), times: times.into() }
}
