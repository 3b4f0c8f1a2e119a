//! Panels, their tables and metrics, and what a choice among them needs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rocsys_report::document::{Align, Table};
use rocsys_system::rocm;

use super::architecture::Instinct;
use super::formula::{
    DURATION, Definitions, MEAN_WAVES_PER_CYCLE, NormalUnit, active_compute_units,
};
use super::panel_file::{Fault, PanelFiles};
use super::program::{Program, Variables};
use super::{BlockId, built_in, panel_file};
use crate::counters::Needs;
use crate::workload::format::{ACCUMULATOR, LAUNCH_COLUMNS};
use crate::yaml::Place;
use crate::{Error, Result};

pub(crate) const ROOFLINE_PANEL: u32 = 4;
pub(crate) const PC_SAMPLING_PANEL: u32 = 21;

const INSTALLED_PANELS: &str = "libexec/rocprofiler-compute/rocprof_compute_soc/analysis_configs";

pub(crate) struct Panel {
    pub number: u32,
    pub title: String,
    pub tables: Vec<TableSpec>,
}

pub(crate) struct TableSpec {
    /// 1702 for table 17.2.
    pub id: u32,
    pub title: String,
    pub content: Content,
}

pub(crate) enum Content {
    TopKernels,
    Dispatches,
    SystemInfo,
    PcSamples,
    Metrics(MetricTable),
}

pub(crate) struct MetricTable {
    /// The first column holds the metric's name.
    pub columns: Vec<String>,
    pub metrics: Vec<Metric>,
    pub repeat: Option<Repeat>,
    /// Whether each metric is one value per dispatch, to be shown by its quartiles.
    pub is_box: bool,
}

/// Repeats a table's metrics with 0, 1, ... in place of a placeholder.
pub(crate) struct Repeat {
    pub placeholder: String,
    /// A number or a `$variable`.
    pub count: String,
    pub place: Place,
}

pub(crate) struct Metric {
    pub name: String,
    pub description: String,
    /// The level counter from whose pass the columns are read.
    pub level: Option<String>,
    /// The formula or text of each column after the first, or why these cannot be read.
    pub cells: Result<Vec<(String, Place)>>,
}

/// A table that was asked for, whole or in part.
pub(crate) struct Chosen<'a> {
    pub table: &'a TableSpec,
    pub is_whole: bool,
    /// The positions of the metrics that were asked for one by one.
    pub metrics: Vec<u32>,
}

/// The panels of one architecture.
pub struct Panels {
    architecture: String,
    panels: BTreeMap<u32, Panel>,
    definitions: Definitions,
    faults: Vec<Fault>,
    has_files: bool,
}

impl MetricTable {
    /// A name or formula in the `index`-th repetition.
    pub(super) fn fill(&self, text: &str, index: u32) -> String {
        match &self.repeat {
            Some(repeat) => text.replace(&repeat.placeholder, &index.to_string()),
            None => text.into(),
        }
    }
}

impl TableSpec {
    pub(crate) fn is_roofline(&self) -> bool {
        self.id / 100 == ROOFLINE_PANEL
    }

    fn is_touched_by(&self, block: BlockId) -> bool {
        block.overlaps(BlockId::of_table(self.id))
    }
}

impl Chosen<'_> {
    /// Choosing such a table brings the roofline's verdicts and picture.
    pub(crate) fn is_whole_roofline_table(&self) -> bool {
        self.table.is_roofline() && self.is_whole
    }
}

impl Panels {
    /// Only the built-in panels, for an architecture such as `gfx942` or `sm_90`.
    pub fn built_in(architecture: &str) -> Result<Self> {
        Self::assemble(architecture, PanelFiles::default(), false)
    }

    /// The built-in panels and those in `config_dir`, the folder that holds `gfx942/` and its
    /// siblings. Its panels replace built-in ones of the same number. Without a folder, the ROCm
    /// installation, if there is one, supplies the panels that are not built in.
    pub fn load(architecture: &str, config_dir: Option<&Path>) -> Result<Self> {
        let Some(config_dir) = config_dir else {
            let installed = rocm::find(INSTALLED_PANELS).map(|all| folder_of(&all, architecture));
            let files =
                installed.filter(|folder| folder.is_dir()).map(|f| panel_file::load_all(&f));
            return Self::assemble(architecture, files.transpose()?.unwrap_or_default(), false);
        };
        let folder = folder_of(config_dir, architecture);
        if folder.is_dir() {
            Self::assemble(architecture, panel_file::load_all(&folder)?, true)
        } else if architecture.starts_with("sm_") && config_dir.is_dir() {
            Self::built_in(architecture)
        } else {
            let problem =
                "no such folder; --config-dir names the folder that holds gfx942/ and its siblings";
            Err(Error::in_file(&folder, problem))
        }
    }

