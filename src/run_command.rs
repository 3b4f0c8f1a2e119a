//! The `main` function of `rocsys-run` and `rocsys-sample`.

use crate::{
    flags::{self, Request},
    launch::{find_program, refuse, run},
    messages, stored_settings,
};
use rocsys_settings::{Settings, table::USE_SAMPLING};
use std::{env, process::ExitCode};

/// Reads the command line and runs the program. `samples` turns sampling on.
pub fn main(command: clap::Command, samples: bool) -> ExitCode {
    let outcome =
        flags::parse(command, env::args_os().skip(1).collect()).and_then(|request| match request {
            Request::Print(text) => messages::print(&text).map(|()| ExitCode::SUCCESS),
            Request::Run { mut flags, command } => {
                if samples {
                    flags.turn(USE_SAMPLING, true);
                }
                let path = find_program(&command[0])?;
                run(&path, &command, Settings::load(stored_settings::of_program(&path)?, flags)?)
            }
        });
    outcome.unwrap_or_else(|error| refuse(&error))
}
