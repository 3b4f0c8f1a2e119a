//! What `sysinfo.csv` says of host and device.

use std::path::{Path, PathBuf};

use super::dies;
use crate::input::CsvFile;
use crate::{Error, Result};

pub(super) const MEMORY_CHANNELS: &str = "num_hbm_channels";
const MEMORY_CHANNELS_IN_ROCM_10: &str = "num_memory_channels";

/// The columns that formulas may use even if a file lacks them.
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
    MEMORY_CHANNELS,
    "max_sclk",
    "max_mclk",
    "cur_sclk",
    "cur_mclk",
];

/// The titles of Omniperf 1.x, and today's. Where two lead to one, the first is preferred.
const OMNIPERF_TITLES: [(&str, &str); 15] = [
    ("gpu_soc", "gpu_arch"),
    ("name", "gpu_model"),
    ("numCU", "cu_per_gpu"),
    ("numSIMD", "simd_per_cu"),
    ("numSE", "se_per_gpu"),
    ("numSQC", "sqc_per_gpu"),
    ("numPipes", "pipes_per_gpu"),
    ("waveSize", "wave_size"),
    ("maxWavesPerCU", "max_waves_per_cu"),
    ("LDSBanks", "lds_banks_per_cu"),
    ("totalL2Banks", "total_l2_chan"),
    ("L2Banks", "total_l2_chan"),
    ("sclk", "max_sclk"),
    ("mclk", "max_mclk"),
    ("hbmBW", "hbm_bw"),
];

/// One column of `sysinfo.csv`.
pub(crate) struct Fact {
    pub name: String,
    pub text: String,
    /// NaN if the cell is empty.
    number: Result<f64>,
    /// Whether `--specs-correction` gave it.
    is_from_user: bool,
}

pub(crate) struct System {
    pub facts: Vec<Fact>,
    /// What contradicted the architecture, and what was done about it.
    pub warnings: Vec<String>,
    pub(super) path: PathBuf,
}

/// A column's name as formulas and this module know it.
fn usual_name(name: &str) -> &str {
    if name.eq_ignore_ascii_case(MEMORY_CHANNELS_IN_ROCM_10) { MEMORY_CHANNELS } else { name }
}

fn is_specification(name: &str) -> bool {
    SPECIFICATIONS.iter().any(|known| usual_name(name).eq_ignore_ascii_case(known))
}

impl System {
    /// `corrections` replace values of the file, and are never themselves corrected.
    pub(super) fn read(path: &Path, corrections: &[(String, String)]) -> Result<Self> {
        let mut file = CsvFile::open_renamed(path, "gpu_arch", &OMNIPERF_TITLES)?;
        let names = file.header().to_vec();
        let row =
            file.next_row()?.ok_or_else(|| Error::in_file(path, "has a header but no row"))?;
        let fact = |(column, name)| {
            let (text, number) = match &*row.text(column) {
                "NA" | "N/A" | "None" => (String::new(), Ok(None)),
                text => (text.into(), row.count(column)),
            };
            let number = number.map(|number| number.unwrap_or(f64::NAN));
            Fact { name, text, number, is_from_user: false }
        };
        let titled = names.into_iter().enumerate().filter(|(_, name)| !name.is_empty());
        let facts = titled.map(fact).collect();
        let mut system = Self { facts, warnings: Vec::new(), path: path.into() };
        for (name, text) in corrections {
            system.correct(name, text)?;
        }
        if system.text("gpu_arch").is_empty() {
            return Err(
                row.error("gpu_arch is empty; the row after the header must describe the GPU")
            );
        }
        dies::reconcile(&mut system);
        Ok(system)
    }

    fn correct(&mut self, name: &str, text: &str) -> Result<()> {
        let number = text.parse().unwrap_or(f64::NAN);
        if is_specification(name) && !number.is_finite() {
            return Err(Error::new(format!(
                "--specs-correction: {name} needs a number, not \"{text}\""
            )));
        }
        if !is_specification(name) && self.find(name).is_none() {
            return Err(Error::new(format!(
                "--specs-correction: {} has no column {name}; formulas use {}",
                self.path.display(),
                SPECIFICATIONS.join(", ")
            )));
        }
        self.put(Fact {
            name: name.into(),
            text: text.into(),
            number: Ok(number),
            is_from_user: true,
        });
        Ok(())
    }

    fn position(&self, name: &str) -> Option<usize> {
        let name = usual_name(name);
        self.facts.iter().position(|fact| usual_name(&fact.name).eq_ignore_ascii_case(name))
    }

    fn find(&self, name: &str) -> Option<&Fact> {
        self.position(name).map(|position| &self.facts[position])
    }

    fn put(&mut self, fact: Fact) {
        match self.position(&fact.name).map(|position| &mut self.facts[position]) {
            Some(known) => *known = Fact { name: std::mem::take(&mut known.name), ..fact },
            None => self.facts.push(fact),
        }
    }

    /// Gives a column this value, or none.
    pub(super) fn set(&mut self, name: &str, value: Option<f64>) {
        let text = value.map_or(String::new(), |value| value.to_string());
        let number = Ok(value.unwrap_or(f64::NAN));
        self.put(Fact { name: name.into(), text, number, is_from_user: false });
    }

    pub(super) fn text(&self, name: &str) -> &str {
        self.find(name).map_or("", |fact| &fact.text)
    }

    /// NaN if the column is empty or no number, `None` if there is no such variable.
    pub(super) fn variable(&self, name: &str) -> Option<f64> {
        let number = self.find(name).map(|fact| *fact.number.as_ref().unwrap_or(&f64::NAN));
        number.or(is_specification(name).then_some(f64::NAN))
    }

    /// A column's number, if it has one above 0.
    pub(super) fn positive(&self, name: &str) -> Option<f64> {
        self.variable(name).filter(|&value| value > 0.0)
    }

    /// Fails if the column holds something other than a number.
    pub(super) fn check(&self, name: &str) -> Result<()> {
        self.find(name).map_or(Ok(()), |fact| fact.number.clone().map(drop))
    }

    /// Whether the file should give this variable but does not.
    pub(crate) fn lacks(&self, name: &str) -> bool {
        is_specification(name) && self.positive(name).is_none()
    }

    pub(super) fn is_from_user(&self, name: &str) -> bool {
        self.find(name).is_some_and(|fact| fact.is_from_user)
    }

    pub(super) fn is_from_rocm_10(&self) -> bool {
        self.find(MEMORY_CHANNELS).is_some_and(|fact| fact.name == MEMORY_CHANNELS_IN_ROCM_10)
    }

    pub(super) fn is_same_device(&self, other: &Self) -> bool {
        self.text("gpu_arch").eq_ignore_ascii_case(other.text("gpu_arch"))
            && self.positive("cu_per_gpu") == other.positive("cu_per_gpu")
    }
}
