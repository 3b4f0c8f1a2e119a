//! Names the causes of idle time that stand out.

use super::{
    python::{self, SlowCode},
    report::{Activity, Gpu, IdlePart, NO_LAUNCH, PartialCause},
};
use crate::{
    analyses::{BACKWARD_PASS, GARBAGE_ADVICE, OUTSIDE_RANGES, quoted, stands_out},
    document::{Finding, Scope},
    text::{count, counted, duration, percent, shorten},
};
use rocsys_trace_schema::{
    Nanos, Roles, WaitKind,
    python::{function_of_place, split_place},
};

/// The GPUs of a job usually have the same problems, so each cause is named for one GPU only:
/// the idlest that has it.
pub(super) fn of(gpus: &[Gpu], idlest_first: &[&Gpu], is_imported: bool) -> Vec<Finding> {
    let is_new = |found: &[Finding], new: &Finding| found.iter().all(|it| it.cause != new.cause);
    let mut found = Vec::new();
    for gpu in idlest_first {
        let launch_bound = launch_bound(gpu, is_imported);
        let by_host = slow_python(gpu, is_imported)
            .or_else(|| slow_host(gpu, launch_bound.is_some(), is_imported));
        // What a sync could save is an upper bound, so it follows a measured cost of the same size.
        let sync = sync(gpu).map(|sync| match &by_host {
            Some(host) if sync.lost_ns / 2 < host.lost_ns => {
                let lost = sync.lost_ns.min(host.lost_ns);
                sync.costing(lost)
            }
            _ => sync,
        });
        // These look at the same gaps in different ways.
        let mut causes = Vec::from_iter([by_host, sync, launch_bound].into_iter().flatten());
        causes.retain(|finding| is_new(&found, finding));
        causes.sort_by_key(Finding::rank);
        for finding in causes.iter_mut().skip(1) {
            let all = duration(gpu.steady_idle_ns());
            finding.text += &format!(
                " This can overlap with the idle time above: both are parts of the same {all}, \
                 and do not add up."
            );
        }
        found.extend(causes);
        found.extend(start_delay(gpu).filter(|finding| is_new(&found, finding)));
        let unexplained = unexplained_idle(gpu).filter(|_| is_imported);
        found.extend(unexplained.filter(|finding| is_new(&found, finding)));
        found.extend(overlap(gpu).filter(|finding| is_new(&found, finding)));
    }
    found.extend(gpus.iter().max_by_key(|gpu| gpu.startup_ns).and_then(startup));
    found
}

fn place(region: &str) -> String {
    match region {
        OUTSIDE_RANGES => "outside any range".into(),
        BACKWARD_PASS => "in the backward pass".into(),
        _ => format!("in {}", quoted(region)),
    }
}

/// One line is quick to change, so it is named at a smaller share than a range is.
fn line_stands_out(time: Nanos, gpu: &Gpu) -> bool {
    stands_out(time.saturating_mul(3), gpu.steady_ns())
}

/// Nearly every short run of a Python program is launch-bound. What one of its lines costs is said
/// first.
fn scope_of_launch_bound(gpu: &Gpu) -> Scope {
    if gpu.python_parts().next().is_some() { Scope::Design } else { Scope::Gpu }
}

/// Such as "1.2 s (30% of its time after start-up)".
fn time_and_share(time: Nanos, gpu: &Gpu) -> String {
    let (share, phase) =
        (percent(time, gpu.steady_ns()), if gpu.startup_ns > 0 { " after start-up" } else { "" });
    format!("{} ({share} of its time{phase})", duration(time))
}

/// Such as ", mostly in hipFree" or ", mostly waiting (read)".
fn doing(part: &IdlePart, how_much: &str) -> String {
    match (&part.call, part.activity, part.wait) {
        (Some(call), Activity::Call, _) => format!(", {how_much} in {call}"),
        (Some(call), ..) => format!(", {how_much} with the work of {call} yet to start"),
        (None, _, Some(WaitKind::Preempted)) => format!(", {how_much} waiting for a CPU"),
        (None, _, Some(wait)) => format!(", {how_much} blocked ({})", wait.name()),
        (None, _, None) => String::new(),
    }
}

fn how_much(part: Nanos, whole: Nanos) -> &'static str {
    if part > whole / 2 { "mostly" } else { "partly" }
}

/// Such as "in `load`, mostly in hipFree, at app.c:12 (main)".
fn whereabouts(cause: &PartialCause<'_>) -> String {
    let mut text = place(cause.name) + &doing(cause.largest, how_much(cause.largest.ns, cause.ns));
    text.extend(cause.largest.line.as_ref().map(|line| format!(", at {}", shorten(line, 80))));
    text
}

