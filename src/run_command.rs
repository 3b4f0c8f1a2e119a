//! The `main` function of `rocsys-run` and `rocsys-sample`.

use crate::{
    config_json,
    flags::{self, Request},
    launch::{find_program, refuse, run},
    messages,
    output_file::write_buffered,
    stored_settings,
};
use anyhow::Result;
use rocsys_settings::{
    Settings,
    table::{ALL, USE_SAMPLING},
};
use std::{env, path::PathBuf, process::ExitCode};

/// Reads the command line and runs the program. `samples` turns sampling on.
pub fn main(command: clap::Command, samples: bool) -> ExitCode {
    let load = |stored, mut flags: Settings| {
        if samples {
            flags.turn(USE_SAMPLING, true);
        }
        Settings::load(stored, flags)
    };
    let outcome =
        flags::parse(command, env::args_os().skip(1).collect()).and_then(|request| match request {
            Request::Print(text) => messages::print(&text).map(|()| ExitCode::SUCCESS),
            Request::Export { flags, file } => {
                export(&load(Settings::default(), flags)?, file).map(|()| ExitCode::SUCCESS)
            }
            Request::Run { flags, command } => {
                let path = find_program(&command[0])?;
                run(&path, &command, load(stored_settings::of_program(&path)?, flags)?)
            }
        });
    outcome.unwrap_or_else(|error| refuse(&error))
}

fn export(settings: &Settings, file: Option<PathBuf>) -> Result<()> {
    settings.remarks.iter().for_each(messages::warn);
    config_json::warn_of_variables_left_out(settings);
    let mut given = ALL.to_vec();
    given.retain(|it| settings.is_set(it) && config_json::belongs_in_file(it));
    let text = config_json::as_json(&given, settings);
    let Some(file) = file else { return messages::print(&text) };
    let file = write_buffered(file, |out| out.write_all(text.as_bytes()))?;
    messages::say(format_args!("wrote {0}; use it with --preset={0}", file.display()));
    Ok(())
}
