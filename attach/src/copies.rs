//! Loads the probed copies next to the target's modules, and redirects the originals to them.

use std::fs::Permissions;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rocsys_rewriter::{Function, LiveCopies, Module, PROBE_SYMBOLS, Patch, RelocateOptions};
use serde_json::json;

use crate::frida::{Frida, utf8_path};
use crate::maps::{Maps, PAGE};
use crate::patching;
use crate::process::Process;

pub(crate) const FILE_PREFIX: &str = "librocsys-probes-";
/// The range of a 32-bit displacement, less a margin of 1 MiB.
const REACH: u64 = (2 << 30) - (1 << 20);

/// A module of the process, and which of its functions to probe.
pub struct Plan<'a> {
    module: Module<'a>,
    functions: Vec<Function>,
    /// Run-time address minus link-time address.
    bias: u64,
}

/// Copies that are loaded in the process.
pub struct Placed<'p, 'a> {
    plan: &'p Plan<'a>,
    copies: LiveCopies,
}

/// What [`activate`] achieved.
pub struct Activation<'p> {
    /// How many functions are probed.
    pub probed: usize,
    /// The selected functions whose entries were in use, or differ from the file's.
    pub missed: Vec<&'p Function>,
    /// Whether a jump table was left alone because it differs from the file's.
    pub has_missed_jump_table: bool,
    /// How long all threads were stopped.
    pub pause: Duration,
}

impl<'a> Plan<'a> {
    /// `start` is the address of the module's first mapping.
    pub fn new(module: Module<'a>, functions: Vec<Function>, start: u64) -> Self {
        Self { bias: start - module.span().start / PAGE * PAGE, module, functions }
    }

    pub fn module_name(&self) -> &str {
        self.module.name()
    }

    /// Loads the copies, from a temporary file beside `runtime`. Nothing calls them yet.
    pub fn place(
        &self,
        options: &RelocateOptions,
        frida: &mut Frida,
        process: &Process,
        runtime: &Path,
    ) -> Result<Placed<'_, 'a>> {
        Ok(Placed { plan: self, copies: self.load_copies(options, frida, process, runtime)? })
    }

    fn load_copies(
        &self,
        options: &RelocateOptions,
        frida: &mut Frida,
        process: &Process,
        runtime: &Path,
    ) -> Result<LiveCopies> {
        let span = self.module.span();
        let span = span.start + self.bias..(span.end + self.bias).next_multiple_of(PAGE);
        let build =
            |address| self.module.copy_for_process(&self.functions, self.bias, address, options);
        let trial = build(span.end)?.shared_object;
        let len = (trial.len() as u64).next_multiple_of(PAGE);
        // The same copies from an earlier attach are used again, so that they do not pile up.
        let mut hasher = DefaultHasher::new();
        (&trial, runtime).hash(&mut hasher);
        let prefix = format!("{FILE_PREFIX}{:016x}-", hasher.finish());
        if let Some(earlier) =
            process.maps()?.modules().find(|it| it.file_name().starts_with(&prefix))
        {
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
            // that a library asks for, and takes the highest that is free. So each retry reserves
            // all higher gaps during the load.
            let above = maps.gaps().map(|gap| gap.start.max(address + len)..gap.end);
            let fences: Vec<_> = (above.filter(|gap| attempt > 0 && !gap.is_empty()))
                .map(|gap| [gap.start, gap.end - gap.start].map(|it| it.to_string()))
                .collect();
            if frida.call(&json!(["place", utf8_path(file.path())?, fences]))? == true {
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

/// Redirects the originals to the copies.
pub fn activate<'p>(
    placed: &[Placed<'p, '_>],
    frida: &mut Frida,
    process: &Process,
) -> Result<Activation<'p>> {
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
    let has_missed_jump_table =
        outcomes.any(|(patch, &is_done)| patch.function.is_none() && !is_done);
    let functions = placed.iter().flat_map(|placed| {
        let functions = placed.plan.functions.as_slice();
        placed.copies.patches.iter().map(move |patch| functions.get(patch.function?))
    });
    let (done, missed): (Vec<_>, Vec<_>) = (functions.zip(applied.is_done))
        .filter_map(|(function, is_done)| Some((function.filter(|it| it.is_selected())?, is_done)))
        .partition(|it| it.1);
    let missed = missed.into_iter().map(|(function, _)| function).collect();
    Ok(Activation { probed: done.len(), missed, has_missed_jump_table, pause: applied.pause })
}

/// Puts the original bytes back, and returns how long all threads were stopped. The copies stay
/// loaded, because threads may still be inside them.
pub fn deactivate(placed: &[Placed], process: &Process) -> Result<Duration> {
    patching::undo(process, &patches(placed))
}

fn patches<'a>(placed: &'a [Placed]) -> Vec<&'a Patch> {
    placed.iter().flat_map(|it| &it.copies.patches).collect()
}
