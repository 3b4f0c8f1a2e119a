//! Implements `rocsys-compute analyze`: chooses dispatches, evaluates the panels and compares
//! workloads.

mod checks;
mod compare;
mod options;
mod pc_samples;
mod report;
mod results;
mod selection;
mod tables;

use std::path::PathBuf;

pub use crate::roofline::Drawn;
use checks::{check_activity, missing_counters, missing_specifications};
pub use options::{Input, Options, TimeUnit};
pub use report::{Report, Style};
use results::ResultTable;
use selection::Selection;
use tables::{PerKernel, Sources};

use crate::metrics::panel::Chosen;
use crate::metrics::{BlockId, Panels};
use crate::roofline::{Formulas, Roofline};
use crate::workload::Workload;
use crate::{Error, Result};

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

/// The results for one workload.
struct Analysis {
    path: PathBuf,
    /// The chosen panels, tables and metrics. An empty list means all of them.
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
        let mut warnings = workload.system.warnings.clone();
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
        let mut program = panels.compile(&blocks, options.normal_unit, &variables)?;
        warnings.append(&mut program.warnings);
        let table_columns = program.graph.columns.len();
        let formulas = match has_whole_roofline || options.force_roofline {
            true => Formulas::add_to(&mut program, &architecture, &workload)?,
            false => None,
        };
        program.graph.variables.iter().try_for_each(|name| workload.check_variable(name))?;

        let mut recorded = workload.read(&program.graph.columns)?;
        let selection = Selection::new(&recorded, input)?;
        check_activity(&workload, &program, &recorded, &selection)?;
        warnings.append(&mut recorded.warnings);
        warnings.extend(missing_specifications(&workload, &program));
        warnings.extend(missing_counters(&program.graph.columns[..table_columns], &recorded));

        let sources = Sources {
            options,
            workload: &workload,
            panels: &panels,
            program: &program,
            recorded: &recorded,
            selection: &selection,
        };
        let tables = sources.tables(|kernels| {
            let files = workload.sample_files();
            pc_samples::table(&files, input, kernels, !blocks.is_empty(), &mut warnings)
        })?;
        warnings.extend(tables.iter().flat_map(|table| table.warnings.iter().cloned()));
        let per_kernel = sources.per_kernel();
        let roofline = formulas.map(|formulas| sources.roofline(formulas));
        Ok(Self { path: input.path.clone(), blocks, tables, per_kernel, roofline, warnings })
    }

    /// The tables to evaluate in a workload that is compared with this one. Metrics are matched by
    /// name afterwards, because their ids differ between architectures.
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
    let profiled = workload.profiled_blocks()?.into_iter().map(|block| panels.nearest(block));
    let (mut known, unknown): (Vec<_>, Vec<_>) =
        profiled.partition(|&block| panels.has_table_of(block));
    for block in unknown {
        warnings.push(format!("block {block} was profiled, but its panel needs --config-dir"));
        known.push(BlockId::of_panel(0));
    }
    Ok(known)
}
