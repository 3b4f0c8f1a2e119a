//! Analyses workload directories: chooses dispatches, evaluates the panels and compares workloads.
//!
//! ```no_run
//! use rocsys_compute::analysis::{Input, Options, Style, analyze};
//!
//! let options = Options { blocks: vec!["2".parse()?], ..Options::default() };
//! let report = analyze(&[Input::new("workloads/gemm/MI300X")], &options)?;
//! print!("{}", report.text(Style::default()));
//! # Ok::<(), rocsys_compute::Error>(())
//! ```

mod compare;
mod pc_samples;
mod report;
mod results;
mod selection;

use std::path::PathBuf;

pub use report::{Report, Style};
use results::{Cell, Kind, ResultRow, ResultTable};
use selection::Selection;

use crate::metrics::evaluate::{Evaluator, Inputs};
use crate::metrics::formula::{ColumnName, DURATION};
use crate::metrics::panel::{ACCUMULATOR, Chosen, Content, ROOFLINE_PANEL};
use crate::metrics::program::{CellSource, CompiledTable, Program};
use crate::metrics::{BlockId, NormalUnit, Panels};
use crate::roofline::{Formulas, Roofline};
use crate::workload::{Recorded, Workload};
use crate::{Error, Result};

const ACTIVE_CYCLES: &str = "GRBM_GUI_ACTIVE";

/// A workload directory, and which of its dispatches to analyse. An empty filter keeps all.
#[derive(Debug, Clone, Default)]
pub struct Input {
    /// The directory that holds `pmc_perf.csv`.
    pub path: PathBuf,
    /// Values of `Dispatch_ID`.
    pub dispatches: Vec<u64>,
    /// Rows of table 0.1, from 0.
    pub kernels: Vec<u64>,
    /// Values of `GPU_ID`.
    pub gpus: Vec<u64>,
}

impl Input {
    /// Every dispatch of a workload.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }
}

/// The unit in which times are given.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TimeUnit {
    /// `ns`
    #[default]
    Nanoseconds,
    /// `us`
    Microseconds,
    /// `ms`
    Milliseconds,
    /// `s`
    Seconds,
}

impl TimeUnit {
    fn symbol_and_ns(self) -> (&'static str, f64) {
        match self {
            Self::Nanoseconds => ("ns", 1.0),
            Self::Microseconds => ("us", 1e3),
            Self::Milliseconds => ("ms", 1e6),
            Self::Seconds => ("s", 1e9),
        }
    }
}

/// What to compute.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The panels, tables and metrics. None means those that were profiled.
    pub blocks: Vec<BlockId>,
    /// What counts are divided by.
    pub normal_unit: NormalUnit,
    /// The unit of times.
    pub time_unit: TimeUnit,
    /// Names and values that replace those of `sysinfo.csv`.
    pub corrections: Vec<(String, String)>,
    /// See [`Panels::load`].
    pub config_dir: Option<PathBuf>,
    /// For how many of the longest kernels the text report gives their own roofline tables.
    pub roofline_kernels: usize,
    /// Work out the roofline even if `blocks` leaves out panel 4.
    pub force_roofline: bool,
}

/// Analyses the first input, and compares any others with it.
pub fn analyze(inputs: &[Input], options: &Options) -> Result<Report> {
    let mut analyses: Vec<Analysis> = Vec::new();
    for (position, input) in inputs.iter().enumerate() {
        let real = input.path.canonicalize().ok();
        if real.is_some() && inputs[..position].iter().any(|i| i.path.canonicalize().ok() == real) {
            return Err(Error::in_file(
                &input.path,
                "is given twice; compare two different workloads",
            ));
        }
        analyses.push(Analysis::of(input, options, analyses.first())?);
    }
    Report::new(analyses)
}

/// The roofline tables of each of the longest kernels, under its heading.
#[derive(Default)]
struct PerKernel {
    shown: Vec<(String, Vec<ResultTable>)>,
    omitted: usize,
}

/// The results for one workload.
struct Analysis {
    path: PathBuf,
    /// What was chosen; none means everything.
    blocks: Vec<BlockId>,
    tables: Vec<ResultTable>,
    per_kernel: PerKernel,
    roofline: Option<Roofline>,
    warnings: Vec<String>,
}

