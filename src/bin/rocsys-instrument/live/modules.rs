//! Reads the files that the target has loaded, and chooses functions among them.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rocsys_attach_engine::{Plan, Process};
use rocsys_rewriter::{Function, Input, Module};
use rocsys_system::procfs::Mapping;

use crate::instrumenter::Instrumenter;
use crate::{files, libraries, reports};

/// The start of a file, which holds the sizes of its segments and its build id.
const HEADERS_LEN: usize = 1024;

/// A file that the process has loaded.
pub(crate) struct Loaded {
    input: Input,
    path: PathBuf,
    start: u64,
    is_program: bool,
}

/// The program, and those of its libraries that a module filter names.
pub(crate) fn open(instrumenter: &mut Instrumenter, process: &Process) -> Result<Vec<Loaded>> {
    let program = process.program()?;
    let mut loaded = Vec::new();
    for mapping in &process.modules()? {
        let is_program = mapping.listed_path() == program;
        let input = match is_program {
            true => Some(open_program(process, mapping)?),
            false => open_library(instrumenter, process, mapping)?,
        };
        let (path, start) = (mapping.path.clone(), mapping.range.start);
        loaded.extend(input.map(|input| Loaded { input, path, start, is_program }));
    }
    loaded.sort_by_key(|it| !it.is_program);
    Ok(loaded)
}

fn open_program(process: &Process, mapping: &Mapping) -> Result<Input> {
    let path = &mapping.path;
    if !files::is_same_file(path, &process.file("exe")) {
        return Ok(Input::from_bytes(path, fs::read(process.file("exe"))?));
    }
    Input::open(path).with_context(|| path.display().to_string())
}

/// `None` if it gets no probes.
fn open_library(
    instrumenter: &mut Instrumenter,
    process: &Process,
    mapping: &Mapping,
) -> Result<Option<Input>> {
    let path = &mapping.path;
    if instrumenter.arguments.is_program_only() || mapping.file_name().starts_with("memfd:") {
        return Ok(None);
    }
    let unwanted = libraries::why_excluded(path, &instrumenter.selection).or_else(|| {
        (!libraries::is_named(path, &instrumenter.selection))
            .then_some("neither -MI nor -MR names it")
    });
    if let Some(why) = unwanted {
        instrumenter.log_skipped_library(2, path, why);
        return Ok(None);
    }
    let why = match Input::open(path) {
        _ if mapping.is_deleted => "its file has been replaced or removed".to_owned(),
        Ok(input) if input.starts_with(&process.read(mapping.range.start, HEADERS_LEN)) => {
            return Ok(Some(input));
        }
        Ok(_) => "the process has another file of that name; if it is in a container, run this \
                  command there"
            .to_owned(),
        Err(why) => why.to_string(),
    };
    instrumenter
        .report_missing_probes(format!("{} is not probed: {why}", path.display()))
        .map(|()| None)
}

/// Selects the functions and writes the reports. If `is_running`, threads may be inside them.
pub(crate) fn plan<'a>(
    instrumenter: &mut Instrumenter,
    loaded: &'a [Loaded],
    command: &[OsString],
    is_running: bool,
) -> Result<Vec<Plan<'a>>> {
    let (mut plans, mut all) = (Vec::new(), Vec::new());
    for Loaded { input, path, start, is_program } in loaded {
        let module = match is_program {
            true => Some(Module::new(input).with_context(|| path.display().to_string())?),
            false => instrumenter.survey_loaded_library(input, path)?,
        };
        let Some(module) = module else { continue };
        let functions = module.select_for_process(&instrumenter.selection, is_running);
        reports::log_decisions(&mut instrumenter.log, module.name(), &functions);
        all.extend_from_slice(&functions);
        if functions.iter().any(Function::is_selected) {
            plans.push(Plan::new(module, functions, *start));
        }
    }
    instrumenter.report(&all, command)?;
    Ok(plans)
}
