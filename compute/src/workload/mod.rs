//! Reads a workload directory, as `profile`, AMD's `rocprof-compute` or Omniperf wrote it.

mod ceilings;
mod database;
mod dies;
mod dispatches;
pub(crate) mod format;
mod join;
mod layout;
mod long;
mod multiplexing;
mod process_files;
mod recorded;
mod rows;
mod system;
mod timestamps;
mod wide;

use std::path::{Path, PathBuf};

pub(crate) use recorded::{Dispatch, Recorded};

use self::ceilings::Ceilings;
use self::format::{BLOCKS_KEY, CEILINGS, CONFIGURATION, SYSTEM, VERSION, VERSION_KEY};
use self::layout::{Layout, Run};
use self::system::System;
use crate::metrics::BlockId;
use crate::metrics::panel::PC_SAMPLING_PANEL;
use crate::{Error, Result, yaml};

const CEILING_SUFFIX: &str = "_empirical_peak";

/// A workload's small files. The counters are read later, once it is known which are needed.
pub(crate) struct Workload {
    pub directory: PathBuf,
    pub system: System,
    /// One, or one for each rank.
    runs: Vec<Run>,
    ceilings: Ceilings,
    configuration: Option<yaml::Node>,
}

impl Workload {
    /// `corrections` replace values of `sysinfo.csv`.
    pub(crate) fn open(directory: &Path, corrections: &[(String, String)]) -> Result<Self> {
        // First, since a later format may have other files.
        let mut configuration = read_configuration(directory)?;
        let runs = layout::find_runs(directory)?;
        let read_system = |run: &Run| {
            let own = run.directory.join(SYSTEM);
            let shared = Some(directory.join(SYSTEM)).filter(|path| !own.exists() && path.exists());
            System::read(&shared.unwrap_or(own), corrections)
        };
        let system = read_system(&runs[0])?;
        for run in runs.iter().filter(|run| run.rank.is_some()) {
            configuration = configuration.or(read_configuration(&run.directory)?);
            if !read_system(run)?.is_same_device(&system) {
                let first = runs[0].directory.display();
                let problem =
                    format!("ran on another kind of GPU than {first}; give each a --path");
                return Err(Error::in_file(&run.directory, problem));
            }
        }
        let folders = runs.iter().map(|run| &*run.directory).chain([directory]);
        let measured = folders.map(|folder| folder.join(CEILINGS)).find(|path| path.exists());
        let ceilings = measured.map_or_else(Ceilings::default, |path| Ceilings::read(&path));
        Ok(Self { directory: directory.into(), system, runs, ceilings, configuration })
    }

    /// A column of `sysinfo.csv`; empty if there is none.
    pub(crate) fn fact(&self, name: &str) -> &str {
        self.system.text(name)
    }

    /// What `$name` means in a formula: NaN if it is left empty, `None` if it is unknown.
    pub(crate) fn variable(&self, name: &str) -> Option<f64> {
        match name.strip_suffix(CEILING_SUFFIX) {
            Some(ceiling) => Some(self.ceiling(ceiling)),
            None => self.system.variable(name),
        }
    }

    /// Fails if a variable's cell cannot be read. Cells that nothing uses are never checked.
    pub(crate) fn check_variable(&self, name: &str) -> Result<()> {
        match name.strip_suffix(CEILING_SUFFIX) {
            Some(ceiling) => self.check_ceiling(ceiling),
            None => self.system.check(name),
        }
    }

    /// A column of `roofline.csv`; NaN if there is none.
    pub(crate) fn ceiling(&self, name: &str) -> f64 {
        self.ceilings.get(name).unwrap_or(f64::NAN)
    }

    pub(crate) fn check_ceiling(&self, name: &str) -> Result<()> {
        self.ceilings.get(name).map(drop)
    }

    /// An option in `profiling_config.yaml`; empty if it was not set.
    fn option(&self, key: &str) -> &str {
        let text = self.configuration.as_ref().and_then(|all| all.text_of(key).ok());
        text.filter(|text| !matches!(*text, "None" | "false" | "False")).unwrap_or_default()
    }

    /// The blocks that `profile` was asked for; none if it collected everything.
    pub(crate) fn profiled_blocks(&self) -> Result<Vec<BlockId>> {
        if self.runs.iter().all(|run| matches!(run.layout, Layout::SamplesOnly)) {
            return Ok(vec![BlockId::of_panel(PC_SAMPLING_PANEL)]);
        }
        let blocks = self.configuration.as_ref().and_then(|all| all.get(BLOCKS_KEY));
        let Some(blocks) = blocks else { return Ok(Vec::new()) };
        // Some versions write a map, and some mix in names of hardware blocks, which are no ids.
        let names: Vec<&str> = match blocks.entries() {
            Ok(entries) => entries.iter().map(|(key, _)| &**key).collect(),
            Err(_) => blocks.items()?.iter().map(yaml::Node::text).collect::<Result<_>>()?,
        };
        let ids = names.iter().filter_map(|name| name.parse::<BlockId>().ok());
        // ROCm 10 numbers the metrics of a table differently from the built-in panels.
        Ok(ids
            .map(|id| if self.system.is_from_rocm_10() { id.whole_table() } else { id })
            .collect())
    }

    /// The files of PC samples, of all ranks.
    pub(crate) fn sample_files(&self) -> Vec<PathBuf> {
        self.runs.iter().flat_map(|run| layout::sample_files(&run.directory)).collect()
    }
}

/// Refuses a workload whose format is later than this release's.
fn read_configuration(directory: &Path) -> Result<Option<yaml::Node>> {
    let path = directory.join(CONFIGURATION);
    if !path.exists() {
        return Ok(None);
    }
    let configuration = yaml::load(&path)?;
    if let Some(node) = configuration.get(VERSION_KEY)
        && let version = node.integer()?
        && version > VERSION
    {
        return Err(node.error(format!(
            "the workload has format version {version}, and this rocsys reads up to {VERSION}; \
             it needs a newer rocsys"
        )));
    }
    Ok(Some(configuration))
}