    fn assemble(architecture: &str, files: PanelFiles, files_win: bool) -> Result<Self> {
        let PanelFiles { panels: files, mut definitions, mut faults } = files;
        let has_files = !files.is_empty() || !faults.is_empty();
        let mut own = built_in::metric_panels(architecture).unwrap_or_default();
        if own.is_empty() && !has_files {
            return Err(Error::new(format!(
                "no panels for the architecture \"{architecture}\": gfx908, gfx90a, gfx942 and \
                 gfx950 are built in, and --config-dir supplies others"
            )));
        }
        own.extend(built_in::common_panels());
        let is_replaced = |id: BlockId| !files_win && own.iter().any(|p| p.number == id.panel());
        faults.retain(|fault| !fault.block.is_some_and(is_replaced));
        definitions
            .entry("numActiveCUs".into())
            .or_insert_with(|| active_compute_units(MEAN_WAVES_PER_CYCLE));
        let (losers, winners) = if files_win { (own, files) } else { (files, own) };
        let panels = losers.into_iter().chain(winners).map(|panel| (panel.number, panel)).collect();
        Ok(Self { architecture: architecture.into(), panels, definitions, faults, has_files })
    }

    /// The panels, tables and metrics of `blocks`, or all for none, in order. A table with a row
    /// per channel has no lines for its metrics.
    pub fn list(&self, blocks: &[BlockId]) -> Result<Table> {
        self.choose(blocks)?;
        let mut listing = Table::new(["Id", "Name", "Description"].map(|it| (it, Align::Left)));
        let mut add = |id: BlockId, name: &str, description: &str| {
            if blocks.is_empty() || blocks.iter().any(|block| block.overlaps(id)) {
                let description = description.split_whitespace().collect::<Vec<_>>().join(" ");
                listing.push([&id.to_string(), name, &description]);
            }
        };
        for panel in self.panels.values() {
            add(BlockId::of_panel(panel.number), &panel.title, "");
            for table in &panel.tables {
                let id = BlockId::of_table(table.id);
                add(id, self.title_of(table), "");
                if let Content::Metrics(MetricTable { metrics, repeat: None, .. }) = &table.content
                {
                    for (position, metric) in (0..).zip(metrics) {
                        add(id.with_metric(position), &metric.name, &metric.description);
                    }
                }
            }
        }
        Ok(listing)
    }

    /// The counters that `blocks` need under any normal unit; no blocks means all.
    /// `l2_channels` is the device's total, for the tables that have a row per channel.
    pub fn needs(&self, blocks: &[BlockId], l2_channels: u32) -> Result<Needs> {
        let variable = |name: &str| without_workload(name, l2_channels);
        let mut needs = Needs::default();
        for unit in [NormalUnit::PerWave, NormalUnit::PerCycle] {
            let chosen = self.choose(blocks)?;
            // The roofline's verdict also weighs integer work, for which panel 4 has no row.
            let integer_work = Instinct::named(&self.architecture)
                .filter(|_| chosen.iter().any(Chosen::is_whole_roofline_table))
                .and_then(|instinct| instinct.integer_rate().work);
            let mut program = Program::compile(chosen, unit, &self.definitions, &variable)?;
            if let Some(work) = integer_work {
                program.formula(&work, None, &variable).map_err(Error::new)?;
            }
            for column in program.graph.columns {
                let counters = match column.level {
                    Some(level) => needs.levels.entry(level).or_default(),
                    None => &mut needs.counters,
                };
                let name = column.name.as_str();
                if !matches!(name, ACCUMULATOR | DURATION) && !LAUNCH_COLUMNS.contains(&name) {
                    counters.insert(column.name);
                }
            }
        }
        Ok(needs)
    }

