//! What every way of instrumenting shares: checked flags, settings, the log and the reports.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rocsys::output_names::OutputNames;
use rocsys::stored_settings;
use rocsys_rewriter::{
    Decision, Function, Input, Module, OutputOptions, RelocateOptions, Selection, Skipped,
};
use rocsys_settings::{PREFIXES, Settings};

use crate::arguments::{Arguments, Mode};
use crate::log::Log;
use crate::{files, reports};

pub(crate) struct Instrumenter {
    pub arguments: Arguments,
    pub selection: Selection,
    pub options: OutputOptions,
    /// With `--env` and `--config` applied.
    pub settings: Settings,
    pub log: Log,
    /// The probes that a process should have got and did not, until its recording has been told.
    pub losses: Vec<String>,
}

impl Instrumenter {
    pub(crate) fn new(arguments: Arguments, input: &Path) -> Result<Self> {
        let wants_coverage = arguments.coverage.as_ref().is_some_and(|kind| kind != "none");
        if arguments.mode == Mode::Coverage || wants_coverage {
            bail!("coverage mode is not supported; rocsys-trace summary counts the calls of a run");
        }
        let log_file = arguments.reports.log_file.as_deref();
        let logs_to_input = log_file.is_some_and(|file| files::is_same_file(input, file));
        ensure!(!logs_to_input, "--log-file names the input file, which is never modified");
        let mut log = Log::new(arguments.verbose, arguments.error, log_file)?;
        let no_coverage =
            arguments.print_coverage.map(|_| ("print-coverage", "there is no coverage mode"));
        for (flag, why) in arguments.without_effect.iter().chain(&no_coverage) {
            log.say(0, format_args!("--{flag} has no effect: {why}"));
        }

        let options = OutputOptions {
            relocate: RelocateOptions { probes: !arguments.no_probes, direct_calls: true },
            fill_old_bodies: arguments.fill_old_bodies,
            settings: settings_to_store(&arguments)?,
            ..OutputOptions::default()
        };
        let stored =
            stored_settings::parse(options.settings.iter().filter_map(|it| it.split_once('=')))?;
        // Without -o, the launcher makes these remarks.
        for remark in stored.remarks.iter().filter(|_| arguments.output.is_some()) {
            log.say(0, format_args!("{remark}"));
        }
        let settings = Settings::load(stored, Settings::default())?;
        let selection = arguments.selection.resolve(arguments.mode, default_min_instructions()?)?;
        Ok(Self { arguments, selection, options, settings, log, losses: Vec::new() })
    }

    /// Warns that chosen functions of a process go unrecorded, which makes its run incomplete.
    pub(crate) fn report_missing_probes(&mut self, loss: String) -> Result<()> {
        self.log.warn(format_args!("{loss}"))?;
        self.losses.push(loss);
        Ok(())
    }

    /// Says, from a level of the log on, why a library gets no probes.
    pub(crate) fn log_skipped_library(&mut self, level: i32, library: &Path, why: impl Display) {
        self.log.say(level, format_args!("leaving {} alone: {why}", library.display()));
    }

    /// `None`, with a note in the log, if the library cannot be instrumented or is too large.
    pub(crate) fn survey_library<'a>(
        &mut self,
        input: &'a Input,
        path: &Path,
    ) -> Option<Module<'a>> {
        let module =
            Module::new(input).inspect_err(|why| self.log_skipped_library(0, path, why)).ok()?;
        self.unless_too_large(module, path)
    }

    /// The same for a library of a process. Unless it has probes already, a refusal is a loss.
    pub(crate) fn survey_loaded_library<'a>(
        &mut self,
        input: &'a Input,
        path: &Path,
    ) -> Result<Option<Module<'a>>> {
        match Module::new(input) {
            Ok(module) => return Ok(self.unless_too_large(module, path)),
            Err(why @ rocsys_rewriter::Error::AlreadyInstrumented) => {
                self.log_skipped_library(0, path, why)
            }
            Err(why) => {
                self.report_missing_probes(format!("{} is not probed: {why}", path.display()))?
            }
        }
        Ok(None)
    }

    fn unless_too_large<'a>(&mut self, module: Module<'a>, path: &Path) -> Option<Module<'a>> {
        let most = self.arguments.selection.max_library_functions.unwrap_or(usize::MAX);
        if module.function_count() > most {
            let count = module.function_count();
            let why =
                format_args!("it has {count} functions; --max-library-functions {count} takes it");
            self.log_skipped_library(0, path, why);
            return None;
        }
        Some(module)
    }

    pub(crate) fn select(&mut self, module: &Module) -> Vec<Function> {
        let functions = module.select(&self.selection);
        reports::log_decisions(&mut self.log, module.name(), &functions);
        functions
    }

    /// Lists the functions of all modules. `command` is the run whose output directory gets the files.
    pub(crate) fn report(&mut self, functions: &[Function], command: &[OsString]) -> Result<()> {
        let Self { arguments, settings, log, .. } = self;
        reports::print_listings(&arguments.reports, functions)?;
        if arguments.reports.dump_info {
            let directory = arguments.reports.print_dir.clone().unwrap_or_else(|| {
                OutputNames::new(settings, command, std::process::id())
                    .directory
                    .join("instrumentation")
            });
            let shown = directory.display();
            match reports::write_files(&directory, &arguments.reports.print_format, functions) {
                Ok(()) => log.say(
                    i32::from(!arguments.simulate),
                    format_args!("the reports are in {shown}"),
                ),
                Err(error) => log.warn(format_args!(
                    "cannot write the reports to {shown}: {error}; try --print-dir"
                ))?,
            }
        }
        let is_shown =
            |it: &Function| it.is_selected() || it.decision == Decision::Skipped(Skipped::Main);
        if !functions.iter().any(is_shown) {
            log.warn(format_args!("no function is selected; -v 2 says why each is skipped"))?;
        }
        Ok(())
    }
}

fn settings_to_store(arguments: &Arguments) -> Result<Vec<String>> {
    let mut entries = Vec::new();
    if arguments.mode == Mode::Sampling {
        entries.push("ROCSYS_USE_SAMPLING=ON".to_owned());
    }
    let files = arguments.config.iter().map(|file| {
        let path = file.canonicalize().with_context(|| format!("--config {}", file.display()))?;
        let text = path.to_str().filter(|text| !text.contains([':', ';']));
        Ok(text
            .with_context(|| {
                format!("rename {}: its path must be UTF-8 without : or ;", path.display())
            })?
            .to_owned())
    });
    let files = files.collect::<Result<Vec<_>>>()?;
    if !files.is_empty() {
        entries.push(format!("ROCSYS_CONFIG_FILE={}", files.join(":")));
    }
    for entry in &arguments.env {
        ensure!(entry.find('=').is_some_and(|at| at > 0), "--env {entry}: write NAME=VALUE");
        entries.push(entry.clone());
    }
    Ok(entries)
}

fn default_min_instructions() -> Result<Option<u64>> {
    let names = PREFIXES.iter().rev().map(|prefix| format!("{prefix}DEFAULT_MIN_INSTRUCTIONS"));
    let mut given = names.filter_map(|name| Some((std::env::var(&name).ok()?, name)));
    let number = given.find(|(text, _)| !text.trim().is_empty()).map(|(text, name)| {
        text.trim().parse().with_context(|| format!("{name} must be a whole number"))
    });
    number.transpose()
}
