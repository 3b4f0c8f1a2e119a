//! `-p` and `--engine frida`: connects the flags, the log and the recording to the attach engine.

pub(crate) mod attach;
mod modules;
mod probes;
pub(crate) mod start;
mod unrecorded;

use anyhow::Result;
use rocsys_attach_engine::Frida;
use rocsys_settings::table::USE_SAMPLING;

use crate::instrumenter::Instrumenter;

fn start_frida(instrumenter: &mut Instrumenter) -> Result<Frida> {
    let frida = rocsys::frida::start(&instrumenter.settings)?;
    instrumenter.log.say(1, format_args!("using {}", frida.description()));
    Ok(frida)
}

/// Timers need the runtime from the start, and samples in the copies would have no names.
fn decline_sampling(instrumenter: &mut Instrumenter) -> Result<()> {
    if instrumenter.settings[USE_SAMPLING] {
        instrumenter.settings.turn(USE_SAMPLING, false);
        instrumenter.log.warn(format_args!(
            "the Frida engine does not sample; start the program without -p or --engine for that"
        ))?;
    }
    Ok(())
}
