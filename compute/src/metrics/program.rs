//! Turns the chosen tables into rows of parsed formulas, before any counter is read.

use super::BlockId;
use super::formula::{Aggregate, Definitions, Graph, Node, NodeId, NormalUnit};
use super::panel::{Chosen, Content, Metric, MetricTable, Repeat, TableSpec};
use crate::{Error, Result};

const TEXT_COLUMNS: [&str; 7] =
    ["Unit", "Units", "Xfer", "Coherency", "Type", "Transaction", "Description"];
const BOX_COLUMNS: [&str; 5] = ["Min", "Q1", "Median", "Q3", "Max"];
const MAX_REPEATS: f64 = 4096.0;

/// A variable's value, NaN if the workload leaves it empty, or `None` if there is no such variable.
pub(crate) type Variables<'a> = &'a dyn Fn(&str) -> Option<f64>;

pub(crate) enum CellSource {
    Text(String),
    Formula(NodeId),
}

pub(crate) struct CompiledTable<'a> {
    pub spec: &'a TableSpec,
    /// Empty, like `rows`, unless the table is one of metrics.
    pub columns: Vec<String>,
    /// Each metric's position in the whole table, and its cells from the name on.
    pub rows: Vec<(u32, Vec<CellSource>)>,
}

pub(crate) struct Program<'a> {
    pub graph: Graph,
    /// The value of each of the graph's variables.
    pub variables: Vec<f64>,
    pub tables: Vec<CompiledTable<'a>>,
    /// A line for each metric that is left empty because it cannot be read.
    pub warnings: Vec<String>,
    normal_unit: NormalUnit,
}

impl<'a> Program<'a> {
    pub(crate) fn compile(
        chosen: Vec<Chosen<'a>>,
        normal_unit: NormalUnit,
        definitions: &Definitions,
        variables: Variables,
    ) -> Result<Self> {
        let graph = Graph::new(normal_unit, definitions.clone());
        let (tables, warnings) = (Vec::new(), Vec::new());
        let mut program = Self { graph, variables: Vec::new(), tables, warnings, normal_unit };
        for chosen in chosen {
            let table = program.table(&chosen, variables)?;
            program.tables.push(table);
        }
        Ok(program)
    }

