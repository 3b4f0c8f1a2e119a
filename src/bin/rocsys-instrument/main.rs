//! `rocsys-instrument`: adds function and loop probes to an executable or a shared library.

mod arguments;
mod cache;
mod files;
mod instrumenter;
mod libraries;
mod live;
mod log;
mod one_step;
mod reports;
mod rewrite;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use rocsys::signals;
use rocsys_attach_engine::guard;
use rocsys_report::text::printable;

use arguments::{Arguments, Engine};

fn main() -> ExitCode {
    if guard::is_this_process() {
        signals::block();
        return guard::run().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    run(Arguments::from_command_line()).unwrap_or_else(|error| {
        let message = format!("{error:#}");
        let _ = writeln!(std::io::stderr(), "rocsys-instrument: error: {}", printable(&message));
        ExitCode::FAILURE
    })
}

fn run(arguments: Arguments) -> Result<ExitCode> {
    let uses_frida = arguments.engine == Some(Engine::Frida);
    if let Some(pid) = arguments.pid {
        ensure!(arguments.engine.is_none() || uses_frida, "-p works only with --engine frida");
        return live::attach::run(arguments, pid);
    }
    match arguments.output.clone() {
        Some(_) if uses_frida => bail!("--engine frida writes no file; leave out either it or -o"),
        None if uses_frida && !arguments.simulate => live::start::run(arguments),
        Some(output) => rewrite::run(arguments, output).map(|()| ExitCode::SUCCESS),
        None => one_step::run(arguments),
    }
}
