//! A document as one CSV table.

use crate::document::Document;
use std::io::{self, Write};

/// The fields of [`CsvRow`](crate::document::CsvRow). A table without rows has a header too.
const HEADER: [&str; 13] = [
    "section",
    "name",
    "category",
    "gpu",
    "count",
    "total_ns",
    "self_ns",
    "median_ns",
    "p99_ns",
    "gpu_ns",
    "bytes",
    "rank",
    "accuracy",
];

/// Writes the rows of all sections.
pub fn write_csv(document: Document<'_>, out: impl Write) -> io::Result<()> {
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(out);
    let mut rows = document.sections.into_iter().filter_map(|section| section.csv).flatten();
    let written = writer.write_record(HEADER).and_then(|()| {
        rows.try_for_each(|mut row| {
            for cell in [&mut row.section, &mut row.name, &mut row.category] {
                if looks_like_formula(cell) {
                    // A leading apostrophe makes a spreadsheet keep the cell as text.
                    cell.to_mut().insert(0, '\'');
                }
            }
            writer.serialize(row)
        })
    });
    match written.map_err(csv::Error::into_kind) {
        Ok(()) => writer.flush(),
        Err(csv::ErrorKind::Io(error)) => Err(error),
        Err(other) => Err(io::Error::other(format!("{other:?}"))),
    }
}

fn looks_like_formula(cell: &str) -> bool {
    cell.starts_with(['\t', '\r']) || cell.trim_start().starts_with(['=', '+', '-', '@'])
}
