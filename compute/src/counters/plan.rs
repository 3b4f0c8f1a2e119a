//! Spreads counters over passes, each of which fits the hardware's slots.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::device::block_slots;
use super::{CounterError, CounterSet, Device, Schema};
use crate::workload::format::ACCUMULATOR_SUFFIX;

/// The block and name of each hardware counter that takes a slot.
pub(super) type Slots = BTreeSet<(String, String)>;

/// What has to be collected, by the names that the columns of a workload have.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Needs {
    /// Counters that any pass may collect, such as `SQ_WAVES`, `TCC_HIT_sum` or `TCC_HIT[5]`.
    pub counters: BTreeSet<String>,
    /// Level counters to accumulate, each with the counters that must share its pass.
    pub levels: BTreeMap<String, BTreeSet<String>>,
}

impl Needs {
    /// These counters, none of which has to share a pass with another.
    pub fn new(counters: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { counters: counters.into_iter().map(Into::into).collect(), levels: BTreeMap::new() }
    }

    /// Removes, and returns, the counters that a device does not have.
    pub fn remove_unavailable(&mut self, available: &CounterSet) -> BTreeSet<String> {
        let mut removed = BTreeSet::new();
        let mut keep = |name: &String| {
            let known = available.by_name(channel_of(name).map_or(name, |(base, _)| base)).is_ok();
            removed.extend((!known).then(|| name.clone()));
            known
        };
        self.counters.retain(&mut keep);
        self.levels.retain(|level, _| keep(level));
        self.levels.values_mut().for_each(|companions| companions.retain(&mut keep));
        removed
    }

    /// Removes, and returns, the counters that need [`Pass::extra_definitions`].
    pub(crate) fn remove_channels_and_levels(&mut self) -> BTreeSet<String> {
        let is_extra = |name: &String| channel_of(name).is_some() || level_of(name).is_some();
        let levels = std::mem::take(&mut self.levels).into_keys();
        self.counters.extract_if(.., is_extra).chain(levels).collect()
    }
}

/// The counters of one run of the application.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pass {
    /// The level counter's name for a level pass, else `pmc_perf_<n>`.
    pub name: String,
    /// For a level pass, its `<level>_ACCUM` counter, which is among `counters` too.
    pub accumulator: Option<String>,
    /// Every name to ask the collector for.
    pub counters: Vec<String>,
    used: Slots,
}

impl Pass {
    /// The content of `perfmon/<name>.txt`, in the text form of `rocprofv3 -i`.
    pub fn input_file(&self) -> String {
        format!("pmc: {}\n\ngpu:\nrange:\nkernel:\n", self.counters.join(" "))
    }

    /// A definitions file for this pass's channels and accumulator, which ROCm's own file lacks;
    /// `None` if it has neither.
    pub fn extra_definitions(&self, device: &Device) -> Option<String> {
        self.definitions_in(Schema::Listed, device)
    }

    pub(crate) fn definitions_in(&self, schema: Schema, device: &Device) -> Option<String> {
        let architecture = device.architecture();
        let per_die = device.channels_per_die();
        let mut entries = String::new();
        for name in &self.counters {
            let expression = if let Some((base, channel)) = channel_of(name) {
                let die = format!("DIMENSION_XCC=[{}],", channel / per_die);
                let die = if device.dies() > 1 { die.as_str() } else { "" };
                format!("select({base},[{die}DIMENSION_INSTANCE=[{}]])", channel % per_die)
            } else if self.accumulator.as_ref() == Some(name) {
                format!("accumulate({},HIGH_RES)", self.name)
            } else {
                continue;
            };
            let _ = match schema {
                Schema::Listed => write!(
                    entries,
                    "  - name: \"{name}\"\n    description: \"{expression}\"\n    properties: []\n    \
                     definitions:\n    - architectures: [{architecture}]\n      \
                     expression: \"{expression}\"\n"
                ),
                Schema::Keyed => write!(
                    entries,
                    "\"{name}\":\n  architectures:\n    {architecture}:\n      \
                     expression: \"{expression}\"\n  description: \"{expression}\"\n"
                ),
            };
        }
        let head = match schema {
            Schema::Listed => "rocprofiler-sdk:\n  counters-schema-version: 1\n  counters:\n",
            Schema::Keyed => "",
        };
        (!entries.is_empty()).then(|| format!("{head}{entries}"))
    }

