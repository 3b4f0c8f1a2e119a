//! Reads the file in which ROCm defines each architecture's counters.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rocsys_system::rocm;

use super::device::CONSTANTS;
use super::{CounterId, Expression};
use crate::yaml::{self, Node, Place};
use crate::{Error, Result};

/// The file's name today, and in older releases.
const FILE_NAMES: [&str; 2] = ["config.yaml", "counter_defs.yaml"];

/// How a definitions file is laid out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Schema {
    /// A list of counters under `rocprofiler-sdk`, from ROCm 7.0 on.
    #[default]
    Listed,
    /// A key for each counter, and below it a key such as `gfx90a/gfx942` for each definition.
    Keyed,
}

/// One counter's definition for some architectures.
struct Entry<'a> {
    name: &'a str,
    description: &'a str,
    architectures: Vec<&'a str>,
    definition: &'a Node,
}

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
    /// The schema of the file that was read last.
    schema: Schema,
}

impl Definitions {
    /// The file that ROCm's own tools would read: the one in `$ROCPROFILER_METRICS_PATH`, else that
    /// of the installation at `$ROCM_PATH`, beside `rocprofv3`, in Python's packages or at `/opt/rocm`.
    pub fn installed_path() -> Result<PathBuf> {
        Self::path_among(rocm::roots())
    }

    pub(crate) fn path_among(roots: Vec<PathBuf>) -> Result<PathBuf> {
        match std::env::var_os("ROCPROFILER_METRICS_PATH").filter(|path| !path.is_empty()) {
            Some(directory) => file_in(directory.as_ref()),
            None => roots
                .iter()
                .find_map(|root| file_in(&root.join("share/rocprofiler-sdk")).ok())
                .ok_or_else(|| {
                    let names = FILE_NAMES.join(" or ");
                    Error::new(format!("found no {names}; set ROCM_PATH to a ROCm installation"))
                }),
        }
    }

    /// Reads a file, or the `config.yaml` or `counter_defs.yaml` in a directory, and parses every
    /// expression in it.
    pub fn load(path: &Path) -> Result<Self> {
        Self::default().append(path)
    }

    /// Adds another file's counters. Where a name is already defined, the new file wins.
    pub fn append(mut self, path: &Path) -> Result<Self> {
        let root = yaml::load(&if path.is_dir() { file_in(path)? } else { path.into() })?;
        let is_keyed = root.entries()?.iter().any(|(_, node)| node.get("architectures").is_some());
        self.schema = if is_keyed { Schema::Keyed } else { Schema::Listed };
        let last_earlier_id = self.last_id;
        for entry in if is_keyed { keyed_entries(&root)? } else { listed_entries(&root)? } {
            let Entry { name, description, definition, .. } = entry;
            let (source, place) = source_of(name, definition)?;
            for architecture in entry.architectures {
                if !self.by_architecture.contains_key(architecture) {
                    for name in CONSTANTS {
                        let about = "A property of the device.";
                        self.insert(architecture, name, about, &Source::Constant, &place)?;
                    }
                }
                let replaced = self.insert(architecture, name, description, &source, &place)?;
                // AMD's files name some architectures twice for one definition.
                let differs = replaced.filter(|old| old.source != source);
                if differs.is_some_and(|old| u64::from(old.id.0) > last_earlier_id) {
                    let problem = format!("{name} is defined twice for {architecture}");
                    return Err(definition.error(problem));
                }
            }
        }
        Ok(self)
    }

    pub(crate) fn schema(&self) -> Schema {
        self.schema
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

fn file_in(directory: &Path) -> Result<PathBuf> {
    let found = FILE_NAMES.iter().map(|name| directory.join(name)).find(|path| path.exists());
    found.ok_or_else(|| Error::in_file(directory, format!("has no {}", FILE_NAMES.join(" or "))))
}

fn listed_entries(root: &Node) -> Result<Vec<Entry<'_>>> {
    let root = root.require("rocprofiler-sdk")?;
    if let Some(version) = root.get("counters-schema-version")
        && version.integer()? != 1
    {
        return Err(version.error("only counters-schema-version 1 is supported"));
    }
    let mut entries = Vec::new();
    for counter in root.require("counters")?.items()? {
        let (name, description) =
            (counter.require("name")?.text()?, counter.text_of("description")?);
        for definition in counter.require("definitions")?.items()? {
            let architectures = definition.require("architectures")?.items()?;
            let architectures = architectures.iter().map(Node::text).collect::<Result<_>>()?;
            entries.push(Entry { name, description, architectures, definition });
        }
    }
    Ok(entries)
}

fn keyed_entries(root: &Node) -> Result<Vec<Entry<'_>>> {
    let mut entries = Vec::new();
    for (name, counter) in root.entries()?.iter().filter(|(key, _)| &**key != "schema-version") {
        let description = counter.text_of("description")?;
        for (key, definition) in counter.require("architectures")?.entries()? {
            let architectures = key.split('/').collect();
            entries.push(Entry { name, description, architectures, definition });
        }
    }
    Ok(entries)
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
