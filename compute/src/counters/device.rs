//! A GPU's shape, and from it the slots and instances of each counter block.

use std::collections::BTreeMap;
use std::path::Path;

use rocsys_system::kfd;

use super::Dimension;
use crate::{Error, Result};

/// The device properties that expressions may use as constant counters.
pub(super) const CONSTANTS: [&str; 24] = [
    "array_count",
    "capability",
    "cu_count",
    "cu_per_engine",
    "cu_per_simd_array",
    "device_id",
    "drm_render_minor",
    "gds_size_in_kb",
    "gfx_target_version",
    "lds_size_in_kb",
    "local_mem_size",
    "max_engine_clk_fcompute",
    "max_slots_scratch_cu",
    "max_waves_per_cu",
    "max_waves_per_simd",
    "num_cp_queues",
    "num_gws",
    "num_sdma_engines",
    "num_shader_banks",
    "num_xcc",
    "simd_arrays_per_engine",
    "simd_count",
    "simd_per_cu",
    "wave_front_size",
];

/// Name, architecture, dies, shader engines per die and compute units, in the default partitioning.
const MODELS: [(&str, &str, u64, u64, u64); 11] = [
    ("MI50", "gfx906", 1, 4, 60),
    ("MI60", "gfx906", 1, 4, 64),
    ("MI100", "gfx908", 1, 8, 120),
    ("MI210", "gfx90a", 1, 8, 104),
    ("MI250", "gfx90a", 1, 8, 104),
    ("MI250X", "gfx90a", 1, 8, 110),
    ("MI300A", "gfx942", 6, 4, 228),
    ("MI300X", "gfx942", 8, 4, 304),
    ("MI325X", "gfx942", 8, 4, 304),
    ("MI350X", "gfx950", 8, 4, 256),
    ("MI355X", "gfx950", 8, 4, 256),
];

/// Names of a series or an architecture, and the model that stands for each.
const MODEL_ALIASES: [(&str, &str); 8] = [
    ("MI200", "MI210"),
    ("MI300", "MI300X"),
    ("MI350", "MI350X"),
    ("GFX906", "MI50"),
    ("GFX908", "MI100"),
    ("GFX90A", "MI210"),
    ("GFX942", "MI300X"),
    ("GFX950", "MI350X"),
];

/// One dimension of a counter, and how many positions it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extent {
    /// The dimension.
    pub dimension: Dimension,
    /// Positions run from 0 to one less than this.
    pub size: u64,
}

/// The dimensions of a number, a constant or a fully reduced counter.
pub(super) const SINGLE: Extent = Extent { dimension: Dimension::Instance, size: 1 };

/// A GPU, described by the properties that the kernel driver reports for it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Device {
    name: String,
    architecture: String,
    properties: BTreeMap<String, u64>,
}

impl Device {
    /// Where the kernel driver lists the machine's processors.
    pub const TOPOLOGY: &str = "/sys/class/kfd/kfd/topology/nodes";

    /// Describes a device. `properties` needs `simd_count`, `simd_per_cu`, `array_count` (over all
    /// dies) and `simd_arrays_per_engine`; `num_xcc` is 1 unless given.
    pub fn new<'a>(
        name: &str,
        architecture: &str,
        properties: impl IntoIterator<Item = (&'a str, u64)>,
    ) -> Result<Self> {
        let mut properties: BTreeMap<String, u64> =
            properties.into_iter().map(|(key, value)| (key.into(), value)).collect();
        let require = |key: &str| {
            let value = properties.get(key).copied().filter(|value| (1..1 << 20).contains(value));
            value.ok_or_else(|| Error::new(format!("device {name} has no usable {key}")))
        };
        let simds = require("simd_per_cu")?;
        let units = require("simd_count")?.div_ceil(simds);
        let engines = require("array_count")?.div_ceil(require("simd_arrays_per_engine")?);
        let dies = require("num_xcc").unwrap_or(1);
        let waves = require("max_waves_per_simd").ok().map(|waves| waves * simds);
        let derived = [
            ("cu_count", units),
            ("num_shader_banks", engines),
            ("cu_per_engine", units / engines),
            ("num_xcc", dies),
        ];
        let derived = derived.into_iter().chain(waves.map(|waves| ("max_waves_per_cu", waves)));
        properties.extend(derived.map(|(key, value)| (key.into(), value)));
        Ok(Self { name: name.into(), architecture: architecture.into(), properties })
    }

