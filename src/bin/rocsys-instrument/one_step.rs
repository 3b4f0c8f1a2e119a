//! Without `-o`: instruments a program and its libraries in the cache, and runs it traced.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use rocsys::launch;
use rocsys_rewriter::{Function, Input, Module, Origin, OutputOptions};

use crate::arguments::Arguments;
use crate::cache::Cache;
use crate::files;
use crate::job::Job;
use crate::libraries::{self, Library};

pub(crate) fn run(arguments: Arguments) -> Result<ExitCode> {
    let name = &arguments.program[0];
    let path = match launch::find_program(name) {
        _ if arguments.simulate => files::find_input(name)?,
        Ok(path) => path,
        Err(error) => return Ok(launch::refuse(&error.into())),
    };
    let mut job = Job::new(arguments, &path)?;
    let Some(copy) = instrument(&mut job, &path)? else { return Ok(ExitCode::SUCCESS) };
    let Job { arguments, settings, log, .. } = job;
    drop(log);
    Ok(launch::run(&copy, &arguments.program, settings)
        .unwrap_or_else(|error| launch::refuse(&error)))
}

/// Returns the program's copy, or `None` for a simulation.
fn instrument(job: &mut Job, path: &Path) -> Result<Option<PathBuf>> {
    let input = Input::open(path).with_context(|| path.display().to_string())?;
    let module = Module::new(&input).with_context(|| path.display().to_string())?;
    let (loader, simulate) = (module.interpreter(), job.arguments.simulate);
    anyhow::ensure!(
        loader.is_some() || simulate,
        "{} is a library and cannot be run; use -o",
        path.display()
    );
    let cache = if simulate { None } else { Some(Cache::open()?) };
    let path = path.canonicalize()?;
    let mut functions = job.select(&module);
    let own_count = functions.len();

    let mut options = job.options.clone();
    if let Some(loader) = loader.filter(|_| !job.arguments.is_program_only()) {
        let linked = libraries::linked_to(&path, loader)
            .context("cannot list the libraries; --exe-only does without")?;
        let uses_dlopen = module.imports("dlopen");
        options.load_first =
            instrument_libraries(job, linked, uses_dlopen, cache.as_ref(), &mut functions)?;
    }
    job.report(&functions, &job.arguments.program.clone())?;
    cache.map(|cache| write(&module, &functions[..own_count], options, &path, &cache)).transpose()
}

/// Adds their functions to `all`, and returns the paths that the program must load first.
fn instrument_libraries(
    job: &mut Job,
    linked: Vec<Library>,
    uses_dlopen: bool,
    cache: Option<&Cache>,
    all: &mut Vec<Function>,
) -> Result<Vec<Vec<u8>>> {
    let (mut paths, mut through_last_copy) = (Vec::new(), 0);
    for library in linked {
        // The original could be loaded beside the copy, with globals of its own.
        let reopened = (uses_dlopen && !libraries::is_named(&library.path, &job.selection))
            .then_some("the program may also open it with dlopen, and no filter names it");
        let copy = match libraries::why_unwanted(&library.path, &job.selection).or(reopened) {
            Some(why) => {
                job.leave_alone(2, &library.path, why);
                None
            }
            None => instrument_library(job, &library, cache, all)?,
        };
        if copy.is_some() {
            through_last_copy = paths.len() + 1;
        }
        paths.push(copy.unwrap_or(library.path).into_os_string().into_vec());
    }
    // Naming those before a copy as well keeps the order in which symbols are searched.
    paths.truncate(through_last_copy);
    Ok(paths)
}

/// Adds the library's functions to `all`, and returns its copy if it needs one.
fn instrument_library(
    job: &mut Job,
    library: &Library,
    cache: Option<&Cache>,
    all: &mut Vec<Function>,
) -> Result<Option<PathBuf>> {
    let input = Input::open(&library.path).with_context(|| library.path.display().to_string())?;
    let Some(module) = job.survey_library(&input, &library.path) else { return Ok(None) };
    let functions = job.select(&module);
    let mut options = job.options.clone();
    options.soname = Some(library.name.clone());
    let cache = cache.filter(|_| functions.iter().any(Function::is_selected));
    let copy = cache.map(|cache| write(&module, &functions, options, &library.path, cache));
    all.extend(functions);
    copy.transpose()
}

fn write(
    module: &Module,
    functions: &[Function],
    mut options: OutputOptions,
    path: &Path,
    cache: &Cache,
) -> Result<PathBuf> {
    let origin = files::origin_of(path, true)?;
    let original = origin.join(path.file_name().unwrap_or_default());
    options.origin = Origin::Only(origin);
    cache.keep(files::stage(module, functions, &options, path, cache.directory())?, &original)
}
