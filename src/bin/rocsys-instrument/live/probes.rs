//! Has the engine add the probes, and tells the user and the recording of those that it could not.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rocsys_attach_engine::{Frida, Placed, Plan, Process};

use crate::instrumenter::Instrumenter;

/// Loads the probed copies of each plan.
pub(crate) fn place<'p, 'a>(
    instrumenter: &mut Instrumenter,
    plans: &'p [Plan<'a>],
    frida: &mut Frida,
    process: &Process,
    runtime: &Path,
) -> Result<Vec<Placed<'p, 'a>>> {
    let mut placed = Vec::new();
    for plan in plans {
        match plan.place(&instrumenter.options.relocate, frida, process, runtime) {
            Ok(copies) => placed.push(copies),
            Err(error) if process.is_gone() => return Err(error),
            Err(why) => instrumenter
                .report_missing_probes(format!("{} is not probed: {why:#}", plan.module_name()))?,
        }
    }
    Ok(placed)
}

/// Redirects the originals to the copies. Returns how many functions are probed, and the pause.
pub(crate) fn activate(
    instrumenter: &mut Instrumenter,
    placed: &[Placed],
    frida: &mut Frida,
    process: &Process,
) -> Result<(usize, Duration)> {
    let activation = rocsys_attach_engine::activate(placed, frida, process)?;
    if activation.has_missed_jump_table && !process.is_gone() {
        instrumenter.report_missing_probes(
            "a jump table differs from the file's, so the slices of its function may end late"
                .into(),
        )?;
    }
    if let Some(first) = activation.missed.first().filter(|_| !process.is_gone()) {
        instrumenter.report_missing_probes(format!(
            "{} of the chosen functions got no probe, such as {}: an entry was in use, or differs from the file's",
            activation.missed.len(),
            first.name
        ))?;
    }
    instrumenter.losses.drain(..).for_each(|loss| frida.report_loss(&loss));
    Ok((activation.probed, activation.pause))
}
