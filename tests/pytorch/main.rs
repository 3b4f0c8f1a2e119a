//! PyTorch on the CPU. `scripts/gpu-check` does the rest on a GPU.
//!
//! Importing PyTorch takes seconds, so each run is asked many questions. `$ROCSYS_TEST_PYTORCH` can
//! name the Python of another installation.

mod control;
mod operators;
mod recorded;
mod sampled;

use rocsys_test_support::{Cmd, Scratch, cached, repo_path};
use serde_json::Value;
use std::{env, path::PathBuf, time::Duration};

fn python() -> Option<PathBuf> {
    env::var_os("ROCSYS_TEST_PYTORCH").map(PathBuf::from).or_else(|| cached("pytorch/bin/python"))
}

/// Adds the interpreter's arguments for one of our programs.
fn with_program(command: Cmd, name: &str) -> Cmd {
    let program = repo_path(format!("tests/pytorch/programs/{name}"));
    command.arg(program).time_limit(Duration::from_secs(240))
}

/// The line of a program that ends with `# mark`, as findings name it.
fn marked_line(path: &str, mark: &str) -> String {
    let text = std::fs::read_to_string(repo_path(path)).unwrap();
    let index = text.lines().position(|line| line.contains(&format!("  # {mark}"))).unwrap();
    format!("{}:{}", path.rsplit('/').next().unwrap(), index + 1)
}

fn summary_of(run: PathBuf) -> Value {
    let scratch = Scratch::new();
    let command = scratch.rocsys("rocsys-trace").args(["summary", "--json"]).arg(run);
    serde_json::from_str(&command.succeeds().stdout).unwrap()
}
