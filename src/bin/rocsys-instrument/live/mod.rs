//! The Frida engine: probes in the memory of a process, with no file changed.
//!
//! Frida enters the process and loads the runtime and the probed copies. This command redirects
//! the originals, with the threads stopped.

pub(crate) mod attach;
mod copies;
mod frida;
pub(crate) mod guard;
mod maps;
mod modules;
mod parking;
mod patching;
mod process;
mod ptrace;
mod safe_points;
pub(crate) mod start;
mod unrecorded;

use anyhow::Result;
use rocsys_settings::table::USE_SAMPLING;

use crate::job::Job;

/// Timers need the runtime from the start, and samples in the copies would have no names.
fn decline_sampling(job: &mut Job) -> Result<()> {
    if job.settings[USE_SAMPLING] {
        job.settings.turn(USE_SAMPLING, false);
        job.log.warn(format_args!(
            "the Frida engine does not sample; start the program without -p or --engine for that"
        ))?;
    }
    Ok(())
}
