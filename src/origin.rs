//! Describes where and how a run starts.

use crate::{
    ranks,
    settings::{Settings, table},
};
use rocsys_trace_schema::{Host, Origin};
use std::{env, ffi::OsString, fs, time::SystemTime};

pub fn describe(command: &[OsString], settings: &Settings) -> Origin {
    let text = |text: &OsString| text.to_string_lossy().into_owned();
    let (rank, rank_count) = ranks::rank();
    let environment = env::vars_os().map(|(name, value)| (text(&name), text(&value)));
    let since_1970 = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    Origin {
        start: rocsys_collector::boot_time(),
        start_realtime: since_1970.as_nanos() as u64,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        command: command.iter().map(text).collect(),
        host: host(),
        rank,
        rank_count,
        environment: environment
            .map(|(name, value)| {
                if looks_secret(&name, &value) {
                    (name, "(left out)".to_owned())
                } else {
                    (name, value)
                }
            })
            .collect(),
        settings: table::ALL
            .iter()
            .map(|it| (it.name.to_owned(), settings.text(it).to_owned()))
            .collect(),
    }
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

fn looks_secret(name: &str, value: &str) -> bool {
    const IN_NAME: &[&str] = &[
        "TOKEN",
        "SECRET",
        "PASS",
        "KEY",
        "CREDENTIAL",
        "AUTH",
        "COOKIE",
        "PRIVATE",
        "JWT",
        "_PWD",
        "SIGNATURE",
        "WEBHOOK",
    ];
    const STARTS: &[&str] = &[
        "hf_",
        "ghp_",
        "gho_",
        "ghs_",
        "github_pat_",
        "glpat-",
        "sk-",
        "xox",
        "AKIA",
        "ASIA",
        "AIza",
        "eyJ",
    ];
    const IN_VALUE: &[&str] =
        &["private key", "password=", "passwd=", "token=", "secret=", "key=", "bearer "];
    let (name, lower) = (name.to_uppercase(), value.to_lowercase());
    let has_login = value
        .split("://")
        .skip(1)
        .any(|rest| rest.split('/').next().is_some_and(|it| it.contains('@')));
    let is_token =
        |word: &str| word.len() >= 16 && STARTS.iter().any(|start| word.starts_with(start));
    IN_NAME.iter().any(|word| name.contains(word))
        || IN_VALUE.iter().any(|word| lower.contains(word))
        || has_login
        || value.split([' ', '=', ',', ':', '"']).any(is_token)
}

#[cfg(test)]
mod tests {
    use super::looks_secret;

    #[test]
    fn secrets_are_known_by_name_or_by_look() {
        assert!(looks_secret("wandb_api_key", "abc"));
        assert!(looks_secret("DATABASE_URL", "postgres://me:pw@db/x"));
        assert!(looks_secret("HUB", "hf_0123456789abcdefghij"));
        assert!(!looks_secret("PWD", "/home/me"));
        assert!(!looks_secret("MIRROR", "https://example.org/@scope"));
    }
}
