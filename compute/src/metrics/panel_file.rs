//! Reads panels from the YAML files of AMD's `rocprof-compute`.

use std::path::{Path, PathBuf};

use super::panel::{Content, Metric, MetricTable, Panel, Repeat, TableSpec};
use crate::yaml::{self, Node};
use crate::{Error, Result};

const REPEAT_KEY: &str = "placeholder_range";
/// Keys of a header or an entry that are no column of results.
const OTHER_KEYS: [&str; 3] = ["coll_level", "alias", "tips"];

/// The panels of one architecture's folder, without those that are empty placeholders.
pub(super) fn load_all(folder: &Path) -> Result<Vec<Panel>> {
    let listing = folder.read_dir().and_then(|entries| entries.map(|e| Ok(e?.path())).collect());
    let mut paths: Vec<PathBuf> = listing.map_err(|error| Error::in_file(folder, error))?;
    paths.retain(|path| {
        let is_hidden =
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !is_hidden && path.extension().is_some_and(|end| end == "yaml" || end == "yml")
    });
    paths.sort();
    let mut panels: Vec<Panel> = Vec::new();
    for path in &paths {
        let panel = load(path)?;
        if let Some(other) = panels.iter().position(|other| other.number == panel.number) {
            let message = format!("has the same panel id as {}", paths[other].display());
            return Err(Error::in_file(path, message));
        }
        panels.push(panel);
    }
    panels.retain(|panel| !panel.tables.is_empty());
    Ok(panels)
}

fn load(path: &Path) -> Result<Panel> {
    let root = yaml::load(path)?;
    let config = root.require("Panel Config")?;
    let number = config.require("id")?.integer()? / 100;
    let mut tables: Vec<TableSpec> = Vec::new();
    for source in config.require("data source")?.items()? {
        for (kind, table) in source.entries()? {
            let content = match (&**kind, table.text_of("source")?) {
                ("None", _) => continue,
                ("metric_table", _) => Content::Metrics(metric_table(table, config)?),
                ("pc_sampling_table", _) => Content::PcSamples,
                ("raw_csv_table", "pmc_kernel_top.csv") => Content::TopKernels,
                ("raw_csv_table", "pmc_dispatch_info.csv") => Content::Dispatches,
                ("raw_csv_table", "sysinfo.csv") => Content::SystemInfo,
                (kind, file) => {
                    return Err(table.error(format!("unknown kind of table: {kind} {file}")));
                }
            };
            let id_node = table.require("id")?;
            let id = id_node.integer()?;
            if id / 100 != number || tables.iter().any(|other| other.id == id) {
                return Err(id_node.error(format!(
                    "the table id {id} is used twice, or is not from {number}01 to {number}99"
                )));
            }
            tables.push(TableSpec { id, title: table.text_of("title")?.into(), content });
        }
    }
    Ok(Panel { number, title: config.text_of("title")?.into(), tables })
}

fn result_cells(map: &Node) -> Result<impl Iterator<Item = &Node>> {
    let entries = map.entries()?.iter();
    Ok(entries.filter(|(key, _)| !OTHER_KEYS.contains(&&**key)).map(|(_, value)| value))
}

fn metric_table(table: &Node, panel: &Node) -> Result<MetricTable> {
    let header = table.require("header")?;
    let columns: Vec<String> =
        result_cells(header)?.map(|title| Ok(title.text()?.into())).collect::<Result<_>>()?;
    if columns.len() < 2 {
        return Err(header.error("a header needs a column for the name and one for a value"));
    }
    let entries = table.require("metric")?;
    let mut metrics = Vec::new();
    for (name, entry) in entries.entries()?.iter().filter(|(name, _)| &**name != REPEAT_KEY) {
        let cell = |node: &Node| Ok((node.text()?.to_owned(), node.place()));
        let cells: Vec<_> = result_cells(entry)?.map(cell).collect::<Result<_>>()?;
        if cells.len() + 1 != columns.len() {
            return Err(entry.error(format!(
                "{name} has {} values, but the header has {} columns after the name",
                cells.len(),
                columns.len() - 1
            )));
        }
        let level = entry.text_of("coll_level")?;
        if !level.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(entry.error(format!("coll_level \"{level}\" is not a counter's name")));
        }
        let description =
            panel.get("metrics_description").and_then(|all| all.get(name)?.text().ok());
        metrics.push(Metric {
            name: name.to_string(),
            description: description.unwrap_or_default().trim().into(),
            level: (!matches!(level, "" | "pmc_perf")).then(|| level.into()),
            cells,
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
    let is_box = table.text_of("cli_style")? == "simple_box" && columns.len() == 2;
    Ok(MetricTable { columns, metrics, repeat, is_box })
}
