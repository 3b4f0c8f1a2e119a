//! `rocsys-instrument`: adds function and loop probes to an executable or a shared library.

mod arguments;
mod files;
mod log;
mod reports;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use rocsys_rewriter::{Function, Input, Module, Origin, OutputOptions, Selection};

use arguments::{Arguments, Mode};
use log::Log;

fn main() -> ExitCode {
    Job::new(Arguments::from_command_line()).and_then(Job::run).unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "rocsys-instrument: error: {error:#}");
        ExitCode::FAILURE
    })
}

struct Job {
    arguments: Arguments,
    selection: Selection,
    options: OutputOptions,
    log: Log,
    /// The file to instrument.
    path: PathBuf,
}

impl Job {
    fn new(arguments: Arguments) -> Result<Self> {
        let wants_coverage = arguments.coverage.as_ref().is_some_and(|kind| kind != "none");
        if arguments.mode == Mode::Coverage || wants_coverage {
            bail!(
                "coverage mode is not supported; `rocsys-trace summary` counts the calls of a traced run"
            );
        }
        let path = files::find_input(&arguments.program[0], arguments.output.is_some())?;
        if let Some(log_file) = &arguments.log_file {
            ensure!(
                !files::is_same_file(&path, log_file),
                "--log-file names the input file, which is never modified"
            );
        }
        let mut log = Log::new(arguments.verbose, arguments.error, arguments.log_file.as_deref())?;
        let no_coverage =
            arguments.print_coverage.map(|_| ("print-coverage", "there is no coverage mode"));
        for (flag, why) in arguments.without_effect.iter().chain(&no_coverage) {
            log.say(0, format_args!("--{flag} has no effect: {why}"));
        }
        let mut options = OutputOptions::default();
        options.fill_old_bodies = arguments.fill_old_bodies;
        options.relocate.probes = !arguments.no_probes;
        Ok(Self { selection: arguments.selection(None)?, arguments, options, log, path })
    }

    fn run(mut self) -> Result<ExitCode> {
        let path = self.path.clone();
        let input = Input::open(&path).with_context(|| path.display().to_string())?;
        let module = Module::new(&input).with_context(|| path.display().to_string())?;
        let output = self.arguments.output.clone().flatten();
        let output =
            output.unwrap_or_else(|| files::default_output(&path, module.interpreter().is_none()));
        self.rewrite(&module, &output)?;
        Ok(ExitCode::SUCCESS)
    }

    fn rewrite(&mut self, module: &Module, output: &Path) -> Result<()> {
        files::check_output(&self.path, output)?;
        let functions = self.select(module);
        self.report(&functions.iter().collect::<Vec<_>>())?;
        if self.arguments.simulate {
            return Ok(());
        }
        let directory = files::directory_of(output);
        let origin = files::directory_of(&self.path.canonicalize()?).to_owned();
        if !files::is_same_file(&origin, directory) {
            self.options.origin = Origin::CopyThen(origin);
        }
        let staged = files::stage(module, &functions, &self.options, &self.path, directory)?;
        staged.persist(output).with_context(|| format!("cannot write {}", output.display()))?;
        let next = match module.interpreter() {
            Some(_) => format!(
                "rocsys-run -- {}",
                files::quoted(&directory.join(output.file_name().unwrap_or_default()))
            ),
            None => format!(
                "LD_LIBRARY_PATH={} rocsys-run -- PROGRAM",
                files::quoted(&directory.canonicalize()?)
            ),
        };
        self.log.say(0, format_args!("wrote {}; trace it with:\n  {next}", output.display()));
        Ok(())
    }

    fn select(&mut self, module: &Module) -> Vec<Function> {
        let functions = module.select(&self.selection);
        reports::log_decisions(&mut self.log, module.name(), &functions);
        functions
    }

    fn report(&mut self, functions: &[&Function]) -> Result<()> {
        reports::print_listings(&self.arguments, functions)?;
        if let Some(directory) = &self.arguments.print_dir
            && let Err(error) =
                reports::write_files(directory, &self.arguments.print_format, functions)
        {
            self.log.warn(format_args!(
                "cannot write the reports to {}: {error}",
                directory.display()
            ))?;
        }
        Ok(())
    }
}
