//! One recording, from the collector's start to the finished files.
//!
//! The collector is a process in a session of its own, and also writes the outputs, so that a
//! kill aimed at the job leaves it to finish.

mod observing;
mod options;

use crate::{
    epilogue,
    launch::{process, signals},
    messages::{self, say, warn},
    origin,
    output_names::OutputNames,
    settings::{Settings, expand_home, table::*},
    unpack,
};
use anyhow::{Context, Result};
use rocsys_collector::{
    Channel, Control, Controller, Options, Untraced, collect, control_pair, is_tsc_reliable,
};
use rocsys_runtime::{
    config::{Field, key},
    seccomp,
};
use rocsys_trace_schema::{Exit, Recorder};
use rustix::process::{Pid, Signal, kill_process, setsid};
use std::{
    ffi::OsString,
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

/// What a process needs in order to be traced.
pub struct Session {
    settings: Settings,
    channel: Channel,
    /// The processes that are known not to be traced.
    pub untraced: Untraced,
    uses_tsc: bool,
    /// The library that it must load.
    pub runtime: PathBuf,
    /// The value that it must have for the runtime's variable.
    pub runtime_config: String,
}

/// A session whose collector is running.
pub struct Recording {
    settings: Settings,
    names: OutputNames,
    controller: Controller,
    collector: Pid,
    /// What to append to [`Session::runtime_config`] for the runtime's part in sampling.
    pub further_config: String,
}

impl Session {
    pub fn new(settings: Settings) -> Result<Self> {
        observing::check(&settings)?;
        let first_choice = Some(settings.text(TMPDIR)).filter(|it| !it.is_empty()).map(expand_home);
        let runtime =
            unpack::library("librocsys", rocsys_runtime::LIBRARY, first_choice.as_deref())?;
        let channel = Channel::bind().context("cannot open the collector's socket")?;
        let uses_tsc = settings.text(CLOCK) == "auto" && is_tsc_reliable();
        let sdk_tool = unpack::beside(&runtime, "librocsys-sdk", rocsys_runtime::SDK_TOOL)?;
        let untraced = Untraced::create();
        let filters = seccomp::filter_count(fs::read("/proc/self/status").into_iter().flatten());
        let runtime_config = options::for_runtime(&settings, channel.name(), uses_tsc)
            + &untraced.runtime_fields()
            + &Field(key::FILTERS, filters).to_string()
            + &Field(key::SDK_TOOL, sdk_tool).to_string();
        Ok(Self { settings, channel, untraced, uses_tsc, runtime, runtime_config })
    }

    /// Also takes records from the processes of `user`, for an attach by root.
    pub fn admit_user(&mut self, user: u32) {
        self.channel.admit_user(user);
    }

    /// Starts the collector for the process `pid`. The caller must have one thread, with the
    /// signals of [`signals::block`] blocked.
    pub fn start(self, command: &[OsString], pid: u32) -> Result<Recording> {
        let Self { settings, channel, untraced, uses_tsc, runtime, .. } = self;
        let names = OutputNames::claim(&settings, command, pid);
        let origin = origin::describe(command, &settings);
        let start = origin.start;
        let options = options::for_collector(&settings, pid, start, uses_tsc, runtime);
        let recorder =
            names.create_recording().and_then(|file| Recorder::new(file, origin)).with_context(|| {
                format!(
                    "cannot write to the output directory {}; choose another with -o or ROCSYS_OUTPUT_PATH",
                    names.directory.display()
                )
            })?;
        let (controller, control) = control_pair()?;
        let Some(collector) = process::fork().context("cannot start the collector")? else {
            drop(controller);
            let is_whole =
                run_collector(channel, untraced, control, recorder, options, &settings, &names);
            process::exit_now(i32::from(!is_whole));
        };
        drop(control);
        let ready = controller.await_ready().context("the collector did not start")?;
        let further_config = observing::runtime_fields(&settings, start, ready);
        Ok(Recording { settings, names, controller, collector, further_config })
    }
}

fn run_collector(
    channel: Channel,
    untraced: Untraced,
    control: Control,
    recorder: Recorder,
    options: Options,
    settings: &Settings,
    names: &OutputNames,
) -> bool {
    _ = setsid();
    _ = rustix::thread::set_name(c"rocsys-collect");
    match collect(channel, untraced, control, recorder, options) {
        Ok(Ok(())) => {}
        Ok(Err(failure)) => {
            warn(format_args!("cannot write {}: {failure}", names.recording().display()))
        }
        Err(error) => {
            messages::error(&error.into());
            return false;
        }
    }
    epilogue::conclude(settings, names)
}

impl Recording {
    /// Ends the recording, with `None` if the process lives on, and waits for the files.
    /// Says whether the run counts as a success, which under `STRICT` takes one with no loss.
    pub fn finish(self, exit: Option<Exit>) -> bool {
        /// A signal within this time was meant for the program.
        const ECHO: Duration = Duration::from_secs(1);
        self.controller.finish(exit);
        let began = Instant::now();
        let ending = loop {
            if let Some(ending) = process::try_wait(self.collector) {
                break ending;
            }
            // Whoever stopped it, nobody else will start it again.
            _ = kill_process(self.collector, Signal::CONT);
            if signals::wait().is_request_to_end() && began.elapsed() > ECHO {
                say(format_args!(
                    "the files will appear in {} shortly",
                    self.names.directory.display()
                ));
                return !self.settings.switch(STRICT);
            }
        };
        if !matches!(ending, Exit::Code(0 | 1)) {
            warn("the collector was killed or failed; what it had not yet recorded is lost");
            epilogue::conclude(&self.settings, &self.names);
        }
        ending == Exit::Code(0) || !self.settings.switch(STRICT)
    }

    /// Undoes [`Session::start`], for a program that could not be started after all.
    pub fn abandon(self) {
        _ = kill_process(self.collector, Signal::KILL);
        _ = fs::remove_file(self.names.recording());
        let made = 1 + usize::from(self.settings.switch(TIME_OUTPUT));
        self.names.directory.ancestors().take(made).for_each(|empty| _ = fs::remove_dir(empty));
    }
}
