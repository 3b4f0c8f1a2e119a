//! Table 21.1: the instructions that a workload's PC samples hit.

use std::cmp::Reverse;
use std::path::PathBuf;

use super::Input;
use super::results::{Cell, Kind, ResultRow, ResultTable};
use crate::Result;
use crate::hotspots::{Counter, Grouping, KernelTrace};

const COLUMNS: [&str; 7] =
    ["Instruction", "Source_Line", "Samples", "Pct", "Issued_Pct", "Stall_Reasons", "Kernel_Name"];

/// `kernels` are the names that the input's kernel filter keeps. `is_asked_for` tells whether the
/// table was named, or only comes with all the others.
pub(super) fn table(
    files: &[PathBuf],
    input: &Input,
    kernels: &[&str],
    is_asked_for: bool,
    warnings: &mut Vec<String>,
) -> Result<ResultTable> {
    if files.is_empty() && is_asked_for {
        warnings.push("the workload has no PC samples; collect them with profile -b 21".into());
    }
    if !files.is_empty() && input.dispatches.len() + input.gpus.len() > 0 {
        warnings.push("--dispatch and --gpu-id do not apply to PC samples".into());
    }
    let mut counter = Counter::new(Grouping::Kernel);
    for file in files {
        counter.add_file(file, &KernelTrace::read_if_any(KernelTrace::beside(file).as_deref())?)?;
    }
    let mut report = counter.report(usize::MAX);
    warnings.append(&mut report.warnings);
    report.groups.retain(|group| input.kernels.is_empty() || kernels.contains(&&*group.name));
    if !files.is_empty() && report.groups.is_empty() {
        warnings.push("no PC sample fell in the chosen kernels".into());
    }

    let total: u64 = report.groups.iter().map(|group| group.tally.samples).sum();
    let hotspots = report.groups.iter().flat_map(|g| g.instructions.iter().map(move |i| (g, i)));
    let mut hotspots: Vec<_> = hotspots.collect();
    hotspots.sort_by_key(|(_, hotspot)| Reverse(hotspot.tally.samples));
    let rows = hotspots.into_iter().map(|(group, hotspot)| ResultRow {
        label: String::new(),
        cells: vec![
            Cell::Text(hotspot.instruction.as_str().into()),
            Cell::Text(hotspot.source.as_str().into()),
            Cell::Integer(hotspot.tally.samples),
            Cell::Number(100.0 * hotspot.tally.samples as f64 / total as f64),
            Cell::Number(hotspot.tally.issued_percent().unwrap_or(f64::NAN)),
            Cell::Text(hotspot.tally.stall_summary(usize::MAX).into()),
            Cell::Text(group.name.as_str().into()),
        ],
    });
    Ok(ResultTable::new(Kind::Dispatches, COLUMNS.map(String::from).into(), rows.collect()))
}
