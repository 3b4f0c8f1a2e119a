//! The finished analysis, as text, CSV files and pictures.

use std::fmt::{self, Write};
use std::io;
use std::path::{Path, PathBuf};

use rocsys_report::document::{Align, Table};
use rocsys_report::names::shorten_names;
use rocsys_report::text::{printable, truncate};

use super::results::{Cell, Kind, ResultRow, ResultTable};
use super::{Analysis, PerKernel, compare};
use crate::metrics::BlockId;
use crate::metrics::panel::ROOFLINE_PANEL;
use crate::roofline::{Drawn, Roofline};
use crate::{Error, Result};

/// How results are shown.
#[derive(Debug, Clone, Copy)]
pub struct Style {
    /// Digits after the decimal point, in CSV files too.
    pub decimals: usize,
    /// How many kernels and dispatches text lists, and pictures name. CSV files hold all.
    pub max_rows: usize,
    /// Text cuts names to this width.
    pub name_width: usize,
}

impl Default for Style {
    fn default() -> Self {
        Self { decimals: 2, max_rows: 10, name_width: 80 }
    }
}

/// What [`analyze`](super::analyze) found.
pub struct Report {
    paths: Vec<PathBuf>,
    tables: Vec<ResultTable>,
    per_kernel: PerKernel,
    rooflines: Vec<Roofline>,
    warnings: Vec<String>,
}

impl Report {
    pub(super) fn new(mut analyses: Vec<Analysis>) -> Result<Self> {
        let paths = analyses.iter().map(|analysis| analysis.path.clone()).collect();
        let rooflines =
            analyses.iter_mut().filter_map(|analysis| analysis.roofline.take()).collect();
        let is_comparison = analyses.len() > 1;
        let mut warnings = Vec::new();
        for analysis in &analyses {
            let prefix = if is_comparison {
                format!("{}: ", analysis.path.display())
            } else {
                String::new()
            };
            let all = analysis.warnings.iter().cloned().chain(above_ceilings(&analysis.tables));
            warnings.extend(all.map(|warning| format!("{prefix}{warning}")));
        }
        let mut analyses = analyses.into_iter();
        let first = analyses.next().ok_or_else(|| Error::new("no workload is given"))?;
        let (mut tables, mut per_kernel) = (first.tables, first.per_kernel);
        if is_comparison {
            per_kernel = PerKernel::default();
            for table in &mut tables {
                let others = analyses.as_slice().iter();
                let others: Vec<_> =
                    others.map(|a| a.tables.iter().find(|t| t.id == table.id)).collect();
                *table = compare::side_by_side(table, &others);
            }
        }
        Ok(Self { paths, tables, per_kernel, rooflines, warnings })
    }

    /// What the reader should know before trusting the numbers.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Every table and the [verdicts](Self::verdicts), for a terminal or a text file.
    pub fn text(&self, style: Style) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = self.write_text(&mut text, style);
        text + &self.verdicts(style)
    }

    fn write_text(&self, out: &mut String, style: Style) -> fmt::Result {
        if self.paths.len() > 1 {
            for (number, path) in (1..).zip(&self.paths) {
                writeln!(out, "[{number}] {}", printable(&path.to_string_lossy()))?;
            }
            writeln!(out)?;
        }
        for panel in self.tables.chunk_by(|a, b| a.id / 100 == b.id / 100) {
            if panel[0].id / 100 != ROOFLINE_PANEL || self.per_kernel.shown.is_empty() {
                panel.iter().try_for_each(|table| write_table(out, table, style))?;
                continue;
            }
            for (heading, tables) in &self.per_kernel.shown {
                writeln!(out, "== {} ==\n", truncate(&printable(heading), style.name_width + 12))?;
                tables.iter().try_for_each(|table| write_table(out, table, style))?;
            }
            if let omitted @ 1.. = self.per_kernel.omitted {
                writeln!(out, "... and {omitted} more kernels; see --kernel and --max-stat-num\n")?;
            }
        }
        Ok(())
    }

    /// What bounds each kernel and how near it comes; empty if the roofline was not chosen.
    pub fn verdicts(&self, style: Style) -> String {
        let verdicts = self.rooflines.iter().map(|r| r.verdicts(style.max_rows, style.name_width));
        verdicts.collect::<Vec<_>>().join("\n")
    }

    /// An SVG roofline for each workload; none if the roofline was not chosen.
    pub fn pictures(&self, style: Style, drawn: &Drawn) -> Vec<String> {
        self.rooflines.iter().map(|roofline| roofline.svg(style.max_rows, drawn)).collect()
    }

    /// Writes a file for each table that has rows, and returns their paths.
    pub fn write_csv(&self, directory: &Path, style: Style) -> Result<Vec<PathBuf>> {
        std::fs::create_dir_all(directory).map_err(|error| Error::in_file(directory, error))?;
        let mut paths = Vec::new();
        for table in self.tables.iter().filter(|table| !table.rows.is_empty()) {
            let separator = if table.title.is_empty() { "" } else { "_" };
            let title = table.title.replace(|c: char| c == ' ' || c == '/' || c.is_control(), "_");
            let path =
                directory.join(format!("{}{separator}{title}.csv", BlockId::of_table(table.id)));
            write_csv(&path, table, style).map_err(|error| Error::in_file(&path, error))?;
            paths.push(path);
        }
        Ok(paths)
    }
}

