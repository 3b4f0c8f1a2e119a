//! The installed `rocprofv3`, and what its release can do.
//!
//! | From ROCm | It has |
//! |---|---|
//! | 6.3 | the kernel filters, and counter definitions in YAML |
//! | 6.4 | `--pmc`, `--extra-counters` and host-trap PC sampling |
//! | 7.0 | `--agent-index`, stochastic PC sampling and today's schema of definitions |
//! | 7.13 | a warning for each input file in text form |

use std::path::PathBuf;
use std::process::{Command, Stdio};

use rocsys_system::{programs::find_program, rocm};

use crate::counters::Definitions;
use crate::{Error, Result};

pub(super) struct Rocprofv3 {
    path: PathBuf,
    /// Early releases have no `--version`, and vendors backport flags, so features are detected
    /// from the text of `--help`.
    help: String,
}

impl Rocprofv3 {
    pub(super) fn find() -> Result<Self> {
        let path = find_program("rocprofv3".as_ref()).or_else(|| rocm::find("bin/rocprofv3"));
        let path = path.ok_or_else(|| {
            Error::new(
                "found neither an NVIDIA GPU nor rocprofv3; on an AMD GPU, install ROCm 6.3 or \
                 later and put rocprofv3 on PATH or set ROCM_PATH",
            )
        })?;
        let output = Command::new(&path).arg("--help").stdin(Stdio::null()).output();
        let output = output.map_err(|error| Error::in_file(&path, error))?;
        if !output.status.success() {
            let message = String::from_utf8_lossy(&output.stderr);
            let cause = message.trim().lines().last().unwrap_or_default();
            return Err(Error::in_file(&path, format!("even --help fails: {cause}")));
        }
        let tool = Self { path, help: String::from_utf8_lossy(&output.stdout).into() };
        tool.require("--kernel-iteration-range", "profile", "6.3")?;
        Ok(tool)
    }

    pub(super) fn has(&self, flag: &str) -> bool {
        self.help.split(|c: char| c != '-' && !c.is_ascii_alphanumeric()).any(|word| word == flag)
    }

    /// Refuses a release that lacks a flag which came with ROCm `release`.
    pub(super) fn require(&self, flag: &str, purpose: &str, release: &str) -> Result<()> {
        let problem = format!("it is too old; {purpose} needs that of ROCm {release} or later");
        if self.has(flag) { Ok(()) } else { Err(Error::in_file(&self.path, problem)) }
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        // Releases without the flag always give the driver's node numbers.
        if self.has("--agent-index") {
            command.args(["--agent-index", "absolute"]);
        }
        command
    }

    /// The counter definitions that this tool reads, which need not be those of `$ROCM_PATH`.
    pub(super) fn definitions_path(&self) -> Result<PathBuf> {
        Definitions::path_among([rocm::roots_of(&self.path), rocm::roots()].concat())
    }
}
