//! Checks the counts of dies and channels in `sysinfo.csv` against the architecture.
//!
//! AMD's tool looks them up by the GPU's model. For a model that it does not know, it writes those
//! of a single die, and older releases leave some of the columns out.

use std::ops::RangeInclusive;

use super::system::{MEMORY_CHANNELS, System};
use crate::Error;
use crate::metrics::architecture::Instinct;

const DIES: &str = "num_xcd";
const L2_CHANNELS: &str = "total_l2_chan";
const MEMORY_BANDWIDTH: &str = "hbm_bw";

/// The number of L2 cache channels, and of memory channels, on the architectures that have one die.
const SINGLE_DIE_CHANNELS: f64 = 32.0;
const MAX_DIES: f64 = 8.0;
const L2_CHANNELS_PER_DIE: f64 = 16.0;
const SHADER_ENGINES_PER_DIE: f64 = 4.0;
const COMPUTE_UNITS_PER_DIE: RangeInclusive<f64> = 16.0..=40.0;
/// No partition has this many dies, so such a device has all of its memory channels.
const WHOLE_DEVICE_DIES: f64 = 6.0;
const WHOLE_DEVICE_MEMORY_CHANNELS: f64 = 128.0;

/// Corrects each wrong value whose right value is known, empties the other wrong ones, and fills in
/// those that are missing.
pub(super) fn reconcile(system: &mut System) {
    let architecture = system.text("gpu_arch").to_lowercase();
    let Some(gpu) = Instinct::named(&architecture) else { return };
    let mut changes = Changes { system, corrected: Vec::new(), emptied: Vec::new() };
    changes.fill("pipes_per_gpu", Some(4.0));
    changes.fill("lds_banks_per_cu", Some(32.0));
    match gpu.compute_units_per_die {
        Some(per_die) => changes.several_dies(per_die.into()),
        None => {
            changes.require(DIES, Some(1.0));
            changes.require(L2_CHANNELS, Some(SINGLE_DIE_CHANNELS));
            changes.require(MEMORY_CHANNELS, Some(SINGLE_DIE_CHANNELS));
        }
    }
    let Changes { corrected, emptied, .. } = changes;
    let units = system.text("cu_per_gpu");
    let mut lines = Vec::new();
    if !corrected.is_empty() {
        let corrected = corrected.join(", ");
        lines.push(format!(
            "corrected {corrected}, to fit a {architecture} with {units} compute units"
        ));
    }
    if !emptied.is_empty() {
        lines.push(format!(
            "{} cannot be right for a {architecture} with {units} compute units; metrics that \
             depend on that are empty unless --specs-correction gives the value",
            emptied.join(" and ")
        ));
    }
    system.warnings =
        lines.iter().map(|line| Error::in_file(&system.path, line).to_string()).collect();
}

struct Changes<'a> {
    system: &'a mut System,
    corrected: Vec<String>,
    emptied: Vec<String>,
}

impl Changes<'_> {
    /// Gives a value to a column that has none.
    fn fill(&mut self, name: &str, value: Option<f64>) {
        let system = &mut *self.system;
        let is_missing = system.positive(name).is_none() && system.check(name).is_ok();
        if is_missing && value.is_some() && !system.is_from_user(name) {
            system.set(name, value);
        }
    }

    /// Makes a column hold `right`. `None` means that its present value is wrong and the right
    /// one unknown.
    fn require(&mut self, name: &str, right: Option<f64>) {
        let given = self.system.variable(name).filter(|given| !given.is_nan());
        let Some(given) = given else { return self.fill(name, right) };
        if Some(given) == right || self.system.is_from_user(name) {
            return;
        }
        match right {
            Some(right) => self.corrected.push(format!("{name} from {given} to {right}")),
            None => self.emptied.push(format!("{name} {given}")),
        }
        self.system.set(name, right);
    }

    /// `per_die` is the number of compute units on a die of the architecture's main products.
    fn several_dies(&mut self, per_die: f64) {
        let Some(units) = self.system.positive("cu_per_gpu") else { return };
        let given = self.system.positive(DIES);
        let is_possible = |dies: &f64| {
            let each = units / dies;
            let is_whole = dies.fract() == 0.0 && each.fract() == 0.0;
            // Smaller products turn off whole rows of units, which leaves an even number.
            is_whole
                && *dies <= MAX_DIES
                && COMPUTE_UNITS_PER_DIE.contains(&each)
                && each % 2.0 == 0.0
        };
        let by_engines = self.system.positive("se_per_gpu").map(|n| n / SHADER_ENGINES_PER_DIE);
        let dies = match self.system.is_from_user(DIES) {
            true => given,
            false => {
                [given, Some(units / per_die), by_engines].into_iter().flatten().find(is_possible)
            }
        };
        if dies.is_none() && given.is_none() {
            return;
        }
        let given_l2 = self.system.positive(L2_CHANNELS);
        let l2_channels = dies.map(|dies| dies * L2_CHANNELS_PER_DIE);
        self.require(DIES, dies);
        self.require(L2_CHANNELS, l2_channels);

        // Some releases derive the memory's channels and bandwidth from the L2 cache's channels.
        let is_l2_wrong = given_l2.is_some() && given_l2 != l2_channels;
        let per_channel = self.system.positive("max_mclk").map(|mhz| mhz / 1000.0 * 32.0);
        let certain =
            dies.filter(|&dies| dies >= WHOLE_DEVICE_DIES).map(|_| WHOLE_DEVICE_MEMORY_CHANNELS);
        let is_derived = given_l2.is_some() && self.system.positive(MEMORY_CHANNELS) == given_l2;
        // For an MI300A that gives 96, which is kept because AMD's results use it.
        let is_wrong = if is_derived { is_l2_wrong } else { certain.is_some() };
        if is_wrong {
            self.require(MEMORY_CHANNELS, certain);
        }
        if !is_l2_wrong {
            let bandwidth = self.system.positive(MEMORY_BANDWIDTH).zip(per_channel);
            self.fill(MEMORY_CHANNELS, bandwidth.map(|(all, one)| (all / one).round()));
        } else if self.system.positive(MEMORY_BANDWIDTH).is_some() {
            let channels = self.system.positive(MEMORY_CHANNELS).zip(per_channel);
            self.require(
                MEMORY_BANDWIDTH,
                channels.map(|(count, one)| (count * one * 10.0).round() / 10.0),
            );
        }
    }
}
