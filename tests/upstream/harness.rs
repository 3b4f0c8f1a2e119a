//! The environment of upstream's tests, and ways to read what a run leaves.

use rocsys_test_support::{Build, Cmd, Outcome, Scratch};
use rusqlite::Connection;
use serde_json::Value;
use std::{ffi::OsStr, path::PathBuf};

pub(crate) const DATABASE: &str = "out/rocpd.db";
pub(crate) const FAILED: i32 = 65;

const SETTINGS: [(&str, &str); 13] = [
    ("CI", "ON"),
    ("CONFIG_FILE", ""),
    ("TRACE", "ON"),
    ("PROFILE", "ON"),
    ("USE_SAMPLING", "ON"),
    ("USE_PROCESS_SAMPLING", "ON"),
    ("TIME_OUTPUT", "OFF"),
    ("FILE_OUTPUT", "ON"),
    ("USE_PID", "OFF"),
    ("VERBOSE", "1"),
    ("SAMPLING_FREQ", "300"),
    ("SAMPLING_DELAY", "0.05"),
    ("TRACE_LEGACY", "ON"),
];

/// `command` as upstream's tests run it, on a machine with one GPU, writing into `out/`.
pub(crate) fn as_upstream(scratch: &Scratch, command: Cmd) -> Cmd {
    scratch.add_sysfs_gpu(0, 87);
    command
        .envs(SETTINGS.map(|(name, value)| (format!("ROCPROFSYS_{name}"), value)))
        .env("ROCPROFSYS_OUTPUT_PATH", scratch.path("out"))
        .env("ROCPROFSYS_ROCM_DOMAINS", "hip_runtime_api,marker_api,kernel_dispatch")
        .envs([("OMP_PROC_BIND", "spread"), ("OMP_PLACES", "threads"), ("OMP_NUM_THREADS", "2")])
        .env("ROCSYS_SYSFS_ROOT", scratch.path("sys"))
}

/// A run of `examples/heat.c` with these flags.
pub(crate) fn heat(flags: &[&str], settings: &[(&str, &str)]) -> Option<(Scratch, Outcome)> {
    let program = Build::c("examples/heat.c").roctx().flags(["-lm"]).compile()?;
    let scratch = Scratch::new();
    let launcher = scratch.launcher("rocsys-run").envs(settings.iter().copied());
    let outcome = launcher.args(flags).arg("--").arg(program).succeeds();
    Some((scratch, outcome))
}

pub(crate) fn validate(scratch: &Scratch, file: impl AsRef<OsStr>) -> Cmd {
    scratch.rocsys("rocsys-trace").arg("validate").arg(file)
}

/// Applies rule files to the run's database.
pub(crate) fn apply(scratch: &Scratch, rules: &[PathBuf]) -> Outcome {
    validate(scratch, DATABASE).arg("--rules").args(rules).run()
}

pub(crate) fn failures(outcome: &Outcome) -> Vec<&str> {
    outcome.stdout.lines().filter_map(|line| line.strip_prefix("FAIL  ")).collect()
}

pub(crate) fn database(scratch: &Scratch) -> Connection {
    Connection::open(scratch.path(DATABASE)).unwrap()
}

pub(crate) fn count(scratch: &Scratch, rows: &str) -> i64 {
    let query = format!("SELECT COUNT(*) FROM {rows}");
    database(scratch).query_row(&query, [], |row| row.get(0)).unwrap()
}

/// The rows of a JSON profile, over all its ranks.
pub(crate) fn profile_rows(scratch: &Scratch, metric: &str) -> Vec<Value> {
    let json: Value = serde_json::from_str(&scratch.read(format!("out/{metric}.json"))).unwrap();
    let ranks = json["timemory"][metric]["ranks"].as_array().unwrap();
    ranks.iter().flat_map(|rank| rank["graph"].as_array().unwrap().clone()).collect()
}

/// The name in a row's label.
pub(crate) fn row_name(row: &Value) -> &str {
    let (_, indented) = row["prefix"].as_str().unwrap().split_once(">>> ").unwrap();
    if row["depth"] == 0 { indented } else { indented.split_once("|_").unwrap().1 }
}
