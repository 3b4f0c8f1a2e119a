//! Puts the tables of other workloads beside the first one's.

use foldhash::HashMap;

use super::results::{Cell, Kind, ResultRow, ResultTable};

/// A row's first cell, and how many rows before it have the same.
type Key = (String, usize);

/// ROCm releases differ in how they mark a kernel's descriptor symbol, and whether they do.
fn without_descriptor_suffix(name: &str) -> &str {
    [" [clone .kd]", " (.kd)", ".kd"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name)
}

fn keyed(table: &ResultTable) -> impl Iterator<Item = (Key, &ResultRow)> {
    let mut counts: HashMap<String, usize> = HashMap::default();
    table.rows.iter().map(move |row| {
        let name = without_descriptor_suffix(&row.cells[0].format(0)).to_owned();
        let count = counts.entry(name.clone()).or_default();
        *count += 1;
        ((name, *count), row)
    })
}

/// Follows each column of `base` with the same column of each other workload, titled `Avg [2]`.
/// Rows are matched by name; `None` stands for a workload that lacks the table.
pub(super) fn side_by_side(base: &ResultTable, others: &[Option<&ResultTable>]) -> ResultTable {
    let by_key: Vec<HashMap<Key, &ResultRow>> =
        others.iter().map(|other| other.iter().flat_map(|table| keyed(table)).collect()).collect();
    let mut rows: Vec<(Key, ResultRow)> =
        keyed(base).map(|(key, row)| (key, row.clone())).collect();
    // The first workload decides which metrics are shown, but no kernel or dispatch is left out.
    if base.kind != Kind::Metrics {
        let mut known: foldhash::HashSet<Key> = rows.iter().map(|(key, _)| key.clone()).collect();
        for (key, row) in others.iter().flatten().flat_map(|table| keyed(table)) {
            if known.insert(key.clone()) {
                let mut cells = vec![Cell::Number(f64::NAN); base.columns.len()];
                cells[0] = row.cells[0].clone();
                rows.push((key, ResultRow { label: String::new(), cells }));
            }
        }
    }
    let has_changes = matches!(base.kind, Kind::Kernels | Kind::Metrics);
    let blank =
        |(_, row): &(Key, ResultRow)| ResultRow { label: row.label.clone(), cells: Vec::new() };
    let mut joined = ResultTable {
        columns: Vec::new(),
        rows: rows.iter().map(blank).collect(),
        title: base.title.clone(),
        heading: base.heading.clone(),
        warnings: Vec::new(),
        ..*base
    };
    for (column, title) in base.columns.iter().enumerate() {
        joined.columns.push(title.clone());
        for ((_, row), out) in rows.iter().zip(&mut joined.rows) {
            out.cells.push(row.cells[column].clone());
        }
        let is_text = base.rows.first().is_none_or(|row| row.cells[column].number().is_none());
        if column == 0 || (has_changes && is_text) {
            continue;
        }
        for ((number, other), other_rows) in (2..).zip(others).zip(&by_key) {
            joined.columns.push(format!("{title} [{number}]"));
            let position = other.and_then(|table| table.columns.iter().position(|t| t == title));
            for ((key, row), out) in rows.iter().zip(&mut joined.rows) {
                let cell = other_rows.get(key).zip(position).map(|(row, at)| row.cells[at].clone());
                out.cells.push(match (cell, row.cells[column].number()) {
                    (Some(cell), Some(baseline)) if has_changes => {
                        Cell::Compared(cell.into(), baseline)
                    }
                    (cell, _) => cell.unwrap_or(Cell::Number(f64::NAN)),
                });
            }
        }
    }
    joined
}
