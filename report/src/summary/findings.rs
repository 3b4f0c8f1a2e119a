//! Reads the figures as an engineer would, and names the causes that stand out.

use super::{
    Activity, Finding, Gpu, IdlePart, Share, Summary,
    ledger::{NO_LAUNCH, OUTSIDE},
};
use crate::{
    names::shorten_names,
    text::{count, counted, duration, percent, shorten},
};
use rocsys_trace_schema::{Exit, Nanos};
use std::collections::BTreeSet;

/// A cause is named when it takes at least a tenth of the time.
fn stands_out(part: Nanos, whole: Nanos) -> bool {
    part > 0 && part >= whole / 10
}

fn quoted(name: &str) -> String {
    format!("`{}`", shorten_names(&[name], 60).concat())
}

fn place(region: &str) -> String {
    if region == OUTSIDE { "outside any range".into() } else { format!("in {}", quoted(region)) }
}

pub(super) fn of(summary: &Summary) -> Vec<Finding> {
    let mut found = Vec::new();
    let ending = if summary.trust.in_progress { "in_progress" } else { "died" };
    found.extend(death(summary).map(|text| Finding { cause: ending, text }));
    found.extend(late_rank(summary).map(|text| Finding { cause: "late_rank", text }));
    for gpu in summary.idlest_first() {
        let launch_bound = launch_bound(gpu);
        let by_host = slow_host(gpu, launch_bound.is_some());
        let mut follows_another = false;
        // These look at the same gaps in different ways.
        for (cause, text) in
            [("slow_host", by_host), ("sync", sync(gpu)), ("launch_bound", launch_bound)]
        {
            let Some(mut text) = text.filter(|_| is_new(&found, cause)) else { continue };
            if std::mem::replace(&mut follows_another, true) {
                let all = duration(gpu.steady_idle_ns());
                text += &format!(
                    " This can overlap with the idle time above: both are parts of the same {all}, \
                     and do not add up."
                );
            }
            found.push(Finding { cause, text });
        }
        let overlap = overlap(gpu).filter(|_| is_new(&found, "overlap"));
        found.extend(overlap.map(|text| Finding { cause: "overlap", text }));
    }
    let slowest_start = summary.gpus.iter().max_by_key(|gpu| gpu.startup_ns);
    found.extend(slowest_start.and_then(startup).map(|text| Finding { cause: "startup", text }));
    found
}

/// The GPUs of one job mostly share their troubles, so the idlest speaks for all.
fn is_new(found: &[Finding], cause: &str) -> bool {
    found.iter().all(|finding| finding.cause != cause)
}

pub(super) fn signal_name(signal: i32) -> String {
    const NAMES: [&str; 15] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
        "PIPE", "ALRM", "TERM",
    ];
    let name = NAMES.get((signal as usize).wrapping_sub(1));
    name.map_or(format!("signal {signal}"), |name| format!("SIG{name}"))
}

fn death(summary: &Summary) -> Option<String> {
    let mut text = match summary.exit {
        _ if summary.trust.in_progress => "The run is still going".to_owned(),
        Some(Exit::Signal(signal)) => format!("The program was ended by {}", signal_name(signal)),
        _ if summary.trust.cut_short => "The recording stops before the program did".to_owned(),
        _ => return None,
    };
    let innermost: BTreeSet<_> =
        summary.unfinished.iter().flat_map(|it| it.inside.last()).collect();
    if !innermost.is_empty() {
        let names: Vec<String> = innermost.iter().take(3).map(|name| quoted(name)).collect();
        let more = if innermost.len() > names.len() { " and more" } else { "" };
        let link = if summary.trust.in_progress { ", and was last" } else { " while" };
        text += &format!("{link} inside {}{more}", names.join(", "));
    }
    let silence = summary.unfinished.iter().map(|thread| thread.silent_ns).min().unwrap_or(0);
    if !innermost.is_empty() && silence >= 100_000_000 && stands_out(silence, summary.duration_ns) {
        let silence = duration(silence);
        text += &format!(
            ". No thread recorded anything in the last {silence}, as in a deadlock or hang"
        );
    }
    Some(text + ".")
}

fn late_rank(summary: &Summary) -> Option<String> {
    let late = summary.ranks.waited_for.first()?;
    let each = late.wait_ns / (summary.ranks.count as u64 - 1);
    let next = summary.ranks.waited_for.get(1).map_or(0, |next| next.wait_ns);
    if each < summary.duration_ns / 20 || late.wait_ns / 2 < next {
        return None;
    }
    let mut text = format!(
        "Rank {} is late: it came last to {}, and the other ranks waited {} each, most of it in {}.",
        late.rank,
        counted(late.count, "collective"),
        duration(each),
        late.call,
    );
    let slowest_there = || summary.ranks.spread.iter().filter(|it| it.max_rank == late.rank);
    let widest = slowest_there().map(|it| it.max_ns - it.min_ns).max().unwrap_or(0);
    // Callers differ as much as what they call, but come after it in the list.
    if let Some(spread) = slowest_there().find(|it| it.max_ns - it.min_ns >= widest - widest / 10) {
        let (name, most, least) = (quoted(&spread.name), spread.max_ns, spread.min_ns);
        let (most, least, other) = (duration(most), duration(least), spread.min_rank);
        text += &format!(" It spent {most} in {name}, against {least} on rank {other}.");
    }
    Some(text)
}

