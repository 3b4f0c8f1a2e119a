//! `rocsys-compute profile`, against stand-ins for `rocprofv3` and CUPTI.

mod amd;
mod ceilings;
mod flags;
mod nvidia;
mod releases;
mod written_files;

use std::collections::BTreeMap;
use std::path::Path;

use rocsys_test_support::{Cmd, Scratch, data, repo_path, tool};

type Row = BTreeMap<String, String>;

fn rows(path: impl AsRef<Path>) -> Vec<Row> {
    let reader = csv::Reader::from_path(&path);
    let mut reader = reader.unwrap_or_else(|error| panic!("{:?}: {error}", path.as_ref()));
    reader.deserialize().map(Result::unwrap).collect()
}

fn column(rows: &[Row], title: &str) -> Vec<String> {
    rows.iter().map(|row| row[title].clone()).collect()
}

/// A command for which `rocprofv3` replays a recording.
fn replaying(command: Cmd, recording: &str) -> Option<Cmd> {
    tool("python3")?;
    let folders = std::env::split_paths(&std::env::var_os("PATH")?).collect::<Vec<_>>();
    let path = std::env::join_paths([repo_path("tests/profile")].iter().chain(&folders)).ok()?;
    let command = command.env("PATH", path).env("ROCM_PATH", "/nonexistent");
    Some(
        command
            .env("REPLAY_WORKLOAD", data(format!("compute/workloads/{recording}/input"))?)
            .env("ROCPROFILER_METRICS_PATH", data("compute")?),
    )
}

fn profile(scratch: &Scratch, recording: &str) -> Option<Cmd> {
    replaying(scratch.rocsys("rocsys-compute").args(["profile", "--vendor", "amd"]), recording)
}

/// Analyses into the folder `output`.
fn analyze(scratch: &Scratch, workload: impl AsRef<Path>, output: &str) -> Cmd {
    let command = scratch.rocsys("rocsys-compute").args(["analyze", "--output-format", "csv"]);
    command.args(["--output-name", output, "--path"]).arg(workload.as_ref())
}

const RATES: &str = "4.1_Roofline_Performance_Rates.csv";
