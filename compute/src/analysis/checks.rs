//! Finds what a workload lacks for the metrics that were chosen.

use super::selection::Selection;
use crate::metrics::formula::{ColumnName, DURATION};
use crate::metrics::program::Program;
use crate::workload::format::ACCUMULATOR;
use crate::workload::{Recorded, Workload};
use crate::{Error, Result};

const ACTIVE_CYCLES: &str = "GRBM_GUI_ACTIVE";

/// Refuses a dispatch with 0 active cycles. That means its counters were not collected, and many
/// metrics divide by this count.
pub(super) fn check_activity(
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
        return Err(Error::in_file(&workload.directory, message));
    }
    Ok(())
}

pub(super) fn missing_specifications(workload: &Workload, program: &Program) -> Option<String> {
    let variables = program.graph.variables.iter().map(String::as_str);
    let missing: Vec<&str> = variables.filter(|name| workload.system.lacks(name)).collect();
    Some(format!(
        "sysinfo.csv gives no {}, so some values are empty or wrong; use --specs-correction {}:VALUE",
        missing.join(" or "),
        missing.first()?
    ))
}

pub(super) fn missing_counters(wanted: &[ColumnName], recorded: &Recorded) -> Option<String> {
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