    fn try_add(&mut self, name: &str, slots: &Slots) -> Result<(), CounterError> {
        let used = &self.used | slots;
        check_slots(&used)?;
        self.used = used;
        self.counters.push(name.into());
        Ok(())
    }

    fn has(&self, name: &str) -> bool {
        self.counters.iter().any(|known| known == name)
    }
}

/// Plans the passes. The same needs always give the same plan.
///
/// Each level counter opens a pass, with its accumulator. Every other counter goes to the first
/// pass that has room in its block, and all channels of a counter share one slot of one pass.
/// A name's block is its first word; `definitions` are needed only for names such as
/// `FETCH_SIZE`, of which that is not true.
pub fn plan_passes(
    needs: &Needs,
    definitions: Option<&CounterSet>,
) -> Result<Vec<Pass>, CounterError> {
    let mut levels = needs.levels.clone();
    for level in needs.counters.iter().filter_map(|name| level_of(name)) {
        levels.entry(level.into()).or_default();
    }
    let mut passes = Vec::new();
    for (level, companions) in &levels {
        let accumulator = format!("{level}{ACCUMULATOR_SUFFIX}");
        let mut pass = Pass {
            name: level.clone(),
            accumulator: Some(accumulator.clone()),
            counters: Vec::new(),
            // An accumulator takes a second register, without which ROCm 10.1 refuses a full pass.
            used: [("SQ".into(), format!("{accumulator} (second register)"))].into(),
        };
        for name in [level, &accumulator].into_iter().chain(companions) {
            if !pass.has(name) {
                pass.try_add(name, &slots_of(name, definitions)?)?;
            }
        }
        passes.push(pass);
    }
    for name in &needs.counters {
        if passes.iter().any(|pass| pass.has(name)) {
            continue;
        }
        let slots = slots_of(name, definitions)?;
        let sharing = passes.iter().position(|pass| slots.is_subset(&pass.used));
        if !passes[sharing.unwrap_or(0)..].iter_mut().any(|p| p.try_add(name, &slots).is_ok()) {
            check_slots(&slots)?;
            passes.push(Pass {
                name: format!("pmc_perf_{}", passes.len() - levels.len()),
                accumulator: None,
                counters: vec![name.clone()],
                used: slots,
            });
        }
    }
    Ok(passes)
}

/// `TCC_HIT[5]` is channel 5 of `TCC_HIT`.
fn channel_of(name: &str) -> Option<(&str, u64)> {
    let (base, channel) = name.strip_suffix(']')?.split_once('[')?;
    Some((base, channel.parse().ok()?))
}

/// The level counter that `name` is or accumulates. Only block SQ can accumulate.
fn level_of(name: &str) -> Option<&str> {
    let is_level = name.starts_with("SQ") && name.contains("LEVEL") && !name.ends_with("_sum");
    is_level.then(|| name.strip_suffix(ACCUMULATOR_SUFFIX).unwrap_or(name))
}

fn slots_of(name: &str, definitions: Option<&CounterSet>) -> Result<Slots, CounterError> {
    let name = channel_of(name).map_or(name, |(base, _)| base);
    let prefix = name.split('_').next().unwrap_or_default();
    let block = if prefix == "SQC" { "SQ" } else { prefix };
    let defined = definitions.and_then(|set| set.by_name(name).ok());
    match defined {
        Some(counter) if counter.hardware.len() != 1 || block_slots(block).is_none() => {
            Ok(counter.hardware.clone())
        }
        _ if block_slots(block).is_some() => Ok([(block.into(), name.into())].into()),
        _ => Err(CounterError::NotFound(name.into())),
    }
}

pub(super) fn check_slots(used: &Slots) -> Result<(), CounterError> {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    used.iter().for_each(|(block, _)| *counts.entry(block).or_default() += 1);
    for (block, needed) in counts {
        // Every block has at least one slot, including those of chips newer than this library.
        let slots = block_slots(block).unwrap_or(1);
        if needed > slots {
            return Err(CounterError::ExceedsHardwareLimit { block: block.into(), needed, slots });
        }
    }
    Ok(())
}