    /// A line for each file, table and metric of `blocks` that cannot be read, and so is left out.
    pub fn unreadable(&self, blocks: &[BlockId]) -> Vec<String> {
        let program =
            self.compile(blocks, NormalUnit::PerKernel, &|name| without_workload(name, 1));
        program.map(|program| program.warnings).unwrap_or_default()
    }

    /// The formulas of `blocks`, with a warning for each part of them that cannot be read.
    pub(crate) fn compile(
        &self,
        blocks: &[BlockId],
        unit: NormalUnit,
        variables: Variables,
    ) -> Result<Program<'_>> {
        let mut program =
            Program::compile(self.choose(blocks)?, unit, &self.definitions, variables)?;
        let is_chosen = |id| blocks.is_empty() || blocks.iter().any(|block| block.overlaps(id));
        let faults = self.faults.iter().filter(|fault| fault.block.is_none_or(is_chosen));
        program.warnings.splice(..0, faults.map(Fault::to_string));
        Ok(program)
    }

    /// A table's title or, if it has none, its panel's.
    pub(crate) fn title_of<'a>(&'a self, table: &'a TableSpec) -> &'a str {
        let panel = self.panels.get(&(table.id / 100)).filter(|_| table.title.is_empty());
        panel.map_or(&table.title, |panel| &panel.title)
    }

    fn tables(&self) -> impl Iterator<Item = &TableSpec> {
        self.panels.values().flat_map(|panel| &panel.tables)
    }

    /// Whether the panel or table that `block` names, or is part of, exists, readable or not.
    pub(crate) fn has_table_of(&self, block: BlockId) -> bool {
        self.tables().any(|table| table.is_touched_by(block))
            || self.faults.iter().any(|fault| fault.block.is_some_and(|id| id.overlaps(block)))
    }

    /// `block`, or its table if that has no such metric, as when another release numbered it.
    pub(crate) fn nearest(&self, block: BlockId) -> BlockId {
        let is_too_short = |table: &TableSpec| match (&table.content, block.metric()) {
            (Content::Metrics(MetricTable { metrics, repeat: None, .. }), Some(position)) => {
                table.is_touched_by(block) && metrics.len() <= position as usize
            }
            _ => false,
        };
        if self.tables().any(is_too_short) { block.whole_table() } else { block }
    }

    /// Panel 0 is always chosen, and so is everything if `blocks` is empty.
    pub(crate) fn choose<'a>(&'a self, blocks: &[BlockId]) -> Result<Vec<Chosen<'a>>> {
        if let Some(&block) = blocks.iter().find(|&&block| !self.has_table_of(block)) {
            let architecture = &self.architecture;
            let advice = match self.faults.iter().find(|fault| fault.block.is_none()) {
                Some(fault) => fault.to_string(),
                None if self.has_files || self.panels.contains_key(&block.panel()) => {
                    format!("`analyze --list-metrics {architecture}` shows the ids")
                }
                None => "panels that are not built in come from --config-dir or $ROCM_PATH".into(),
            };
            return Err(Error::new(format!("unknown id {block} for {architecture}; {advice}")));
        }
        let choose = |table: &'a TableSpec| {
            let asked: Vec<_> = blocks.iter().filter(|&&id| table.is_touched_by(id)).collect();
            let is_default = asked.is_empty() && (blocks.is_empty() || table.id < 100);
            let is_whole = is_default || asked.iter().any(|block| block.metric().is_none());
            let metrics = asked.iter().filter_map(|block| block.metric()).collect();
            (is_whole || !asked.is_empty()).then_some(Chosen { table, is_whole, metrics })
        };
        Ok(self.tables().filter_map(choose).collect())
    }
}

/// An architecture's folder of panels. The RDNA 3.5 chips share one.
fn folder_of(config_dir: &Path, architecture: &str) -> PathBuf {
    let own = config_dir.join(architecture);
    if architecture.starts_with("gfx115") && !own.is_dir() {
        config_dir.join("gfx115x")
    } else {
        own
    }
}

/// A variable's value when there is no workload yet. Only `total_l2_chan` has one, because it
/// decides which counters are read; all others are NaN.
fn without_workload(variable: &str, l2_channels: u32) -> Option<f64> {
    Some(if variable == "total_l2_chan" { l2_channels.into() } else { f64::NAN })
}
