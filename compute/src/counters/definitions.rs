//! Reads `counter_defs.yaml`, in which ROCm defines each architecture's counters.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::device::CONSTANTS;
use super::{CounterId, Expression};
use crate::yaml::{self, Node, Place};
use crate::{Error, Result, rocm};

const FILE_NAME: &str = "counter_defs.yaml";

/// Where a counter's values come from.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Source {
    /// The hardware counts it.
    #[non_exhaustive]
    Hardware {
        /// The block that counts, such as `SQ` or `TCC`.
        block: String,
        /// The event's number within the block.
        event: u32,
    },
    /// It is computed from other counters.
    Derived(Expression),
    /// It is the device property of the same name.
    Constant,
}

/// One counter on one architecture.
#[derive(Debug, Clone)]
pub struct Definition {
    /// Unique among all architectures.
    pub id: CounterId,
    /// Case matters in names.
    pub name: String,
    /// The file's explanation.
    pub description: String,
    /// Where its values come from.
    pub source: Source,
    pub(super) place: Place,
}

/// The counters of every architecture in one or more definition files.
#[derive(Debug, Clone, Default)]
pub struct Definitions {
    by_architecture: BTreeMap<String, BTreeMap<String, Definition>>,
    last_id: u64,
}

impl Definitions {
    /// The file that ROCm's own tools would read: the one in `$ROCPROFILER_METRICS_PATH`, else
    /// that of the installation at `$ROCM_PATH` or `/opt/rocm`.
    pub fn installed_path() -> Result<PathBuf> {
        let chosen = std::env::var_os("ROCPROFILER_METRICS_PATH").filter(|path| !path.is_empty());
        let installed = || rocm::find("share/rocprofiler-sdk/counter_defs.yaml");
        chosen.map(|directory| Path::new(&directory).join(FILE_NAME)).or_else(installed).ok_or_else(
            || Error::new(format!("found no {FILE_NAME}; set ROCM_PATH to a ROCm installation")),
        )
    }

    /// Reads a file, or the `counter_defs.yaml` in a directory, and parses every expression in it.
    pub fn load(path: &Path) -> Result<Self> {
        Self::default().append(path)
    }

    /// Adds another file's counters. Where a name is already defined, the new file wins.
    pub fn append(mut self, path: &Path) -> Result<Self> {
        let root = yaml::load(&if path.is_dir() { path.join(FILE_NAME) } else { path.into() })?;
        let root = root.require("rocprofiler-sdk")?;
        if let Some(version) = root.get("counters-schema-version")
            && version.integer()? != 1
        {
            return Err(version.error("only counters-schema-version 1 is supported"));
        }
        let last_earlier_id = self.last_id;
        for counter in root.require("counters")?.items()? {
            let name = counter.require("name")?.text()?;
            let description = counter.text_of("description")?;
            for entry in counter.require("definitions")?.items()? {
                let (source, place) = source_of(name, entry)?;
                for node in entry.require("architectures")?.items()? {
                    let architecture = node.text()?;
                    if !self.by_architecture.contains_key(architecture) {
                        for name in CONSTANTS {
                            let about = "A property of the device.";
                            self.insert(architecture, name, about, &Source::Constant, &place)?;
                        }
                    }
                    let replaced = self.insert(architecture, name, description, &source, &place)?;
                    if replaced.is_some_and(|old| u64::from(old.id.0) > last_earlier_id) {
                        return Err(
                            node.error(format!("{name} is defined twice for {architecture}"))
                        );
                    }
                }
            }
        }
        Ok(self)
    }

    fn insert(
        &mut self,
        architecture: &str,
        name: &str,
        description: &str,
        source: &Source,
        place: &Place,
    ) -> Result<Option<Definition>> {
        self.last_id += 1;
        let definition = Definition {
            id: self.last_id.try_into().map_err(|error| place.error(error))?,
            name: name.into(),
            description: description.into(),
            source: source.clone(),
            place: place.clone(),
        };
        let counters = self.by_architecture.entry(architecture.into()).or_default();
        Ok(counters.insert(name.into(), definition))
    }

    /// The architectures that have counters. Each is an exact name: `gfx9` does not cover `gfx942`.
    pub fn architectures(&self) -> impl Iterator<Item = &str> {
        self.by_architecture.keys().map(String::as_str)
    }

    /// An architecture's counters and constants, by name.
    pub fn of(&self, architecture: &str) -> impl Iterator<Item = &Definition> {
        self.by_architecture.get(architecture).into_iter().flat_map(BTreeMap::values)
    }
}

fn source_of(name: &str, entry: &Node) -> Result<(Source, Place)> {
    if let Some(node) = entry.get("expression") {
        let expression =
            node.text()?.parse().map_err(|error| node.error(format!("{name}: {error}")))?;
        return Ok((Source::Derived(expression), node.place()));
    }
    let Some(block) = entry.get("block") else {
        return Err(
            entry.error(format!("{name} needs an `expression`, or a `block` and an `event`"))
        );
    };
    let event = entry.require("event")?.integer()?;
    Ok((Source::Hardware { block: block.text()?.to_ascii_uppercase(), event }, block.place()))
}
