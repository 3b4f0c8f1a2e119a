//! Turns the sums by cause into the causes and the synchronising calls of each GPU.

use super::{
    causes::{Cause, Entry, IdleByCause},
    lines::{Samples, Share},
    report::{Activity, Gpu, IdleCause, IdlePart, NO_LAUNCH, Synchronisation},
};
use crate::{
    analyses::{BACKWARD_PASS, JobInput, OUTSIDE_RANGES},
    gpu_timeline::{Phase, SHORT_GAP},
    walk::{Context, NameId},
};
use rocsys_trace_schema::{Nanos, Roles, WaitKind, python};
use std::{cmp::Reverse, collections::BTreeMap};

/// Parts that differ in none of these are joined. Only a line of Python tells parts apart.
type PartKey = (Activity, Option<String>, bool, Option<String>, Option<WaitKind>);

/// The calls at one line of Python, other than launches.
#[derive(Default)]
struct WaitsAtLine {
    /// With the count of the call that blocks most often.
    sync: Option<Synchronisation>,
    saved: Nanos,
    idle_after: Nanos,
}

pub(super) fn write_into(mut causes: IdleByCause, gpus: &mut [Gpu], input: &JobInput<'_>) {
    let names = input.names;
    let samples = Samples::new(causes.samples, names);
    let line_text = |line: NameId| &*names[line].text;
    // The order in which the ranks were merged must not decide between equal parts.
    causes.entries.sort_unstable_by_key(|Entry { cause, .. }| {
        let Context { region, call, line, is_backward } = cause.context;
        let first_seen = [region, call].map(|it| it.map(|name| names[name].first_seen));
        let line = line.map(|it| (line_text(it.id), it.is_start_of_function()));
        (cause.gpu_phase, first_seen, cause.activity, line, cause.is_for_main, is_backward)
    });
    let mut parts = BTreeMap::<(usize, String), BTreeMap<PartKey, IdlePart>>::new();
    let mut waits = BTreeMap::<(usize, &str), WaitsAtLine>::new();
    for entry @ Entry { cause, idle, gaps, .. } in &causes.entries {
        let &Cause { gpu_phase, context, activity, .. } = cause;
        let (gpu, startup) = (&mut gpus[gpu_phase.gpu()], gpu_phase.is(Phase::Early));
        let call = context.call.map(|call| names[call].text.to_string());
        let call_roles = context.call.map_or(Roles::empty(), |call| names[call].roles);
        let (is_in_call, blocks) =
            (activity == Activity::Call && !startup, call_roles.contains(Roles::BLOCKS));
        if is_in_call && blocks && gpu_phase.is(Phase::AfterPause) {
            // The thread waited for work that was launched in the pause.
            gpu.usage.idle_ns -= idle.total();
            gpu.usage.unrecorded_ns += idle.total();
            continue;
        }
        if is_in_call && !call_roles.contains(Roles::LAUNCHES) {
            let line = context.line.map(|line| line_text(line.id));
            let sync = Synchronisation {
                name: name_of(cause, line, input),
                call: call.clone().unwrap_or_default(),
                line: line.map(str::to_owned),
                count: gaps.count,
                // The time in the call after the GPU ran out of work is saved as well.
                ns: gaps.length.min(gaps.saved + idle.total()),
                idle_after_ns: gaps.length,
            };
            match line {
                Some(line) => {
                    waits.entry((gpu_phase.gpu(), line)).or_default().add(sync, entry, blocks)
                }
                None => gpu.syncs.extend((blocks && gaps.count > 0).then_some(sync)),
            }
        }
        for share in samples.shares(entry).into_iter().filter(|it| it.idle.total() > 0) {
            let Share { is_python, is_estimate: estimated, wait, idle, .. } = share;
            let (line, ns, call) = (share.line.map(line_text), idle.total(), call.clone());
            let python_line = line.filter(|_| is_python);
            let key = (
                activity,
                call.clone(),
                startup,
                python_line.map(str::to_owned),
                wait.filter(|_| is_python),
            );
            let (line, python) = (line.map(str::to_owned), is_python.then_some(idle));
            let part =
                IdlePart { activity, call, call_roles, line, wait, startup, ns, estimated, python };
            let known =
                parts.entry((gpu_phase.gpu(), name_of(cause, python_line, input))).or_default();
            known.entry(key).and_modify(|known| join(known, &part)).or_insert(part);
        }
    }
    for ((gpu, name), parts) in parts {
        let mut parts = Vec::from_iter(parts.into_values());
        parts.sort_by_key(|part| Reverse(part.ns));
        let ns = parts.iter().map(|part| part.ns).sum();
        gpus[gpu].idle_by.push(IdleCause { name, ns, parts });
    }
    for ((gpu, line), waits) in waits {
        let sync = waits.into_sync(&gpus[gpu], line);
        gpus[gpu].syncs.extend(sync);
    }
    for gpu in gpus {
        gpu.idle_by.sort_by_key(|cause| Reverse(cause.ns));
        gpu.syncs.sort_by_cached_key(|it| (Reverse(it.ns), it.name.clone(), it.call.clone()));
    }
}

/// The range that the thread was in, or else its Python function. A step says nothing of where.
fn name_of(cause: &Cause, python_line: Option<&str>, input: &JobInput<'_>) -> String {
    let region = cause.context.region.map(|region| &input.names[region]);
    match (region, python_line) {
        (Some(region), Some(_)) if !region.roles.contains(Roles::STEP) => region.text.to_string(),
        (_, Some(line)) => python::function_of_place(line),
        (Some(region), None) => region.text.to_string(),
        (None, None) if cause.activity == Activity::Unknown => NO_LAUNCH.to_owned(),
        (None, None) if cause.context.is_backward => BACKWARD_PASS.to_owned(),
        (None, None) => OUTSIDE_RANGES.to_owned(),
    }
}

/// Joins parts that look the same, as those of the steady phase and of that after a pause do.
fn join(known: &mut IdlePart, part: &IdlePart) {
    if known.line.is_none() || part.ns > known.ns && part.line.is_some() {
        (known.line, known.wait) = (part.line.clone(), part.wait);
    }
    known.ns += part.ns;
    known.estimated |= part.estimated;
    known.python.iter_mut().zip(part.python).for_each(|(sum, more)| sum.merge(more));
}

impl WaitsAtLine {
    /// PyTorch copies to the host with an asynchronous call and then synchronises. Either can be
    /// the one that waits, so the calls of a line count together.
    fn add(&mut self, sync: Synchronisation, entry: &Entry, blocks: bool) {
        self.saved += sync.ns;
        self.idle_after += sync.idle_after_ns;
        let count = sync.count.max(entry.calls);
        match &mut self.sync {
            _ if !blocks => {}
            Some(known) if known.call == sync.call => known.count += count,
            Some(known) if known.count >= count => {}
            known => *known = Some(Synchronisation { count, ..sync }),
        }
    }

    /// Where the GPU has no work queued, each sync still costs the launches and the round trip around
    /// it. That is the idle time at its line, up to a short gap for each.
    fn into_sync(self, gpu: &Gpu, line: &str) -> Option<Synchronisation> {
        let sync = self.sync.filter(|sync| sync.count > 0)?;
        let at_line = gpu.python_parts().filter(|it| it.line == line).map(|it| it.idle.short);
        let ns = self.saved.max(at_line.sum::<Nanos>().min(sync.count.saturating_mul(SHORT_GAP)));
        Some(Synchronisation { ns, idle_after_ns: self.idle_after.max(ns), ..sync })
    }
}
