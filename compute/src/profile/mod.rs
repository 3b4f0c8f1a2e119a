//! Implements `rocsys-compute profile`: runs an application once for each pass of counters, joins
//! the passes and measures the ceilings. `rocprofv3` counts on AMD GPUs, CUPTI on NVIDIA's.

mod amd;
mod application;
mod ceilings;
mod directory;
// Built by `build.rs`; named here so that it is formatted and linted.
#[cfg(clippy)]
mod injection;
mod libraries;
mod nvidia;
mod options;
mod pass_table;
#[allow(clippy::duplicate_mod)]
#[path = "injection/protocol.rs"]
mod protocol;
mod rocprofv3;
mod rocprofv3_agents;
mod rocprofv3_output;
mod sets;
mod system;

use std::path::{Path, PathBuf};

pub use libraries::{cuda_driver_version, cupti_version};
pub use options::{DispatchRange, JoinType, Layout, Options, Vendor};
pub use sets::MetricSet;

use crate::counters::Device;
use crate::metrics::{BlockId, Panels};
use crate::workload::format::CEILINGS;
use crate::{Error, Result};
use application::Application;
use directory::Directory;
use pass_table::PassTable;
use system::Gpu;

/// What [`collect`] needs of the program around it.
pub trait Host {
    /// Says that a step begins.
    fn progress(&self, text: &str);

    /// Says that the workload will lack something.
    fn warn(&self, text: &str);

    /// Puts a shared library where the application can load it, and returns its path.
    fn unpack_library(&self, stem: &str, contents: &[u8]) -> Result<PathBuf, String>;
}

/// Profiles the application, and returns the workload's directory.
///
/// After each pass the directory is a whole workload of the passes so far, and it stays so when a
/// later pass fails.
pub fn collect(options: &Options, host: &dyn Host) -> Result<PathBuf> {
    if let Some(path) = Directory::known_path(options) {
        directory::check(path, options.overwrite)?;
    }
    let application = Application::new(&options.command)?;
    let blocks = options.blocks.clone();
    let mut run = Run { options, host, application, blocks, directory: None, passes: Vec::new() };
    let has_amd = || Device::discover(Path::new(Device::TOPOLOGY)).is_ok_and(|all| !all.is_empty());
    let collected = match options.vendor {
        Some(Vendor::Nvidia) => nvidia::collect(&mut run),
        None if !has_amd() && nvidia::is_present() => nvidia::collect(&mut run),
        _ => amd::collect(&mut run),
    };
    let gpu = collected.map_err(|error| match (&run.directory, run.passes.len()) {
        (Some(directory), finished @ 1..) => Error::new(format!(
            "{error}. The passes that finished ({finished}) are kept in {}",
            directory.path().display()
        )),
        _ => error,
    })?;
    run.warn_of_unmatched();
    if !options.no_roof {
        run.measure_ceilings(&gpu)?;
    }
    Ok(run.directory()?.path().into())
}

/// One invocation of [`collect`].
struct Run<'a> {
    options: &'a Options,
    host: &'a dyn Host,
    application: Application<'a>,
    /// Those of the options, or the metrics of their set once the GPU is known.
    blocks: Vec<BlockId>,
    /// Made once the GPU is known, since its default name has the model in it.
    directory: Option<Directory>,
    passes: Vec<PassTable>,
}

impl Run<'_> {
    fn progress(&self, text: impl AsRef<str>) {
        self.host.progress(text.as_ref());
    }

    fn warn(&self, text: impl AsRef<str>) {
        self.host.warn(text.as_ref());
    }

    fn warn_of_missing(&self, cause: &str, names: impl IntoIterator<Item = String>) {
        let names: Vec<String> = names.into_iter().collect();
        if !names.is_empty() {
            let list = names.join(", ");
            let list = rocsys_report::text::truncate(&list, 200);
            self.warn(format!(
                "{cause} {} counters, so their metrics will be empty: {list}",
                names.len()
            ));
        }
    }

    /// Loads an architecture's panels, and settles which of their metrics are collected.
    fn choose_blocks(&mut self, architecture: &str) -> Result<Panels> {
        let panels = Panels::load(architecture, self.options.config_dir.as_deref())?;
        if let Some(set) = self.options.set {
            let absent;
            (self.blocks, absent) = set.resolve(&panels)?;
            if !absent.is_empty() && !architecture.starts_with("sm_") {
                self.warn(format!(
                    "--set {} lacks its metrics of tables {}, which come from --config-dir or \
                     $ROCM_PATH",
                    set.name,
                    absent.join(" and ")
                ));
            }
        }
        panels.unreadable(&self.blocks).iter().for_each(|line| self.warn(line));
        Ok(panels)
    }

    fn directory(&self) -> Result<&Directory> {
        self.directory.as_ref().ok_or_else(|| Error::new("no pass has finished"))
    }

    /// Keeps a finished pass, and joins it with the earlier ones.
    fn keep(&mut self, gpu: &Gpu, pass: PassTable) -> Result<()> {
        let directory = match &mut self.directory {
            Some(directory) => directory,
            none => none.insert(Directory::create(self.options, gpu)?),
        };
        directory.write_configuration(self.options, &self.blocks)?;
        directory.write_pass(&pass)?;
        self.passes.push(pass);
        let joined = pass_table::join(&self.passes, self.options.join_type);
        if joined.is_empty() {
            let pass = self.passes.pop().map(|pass| pass.name).unwrap_or_default();
            return Err(Error::new(format!(
                "no launch of pass {pass} matches the earlier passes; the application must launch \
                 the same kernels each time (if only grid sizes vary, use --join-type kernel)"
            )));
        }
        directory.write_joined(&self.passes, &joined, self.options.layout)
    }

    fn warn_of_unmatched(&self) {
        let joined = pass_table::join(&self.passes, self.options.join_type).len();
        let most = self.passes.iter().map(|pass| pass.rows.len()).max().unwrap_or(0);
        if joined < most {
            self.warn(format!(
                "the runs differed: {} of {most} launches are not in every pass, and are left out \
                 of pmc_perf.csv",
                most - joined
            ));
        }
    }

    /// Counters without ceilings are still a workload, so a failure here is only a warning.
    fn measure_ceilings(&self, gpu: &Gpu) -> Result<()> {
        match ceilings::measure(gpu, self.options.device, self.host) {
            Ok(rows) => self.directory()?.write_rows(CEILINGS, rows),
            Err(error) => {
                self.warn(format!(
                    "no ceilings were measured: {error} (--no-roof skips this step)"
                ));
                Ok(())
            }
        }
    }

    fn no_launch_error(&self) -> Error {
        let is_filtered = !self.options.kernels.is_empty() || !self.options.dispatches.is_empty();
        Error::new(match is_filtered {
            true => {
                "no kernel launch was selected; check -k, and -d, which counts from 1 for each kernel"
            }
            false => "the application launched no GPU kernel",
        })
    }
}
