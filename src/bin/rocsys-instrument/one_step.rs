//! Without `-o`: instruments a program and its libraries in the cache, and runs it traced.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use rocsys::launch;
use rocsys::messages::shell_word;
use rocsys_rewriter::{Function, Input, Module, Origin, OutputOptions};

use crate::arguments::Arguments;
use crate::cache::Cache;
use crate::files;
use crate::instrumenter::Instrumenter;
use crate::libraries::{self, Library};

/// A skipped system library is mentioned in the log if it has at least this many bytes of code.
const LARGE: u64 = 500_000;
/// How many such libraries are mentioned by default. `-v 1` shows the rest.
const MOST_MENTIONED: usize = 3;

pub(crate) fn run(arguments: Arguments) -> Result<ExitCode> {
    let name = &arguments.program[0];
    let path = match launch::find_program(name) {
        _ if arguments.simulate => files::find_input(name)?,
        Ok(path) => path,
        Err(error) => return Ok(launch::refuse(&error.into())),
    };
    let mut instrumenter = Instrumenter::new(arguments, &path)?;
    let Some((copy, cache)) = instrument(&mut instrumenter, &path)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let Instrumenter { arguments, settings, log, .. } = instrumenter;
    drop(log);
    // An untraced run starts the original, since without the runtime a copy would see its own path.
    let status = launch::is_traced(&settings).and_then(|is_traced| {
        launch::run(if is_traced { &copy } else { &path }, &arguments.program, settings)
    });
    cache.return_files();
    Ok(status.unwrap_or_else(|error| launch::refuse(&error)))
}

/// Returns the program's copy and the cache that holds it, or `None` for a simulation.
fn instrument(instrumenter: &mut Instrumenter, path: &Path) -> Result<Option<(PathBuf, Cache)>> {
    let input = Input::open(path).with_context(|| path.display().to_string())?;
    let module = Module::new(&input).with_context(|| path.display().to_string())?;
    let (loader, simulate) = (module.interpreter(), instrumenter.arguments.simulate);
    anyhow::ensure!(
        loader.is_some() || simulate,
        "{} is a library and cannot be run; use -o",
        path.display()
    );
    let cache = if simulate { None } else { Some(Cache::open()?) };
    let path = path.canonicalize()?;
    let mut functions = instrumenter.select(&module);
    let own_count = functions.len();

    let mut options = instrumenter.options.clone();
    if let Some(loader) = loader.filter(|_| !instrumenter.arguments.is_program_only()) {
        let linked = libraries::linked_to(&path, loader)
            .context("cannot list the libraries; --exe-only does without")?;
        options.load_first =
            instrument_libraries(instrumenter, linked, cache.as_ref(), &mut functions)?;
    }
    instrumenter.report(&functions, &instrumenter.arguments.program.clone())?;
    let Some(cache) = cache else { return Ok(None) };
    Ok(Some((write(&module, &functions[..own_count], options, &path, &cache)?, cache)))
}

/// Adds their functions to `all`, and returns the paths that the program must load first.
fn instrument_libraries(
    instrumenter: &mut Instrumenter,
    linked: Vec<Library>,
    cache: Option<&Cache>,
    all: &mut Vec<Function>,
) -> Result<Vec<Vec<u8>>> {
    let (mut paths, mut through_last_copy, mut large) = (Vec::new(), 0, Vec::new());
    for library in linked {
        let copy = match is_wanted(instrumenter, &library, &mut large) {
            true => instrument_library(instrumenter, &library, cache, all)?,
            false => None,
        };
        if copy.is_some() {
            through_last_copy = paths.len() + 1;
        }
        paths.push(copy.unwrap_or(library.path).into_os_string().into_vec());
    }
    large.sort_unstable_by(|a, b| b.cmp(a));
    for (index, (size, path)) in large.iter().enumerate() {
        let (megabytes, flag) = (*size as f64 / 1e6, flag_for(path));
        let why = format_args!("it is the system's ({megabytes:.1} MB of code); {flag} takes it");
        instrumenter.log_skipped_library(i32::from(index >= MOST_MENTIONED), path, why);
    }
    // The libraries that come before a copy are listed too, to keep the order of symbol lookup.
    paths.truncate(through_last_copy);
    Ok(paths)
}

/// The user's own libraries are instrumented, and others when a module filter names them. A large
/// one of the system's may be where the time goes, and is added to `large` with its size.
fn is_wanted(
    instrumenter: &mut Instrumenter,
    library: &Library,
    large: &mut Vec<(u64, PathBuf)>,
) -> bool {
    let path = &library.path;
    let size = rocsys_rewriter::code_size(path);
    if let Some(why) = libraries::why_excluded(path, &instrumenter.selection) {
        instrumenter.log_skipped_library(2, path, why);
    } else if libraries::is_named(path, &instrumenter.selection) {
        return true;
    } else if library.is_for_gpu {
        instrumenter.log_skipped_library(
            2,
            path,
            "it comes with ROCm or CUDA, and neither -MI nor -MR names it",
        );
    } else if library.is_system_library() && size >= LARGE {
        large.push((size, path.clone()));
    } else if library.is_system_library() {
        instrumenter.log_skipped_library(
            2,
            path,
            "it is the system's, and neither -MI nor -MR names it",
        );
    } else {
        return true;
    }
    false
}

/// The flag that has a library instrumented, as it is typed.
fn flag_for(library: &Path) -> String {
    let name = libraries::file_name(library);
    let stem = name.split_once(".so").map_or(&*name, |parts| parts.0);
    // A dot matches itself too, and the pattern is easier to read without backslashes.
    let pattern = regex::escape(stem).replace(r"\-", "-").replace(r"\.", ".") + ".so";
    format!("-MI {}", shell_word(Path::new(&pattern)))
}

/// Adds the library's functions to `all`, and returns its copy if it needs one.
fn instrument_library(
    instrumenter: &mut Instrumenter,
    library: &Library,
    cache: Option<&Cache>,
    all: &mut Vec<Function>,
) -> Result<Option<PathBuf>> {
    let input = Input::open(&library.path).with_context(|| library.path.display().to_string())?;
    let Some(module) = instrumenter.survey_library(&input, &library.path) else { return Ok(None) };
    let functions = instrumenter.select(&module);
    let mut options = instrumenter.options.clone();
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