/// The time by which a GPU's causes are weighed.
fn span(gpu: &Gpu) -> Nanos {
    gpu.busy_ns + gpu.steady_idle_ns()
}

/// Such as "in `load`, mostly in hipFree, at app.c:12 (main)".
fn whereabouts(share: &Share<'_>) -> String {
    let mut text = place(share.name);
    let how_much = if share.largest.ns > share.ns / 2 { "mostly" } else { "partly" };
    text.extend(share.largest.call.as_ref().map(|call| match share.largest.activity {
        Activity::Call => format!(", {how_much} in {call}"),
        _ => format!(", {how_much} with the work of {call} yet to start"),
    }));
    text.extend(share.largest.line.as_ref().map(|line| format!(", at {}", shorten(line, 80))));
    text
}

fn slow_host(gpu: &Gpu, launch_bound: bool) -> Option<String> {
    let before_launch = |part: &IdlePart| match (part.activity, &part.call) {
        (Activity::Call, Some(call)) => !(launch_bound && call.contains("Launch")),
        (activity, _) => activity == Activity::Host,
    };
    let causes = gpu.causes(|part| !part.startup && before_launch(part));
    let cause = causes.first()?;
    // The moments between the launches of a launch-bound loop are no cause of their own.
    let explained = if launch_bound { gpu.short_gap_ns } else { 0 };
    stands_out(cause.ns.min(gpu.steady_idle_ns() - explained), span(gpu)).then(|| {
        format!(
            "{} sat idle for {} ({} of its time{}) before launches, while the launching thread was {}.",
            gpu.name,
            duration(cause.ns),
            percent(cause.ns, span(gpu)),
            if gpu.startup_ns > 0 { " after start-up" } else { "" },
            whereabouts(cause),
        )
    })
}

fn startup(gpu: &Gpu) -> Option<String> {
    let causes = gpu.causes(|part| part.startup);
    let cause = causes.first().filter(|_| stands_out(gpu.startup_ns, gpu.busy_ns + gpu.idle_ns))?;
    let mut text = format!(
        "Start-up kept {} idle for {}, before a tenth of its work was done.",
        gpu.name,
        duration(gpu.startup_ns),
    );
    if cause.name != NO_LAUNCH {
        let (time, whereabouts) = (duration(cause.ns), whereabouts(cause));
        text += &format!(" For {time} of that the launching thread was {whereabouts}.");
    }
    Some(text)
}

fn sync(gpu: &Gpu) -> Option<String> {
    let sync = gpu.syncs.first().filter(|sync| stands_out(sync.ns, span(gpu)))?;
    Some(format!(
        "{} {} is a sync: it waited until {} ran out of work {}. Not waiting there could save up to {}.",
        sync.call,
        place(&sync.name),
        gpu.name,
        counted(sync.count, "time"),
        duration(sync.ns),
    ))
}

fn launch_bound(gpu: &Gpu) -> Option<String> {
    let mean_gap = gpu.short_gap_ns.checked_div(gpu.short_gap_count)?;
    let mean_work = gpu.work_ns / gpu.work_count;
    let bound = gpu.short_gap_count >= 50
        && stands_out(gpu.short_gap_ns, span(gpu))
        && gpu.short_gap_ns >= gpu.busy_ns / 2;
    let advice = match gpu.graph_work_count > gpu.work_count / 2 {
        true => "Tracing widens such gaps. Fuse the kernels into fewer, longer ones",
        false => "Fuse them, or launch them as a graph",
    };
    bound.then(|| {
        format!(
            "{} is launch-bound: its {} kernels and copies take {} on average, with gaps of {} \
             between them ({} in all). {advice}.",
            gpu.name,
            count(gpu.work_count),
            duration(mean_work),
            duration(mean_gap),
            duration(gpu.short_gap_ns),
        )
    })
}

fn overlap(gpu: &Gpu) -> Option<String> {
    stands_out(gpu.overlap_ns, gpu.busy_ns).then(|| {
        format!(
            "Streams overlap on {} for {}: {} of kernels and copies fit into {} of busy time.",
            gpu.name,
            duration(gpu.overlap_ns),
            duration(gpu.work_ns),
            duration(gpu.busy_ns),
        )
    })
}
