//! Describes where and how a run starts.

use crate::ranks;
use rocsys_settings::{Settings, table};
use rocsys_trace_schema::{Host, Origin, redaction};
use std::{env, ffi::OsString, fs, time::SystemTime};

pub(crate) fn describe(command: &[OsString], settings: &Settings) -> Origin {
    let text = |text: &OsString| text.to_string_lossy().into_owned();
    let (rank, rank_count) = ranks::rank();
    let environment = env::vars_os().map(|(name, value)| (text(&name), text(&value)));
    let since_1970 = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let mut origin = Origin {
        start: rocsys_collector::boot_time(),
        start_realtime: since_1970.as_nanos() as u64,
        producer: Origin::PRODUCER.to_owned(),
        clock: Origin::CLOCK.to_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        command: command.iter().map(text).collect(),
        host: host(),
        rank,
        rank_count,
        environment: environment.collect(),
        settings: table::ALL
            .iter()
            .map(|it| (it.name.to_owned(), settings.spelling(it).to_owned()))
            .collect(),
    };
    // The program also gets what config files set for it.
    origin.environment.extend(settings.exports.clone());
    if !settings[table::RECORD_SECRETS] {
        redaction::redact_origin(&mut origin);
    }
    origin
}

fn host() -> Host {
    let system = rustix::system::uname();
    let text = |field: &std::ffi::CStr| field.to_string_lossy().into_owned();
    let line = |path| fs::read_to_string(path).unwrap_or_default().trim().to_owned();
    Host {
        name: text(system.nodename()),
        machine_id: line("/etc/machine-id"),
        boot_id: line("/proc/sys/kernel/random/boot_id"),
        system: text(system.sysname()),
        release: text(system.release()),
        version: text(system.version()),
        hardware: text(system.machine()),
    }
}
