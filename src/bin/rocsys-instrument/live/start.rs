//! `--engine frida`: starts a program from its own path, and probes it before its constructors.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use rocsys::launch;
use rocsys_attach_engine::{Frida, Process};

use super::{modules, probes};
use crate::arguments::Arguments;
use crate::job::Job;

pub(crate) fn run(arguments: Arguments) -> Result<ExitCode> {
    let path = match launch::find_program(&arguments.program[0]) {
        Ok(path) => path,
        Err(error) => return Ok(launch::refuse(&error.into())),
    };
    let mut job = Job::new(arguments, &path)?;
    super::decline_sampling(&mut job)?;
    let frida = super::start_frida(&mut job)?;
    let (command, settings) = (job.arguments.program.clone(), job.settings.clone());
    let probe = Box::new(move |pid, runtime: &Path| probe(job, frida, pid, runtime));
    Ok(launch::run_prepared(&path, &command, settings, Some(probe))
        .unwrap_or_else(|error| launch::refuse(&error)))
}

fn probe(mut job: Job, mut frida: Frida, pid: u32, runtime: &Path) -> Result<()> {
    let process = Process::open(pid)?;
    let loaded = modules::open(&mut job, &process)?;
    let command = job.arguments.program.clone();
    // The constructors of libraries have run, and may have started threads.
    let plans = modules::plan(&mut job, &loaded, &command, process.threads().len() > 1)?;
    frida.enter(&process, runtime)?;
    let placed = probes::place(&mut job, &plans, &mut frida, &process, runtime)?;
    probes::activate(&mut job, &placed, &mut frida, &process).context("cannot add the probes")?;
    frida.leave(&process);
    Ok(())
}
