//! Reads panels from the YAML files of AMD's `rocprof-compute`.
//!
//! A file, table or metric that cannot be read is skipped and the rest is kept, because later
//! releases add new kinds of them.

use std::fmt;
use std::path::{Path, PathBuf};

use super::BlockId;
use super::formula::{Definitions, WAVES_PER_CYCLE, active_compute_units, percent_of_peak};
use super::panel::{Content, Metric, MetricTable, Panel, Repeat, TableSpec};
use crate::input::name_of;
use crate::yaml::{self, Node, Place};
use crate::{Error, Result};

const REPEAT_KEY: &str = "placeholder_range";
/// Keys of a header or an entry that are no column of results.
const OTHER_KEYS: [&str; 3] = ["coll_level", "alias", "tips"];
/// AMD's word for the named formulas that panels use as `$name`.
const DEFINITIONS: &str = "collectables";

/// What an architecture's folder holds.
#[derive(Default)]
pub(super) struct PanelFiles {
    /// Without those that are empty placeholders.
    pub panels: Vec<Panel>,
    pub definitions: Definitions,
    pub faults: Vec<Fault>,
}

/// A file or table that cannot be read.
pub(super) struct Fault {
    /// The panel or table that is lost, if that is known.
    pub block: Option<BlockId>,
    error: Error,
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.block {
            Some(block) => write!(out, "block {block} is not read from {}", self.error),
            None => write!(out, "nothing is read from {}", self.error),
        }
    }
}

pub(super) fn load_all(folder: &Path) -> Result<PanelFiles> {
    let listing = folder.read_dir().and_then(|entries| entries.map(|e| Ok(e?.path())).collect());
    let mut paths: Vec<PathBuf> = listing.map_err(|error| Error::in_file(folder, error))?;
    paths.retain(|path| {
        let is_hidden = name_of(path).starts_with('.');
        !is_hidden && path.extension().is_some_and(|end| end == "yaml" || end == "yml")
    });
    paths.sort();
    let shared = format!("{DEFINITIONS}/{}_{DEFINITIONS}.yaml", name_of(folder));
    paths.extend(Some(folder.with_file_name(shared)).filter(|path| path.exists()));
    let mut files = PanelFiles::default();
    for path in &paths {
        let name = name_of(path);
        let outcome = if name.contains(DEFINITIONS) {
            files.add_definitions(path)
        } else {
            files.add_panel(path)
        };
        if let Err(error) = outcome {
            // AMD's files are named after their ids, as in 1700_l2_cache.yaml.
            let id = name.split_once('_').and_then(|(id, _)| id.parse::<u32>().ok());
            files.faults.push(Fault { block: id.map(|id| BlockId::of_panel(id / 100)), error });
        }
    }
    files.panels.retain(|panel| !panel.tables.is_empty());
    if files.has_ratios_of_totals() {
        let formula = || active_compute_units(WAVES_PER_CYCLE);
        files.definitions.entry("numActiveCUs".into()).or_insert_with(formula);
    }
    Ok(files)
}

impl PanelFiles {
    fn add_definitions(&mut self, path: &Path) -> Result<()> {
        for (name, formula) in yaml::load(path)?.entries()? {
            self.definitions.insert(name.to_string(), formula.text()?.into());
        }
        Ok(())
    }

    fn add_panel(&mut self, path: &Path) -> Result<()> {
        let root = yaml::load(path)?;
        let config = root.require("Panel Config")?;
        let id = config.require("id")?;
        let (number, title) = (id.integer()? / 100, config.text_of("title")?.into());
        if self.panels.iter().any(|other| other.number == number) {
            return Err(id.error("an earlier file has the same panel id"));
        }
        let mut panel = Panel { number, title, tables: Vec::new() };
        for source in config.require("data source")?.items()? {
            for (kind, node) in source.entries()?.iter().filter(|(kind, _)| &**kind != "None") {
                match table(kind, node, config, &panel) {
                    Ok(table) => panel.tables.push(table),
                    Err(error) => {
                        let id = node.get("id").and_then(|id| id.integer().ok());
                        let id = id.filter(|id| id / 100 == number);
                        let block = id.map_or(BlockId::of_panel(number), BlockId::of_table);
                        self.faults.push(Fault { block: Some(block), error });
                    }
                }
            }
        }
        self.panels.push(panel);
        Ok(())
    }

    /// Whether the panels are from ROCm 7.14 or later, which also changed `$numActiveCUs`.
    fn has_ratios_of_totals(&self) -> bool {
        let tables = self.panels.iter().flat_map(|panel| &panel.tables);
        let metrics = tables.flat_map(|table| match &table.content {
            Content::Metrics(table) => &table.metrics[..],
            _ => &[],
        });
        let mut cells = metrics.flat_map(|metric| metric.cells.iter().flatten());
        cells.any(|(formula, _)| formula.contains("SUM($denom)"))
    }
}

