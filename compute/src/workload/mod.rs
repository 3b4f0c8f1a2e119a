//! Reads a workload directory, as `profile` or AMD's `rocprof-compute` wrote it.

mod dispatches;
mod timestamps;

use std::path::{Path, PathBuf};

pub(crate) use dispatches::{Dispatch, Recorded};

use crate::input::CsvFile;
use crate::metrics::BlockId;
use crate::{Error, Result, yaml};

const COUNTERS_FILE: &str = "pmc_perf.csv";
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
}

impl Workload {
    /// `corrections` replace values of `sysinfo.csv`.
    pub fn open(directory: &Path, corrections: &[(String, String)]) -> Result<Self> {
        if !directory.join(COUNTERS_FILE).exists() {
            return Err(not_a_workload(directory));
        }
        let system = read_system(&directory.join("sysinfo.csv"), corrections)?;
        let ceilings = directory.join("roofline.csv");
        let ceilings = if ceilings.exists() { read_ceilings(&ceilings)? } else { Vec::new() };
        Ok(Self { directory: directory.into(), system, ceilings })
    }

    fn find(&self, name: &str) -> Option<&Fact> {
        self.system.iter().find(|fact| fact.name.eq_ignore_ascii_case(name))
    }

    /// A column of `sysinfo.csv`; empty if there is none.
    pub fn fact(&self, name: &str) -> &str {
        self.find(name).map_or("", |fact| &fact.text)
    }

    /// What `$name` means in a formula: NaN if it is left empty, `None` if it is unknown.
    pub fn variable(&self, name: &str) -> Option<f64> {
        if let Some(ceiling) = name.strip_suffix(CEILING_SUFFIX) {
            return Some(self.ceiling(ceiling));
        }
        let known = SPECIFICATIONS.contains(&name).then_some(f64::NAN);
        self.find(name).map(|fact| fact.number).or(known)
    }

    /// Whether `sysinfo.csv` should give this variable but does not.
    pub fn lacks(&self, name: &str) -> bool {
        SPECIFICATIONS.contains(&name) && !self.variable(name).is_some_and(|value| value > 0.0)
    }

    /// A column of `roofline.csv`; NaN if there is none.
    pub fn ceiling(&self, name: &str) -> f64 {
        let found = self.ceilings.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map_or(f64::NAN, |&(_, value)| value)
    }

    /// The blocks that `profile` was asked for; none if it collected everything.
    pub fn profiled_blocks(&self) -> Result<Vec<BlockId>> {
        let path = self.directory.join("profiling_config.yaml");
        if !path.exists() {
            return Ok(Vec::new());
        }
        let config = yaml::load(&path)?;
        let Some(blocks) = config.get("filter_blocks") else { return Ok(Vec::new()) };
        // Some versions write a map, and some mix in names of hardware blocks, which are no ids.
        let names: Vec<&str> = match blocks.entries() {
            Ok(entries) => entries.iter().map(|(key, _)| &**key).collect(),
            Err(_) => blocks.items()?.iter().map(yaml::Node::text).collect::<Result<_>>()?,
        };
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }
}

fn not_a_workload(directory: &Path) -> Error {
    let entries = match directory.read_dir() {
        Ok(entries) => entries,
        Err(error) => return Error::in_file(directory, format!("no workload directory: {error}")),
    };
    let inside =
        entries.flatten().map(|e| e.path()).filter(|p| p.join(COUNTERS_FILE).exists()).min();
    let advice = match inside {
        Some(inside) => format!("did you mean {}?", inside.display()),
        None => "--path names the directory that `profile` wrote".into(),
    };
    Error::in_file(directory, format!("has no {COUNTERS_FILE}; {advice}"))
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
        let must_be_number = SPECIFICATIONS.iter().any(|known| name.eq_ignore_ascii_case(known));
        let number = match row.count(column) {
            Err(error) if must_be_number && !is_corrected && !text.is_empty() => return Err(error),
            parsed => parsed.ok().flatten().unwrap_or(f64::NAN),
        };
        facts.push(Fact { name, text: text.into(), number });
    }
    for (name, text) in corrections {
        let must_be_number = SPECIFICATIONS.contains(&name.as_str());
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
    Ok(facts)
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
    let ceiling = |(column, name)| Ok((name, row.number(column)?.unwrap_or(f64::NAN)));
    let ceilings = titled.map(ceiling).collect();
    // The other devices' rows are not used, but damage to them is still reported.
    while file.next_row()?.is_some() {}
    ceilings
}
