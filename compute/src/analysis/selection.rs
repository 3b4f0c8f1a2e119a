//! Applies the filters, and makes the tables of kernels and dispatches.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::results::{Cell, Kind, ResultRow, ResultTable};
use super::{Input, TimeUnit};
use crate::metrics::evaluate::quantile;
use crate::workload::{Dispatch, Recorded};
use crate::{Error, Result};

pub(super) struct Kernel {
    /// A position in [`Recorded::kernels`].
    pub name: usize,
    pub rows: Vec<usize>,
    total_ns: f64,
}

pub(super) struct Selection {
    /// The rows of the dispatches that every filter keeps, in ascending order.
    pub rows: Vec<usize>,
    /// The rows that `--dispatch` and `--gpu-id` keep. Panel 0 lists these.
    listed: Vec<usize>,
    /// The kernels of the listed dispatches, longest first.
    kernels: Vec<Kernel>,
    /// The positions in `kernels` that were asked for; none means all.
    marked: BTreeSet<u64>,
}

impl Selection {
    pub(super) fn new(recorded: &Recorded, input: &Input) -> Result<Self> {
        let mut listed: Vec<usize> = (0..recorded.dispatches.len()).collect();
        let mut keep = |what: &str, wanted: &[u64], key: fn(&Dispatch) -> u64| {
            if wanted.is_empty() {
                return Ok(());
            }
            let present = listed.iter().map(|&row| key(&recorded.dispatches[row])).collect();
            let wanted = all_present(input, what, wanted, &present)?;
            listed.retain(|&row| wanted.contains(&key(&recorded.dispatches[row])));
            Ok::<(), Error>(())
        };
        keep("GPU", &input.gpus, |dispatch| dispatch.gpu)?;
        keep("dispatch", &input.dispatches, |dispatch| dispatch.id)?;

        let new = |name| Kernel { name, rows: Vec::new(), total_ns: 0.0 };
        let mut kernels: Vec<Kernel> = (0..recorded.kernels.len()).map(new).collect();
        for &row in &listed {
            let dispatch = recorded.dispatches[row];
            kernels[dispatch.kernel].rows.push(row);
            kernels[dispatch.kernel].total_ns += dispatch.duration.max(0.0);
        }
        kernels.retain(|kernel| !kernel.rows.is_empty());
        let name = |kernel: &Kernel| &recorded.kernels[kernel.name];
        kernels
            .sort_by(|a, b| b.total_ns.total_cmp(&a.total_ns).then_with(|| name(a).cmp(name(b))));

        let marked =
            all_present(input, "kernel", &input.kernels, &(0..kernels.len() as u64).collect())?;
        let mut selection = Self { rows: Vec::new(), listed, kernels, marked };
        selection.rows =
            selection.kept_kernels().flat_map(|(_, k)| k.rows.iter().copied()).collect();
        selection.rows.sort_unstable();
        Ok(selection)
    }

    /// The kernels that every filter keeps, each with its row in table 0.1.
    pub(super) fn kept_kernels(&self) -> impl Iterator<Item = (u64, &Kernel)> {
        (0..)
            .zip(&self.kernels)
            .filter(|(rank, _)| self.marked.is_empty() || self.marked.contains(rank))
    }

    pub(super) fn top_kernels(&self, recorded: &Recorded, time_unit: TimeUnit) -> ResultTable {
        let TimeUnit { symbol, ns } = time_unit;
        let mut columns = vec!["Kernel_Name".to_owned(), "Count".into()];
        columns.extend(["Sum", "Mean", "Median"].map(|title| format!("{title}({symbol})")));
        columns.push("Pct".into());
        columns.extend((!self.marked.is_empty()).then(|| "S".into()));
        let all_ns: f64 = self.kernels.iter().map(|kernel| kernel.total_ns).sum();
        let row = |(rank, kernel): (u64, &Kernel)| {
            let durations = kernel.rows.iter().map(|&row| recorded.dispatches[row].duration);
            let durations: Vec<f64> = durations.filter(|duration| !duration.is_nan()).collect();
            let mut cells = vec![
                Cell::Text(recorded.kernels[kernel.name].as_str().into()),
                Cell::Integer(kernel.rows.len() as u64),
                Cell::Number(kernel.total_ns / ns),
                Cell::Number(kernel.total_ns / durations.len() as f64 / ns),
                Cell::Number(quantile(&durations, 0.5) / ns),
                Cell::Number(100.0 * kernel.total_ns / all_ns),
            ];
            if !self.marked.is_empty() {
                cells.push(Cell::Text(if self.marked.contains(&rank) { "*" } else { "" }.into()));
            }
            ResultRow { label: rank.to_string(), cells }
        };
        ResultTable::new(Kind::Kernels, columns, (0..).zip(&self.kernels).map(row).collect())
    }

    pub(super) fn dispatch_list(&self, recorded: &Recorded) -> ResultTable {
        let names: Vec<Arc<str>> =
            recorded.kernels.iter().map(|name| name.as_str().into()).collect();
        let rows = self.listed.iter().map(|&row| {
            let Dispatch { id, kernel, gpu, .. } = recorded.dispatches[row];
            let name = Cell::Text(Arc::clone(&names[kernel]));
            let mut cells = vec![Cell::Integer(id), name, Cell::Integer(gpu)];
            cells.extend(recorded.ranks.get(row).map(|&rank| Cell::Integer(rank)));
            ResultRow { label: String::new(), cells }
        });
        let mut columns = Vec::from(["Dispatch_ID", "Kernel_Name", "GPU_ID"].map(String::from));
        columns.extend((!recorded.ranks.is_empty()).then(|| "Rank".into()));
        ResultTable::new(Kind::Dispatches, columns, rows.collect())
    }
}

fn all_present(
    input: &Input,
    what: &str,
    wanted: &[u64],
    present: &BTreeSet<u64>,
) -> Result<BTreeSet<u64>> {
    let Some(unknown) = wanted.iter().find(|id| !present.contains(id)) else {
        return Ok(wanted.iter().copied().collect());
    };
    let ids: Vec<String> = present.iter().map(u64::to_string).collect();
    let choices = match &ids[..] {
        [first, _, _, _, _, _, _, _, .., last] => format!("{first} to {last}"),
        few => few.join(", "),
    };
    Err(Error::in_file(&input.path, format!("has no {what} {unknown}; choose from {choices}")))
}
