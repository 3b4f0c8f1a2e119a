//! Runs a program traced, as a thin parent that ends as the program did.

mod environment;
mod preparation;
mod program;

pub use preparation::Preparation;
pub use program::find_program;

use crate::{
    messages::{self, say, warn},
    process::{self, HeldChild, ProgramImage},
    ranks,
    session::PreparedSession,
    signals::{self, Forwarder},
};
use anyhow::{Context, Result, ensure};
use environment::Environment;
use preparation::Hold;
use program::CannotRun;
use rocsys_runtime::untraced::Cause;
use rocsys_settings::{Settings, table::*};
use rocsys_trace_schema::{Exit, UntracedProcess, redaction};
use std::{ffi::OsString, path::Path, process::ExitCode};

/// For anything that keeps the program from starting, as for a mistake in the flags.
const REFUSED: u8 = 2;
/// Under `STRICT`, for a program that succeeded and a trace that did not.
pub const DATA_LOST: u8 = 3;

/// Reports why a program was not started, and gives the status for that.
pub fn refuse(error: &anyhow::Error) -> ExitCode {
    messages::error(error);
    error.downcast_ref::<CannotRun>().map_or(REFUSED, |it| it.status).into()
}

/// Runs the file `path` with the words of `command`, the first being its name for itself.
/// The caller must have one thread. If a signal ends the program, it ends this process too.
pub fn run(path: &Path, command: &[OsString], settings: Settings) -> Result<ExitCode> {
    run_prepared(path, command, settings, None)
}

/// [`run`], with something done to the program after it is loaded and before it starts.
pub fn run_prepared(
    path: &Path,
    command: &[OsString],
    settings: Settings,
    preparation: Option<Preparation>,
) -> Result<ExitCode> {
    report_settings(&settings);
    let mut environment = Environment::new(&settings);
    if !is_traced(&settings)? {
        drop(preparation);
        let error = ProgramImage::new(path, command, &environment.0)?.exec();
        return Err(CannotRun::from_exec(path, &error).into());
    }
    let untraceable = program::why_untraceable(path);
    if let Some(cause) = untraceable {
        ensure!(preparation.is_none(), "{} is {}", path.display(), cause.text());
        warn(format_args!("{} is {}", path.display(), cause.text()));
    }
    let keeps_stdout = settings[COUT_OUTPUT] || preparation.is_some();
    let mut session = PreparedSession::new(settings)?;
    let runtime = session.runtime.clone();
    environment.add_cuda(&runtime, &session.runtime_config);

    signals::block();
    let program = HeldChild::spawn(|further_config| {
        // Another system's loader would complain of the runtime, or refuse to start the program.
        if untraceable != Some(Cause::Foreign) {
            environment.preload(&runtime, &(session.runtime_config.clone() + further_config));
        }
        ProgramImage::new(path, command, &environment.0)
    })
    .context("cannot fork")?;
    let pid = program.pid;
    _ = process::release_inherited_descriptors(keeps_stdout);
    let raw_pid = pid.as_raw_nonzero().get() as u32;
    if let Some(cause) = untraceable {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        session.untraced.add(UntracedProcess {
            pid: raw_pid,
            name,
            cause: cause.text().to_owned(),
        });
    }
    let running = session.start(command, raw_pid)?;
    let started = Forwarder::new(pid).context("cannot fork").and_then(|forwarder| {
        let hold = preparation.map(Hold::new).transpose()?;
        let hold_field = hold.as_ref().map(Hold::runtime_field).unwrap_or_default();
        program
            .release(&(hold_field + &running.further_config))
            .map_err(|error| CannotRun::from_exec(path, &error))?;
        hold.map_or(Ok(()), |hold| hold.prepare(pid, &runtime))?;
        Ok(forwarder)
    });
    let exit = match started {
        Ok(forwarder) => forwarder.forward_until_end(pid),
        Err(error) => {
            running.abandon();
            return Err(error);
        }
    };
    let is_success = running.finish(Some(exit));
    Ok(match exit {
        Exit::Signal(signal) => signals::die_of(signal),
        Exit::Code(0) if !is_success => DATA_LOST.into(),
        Exit::Code(code) => (code as u8).into(),
    })
}

/// Whether a program that is run with these settings gets the runtime.
pub fn is_traced(settings: &Settings) -> Result<bool> {
    Ok(settings[ENABLED] && ranks::is_traced(settings)?)
}

/// Says what is worth saying about the settings, unless this is one of the quiet ranks.
fn report_settings(settings: &Settings) {
    if !ranks::prints_messages(settings) {
        messages::set_muted(true);
    }
    settings.remarks.iter().chain(&ranks::filter_remark(settings)).for_each(warn);
    if settings.verbosity() >= 1 {
        let is_whole = settings[RECORD_SECRETS];
        let shown = |value| if is_whole { value } else { redaction::setting(value) };
        let given: Vec<_> =
            settings.given().map(|(name, value)| format!("{name}={}", shown(value))).collect();
        say(format_args!("settings: {}", given.join(" ")));
    }
}
