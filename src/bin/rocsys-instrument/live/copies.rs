//! Chooses functions among the target's modules, and loads their probed copies next to them.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rocsys_rewriter::{Function, Input, LiveCopies, Module, PROBE_SYMBOLS, Patch};
use serde_json::json;

use super::frida::{Frida, text_of};
use super::patching;
use super::process::{Mapping, Maps, Process};
use crate::arguments::Mode;
use crate::job::Job;
use crate::libraries::Library;
use crate::reports;

pub const FILE_PREFIX: &str = "librocsys-probes-";
const PAGE: u64 = 4096;
/// How far a 32-bit displacement is trusted to reach.
const REACH: u64 = (2 << 30) - (1 << 20);

/// A file that the process has loaded.
pub struct Loaded {
    input: Input,
    path: PathBuf,
    start: u64,
    is_program: bool,
}

/// A module with functions to probe.
pub struct Plan<'a> {
    module: Module<'a>,
    functions: Vec<Function>,
    bias: u64,
}

/// Copies that are in the process, and that nothing leads to yet.
pub struct Placed<'p, 'a> {
    plan: &'p Plan<'a>,
    copies: LiveCopies,
}

/// The program, and those of its libraries that a module filter names.
pub fn open_modules(job: &mut Job, process: &Process) -> Result<Vec<Loaded>> {
    let link = fs::read_link(process.file("exe")).context("cannot find the process's program")?;
    let program_only = job.arguments.exe_only || job.arguments.mode == Mode::Sampling;
    let mut loaded = Vec::new();
    for mapping in process.maps()?.modules() {
        let Mapping { path, is_deleted, .. } = mapping;
        let mut name = path.clone().into_os_string();
        name.push(if *is_deleted { " (deleted)" } else { "" });
        let is_program = name == link.as_os_str();
        let input = if is_program && *is_deleted {
            Input::from_bytes(path, fs::read(process.file("exe"))?)
        } else if is_program {
            Input::open(path).with_context(|| path.display().to_string())?
        } else {
            let library = Library { name: Vec::new(), path: path.clone() };
            let filters = &job.selection.modules;
            let is_named =
                [&filters.include, &filters.restrict].iter().any(|it| it.is_match(mapping.name()));
            let unnamed = (!is_named).then_some("neither -MI nor -MR names it");
            let unwanted = library.why_unwanted(&job.selection).or(unnamed);
            let opened = match unwanted {
                _ if program_only || mapping.name().starts_with("memfd:") => continue,
                Some(why) => Err((2, why.to_owned())),
                None if *is_deleted => Err((0, "its file has been replaced or removed".to_owned())),
                None => Input::open(path).map_err(|why| (0, why.to_string())),
            };
            match opened {
                Ok(input) => input,
                Err((level, why)) => {
                    job.log.say(level, format_args!("leaving {} alone: {why}", path.display()));
                    continue;
                }
            }
        };
        loaded.push(Loaded { input, path: path.clone(), start: mapping.range.start, is_program });
    }
    loaded.sort_by_key(|it| !it.is_program);
    Ok(loaded)
}

/// Selects the functions and writes the reports. If `is_running`, threads may be inside them.
pub fn plan<'a>(
    job: &mut Job,
    loaded: &'a [Loaded],
    command: &[OsString],
    is_running: bool,
) -> Result<Vec<Plan<'a>>> {
    let (mut plans, mut all) = (Vec::new(), Vec::new());
    for Loaded { input, path, start, is_program } in loaded {
        let shown = path.display();
        let module = match Module::new(input) {
            Ok(module) => module,
            Err(why) if *is_program => return Err(why).context(shown.to_string()),
            Err(why) => {
                job.log.say(0, format_args!("leaving {shown} alone: {why}"));
                continue;
            }
        };
        let most = job.arguments.max_library_functions.filter(|_| !is_program);
        if let Some(most) = most.filter(|&most| module.function_count() > most) {
            job.log
                .say(0, format_args!("leaving {shown} alone: it has more than {most} functions"));
            continue;
        }
        let select = if is_running { Module::select_running } else { Module::select };
        let functions = select(&module, &job.selection);
        reports::log_decisions(&mut job.log, module.name(), &functions);
        all.extend_from_slice(&functions);
        if functions.iter().any(Function::is_selected) {
            plans.push(Plan { bias: start - module.span().start / PAGE * PAGE, module, functions });
        }
    }
    job.report(&all, command)?;
    Ok(plans)
}

/// Loads the copies of each plan, from files that lie beside `runtime` for a moment.
pub fn place<'p, 'a>(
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
            Err(why) => {
                job.log.warn(format_args!("{} is not probed: {why:#}", plan.module.name()))?
            }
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
            let address =
                free_address(&maps, &span, len).context("no room is left within 2 GiB of it")?;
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
/// top of a gap, which the kernel hands out next.
fn free_address(maps: &Maps, module: &Range<u64>, len: u64) -> Option<u64> {
    let reach = module.end.saturating_sub(REACH)..module.start + REACH;
    let gaps = maps.gaps().map(|gap| gap.start.max(reach.start)..gap.end.min(reach.end));
    let roomy = gaps.filter(|gap| gap.start + len + 2 * PAGE <= gap.end);
    let gap = roomy.max_by_key(|gap| (gap.end <= module.start, gap.end - gap.start))?;
    Some((gap.start + (gap.end - gap.start - len) / 2) / PAGE * PAGE)
}

/// Redirects the originals to the copies. Returns how many functions are probed, and the pause.
pub fn activate(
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
    let applied = patching::apply(process, &patches(placed))?;
    let functions = placed.iter().flat_map(|placed| {
        let functions = placed.plan.functions.as_slice();
        placed.copies.patches.iter().map(move |patch| functions.get(patch.function?))
    });
    let (done, missed): (Vec<_>, Vec<_>) = (functions.zip(applied.is_done))
        .filter_map(|(function, is_done)| Some((function.filter(|it| it.is_selected())?, is_done)))
        .partition(|it| it.1);
    if let Some((first, _)) = missed.first().filter(|_| !process.is_gone()) {
        job.log.warn(format_args!(
            "{} functions are not probed, {} among them: their entries were in use, or differ from the file's",
            missed.len(),
            first.name
        ))?;
    }
    Ok((done.len(), applied.pause))
}

pub fn patches<'a>(placed: &'a [Placed]) -> Vec<&'a Patch> {
    placed.iter().flat_map(|it| &it.copies.patches).collect()
}