impl Analysis {
    fn of(input: &Input, options: &Options, baseline: Option<&Self>) -> Result<Self> {
        let workload = Workload::open(&input.path, &options.corrections)?;
        let architecture = workload.fact("gpu_arch").to_lowercase();
        let panels = panels_for(&architecture, options)?;
        let mut warnings = Vec::new();
        let blocks = match baseline {
            Some(baseline) => baseline.blocks_on(&panels),
            None if options.blocks.is_empty() => default_blocks(&workload, &panels, &mut warnings)?,
            None => options.blocks.clone(),
        };
        let chosen = panels.choose(&blocks)?;
        let has_whole_roofline = baseline.map_or_else(
            || chosen.iter().any(Chosen::is_whole_roofline_table),
            |baseline| baseline.roofline.is_some(),
        );
        let variables = |name: &str| workload.variable(name);
        let mut program = Program::compile(chosen, options.normal_unit, &variables)?;
        let table_columns = program.graph.columns.len();
        let formulas = match has_whole_roofline || options.force_roofline {
            true => Formulas::add_to(&mut program, &architecture, &workload)?,
            false => None,
        };
        program.formula(ACTIVE_CYCLES, None, &variables).map_err(Error::new)?;

        let mut recorded = workload.read(&program.graph.columns)?;
        let selection = Selection::new(&recorded, input)?;
        check_activity(&workload, &program, &recorded, &selection)?;
        warnings.append(&mut recorded.warnings);
        warnings.extend(missing_specifications(&workload, &program));
        warnings.extend(missing_counters(&program.graph.columns[..table_columns], &recorded));

        let values = Inputs {
            graph: &program.graph,
            columns: &recorded.columns,
            variables: &program.variables,
        };
        let mut tables = Vec::new();
        for table in &program.tables {
            let content = match &table.spec.content {
                Content::TopKernels => selection.top_kernels(&recorded, options.time_unit),
                Content::Dispatches => selection.dispatch_list(&recorded),
                Content::SystemInfo => system_info(&workload),
                Content::PcSamples => {
                    let names = selection.kept_kernels().map(|(_, k)| &*recorded.kernels[k.name]);
                    let names: Vec<&str> = names.collect();
                    pc_samples::table(input, &names, !blocks.is_empty(), &mut warnings)?
                }
                Content::Metrics(_) => metrics(table, &values, &selection.rows, options.time_unit),
            };
            tables.push(content.named(table.spec, &panels));
        }
        let roofline_tables =
            || program.tables.iter().filter(|t| t.spec.id / 100 == ROOFLINE_PANEL);
        let per_kernel =
            selection.kept_kernels().take(options.roofline_kernels).map(|(rank, kernel)| {
                let table =
                    |t| metrics(t, &values, &kernel.rows, options.time_unit).named(t.spec, &panels);
                let heading = format!("Kernel {rank}: {}", recorded.kernels[kernel.name]);
                (heading, roofline_tables().map(table).collect())
            });
        let per_kernel = PerKernel {
            shown: per_kernel.collect(),
            omitted: selection.kept_kernels().count().saturating_sub(options.roofline_kernels),
        };
        let roofline = formulas.map(|formulas| {
            let kernels = selection.kept_kernels();
            let kernels =
                kernels.map(|(rank, k)| (rank, recorded.kernels[k.name].as_str(), &k.rows[..]));
            formulas.evaluate(&workload, &values, kernels)
        });
        Ok(Self { path: input.path.clone(), blocks, tables, per_kernel, roofline, warnings })
    }

    /// This selection for a workload to compare with. Metrics are matched by name afterwards,
    /// because their ids differ between architectures.
    fn blocks_on(&self, panels: &Panels) -> Vec<BlockId> {
        let whole_tables = self.tables.iter().map(|table| BlockId::of_table(table.id));
        let wanted = whole_tables.filter(|&block| panels.has_table_of(block));
        if self.blocks.is_empty() { Vec::new() } else { wanted.collect() }
    }
}

