//! Reads a workload directory, as `profile` or AMD's `rocprof-compute` wrote it.

mod dispatches;
pub(crate) mod format;
mod long;
mod rows;
mod timestamps;
mod wide;

use std::path::{Path, PathBuf};

pub(crate) use dispatches::{Dispatch, Recorded};

use self::format::{
    BLOCKS_KEY, CEILINGS, CONFIGURATION, COUNTERS, SAMPLES, SYSTEM, VERSION, VERSION_KEY,
};
use crate::input::CsvFile;
use crate::metrics::BlockId;
use crate::{Error, Result, yaml};

const CEILING_SUFFIX: &str = "_empirical_peak";

/// The columns of `sysinfo.csv` that formulas may use even if a file lacks them.
const SPECIFICATIONS: [&str; 15] = [
    "cu_per_gpu",
    "simd_per_cu",
    "se_per_gpu",
    "sqc_per_gpu",
    "pipes_per_gpu",
    "wave_size",
    "max_waves_per_cu",
    "lds_banks_per_cu",
    "total_l2_chan",
    "num_xcd",
    "num_hbm_channels",
    "max_sclk",
    "max_mclk",
    "cur_sclk",
    "cur_mclk",
];

/// One column of `sysinfo.csv`.
pub(crate) struct Fact {
    pub name: String,
    pub text: String,
    /// NaN unless the text is a number.
    number: f64,
}

/// A workload's small files. The counters are read later, once it is known which are needed.
pub(crate) struct Workload {
    pub directory: PathBuf,
    pub system: Vec<Fact>,
    /// The first row of `roofline.csv`.
    ceilings: Vec<(String, f64)>,
    configuration: Option<yaml::Node>,
}

impl Workload {
    /// `corrections` replace values of `sysinfo.csv`.
    pub(crate) fn open(directory: &Path, corrections: &[(String, String)]) -> Result<Self> {
        // First, since a later format may have other files.
        let configuration = read_configuration(&directory.join(CONFIGURATION))?;
        if !directory.join(COUNTERS).exists() {
            return Err(not_a_workload(directory));
        }
        let system = read_system(&directory.join(SYSTEM), corrections)?;
        let ceilings = directory.join(CEILINGS);
        let ceilings = if ceilings.exists() { read_ceilings(&ceilings)? } else { Vec::new() };
        Ok(Self { directory: directory.into(), system, ceilings, configuration })
    }

    fn find(&self, name: &str) -> Option<&Fact> {
        self.system.iter().find(|fact| fact.name.eq_ignore_ascii_case(name))
    }

    /// A column of `sysinfo.csv`; empty if there is none.
    pub(crate) fn fact(&self, name: &str) -> &str {
        self.find(name).map_or("", |fact| &fact.text)
    }

    /// What `$name` means in a formula: NaN if it is left empty, `None` if it is unknown.
    pub(crate) fn variable(&self, name: &str) -> Option<f64> {
        if let Some(ceiling) = name.strip_suffix(CEILING_SUFFIX) {
            return Some(self.ceiling(ceiling));
        }
        let known = SPECIFICATIONS.contains(&name).then_some(f64::NAN);
        self.find(name).map(|fact| fact.number).or(known)
    }

    /// Whether `sysinfo.csv` should give this variable but does not.
    pub(crate) fn lacks(&self, name: &str) -> bool {
        SPECIFICATIONS.contains(&name) && !self.variable(name).is_some_and(|value| value > 0.0)
    }

    /// A column of `roofline.csv`; NaN if there is none.
    pub(crate) fn ceiling(&self, name: &str) -> f64 {
        let found = self.ceilings.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map_or(f64::NAN, |&(_, value)| value)
    }

