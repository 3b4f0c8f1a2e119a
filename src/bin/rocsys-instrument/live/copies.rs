//! Loads the probed copies next to the target's modules, and leads the originals to them.

use std::fs::Permissions;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rocsys_rewriter::{LiveCopies, PROBE_SYMBOLS, Patch};
use serde_json::json;

use super::frida::{Frida, text_of};
use super::maps::{Maps, PAGE};
use super::modules::Plan;
use super::patching;
use super::process::Process;
use crate::job::Job;

pub(crate) const FILE_PREFIX: &str = "librocsys-probes-";
/// How far a 32-bit displacement is trusted to reach.
const REACH: u64 = (2 << 30) - (1 << 20);

/// Copies that are in the process, and that nothing leads to yet.
pub(crate) struct Placed<'p, 'a> {
    plan: &'p Plan<'a>,
    copies: LiveCopies,
}

/// Loads the copies of each plan, from files that lie beside `runtime` for a moment.
pub(crate) fn place<'p, 'a>(
    job: &mut Job,
    plans: &'p [Plan<'a>],
    frida: &mut Frida,
    process: &Process,
    runtime: &Path,
) -> Result<Vec<Placed<'p, 'a>>> {
    let mut placed = Vec::new();
    for plan in plans {
        match plan.place(job, frida, process, runtime) {
            Ok(copies) => placed.push(Placed { plan, copies }),
            Err(error) if process.is_gone() => return Err(error),
            Err(why) => job.miss(format!("{} is not probed: {why:#}", plan.module.name()))?,
        }
    }
    Ok(placed)
}

impl Plan<'_> {
    fn place(
        &self,
        job: &Job,
        frida: &mut Frida,
        process: &Process,
        runtime: &Path,
    ) -> Result<LiveCopies> {
        let span = self.module.span();
        let span = span.start + self.bias..(span.end + self.bias).next_multiple_of(PAGE);
        let build = |address| {
            self.module.copy_for_process(&self.functions, self.bias, address, &job.options.relocate)
        };
        let trial = build(span.end)?.shared_object;
        let len = (trial.len() as u64).next_multiple_of(PAGE);
        // The same copies from an earlier attach are used again, so that they do not pile up.
        let mut hasher = DefaultHasher::new();
        (&trial, runtime).hash(&mut hasher);
        let prefix = format!("{FILE_PREFIX}{:016x}-", hasher.finish());
        if let Some(earlier) = process.maps()?.modules().find(|it| it.name().starts_with(&prefix)) {
            return Ok(build(earlier.range.start)?);
        }
        for attempt in 0..4 {
            let maps = process.maps()?;
            let address = free_address(&maps, &span, len, process.stack_limit())
                .context("no room is left within 2 GiB of it")?;
            let copies = build(address)?;
            let mut file = tempfile::Builder::new()
                .prefix(&prefix)
                .suffix(".so")
                .tempfile_in(runtime.parent().unwrap_or(runtime))?;
            file.write_all(&copies.shared_object)?;
            file.as_file().set_permissions(Permissions::from_mode(0o444))?;
            // Before glibc 2.36, the loader of a position-independent program ignores the address
            // that a library asks for, and takes the highest that is free.
            let above = maps.gaps().map(|gap| gap.start.max(address + len)..gap.end);
            let fences: Vec<_> = (above.filter(|gap| attempt > 0 && !gap.is_empty()))
                .map(|gap| [gap.start, gap.end - gap.start].map(|it| it.to_string()))
                .collect();
            if frida.call(&json!(["place", text_of(file.path())?, fences]))? == true {
                return Ok(copies);
            }
        }
        bail!("the loader does not put its copies within 2 GiB of it")
    }
}

/// Prefers room below the module, since the heap grows above a program, and keeps away from the
/// top of a gap, which the kernel hands out next. Where the libraries lie above gigabytes of
/// reservations, as in a JVM, the only room may be on the way up to the main stack.
fn free_address(maps: &Maps, module: &Range<u64>, len: u64, stack_limit: u64) -> Option<u64> {
    let reach = module.end.saturating_sub(REACH)..module.start + REACH;
    let usable = |gap: Range<u64>| {
        Some(gap.start.max(reach.start)..gap.end.min(reach.end))
            .filter(|gap| gap.start + len + 2 * PAGE <= gap.end)
    };
    let roomy = maps.gaps().filter_map(usable);
    let gap = roomy
        .max_by_key(|gap| (gap.end <= module.start, gap.end - gap.start))
        .or_else(|| maps.gap_below_stack(stack_limit).and_then(usable))?;
    Some((gap.start + (gap.end - gap.start - len) / 2) / PAGE * PAGE)
}

/// Redirects the originals to the copies. Returns how many functions are probed, and the pause.
pub(crate) fn activate(
    job: &mut Job,
    placed: &[Placed],
    frida: &mut Frida,
    process: &Process,
) -> Result<(usize, Duration)> {
    for LiveCopies { slots, descriptors, .. } in placed.iter().map(|it| &it.copies) {
        let (first, count) = (descriptors.start, (descriptors.end - descriptors.start) / 16);
        frida.call(&json!([
            "connect",
            slots.to_string(),
            PROBE_SYMBOLS,
            first.to_string(),
            count
        ]))?;
    }
    let patches = patches(placed);
    let applied = patching::apply(process, &patches)?;
    let mut outcomes = patches.iter().zip(&applied.is_done);
    if outcomes.any(|(patch, &is_done)| patch.function.is_none() && !is_done) && !process.is_gone()
    {
        job.log.warn(format_args!(
            "a jump table differs from the file's, so the slices of its function may end late"
        ))?;
    }
    let functions = placed.iter().flat_map(|placed| {
        let functions = placed.plan.functions.as_slice();
        placed.copies.patches.iter().map(move |patch| functions.get(patch.function?))
    });
    let (done, missed): (Vec<_>, Vec<_>) = (functions.zip(applied.is_done))
        .filter_map(|(function, is_done)| Some((function.filter(|it| it.is_selected())?, is_done)))
        .partition(|it| it.1);
    if let Some((first, _)) = missed.first().filter(|_| !process.is_gone()) {
        job.miss(format!(
            "{} functions are not probed, {} among them: their entries were in use, or differ from the file's",
            missed.len(),
            first.name
        ))?;
    }
    for loss in std::mem::take(&mut job.losses) {
        // This fails only once the process has gone.
        _ = frida.call(&json!(["lose", loss]));
    }
    Ok((done.len(), applied.pause))
}

pub(crate) fn patches<'a>(placed: &'a [Placed]) -> Vec<&'a Patch> {
    placed.iter().flat_map(|it| &it.copies.patches).collect()
}
