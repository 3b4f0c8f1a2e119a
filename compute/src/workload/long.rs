//! The layout with a row for each dispatch and counter.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::format::COUNTERS;
use super::rows::{CounterReader, DispatchReader, own_name};
use super::{Dispatch, Recorded};
use crate::Result;
use crate::input::CsvFile;
use crate::metrics::evaluate::quantile;
use crate::metrics::formula::{ColumnName, DURATION};

/// The rows that are about one dispatch.
struct Group {
    dispatch: Dispatch,
    durations: Vec<f64>,
    values: Vec<f64>,
}

impl Recorded {
    pub(super) fn read_long(&mut self, mut file: CsvFile, wanted: &[ColumnName]) -> Result<()> {
        let mut dispatches = DispatchReader::new(&file)?;
        let mut counters = CounterReader::default();
        let (name_column, value_column) =
            (file.require("Counter_Name")?, file.require("Counter_Value")?);
        let shape_columns =
            ["Grid_Size", "Workgroup_Size", "LDS_Per_Workgroup"].map(|t| file.column(t));
        let per_row: Vec<(usize, usize)> =
            (0..).zip(wanted).filter_map(|(slot, c)| Some((slot, file.column(&c.name)?))).collect();
        let mut slots: HashMap<Vec<u8>, Vec<usize>> = HashMap::default();
        for (slot, column) in wanted.iter().enumerate() {
            slots.entry(own_name(column).into_bytes()).or_default().push(slot);
        }
        let mut seen: Vec<bool> = wanted.iter().map(|c| file.column(&c.name).is_some()).collect();
        let mut groups: HashMap<(u64, usize, [u64; 3]), Group> = HashMap::default();
        while let Some(row) = file.next_row()? {
            let dispatch = dispatches.read(row, &mut self.kernels)?;
            let [grid, workgroup, lds] =
                shape_columns.map(|c| c.map_or(Ok(None), |c| row.count(c)));
            let shape = [grid?, workgroup?, lds?].map(|size| size.unwrap_or(0.0) as u64);
            let key = (dispatch.id, dispatch.kernel, shape);
            let new =
                || Group { dispatch, durations: Vec::new(), values: vec![f64::NAN; wanted.len()] };
            let group = groups.entry(key).or_insert_with(new);
            if group.durations.is_empty() {
                for &(slot, position) in &per_row {
                    group.values[slot] = counters.read(row, position)?;
                }
            }
            group.durations.push(dispatch.duration);
            for &slot in slots.get(row.bytes(name_column)).into_iter().flatten() {
                group.values[slot] = counters.read(row, value_column)?;
                seen[slot] = true;
            }
        }
        dispatches.finish(file.path())?;
        self.warnings.extend(counters.rounded);
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|&((id, kernel, shape), _)| (id, &self.kernels[kernel], shape));
        self.add_groups(groups.into_iter().map(|(_, group)| group).collect(), wanted, &seen);
        Ok(())
    }

    /// Renumbers dispatches and devices from 0. A dispatch starts at 0 and lasts the median time.
    fn add_groups(&mut self, groups: Vec<Group>, wanted: &[ColumnName], seen: &[bool]) {
        let gpus: BTreeSet<u64> = groups.iter().map(|group| group.dispatch.gpu).collect();
        self.dispatches.extend((0..).zip(&groups).map(|(id, group)| Dispatch {
            id,
            gpu: gpus.range(..group.dispatch.gpu).count() as u64,
            duration: quantile(&group.durations, 0.5),
            ..group.dispatch
        }));
        for (slot, column) in wanted.iter().enumerate() {
            self.columns[slot] = match column.name.as_str() {
                DURATION | "End_Timestamp" => {
                    Some(self.dispatches.iter().map(|d| d.duration).collect())
                }
                "Start_Timestamp" => Some(vec![0.0; groups.len()]),
                _ => seen[slot].then(|| groups.iter().map(|group| group.values[slot]).collect()),
            };
        }
        let rows = || groups.iter().map(|group| group.durations.len());
        if let (Some(fewest), Some(most)) = (rows().min(), rows().max())
            && fewest < most
        {
            self.warnings.push(format!(
                "{COUNTERS} has {most} counters for some dispatches but only {fewest} for \
                 others; it is cut off, or the passes did not launch the same kernels"
            ));
        }
    }
}