    /// The blocks that `profile` was asked for; none if it collected everything.
    pub(crate) fn profiled_blocks(&self) -> Result<Vec<BlockId>> {
        let blocks = self.configuration.as_ref().and_then(|all| all.get(BLOCKS_KEY));
        let Some(blocks) = blocks else { return Ok(Vec::new()) };
        // Some versions write a map, and some mix in names of hardware blocks, which are no ids.
        let names: Vec<&str> = match blocks.entries() {
            Ok(entries) => entries.iter().map(|(key, _)| &**key).collect(),
            Err(_) => blocks.items()?.iter().map(yaml::Node::text).collect::<Result<_>>()?,
        };
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// The files of PC samples. AMD's tool puts them in the directory itself.
    pub(crate) fn sample_files(&self) -> Vec<PathBuf> {
        let folders = [self.directory.clone(), self.directory.join(SAMPLES)];
        let entries = folders.iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
        let endings = ["pc_sampling_host_trap.csv", "pc_sampling_stochastic.csv"];
        let is_samples =
            |path: &PathBuf| endings.iter().any(|end| path.to_string_lossy().ends_with(end));
        let mut files: Vec<_> = entries.map(|entry| entry.path()).filter(is_samples).collect();
        files.sort();
        files
    }
}

/// Refuses a workload whose format is later than this release's.
fn read_configuration(path: &Path) -> Result<Option<yaml::Node>> {
    if !path.exists() {
        return Ok(None);
    }
    let configuration = yaml::load(path)?;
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

fn not_a_workload(directory: &Path) -> Error {
    let entries = match directory.read_dir() {
        Ok(entries) => entries,
        Err(error) => return Error::in_file(directory, format!("no workload directory: {error}")),
    };
    let inside = entries.flatten().map(|e| e.path()).filter(|p| p.join(COUNTERS).exists()).min();
    let advice = match inside {
        Some(inside) => format!("did you mean {}?", inside.display()),
        None => "--path names the directory that `profile` wrote".into(),
    };
    Error::in_file(directory, format!("has no {COUNTERS}; {advice}"))
}

fn read_system(path: &Path, corrections: &[(String, String)]) -> Result<Vec<Fact>> {
    let mut file = CsvFile::open(path, "gpu_arch")?;
    let names = file.header().to_vec();
    let row = file.next_row()?.ok_or_else(|| Error::in_file(path, "has a header but no row"))?;
    let mut facts = Vec::new();
    for (column, name) in names.into_iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        let text = row.text(column);
        let text = if matches!(&*text, "NA" | "N/A" | "None") { "".into() } else { text };
        let is_corrected = corrections.iter().any(|(key, _)| name.eq_ignore_ascii_case(key));
        let must_be_number = is_specification(&name);
        let number = match row.count(column) {
            Err(error) if must_be_number && !is_corrected && !text.is_empty() => return Err(error),
            parsed => parsed.ok().flatten().unwrap_or(f64::NAN),
        };
        facts.push(Fact { name, text: text.into(), number });
    }
    correct(&mut facts, corrections, path)?;
    Ok(facts)
}

fn correct(facts: &mut Vec<Fact>, corrections: &[(String, String)], path: &Path) -> Result<()> {
    for (name, text) in corrections {
        let must_be_number = is_specification(name);
        let fact = Fact {
            name: name.clone(),
            text: text.clone(),
            number: text.parse().unwrap_or(f64::NAN),
        };
        if must_be_number && !fact.number.is_finite() {
            return Err(Error::new(format!(
                "--specs-correction: {name} needs a number, not \"{text}\""
            )));
        }
        match facts.iter_mut().find(|known| known.name.eq_ignore_ascii_case(name)) {
            Some(known) => *known = fact,
            None if must_be_number => facts.push(fact),
            None => {
                return Err(Error::new(format!(
                    "--specs-correction: {} has no column {name}; formulas use {}",
                    path.display(),
                    SPECIFICATIONS.join(", ")
                )));
            }
        }
    }
    Ok(())
}

fn is_specification(name: &str) -> bool {
    SPECIFICATIONS.iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// Whether a column of `roofline.csv` is a ceiling or one of its bounds, and not a remark.
fn is_ceiling(title: &str) -> bool {
    let title = title.to_lowercase();
    let name = title.trim_end_matches("low").trim_end_matches("high");
    ["bw", "ops"].iter().any(|unit| name.ends_with(unit))
}

fn read_ceilings(path: &Path) -> Result<Vec<(String, f64)>> {
    let mut file = CsvFile::open(path, "device")?;
    let names = file.header().to_vec();
    let row = file.next_row()?.ok_or_else(|| Error::in_file(path, "has a header but no row"))?;
    let titled = names.into_iter().enumerate().filter(|(_, name)| is_ceiling(name));
    let ceiling = |(column, name)| {
        Ok((name, row.count(column)?.filter(|rate| rate.is_finite()).unwrap_or(f64::NAN)))
    };
    let ceilings = titled.map(ceiling).collect();
    // The other devices' rows are not used, but damage to them is still reported.
    while file.next_row()?.is_some() {}
    ceilings
}
