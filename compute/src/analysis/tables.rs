//! Fills the chosen tables from a workload that has been read.

use std::path::Path;

use rocsys_trace_schema::redaction;

use super::results::{Cell, Kind, ResultRow, ResultTable};
use super::selection::Selection;
use super::{Options, TimeUnit};
use crate::Result;
use crate::metrics::evaluate::{Evaluator, Inputs};
use crate::metrics::panel::Content;
use crate::metrics::program::{CellSource, CompiledTable, Program};
use crate::metrics::{BlockId, Panels};
use crate::roofline::{Formulas, Roofline};
use crate::workload::{Recorded, Workload};

/// The roofline tables of each of the longest kernels, under its heading.
#[derive(Default)]
pub(super) struct PerKernel {
    pub shown: Vec<(String, Vec<ResultTable>)>,
    pub omitted: usize,
}

/// All that the tables of one workload are made from.
pub(super) struct Sources<'a> {
    pub options: &'a Options,
    pub workload: &'a Workload,
    pub panels: &'a Panels,
    pub program: &'a Program<'a>,
    pub recorded: &'a Recorded,
    pub selection: &'a Selection,
}

impl Sources<'_> {
    /// `pc_samples` makes table 21.1, given the names of the chosen kernels.
    pub(super) fn tables(
        &self,
        mut pc_samples: impl FnMut(&[&str]) -> Result<ResultTable>,
    ) -> Result<Vec<ResultTable>> {
        let Self { recorded, selection, options: &Options { time_unit, .. }, .. } = *self;
        let fill = |table: &CompiledTable| {
            let content = match &table.spec.content {
                Content::TopKernels => selection.top_kernels(recorded, time_unit),
                Content::Dispatches => selection.dispatch_list(recorded),
                Content::SystemInfo => system_info(self.workload, self.options.shows_secrets),
                Content::PcSamples => {
                    pc_samples(&self.kernels().map(|(_, name, _)| name).collect::<Vec<_>>())?
                }
                Content::Metrics(_) => metrics(table, &self.values(), &selection.rows, time_unit),
            };
            Ok(content.named(table.spec, self.panels))
        };
        self.program.tables.iter().map(fill).collect()
    }

    pub(super) fn per_kernel(&self) -> PerKernel {
        let Options { roofline_kernels, time_unit, .. } = *self.options;
        let shown = self.kernels().take(roofline_kernels).map(|(rank, name, rows)| {
            let tables = self.program.tables.iter().filter(|table| table.spec.is_roofline());
            let fill = |t| metrics(t, &self.values(), rows, time_unit).named(t.spec, self.panels);
            (format!("Kernel {rank}: {name}"), tables.map(fill).collect())
        });
        let omitted = self.kernels().count().saturating_sub(roofline_kernels);
        PerKernel { shown: shown.collect(), omitted }
    }

    pub(super) fn roofline(&self, formulas: Formulas) -> Roofline {
        formulas.evaluate(self.workload, &self.values(), self.kernels())
    }

    /// Each chosen kernel's row in table 0.1, its name and the rows of its dispatches.
    fn kernels(&self) -> impl Iterator<Item = (u64, &str, &[usize])> {
        let kernels = self.selection.kept_kernels();
        kernels.map(|(rank, kernel)| (rank, &*self.recorded.kernels[kernel.name], &*kernel.rows))
    }

    fn values(&self) -> Inputs<'_> {
        let Program { graph, variables, .. } = self.program;
        let Recorded { columns, columns_with_gaps, .. } = self.recorded;
        Inputs { graph, columns, columns_with_gaps, variables }
    }
}

fn system_info(workload: &Workload, shows_secrets: bool) -> ResultTable {
    let rows = workload.system.facts.iter().map(|fact| {
        let mut text = fact.text.clone();
        // AMD's tool and rocsys 0.1.0 store the whole command line.
        let is_command = fact.name.eq_ignore_ascii_case("command");
        if is_command && !shows_secrets && !text.contains(redaction::LEFT_OUT) {
            let words: Vec<String> = text.split_whitespace().map(String::from).collect();
            text = redaction::command(&words, Path::new(".")).join(" ");
        }
        ResultRow {
            label: String::new(),
            cells: vec![Cell::Text(fact.name.as_str().into()), Cell::Text(text.into())],
        }
    });
    ResultTable::new(Kind::Facts, ["Name", "Info"].map(String::from).into(), rows.collect())
}

fn metrics(
    table: &CompiledTable,
    values: &Inputs,
    rows: &[usize],
    time_unit: TimeUnit,
) -> ResultTable {
    let id = BlockId::of_table(table.spec.id);
    let TimeUnit { symbol, ns } = time_unit;
    let mut evaluator = Evaluator::new(values, rows);
    let mut clamped = Vec::new();
    let row = |(position, sources): &(u32, Vec<CellSource>)| {
        let is_time =
            sources[1..].iter().any(|s| matches!(s, CellSource::Text(unit) if unit == "ns"));
        let cell = |source: &CellSource| match source {
            CellSource::Text(unit) if unit == "ns" => Cell::Text(symbol.into()),
            CellSource::Text(text) => Cell::Text(text.as_str().into()),
            CellSource::Formula(id) => {
                Cell::Number(evaluator.number(*id) / if is_time { ns } else { 1.0 })
            }
        };
        let cells = sources.iter().map(cell).collect();
        let label = format!("{id}.{position}");
        clamped.extend(evaluator.has_clamped.then(|| label.clone()));
        evaluator.forget();
        ResultRow { label, cells }
    };
    let rows = table.rows.iter().map(row).collect();
    let mut result = ResultTable::new(Kind::Metrics, table.columns.clone(), rows);
    if !clamped.is_empty() {
        result.warnings.push(format!(
            "in {}, negative counts are taken as 0: the passes disagree by more than 1%",
            clamped.join(", ")
        ));
    }
    result
}
