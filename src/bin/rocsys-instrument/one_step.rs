//! Without `-o`: instruments a program and its libraries in the cache, and runs it traced.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use rocsys::launch;
use rocsys_rewriter::{Function, Input, Module, Origin, OutputOptions};

use crate::arguments::{Arguments, Mode};
use crate::cache::Cache;
use crate::files;
use crate::job::Job;
use crate::libraries::{self, Library};

pub fn run(arguments: Arguments) -> Result<ExitCode> {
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
    if let Some(loader) =
        loader.filter(|_| !job.arguments.exe_only && job.arguments.mode != Mode::Sampling)
    {
        let listed = libraries::linked_to(&path, loader)
            .context("cannot list the libraries; --exe-only does without");
        let (uses_dlopen, mut replaced_count) = (module.imports("dlopen"), 0);
        for (index, library) in listed?.into_iter().enumerate() {
            // The original could be loaded beside the copy, with globals of its own.
            let reopened = (uses_dlopen && !library.is_named(&job.selection))
                .then_some("the program may also open it with dlopen, and no filter names it");
            let copy = match library.why_unwanted(&job.selection).or(reopened) {
                Some(why) => {
                    job.log.say(2, format_args!("leaving {} alone: {why}", library.path.display()));
                    None
                }
                None => instrument_library(job, &library, cache.as_ref(), &mut functions)?,
            };
            replaced_count = if copy.is_some() { index + 1 } else { replaced_count };
            options.load_first.push(copy.unwrap_or(library.path).into_os_string().into_vec());
        }
        // Naming those before a copy as well keeps the order in which symbols are searched.
        options.load_first.truncate(replaced_count);
    }
    job.report(&functions, &job.arguments.program.clone())?;
    cache.map(|cache| write(&module, &functions[..own_count], options, &path, &cache)).transpose()
}

/// Adds the library's functions to `all`, and returns its copy if it needs one.
fn instrument_library(
    job: &mut Job,
    library: &Library,
    cache: Option<&Cache>,
    all: &mut Vec<Function>,
) -> Result<Option<PathBuf>> {
    let shown = library.path.display();
    let input = Input::open(&library.path).with_context(|| shown.to_string())?;
    let module = match Module::new(&input) {
        Ok(module) => module,
        Err(why) => {
            job.log.say(0, format_args!("leaving {shown} alone: {why}"));
            return Ok(None);
        }
    };
    if let Some(most) =
        job.arguments.max_library_functions.filter(|&most| module.function_count() > most)
    {
        job.log.say(0, format_args!("leaving {shown} alone: it has more than {most} functions"));
        return Ok(None);
    }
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