    fn table(&mut self, chosen: &Chosen<'a>, variables: Variables) -> Result<CompiledTable<'a>> {
        let spec = chosen.table;
        let mut table = CompiledTable { spec, columns: Vec::new(), rows: Vec::new() };
        let mut row_count = 0;
        if let Content::Metrics(content) = &spec.content {
            table.columns.clone_from(&content.columns);
            if content.is_box {
                table.columns.splice(1.., BOX_COLUMNS.map(String::from));
            }
            let id = BlockId::of_table(spec.id);
            let repeats =
                match content.repeat.as_ref().map_or(Ok(1), |r| repeat_count(r, variables)) {
                    Ok(repeats) => repeats,
                    Err(fault) => {
                        self.warnings.push(format!("table {id} is left out: {fault}"));
                        return Ok(table);
                    }
                };
            // A metric that is repeated for each channel has the same fault in each.
            let mut is_reported = vec![false; content.metrics.len()];
            for index in 0..repeats {
                for (metric, is_reported) in content.metrics.iter().zip(&mut is_reported) {
                    if chosen.is_whole || chosen.metrics.contains(&row_count) {
                        let cells =
                            self.row(content, metric, index, variables).unwrap_or_else(|fault| {
                                if !std::mem::replace(is_reported, true) {
                                    self.warnings
                                        .push(format!("{id}.{row_count} is left empty: {fault}"));
                                }
                                self.empty_row(content.fill(&metric.name, index), &table.columns)
                            });
                        table.rows.push((row_count, cells));
                    }
                    row_count += 1;
                }
            }
        }
        if let Some(unknown) = chosen.metrics.iter().find(|&&position| position >= row_count) {
            let id = BlockId::of_table(spec.id);
            return Err(Error::new(format!(
                "unknown id {id}.{unknown}: table {id} has {row_count} metrics, numbered from 0"
            )));
        }
        Ok(table)
    }

    /// Adds a formula. The error does not say where the formula came from.
    pub(crate) fn formula(
        &mut self,
        text: &str,
        level: Option<&str>,
        variables: Variables,
    ) -> Result<NodeId, String> {
        let text = if text.is_empty() { "None" } else { text };
        let root = self.graph.parse(text, level, &|name| variables(name).is_some())?;
        let new = &self.graph.variables[self.variables.len()..];
        self.variables.extend(new.iter().map(|name| variables(name).unwrap_or(f64::NAN)));
        Ok(root)
    }

    fn row(
        &mut self,
        table: &MetricTable,
        metric: &Metric,
        index: u32,
        variables: Variables,
    ) -> Result<Vec<CellSource>> {
        let fill = |text: &str| table.fill(text, index);
        let name = fill(&metric.name);
        let mut cells = vec![CellSource::Text(name.clone())];
        let texts = metric.cells.as_ref().map_err(Error::clone)?;
        // AMD's ratios of totals have no guard against a divisor of 0, unlike its older means.
        let has_totals = texts.iter().any(|(text, _)| text.contains("SUM("));
        for (column, (text, place)) in table.columns[1..].iter().zip(texts) {
            if TEXT_COLUMNS.contains(&column.as_str()) {
                cells.push(CellSource::Text(self.spell_unit(&fill(text))));
                continue;
            }
            let fault = |problem: &str| place.error(format!("{name}, column {column}: {problem}"));
            let root = self.formula(&fill(text), metric.level.as_deref(), variables);
            let root = root.map_err(|problem| fault(&problem))?;
            if table.is_box {
                let [lower, median, upper] = [0.25, 0.5, 0.75]
                    .map(|fraction| Node::Quantile(root, self.graph.number(fraction)));
                let [min, max] =
                    [Aggregate::Min, Aggregate::Max].map(|how| Node::Aggregate(how, root));
                let nodes = [min, lower, median, upper, max];
                cells.extend(nodes.map(|node| CellSource::Formula(self.graph.add(node))));
            } else if self.graph.is_per_dispatch(root) {
                return Err(fault(
                    "this has a value for each dispatch; wrap it in AVG() or the like",
                ));
            } else if has_totals {
                cells.push(CellSource::Formula(self.graph.finite(root)));
            } else {
                cells.push(CellSource::Formula(root));
            }
        }
        Ok(cells)
    }

    fn empty_row(&mut self, name: String, columns: &[String]) -> Vec<CellSource> {
        let none = self.graph.number(f64::NAN);
        let cell = |column: &String| match TEXT_COLUMNS.contains(&column.as_str()) {
            true => CellSource::Text(String::new()),
            false => CellSource::Formula(none),
        };
        [CellSource::Text(name)].into_iter().chain(columns[1..].iter().map(cell)).collect()
    }

    /// `(Req + $normUnit)` reads "Req per wave".
    fn spell_unit(&self, text: &str) -> String {
        match text.split_once("$normUnit") {
            Some((counted, _)) => {
                let counted = counted.trim_matches(['(', '+', ' ']);
                format!("{counted} {}", self.normal_unit.words()).trim().into()
            }
            None => text.into(),
        }
    }
}

fn repeat_count(repeat: &Repeat, variables: Variables) -> Result<u32> {
    let text = &repeat.count;
    match text.strip_prefix('$').map_or_else(|| text.parse().ok(), variables) {
        Some(count) if count.is_nan() => Ok(0),
        Some(count) if (0.0..=MAX_REPEATS).contains(&count) => Ok(count as u32),
        _ => Err(repeat.place.error(format!("{text} is not a count from 0 to {MAX_REPEATS}"))),
    }
}
