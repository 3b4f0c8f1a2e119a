//! Dispatches and their counters, in whichever layout they were stored.

use std::collections::BTreeSet;

use foldhash::HashMap;

#[derive(Clone, Copy)]
pub(crate) struct Dispatch {
    pub id: u64,
    /// A position in [`Recorded::kernels`].
    pub kernel: usize,
    pub gpu: u64,
    /// In ns.
    pub duration: f64,
    /// The sizes of the grid, of a workgroup and of its LDS; 0 where they are unknown.
    pub(super) shape: [u64; 3],
}

#[derive(Default)]
pub(crate) struct Recorded {
    pub dispatches: Vec<Dispatch>,
    /// The rank of each dispatch; none unless the workload has a folder for each rank.
    pub ranks: Vec<u64>,
    pub kernels: Vec<String>,
    /// A value per dispatch of each column asked for, or `None` if the workload lacks it.
    pub columns: Vec<Option<Vec<f64>>>,
    /// The positions of the columns that are NaN for some dispatches, in ascending order.
    pub columns_with_gaps: Vec<usize>,
    pub warnings: Vec<String>,
    kernel_positions: HashMap<Vec<u8>, usize>,
}

impl Recorded {
    pub(super) fn new(columns: usize) -> Self {
        Self { columns: vec![None; columns], ..Self::default() }
    }

    /// The position of a kernel's name, which is added if it is new.
    pub(super) fn kernel(&mut self, name: &[u8]) -> usize {
        self.kernel_positions.get(name).copied().unwrap_or_else(|| {
            self.kernel_positions.insert(name.into(), self.kernels.len());
            self.kernels.push(String::from_utf8_lossy(name).into());
            self.kernels.len() - 1
        })
    }

    /// Takes over the kernels and warnings of `other`, whose dispatches then refer to these kernels.
    pub(super) fn adopt_kernels(&mut self, other: &mut Self) {
        let positions: Vec<_> =
            other.kernels.iter().map(|name| self.kernel(name.as_bytes())).collect();
        for dispatch in &mut other.dispatches {
            dispatch.kernel = positions[dispatch.kernel];
        }
        self.warnings.append(&mut other.warnings);
    }

    /// A column, lengthened with NaN to a value for each dispatch.
    pub(super) fn column(&mut self, slot: usize) -> &mut [f64] {
        let values = self.columns[slot].get_or_insert_default();
        values.resize(self.dispatches.len(), f64::NAN);
        values
    }

    /// Lengthens every column that is there.
    pub(super) fn pad_columns(&mut self) {
        for values in self.columns.iter_mut().flatten() {
            values.resize(self.dispatches.len(), f64::NAN);
        }
    }

    /// Adds the dispatches of another process, with ids that follow these.
    pub(super) fn append(&mut self, mut other: Self) {
        self.adopt_kernels(&mut other);
        let first_row = self.dispatches.len();
        let first_id = self.dispatches.iter().map(|d| d.id.saturating_add(1)).max().unwrap_or(0);
        let shifted = |d: &Dispatch| Dispatch { id: d.id.saturating_add(first_id), ..*d };
        self.dispatches.extend(other.dispatches.iter().map(shifted));
        for (slot, values) in other.columns.into_iter().enumerate() {
            if let Some(values) = values {
                self.column(slot)[first_row..][..values.len()].copy_from_slice(&values);
            }
        }
        self.pad_columns();
    }

    /// The rows in the order of their dispatches' ids.
    pub(super) fn launch_order(&self) -> Vec<usize> {
        let mut rows: Vec<usize> = (0..self.dispatches.len()).collect();
        rows.sort_by_key(|&row| {
            let Dispatch { id, kernel, shape, .. } = self.dispatches[row];
            (id, &self.kernels[kernel], shape)
        });
        rows
    }

    /// Puts the dispatches in the order of their ids, and then numbers them from 0.
    pub(super) fn renumber_dispatches(&mut self) {
        let order = self.launch_order();
        let numbered = (0..).zip(&order).map(|(id, &row)| Dispatch { id, ..self.dispatches[row] });
        self.dispatches = numbered.collect();
        if !order.is_sorted() {
            for values in self.columns.iter_mut().flatten() {
                *values = order.iter().map(|&row| values[row]).collect();
            }
        }
    }
}

/// The number of each dispatch's GPU among those that ran any, from 0.
pub(super) fn dense_gpu_numbers(dispatches: &[Dispatch]) -> Vec<u64> {
    let mut gpus = BTreeSet::new();
    gpus.extend(dispatches.iter().map(|dispatch| dispatch.gpu));
    let gpus = Vec::from_iter(gpus);
    dispatches.iter().map(|d| gpus.partition_point(|&gpu| gpu < d.gpu) as u64).collect()
}