    /// A known product such as `MI300X`, or the usual product of an architecture such as `gfx942`.
    pub fn model(name: &str) -> Result<Self> {
        let typed = name.trim().to_uppercase();
        let typed = typed.rsplit(' ').next().unwrap_or_default();
        let wanted = MODEL_ALIASES.iter().find(|alias| alias.0 == typed).map_or(typed, |a| a.1);
        let Some(&(name, architecture, dies, engines, units)) =
            MODELS.iter().find(|model| model.0 == wanted)
        else {
            let known = MODELS.map(|model| model.0).join(", ");
            return Err(Error::new(format!("unknown GPU model \"{name}\"; choose from {known}")));
        };
        // The driver counts the units that are turned off too.
        let units_per_array = match architecture {
            "gfx90a" => 14,
            "gfx942" => 10,
            "gfx950" => 9,
            _ => 16,
        };
        let properties = [
            ("cu_per_simd_array", units_per_array),
            ("simd_count", units * 4),
            ("simd_per_cu", 4),
            ("array_count", dies * engines),
            ("simd_arrays_per_engine", 1),
            ("num_xcc", dies),
            ("wave_front_size", 64),
            (
                "max_waves_per_simd",
                if matches!(architecture, "gfx906" | "gfx908") { 10 } else { 8 },
            ),
        ];
        Self::new(name, architecture, properties)
    }

    /// The GPUs under a directory like [`TOPOLOGY`](Self::TOPOLOGY), in node order.
    /// A machine without the driver has none.
    pub fn discover(nodes: &Path) -> Result<Vec<Self>> {
        let is_gpu = |node: &kfd::Node| node.property("simd_count").is_some_and(|count| count > 0);
        let describe = |node: kfd::Node| {
            let properties = node.properties.iter().map(|(key, &value)| (key.as_str(), value));
            Self::new(&format!("node {}", node.number), &node.architecture(), properties)
                .map_err(|error| Error::in_file(&node.path, error))
        };
        kfd::nodes(nodes).into_iter().filter(is_gpu).map(describe).collect()
    }

    /// The product's name, or the driver's node for a discovered device.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name that selects definitions, such as `gfx942`.
    pub fn architecture(&self) -> &str {
        &self.architecture
    }

    /// A property by the driver's name for it.
    pub fn property(&self, name: &str) -> Option<u64> {
        self.properties.get(name).copied()
    }

    /// The number of compute dies.
    pub fn dies(&self) -> u64 {
        self.properties["num_xcc"]
    }

    /// The number of compute units on all dies.
    pub fn compute_units(&self) -> u64 {
        self.properties["cu_count"]
    }

    /// The number of L2 cache channels on each die.
    pub fn channels_per_die(&self) -> u64 {
        match self.architecture.as_str() {
            "gfx9" | "gfx900" | "gfx906" | "gfx940" | "gfx941" | "gfx942" | "gfx950" => 16,
            _ => 32,
        }
    }

    /// The dimensions of a block's counters, in the order of raw values: the last varies fastest.
    /// `None` for an unknown block.
    pub fn block_dimensions(&self, block: &str) -> Option<Vec<Extent>> {
        block_slots(block)?;
        let (units, engines) = (self.compute_units(), self.properties["num_shader_banks"]);
        let arrays = self.properties["array_count"];
        let is_gfx9 = self.architecture.starts_with("gfx9");
        let has_wgp = block == "SQ" && !is_gfx9 && !self.architecture.starts_with("gfx10");
        let per_engine = matches!(block, "SQ" | "SPI" | "TA" | "TD" | "TCP");
        let per_array = has_wgp || (!is_gfx9 && matches!(block, "TA" | "TD" | "TCP"));
        let instances = match block {
            "TA" | "TD" | "TCP" if is_gfx9 => (units.div_ceil(engines) + 1).min(16),
            "TA" | "TD" | "TCP" => 16,
            "TCC" => self.channels_per_die(),
            "TCA" | "GL2C" => 32,
            _ => 1,
        };
        let candidates = [
            (self.dies() > 1, Dimension::Xcc, self.dies()),
            (!has_wgp, Dimension::Instance, instances),
            (has_wgp, Dimension::Wgp, units.div_ceil(2 * arrays)),
            (per_engine, Dimension::ShaderEngine, engines.div_ceil(self.dies())),
            (per_array, Dimension::ShaderArray, arrays / engines),
        ];
        let present = candidates.into_iter().filter(|candidate| candidate.0);
        Some(present.map(|(_, dimension, size)| Extent { dimension, size }).collect())
    }
}

/// How many counters a block collects in one run; `None` for an unknown block.
pub(super) fn block_slots(block: &str) -> Option<usize> {
    match block {
        "GRBM" | "CPC" | "CPF" | "TA" | "TD" => Some(2),
        "TCP" | "TCC" | "TCA" | "GDS" | "GL2C" => Some(4),
        "SPI" => Some(6),
        "SQ" => Some(8),
        _ => None,
    }
}