fn advice_for_host(part: &IdlePart, is_imported: bool) -> &'static str {
    use WaitKind::*;
    match part.wait.filter(|_| part.call.is_none()) {
        _ if part.call_roles.intersects(Roles::ALLOCATES | Roles::FREES) => {
            "Allocate the memory once, before the loop, and use it again."
        }
        _ if part.call_roles.contains(Roles::GARBAGE_COLLECTION) => GARBAGE_ADVICE,
        _ if part.call_roles.intersects(Roles::COLLECTIVE) => {
            "Launch the next work before communicating, or see which rank is late."
        }
        Some(Preempted) => "Give the job more cores, or run fewer threads.",
        Some(Read | Poll | File | Connect) => {
            "Fetch the data ahead on other threads or processes, such as more loader workers."
        }
        Some(Write) => "Write less often, or from another thread.",
        Some(Lock | Condition | Join | Child | Gil) => {
            "See what the thread that it waits for is doing."
        }
        _ if part.line.is_none() && part.call.is_none() && is_imported => {
            "If that time goes to many small operators, use a larger batch, a compiler or a graph. \
             Otherwise record the program with `rocsys-run -S`, to see the line."
        }
        _ if part.line.is_none() && part.call.is_none() => {
            "To see the line, record again with `-S`. Do that work while the GPU is busy, or on \
             another thread."
        }
        _ => {
            "Make that code faster, or run it while the GPU is busy: ahead of time, in a worker or \
              on the GPU."
        }
    }
}

fn slow_host(gpu: &Gpu, launch_bound: bool, is_imported: bool) -> Option<Finding> {
    let before_launch = |part: &IdlePart| match part.activity {
        Activity::Call => !(launch_bound && part.call_roles.contains(Roles::LAUNCHES)),
        activity => activity == Activity::Host,
    };
    let causes = gpu.causes(|part| !part.startup && part.python.is_none() && before_launch(part));
    let cause = causes.first()?;
    // In a launch-bound loop, the short gaps between launches are already explained.
    let explained = if launch_bound { gpu.short_gap_ns } else { 0 };
    let lost = cause.ns.min(gpu.steady_idle_ns().saturating_sub(explained));
    stands_out(lost, gpu.steady_ns()).then(|| {
        let (time, whereabouts) = (time_and_share(cause.ns, gpu), whereabouts(cause));
        let text = format!(
            "{} sat idle for {time} before launches, while the launching thread was {whereabouts}.",
            gpu.name,
        );
        let finding = Finding::new("slow_host", Scope::Gpu, text).costing(cause.ns);
        finding.with_advice(advice_for_host(cause.largest, is_imported))
    })
}

/// An imported trace has only the first line of each function, so it names no line to change.
fn slow_python(gpu: &Gpu, is_imported: bool) -> Option<Finding> {
    let matters = |time| {
        if is_imported { stands_out(time, gpu.steady_ns()) } else { line_stands_out(time, gpu) }
    };
    let found = python::slow_code(gpu);
    let SlowCode { ns, is_one_gap, is_estimate, launches, at_line_ns, largest } =
        found.into_iter().find(|it| matters(it.ns))?;
    let function = function_of_place(largest.line);
    let mut text = format!(
        "{} sat idle {}for {}{} while Python was ",
        gpu.name,
        if is_one_gap { "once, " } else { "" },
        if is_estimate { "about " } else { "" },
        time_and_share(ns, gpu),
    );
    let (line, name) = split_place(largest.line);
    text += &match at_line_ns < ns {
        _ if is_imported => format!("in {} ({})", quoted(name), shorten(line, 80)),
        true => {
            format!("in {}, {} at {}", quoted(name), how_much(at_line_ns, ns), shorten(line, 80))
        }
        false => format!("at {}", shorten(largest.line, 120)),
    };
    text.extend((largest.cause != function).then(|| format!(", {}", place(largest.cause))));
    text += &doing(largest.part, how_much(largest.idle.long, ns));
    let finding = Finding::new("slow_host", Scope::Gpu, text + ".").costing(ns);
    let is_running = largest.part.call.is_none() && largest.part.wait.is_none();
    Some(finding.with_advice(match launches && is_running {
        true => {
            "That code launches GPU work, with long pauses in between. Its stacks in the trace show \
             what runs in those."
        }
        false => advice_for_host(largest.part, is_imported),
    }))
}

fn startup(gpu: &Gpu) -> Option<Finding> {
    let causes = gpu.causes(|part| part.startup);
    let cause = causes.first().filter(|_| stands_out(gpu.startup_ns, gpu.busy_ns + gpu.idle_ns))?;
    let mut text = format!(
        "Start-up kept {} idle for {}, before a tenth of its work was done.",
        gpu.name,
        duration(gpu.startup_ns),
    );
    if cause.name != NO_LAUNCH {
        let (time, whereabouts) = (duration(cause.ns), whereabouts(cause));
        let about = if cause.is_estimate { "about " } else { "" };
        text += &format!(" For {about}{time} of that the launching thread was {whereabouts}.");
    }
    let finding = Finding::new("startup", Scope::Design, text);
    Some(finding.costing(gpu.startup_ns).with_advice(
        "A longer run pays this only once. If runs are short, cache what is compiled or loaded.",
    ))
}

