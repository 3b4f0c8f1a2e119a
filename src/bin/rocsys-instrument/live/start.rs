//! `--engine frida`: starts a program from its own path, and probes it before its constructors.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use rocsys::launch;
use rocsys_attach_engine::{Frida, Process};

use super::{modules, probes};
use crate::arguments::Arguments;
use crate::instrumenter::Instrumenter;

pub(crate) fn run(arguments: Arguments) -> Result<ExitCode> {
    let path = match launch::find_program(&arguments.program[0]) {
        Ok(path) => path,
        Err(error) => return Ok(launch::refuse(&error.into())),
    };
    let mut instrumenter = Instrumenter::new(arguments, &path)?;
    super::decline_sampling(&mut instrumenter)?;
    let frida = super::start_frida(&mut instrumenter)?;
    let (command, settings) =
        (instrumenter.arguments.program.clone(), instrumenter.settings.clone());
    let probe = Box::new(move |pid, runtime: &Path| probe(instrumenter, frida, pid, runtime));
    Ok(launch::run_prepared(&path, &command, settings, Some(probe))
        .unwrap_or_else(|error| launch::refuse(&error)))
}

fn probe(mut instrumenter: Instrumenter, mut frida: Frida, pid: u32, runtime: &Path) -> Result<()> {
    let process = Process::open(pid)?;
    let loaded = modules::open(&mut instrumenter, &process)?;
    let command = instrumenter.arguments.program.clone();
    // The constructors of libraries have run, and may have started threads.
    let plans = modules::plan(&mut instrumenter, &loaded, &command, process.threads().len() > 1)?;
    frida.enter(&process, runtime)?;
    let placed = probes::place(&mut instrumenter, &plans, &mut frida, &process, runtime)?;
    probes::activate(&mut instrumenter, &placed, &mut frida, &process)
        .context("cannot add the probes")?;
    frida.leave(&process);
    Ok(())
}
