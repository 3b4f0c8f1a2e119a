//! Reads the `results.json` of ROCm's profiler, which holds PC samples and their dispatches.

use std::fmt;
use std::io::BufReader;
use std::path::Path;

use foldhash::HashMap;
use rocsys_system::text::fold_to_ascii;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::input::open_decoded;
use crate::{Error, Result};

pub(crate) fn is_json(path: &Path) -> bool {
    let name = path.to_string_lossy().to_ascii_lowercase();
    name.ends_with(".json") || name.ends_with(".json.gz")
}

#[derive(Deserialize)]
pub(crate) struct SampleFile {
    #[serde(rename = "rocprofiler-sdk-tool")]
    pub processes: Vec<Process>,
}

#[derive(Deserialize)]
pub(crate) struct Process {
    kernel_symbols: Vec<Symbol>,
    strings: Strings,
    buffer_records: Records,
}

#[derive(Deserialize)]
struct Symbol {
    kernel_id: u64,
    formatted_kernel_name: Text,
}

#[derive(Deserialize)]
struct Strings {
    pc_sample_instructions: Vec<Text>,
    pc_sample_comments: Vec<Text>,
}

#[derive(Deserialize)]
struct Records {
    kernel_dispatch: Vec<DispatchRecord>,
    pc_sample_host_trap: Option<Counts>,
    pc_sample_stochastic: Option<Counts>,
}

#[derive(Deserialize)]
struct DispatchRecord {
    #[serde(default)]
    start_timestamp: u64,
    #[serde(default)]
    end_timestamp: u64,
    dispatch_info: DispatchInfo,
}

#[derive(Deserialize)]
struct DispatchInfo {
    dispatch_id: u64,
    kernel_id: u64,
    agent_id: Option<Handle>,
}

#[derive(Deserialize)]
struct Handle {
    handle: u64,
}

/// The fields of a sample that the ranking uses.
#[derive(Deserialize, PartialEq, Eq, Hash)]
pub(super) struct Sample {
    pub record: SampleRecord,
    /// A position in [`Strings`]; negative if the instruction could not be decoded.
    inst_index: i64,
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
pub(super) struct SampleRecord {
    pub pc: Address,
    pub dispatch_id: u64,
    /// These three are there only with the stochastic method.
    pub wave_issued: Option<Flag>,
    pub inst_type: Option<Text>,
    pub snapshot: Option<Snapshot>,
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub code_object_id: u64,
    pub code_object_offset: u64,
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
pub(super) struct Snapshot {
    pub stall_reason: Option<Text>,
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
#[serde(untagged)]
pub(super) enum Flag {
    Number(u8),
    Boolean(bool),
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
#[serde(from = "String")]
pub(super) struct Text(pub String);

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(fold_to_ascii(&text).trim().into())
    }
}

/// An array of samples, counted while it is parsed, since it may be gigabytes long.
#[derive(Default)]
struct Counts(HashMap<Sample, u64>);

impl<'de> Deserialize<'de> for Counts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Counts {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an array of PC samples")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut samples: A) -> Result<Self, A::Error> {
        while let Some(sample) = samples.next_element()? {
            *self.0.entry(sample).or_default() += 1;
        }
        Ok(self)
    }
}

impl SampleFile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        serde_json::from_reader(BufReader::new(open_decoded(path)?)).map_err(|error| {
            let cause = match error.classify() {
                serde_json::error::Category::Data => "it is not rocprofv3's JSON with PC samples",
                serde_json::error::Category::Syntax => {
                    "look there for a stray character, such as a non-breaking space"
                }
                _ => "the file is cut off or damaged",
            };
            Error::in_file(path, format!("{error}; {cause}"))
        })
    }
}

impl Process {
    /// The id, kernel, GPU and duration in ns of each dispatch.
    pub(crate) fn dispatches(&self) -> impl Iterator<Item = (u64, &str, u64, f64)> {
        let names: HashMap<u64, &str> = self
            .kernel_symbols
            .iter()
            .map(|s| (s.kernel_id, &*s.formatted_kernel_name.0))
            .collect();
        self.buffer_records.kernel_dispatch.iter().map(move |record| {
            let DispatchInfo { dispatch_id, kernel_id, agent_id } = &record.dispatch_info;
            let name = names.get(kernel_id).copied().unwrap_or_default();
            let duration = record.end_timestamp.saturating_sub(record.start_timestamp);
            (*dispatch_id, name, agent_id.as_ref().map_or(0, |id| id.handle), duration as f64)
        })
    }

    /// Each distinct sample and how often it was taken, in the order of dispatches and addresses.
    pub(super) fn samples(&self) -> Vec<(&Sample, u64)> {
        let Records { pc_sample_host_trap, pc_sample_stochastic, .. } = &self.buffer_records;
        let counts = pc_sample_host_trap.iter().chain(pc_sample_stochastic);
        let mut samples: Vec<_> = counts.flat_map(|all| &all.0).map(|(s, &n)| (s, n)).collect();
        samples.sort_by_key(|(Sample { record, inst_index }, _)| {
            (
                record.dispatch_id,
                record.pc.code_object_id,
                record.pc.code_object_offset,
                *inst_index,
            )
        });
        samples
    }

    /// A sample's instruction and source line, if the instruction is known.
    pub(super) fn listing(&self, sample: &Sample) -> Option<(&str, &str)> {
        let index = usize::try_from(sample.inst_index).ok()?;
        let source = self.strings.pc_sample_comments.get(index).map_or("", |text| &text.0);
        Some((&self.strings.pc_sample_instructions.get(index)?.0, source))
    }
}