fn sync(gpu: &Gpu) -> Option<Finding> {
    let sync = gpu.syncs.first().filter(|sync| match sync.line {
        Some(_) => line_stands_out(sync.ns, gpu),
        None => stands_out(sync.ns, gpu.steady_ns()),
    })?;
    let text = format!(
        "{} {} is a sync: it waited until {} ran out of work {}. Not waiting there could save up to {}.",
        sync.call,
        sync.line
            .as_ref()
            .map_or_else(|| place(&sync.name), |it| format!("at {}", shorten(it, 120))),
        gpu.name,
        counted(sync.count, "time"),
        duration(sync.ns),
    );
    let advice = match sync.line {
        Some(_) => {
            "`.item()`, `.cpu()`, `print` and `if` on a tensor all wait. Keep values on the GPU and \
             read them once, or less often; copy from pinned memory with `non_blocking=True`."
        }
        None => "Launch the next work first, and wait only where the host needs the result.",
    };
    Some(Finding::new("sync", Scope::Gpu, text).costing(sync.ns).with_advice(advice))
}

fn launch_bound(gpu: &Gpu, is_imported: bool) -> Option<Finding> {
    let mean_gap = gpu.short_gap_ns.checked_div(gpu.short_gap_count)?;
    let mean_work = gpu.work_ns / gpu.work_count;
    let bound = gpu.short_gap_count >= 50
        && stands_out(gpu.short_gap_ns, gpu.steady_ns())
        && gpu.short_gap_ns >= gpu.busy_ns / 2;
    bound.then(|| {
        let mut text = format!(
            "{} is launch-bound: its {} kernels and copies take {} on average, with gaps of {} \
             between them ({} in all).",
            gpu.name,
            count(gpu.work_count),
            duration(mean_work),
            duration(mean_gap),
            duration(gpu.short_gap_ns),
        );
        let lines = python::launching_lines(gpu).join(" and ");
        text.extend((!lines.is_empty()).then(|| format!(" Most of that is at {lines}.")));
        let advice = match scope_of_launch_bound(gpu) {
            _ if gpu.graph_work_count > gpu.work_count / 2 => {
                "Tracing widens such gaps. Fuse the kernels into fewer, longer ones."
            }
            Scope::Design => "Use a larger batch, `torch.compile` or a CUDA graph.",
            _ => "Fuse them, or launch them as a graph.",
        };
        let scope = if is_imported { Scope::Gpu } else { scope_of_launch_bound(gpu) };
        let finding = Finding::new("launch_bound", scope, text);
        finding.costing(gpu.short_gap_ns).with_advice(advice)
    })
}

fn start_delay(gpu: &Gpu) -> Option<Finding> {
    let causes = gpu.causes(|part| !part.startup && part.activity == Activity::Queued);
    let cause = causes.first()?;
    let in_long_gaps = cause.ns.saturating_sub(gpu.short_gap_ns);
    (in_long_gaps > gpu.steady_ns() / 2).then(|| {
        let text = format!(
            "{} ran nothing that was recorded for {}, although its next work had been launched, {}.",
            gpu.name,
            time_and_share(cause.ns, gpu),
            place(cause.name),
        );
        Finding::new("start_delay", Scope::Gpu, text).costing(cause.ns).with_advice(
            "That work waited for an event, another GPU or process, or work from before the \
             recording. Synchronise before recording starts, and record all that share the GPU.",
        )
    })
}

fn unexplained_idle(gpu: &Gpu) -> Option<Finding> {
    let lost = gpu.idle_by.iter().find(|cause| cause.name == NO_LAUNCH)?.ns;
    (lost > gpu.steady_ns() / 4).then(|| {
        let time = time_and_share(lost, gpu);
        let text = format!(
            "{} sat idle for {time}, before work whose launch is not in the trace.",
            gpu.name
        );
        Finding::new("unexplained_idle", Scope::Gpu, text).costing(lost).with_advice(
            "To see why, trace the host's calls too, or record the program with `rocsys-run`.",
        )
    })
}

fn overlap(gpu: &Gpu) -> Option<Finding> {
    stands_out(gpu.overlap_ns, gpu.busy_ns).then(|| {
        let text = format!(
            "Streams overlap on {} for {}: {} of kernels and copies fit into {} of busy time.",
            gpu.name,
            duration(gpu.overlap_ns),
            duration(gpu.work_ns),
            duration(gpu.busy_ns),
        );
        Finding::new("overlap", Scope::Gpu, text).with_advice(
            "Judge a change by the busy time, since the kernels' times add up to more.",
        )
    })
}