fn above_ceilings(tables: &[ResultTable]) -> impl Iterator<Item = String> {
    tables.iter().filter(|table| table.id / 100 == ROOFLINE_PANEL).flat_map(|table| {
        let above = table.rows.iter().filter(|row| table.is_above_peak(row));
        above.map(|row| format!("{} {} is above its ceiling", row.label, row.cells[0].format(0)))
    })
}

fn write_csv(path: &Path, table: &ResultTable, style: Style) -> io::Result<()> {
    let mut file = csv::Writer::from_path(path)?;
    file.write_record(&table.columns)?;
    for row in &table.rows {
        file.write_record(row.cells.iter().map(|cell| match cell {
            // A spreadsheet would run such text as a formula.
            Cell::Text(text)
                if text.starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err() =>
            {
                format!("'{text}")
            }
            cell => cell.format(style.decimals),
        }))?;
    }
    file.flush()
}

fn write_table(out: &mut String, table: &ResultTable, style: Style) -> fmt::Result {
    let Some(first) = table.rows.first() else { return Ok(()) };
    writeln!(out, "{} {}", BlockId::of_table(table.id), printable(&table.heading))?;
    let mut numbers = table.rows.iter().flat_map(|row| &row.cells).filter_map(Cell::number);
    if table.kind == Kind::Metrics && table.rows.len() > 1 && numbers.all(f64::is_nan) {
        return writeln!(out, "No values in this workload.\n");
    }
    let label_title = match table.kind {
        Kind::Kernels => Some("#"),
        Kind::Metrics => Some("Id"),
        Kind::Dispatches | Kind::Facts => None,
    };
    let is_listing = matches!(table.kind, Kind::Kernels | Kind::Dispatches);
    let is_marked = |row: &ResultRow| row.cells.last() == Some(&Cell::Text("*".into()));
    let is_shown = |(position, row): &(usize, &ResultRow)| {
        !is_listing || *position < style.max_rows || is_marked(row)
    };
    let shown: Vec<_> =
        table.rows.iter().enumerate().filter(is_shown).map(|(_, row)| row).collect();
    let has_flags = shown.iter().any(|row| table.is_above_peak(row));

    let align = |cell: &Cell| if cell.number().is_some() { Align::Right } else { Align::Left };
    let titles = table.columns.iter().map(String::as_str).zip(first.cells.iter().map(align));
    let label = label_title.map(|title| (title, Align::Left));
    let flag = has_flags.then_some(("Note", Align::Left));
    let mut text = Table::new(label.into_iter().chain(titles).chain(flag));
    let kernel_column = table.columns.iter().position(|title| title == "Kernel_Name");
    let kernels: Vec<String> =
        shown.iter().filter_map(|row| Some(row.cells[kernel_column?].format(0))).collect();
    let kernels =
        shorten_names(&Vec::from_iter(kernels.iter().map(String::as_str)), style.name_width);
    for (position, row) in shown.iter().enumerate() {
        let cells = row.cells.iter().enumerate().map(|(column, cell)| match cell {
            _ if Some(column) == kernel_column => kernels[position].clone(),
            Cell::Text(name) => truncate(name, style.name_width).into_owned(),
            cell => cell.format(style.decimals),
        });
        let flag = table.is_above_peak(row).then(|| "ABOVE PEAK".to_owned());
        text.push(label_title.map(|_| row.label.clone()).into_iter().chain(cells).chain(flag));
    }
    write!(out, "{text}")?;
    if shown.len() < table.rows.len() {
        writeln!(out, "... and {} more; see --max-stat-num", table.rows.len() - shown.len())?;
    }
    writeln!(out)
}