/// An installation's panels are read only if needed, so that a fault in one stops nothing else.
fn panels_for(architecture: &str, options: &Options) -> Result<Panels> {
    if options.config_dir.is_none()
        && !options.blocks.is_empty()
        && let Ok(built_in) = Panels::built_in(architecture)
        && options.blocks.iter().all(|&block| built_in.has_table_of(block))
    {
        return Ok(built_in);
    }
    Panels::load(architecture, options.config_dir.as_deref())
}

fn default_blocks(
    workload: &Workload,
    panels: &Panels,
    warnings: &mut Vec<String>,
) -> Result<Vec<BlockId>> {
    let (mut known, unknown): (Vec<_>, Vec<_>) =
        workload.profiled_blocks()?.into_iter().partition(|&block| panels.has_table_of(block));
    for block in unknown {
        warnings.push(format!("block {block} was profiled, but its panel needs --config-dir"));
        known.push("0".parse()?);
    }
    Ok(known)
}

/// Nearly every metric divides by the active cycles, and a kernel that ran cannot have none.
fn check_activity(
    workload: &Workload,
    program: &Program,
    recorded: &Recorded,
    selection: &Selection,
) -> Result<()> {
    let position =
        program.graph.columns.iter().position(|c| c.level.is_none() && c.name == ACTIVE_CYCLES);
    if workload.fact("ip_blocks") != "roofline"
        && let Some(cycles) = position.and_then(|position| recorded.columns[position].as_ref())
        && let Some(&row) = selection.rows.iter().find(|&&row| cycles[row] == 0.0)
    {
        let id = recorded.dispatches[row].id;
        let message = format!(
            "{ACTIVE_CYCLES} is 0 for dispatch {id}, so its counters were not collected; \
             profile again, or leave it out with --dispatch or --kernel"
        );
        return Err(Error::in_file(&workload.directory.join("pmc_perf.csv"), message));
    }
    Ok(())
}

fn missing_specifications(workload: &Workload, program: &Program) -> Option<String> {
    let variables = program.graph.variables.iter().map(String::as_str);
    let missing: Vec<&str> = variables.filter(|name| workload.lacks(name)).collect();
    Some(format!(
        "sysinfo.csv gives no {}, so some values are empty or wrong; use --specs-correction {}:VALUE",
        missing.join(" or "),
        missing.first()?
    ))
}

fn missing_counters(wanted: &[ColumnName], recorded: &Recorded) -> Option<String> {
    const NAMED: usize = 4;
    let missing = wanted.iter().zip(&recorded.columns).filter(|(_, values)| values.is_none());
    let name = |column: &ColumnName| match (&column.level, column.name.as_str()) {
        (Some(level), ACCUMULATOR | DURATION) => format!("accumulated {level}"),
        (Some(level), name) => format!("{name} in the pass {level}"),
        (None, name) => name.into(),
    };
    let mut names: Vec<String> = missing.map(|(column, _)| name(column)).collect();
    if names.len() > NAMED {
        let more = names.drain(NAMED..).count();
        names.push(format!("and {more} more"));
    }
    (!names.is_empty()).then(|| format!("some cells are empty for lack of {}", names.join(", ")))
}

fn system_info(workload: &Workload) -> ResultTable {
    let rows = workload.system.iter().map(|fact| ResultRow {
        label: String::new(),
        cells: vec![Cell::Text(fact.name.clone()), Cell::Text(fact.text.clone())],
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
    let (symbol, ns) = time_unit.symbol_and_ns();
    let mut evaluator = Evaluator::new(values, rows);
    let row = |(position, sources): &(u32, Vec<CellSource>)| {
        let is_time =
            sources[1..].iter().any(|s| matches!(s, CellSource::Text(unit) if unit == "ns"));
        let cell = |source: &CellSource| match source {
            CellSource::Text(unit) if unit == "ns" => Cell::Text(symbol.into()),
            CellSource::Text(text) => Cell::Text(text.clone()),
            CellSource::Formula(id) => {
                Cell::Number(evaluator.number(*id) / if is_time { ns } else { 1.0 })
            }
        };
        let cells = sources.iter().map(cell).collect();
        evaluator.forget();
        ResultRow { label: format!("{id}.{position}"), cells }
    };
    ResultTable::new(Kind::Metrics, table.columns.clone(), table.rows.iter().map(row).collect())
}