fn table(kind: &str, node: &Node, config: &Node, panel: &Panel) -> Result<TableSpec> {
    let content = match (kind, node.text_of("source")?) {
        ("metric_table", _) => Content::Metrics(metric_table(node, config)?),
        ("pc_sampling_table", _) => Content::PcSamples,
        ("raw_csv_table", "pmc_kernel_top.csv") => Content::TopKernels,
        ("raw_csv_table", "pmc_dispatch_info.csv") => Content::Dispatches,
        ("raw_csv_table", "sysinfo.csv") => Content::SystemInfo,
        (kind, file) => return Err(node.error(format!("unknown kind of table: {kind} {file}"))),
    };
    let id_node = node.require("id")?;
    let (id, number) = (id_node.integer()?, panel.number);
    if id / 100 != number || panel.tables.iter().any(|other| other.id == id) {
        return Err(id_node.error(format!(
            "the table id {id} is used twice, or is not from {number}01 to {number}99"
        )));
    }
    Ok(TableSpec { id, title: node.text_of("title")?.into(), content })
}

/// The keys and values of a header or an entry that belong to columns.
fn result_cells(map: &Node) -> Result<Vec<(&str, &Node)>> {
    let entries = map.entries()?.iter().map(|(key, value)| (&**key, value));
    Ok(entries.filter(|(key, _)| !OTHER_KEYS.contains(key)).collect())
}

fn metric_table(table: &Node, panel: &Node) -> Result<MetricTable> {
    let header_node = table.require("header")?;
    let header =
        result_cells(header_node)?.into_iter().map(|(key, title)| Ok((key, title.text()?)));
    let header: Vec<(&str, &str)> = header.collect::<Result<_>>()?;
    if header.len() < 2 {
        return Err(header_node.error("a header needs a column for the name and one for a value"));
    }
    let entries = table.require("metric")?;
    let mut metrics = Vec::new();
    for (name, entry) in entries.entries()?.iter().filter(|(name, _)| &**name != REPEAT_KEY) {
        let level =
            entry.text_of("coll_level").ok().filter(|name| !matches!(*name, "" | "pmc_perf"));
        let description =
            panel.get("metrics_description").and_then(|all| all.get(name)?.text().ok());
        metrics.push(Metric {
            name: name.to_string(),
            description: description.unwrap_or_default().trim().into(),
            level: level.map(String::from),
            cells: metric_cells(name, entry, &header[1..]),
        });
    }
    let repeat = match entries.get(REPEAT_KEY).map(Node::entries).transpose()? {
        Some([(placeholder, count), ..]) => Some(Repeat {
            placeholder: placeholder.to_string(),
            count: count.text()?.into(),
            place: count.place(),
        }),
        _ => None,
    };
    let is_box = table.text_of("cli_style")? == "simple_box" && header.len() == 2;
    let columns = header.iter().map(|&(_, title)| title.into()).collect();
    Ok(MetricTable { columns, metrics, repeat, is_box })
}

/// An entry's text for each of `columns`, which are keys and titles. Some of AMD's entries spell
/// a key differently from their header, so a key that no column has counts by its position.
fn metric_cells(
    name: &str,
    entry: &Node,
    columns: &[(&str, &str)],
) -> Result<Vec<(String, Place)>> {
    let given = result_cells(entry)?;
    let is_stray = |(key, _): &&(&str, &Node)| columns.iter().all(|column| column.0 != *key);
    let mut cells = Vec::new();
    for (position, (key, title)) in columns.iter().enumerate() {
        let own = given.iter().find(|cell| cell.0 == *key);
        cells.push(match own.or(given.get(position).filter(is_stray)) {
            Some((_, node)) => (node.text()?.to_owned(), node.place()),
            None if position == 0 => return Err(entry.error(format!("{name} has no {title}"))),
            None => (String::new(), entry.place()),
        });
    }
    // Newer panels say only whether a metric has a percentage of its peak.
    let text_of = |titles: [&str; 2]| {
        let found = columns.iter().zip(&cells).find(|(column, _)| titles.contains(&column.1));
        found.map(|(_, cell)| cell.0.clone()).filter(|text| !text.is_empty())
    };
    let operands = text_of(["Avg", "Value"]).zip(text_of(["Peak", "Peak (Empirical)"]));
    for (_, (text, _)) in columns.iter().zip(&mut cells).filter(|(c, _)| c.1.ends_with(" of Peak"))
    {
        match (text.to_ascii_lowercase().as_str(), &operands) {
            ("true", Some((value, peak))) => *text = percent_of_peak(value, peak),
            ("true" | "false", _) => text.clear(),
            _ => {}
        }
    }
    Ok(cells)
}
