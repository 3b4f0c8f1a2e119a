//! The measured ceilings in `roofline.csv`.

use std::path::Path;

use crate::Result;
use crate::input::CsvFile;

/// The first device's row. A fault in the file or a cell is kept until a ceiling is asked for.
pub(super) struct Ceilings(Result<Vec<(String, Result<f64>)>>);

impl Default for Ceilings {
    fn default() -> Self {
        Self(Ok(Vec::new()))
    }
}

impl Ceilings {
    pub(super) fn read(path: &Path) -> Self {
        Self(first_row(path))
    }

    /// NaN if the ceiling was not measured.
    pub(super) fn get(&self, name: &str) -> Result<f64> {
        let cells = self.0.as_ref().map_err(Clone::clone)?;
        let found = cells.iter().find(|(title, _)| title.eq_ignore_ascii_case(name));
        found.map_or(Ok(f64::NAN), |(_, value)| value.clone())
    }
}

fn first_row(path: &Path) -> Result<Vec<(String, Result<f64>)>> {
    let mut file = CsvFile::open(path, "device")?;
    let titles = file.header().to_vec();
    // A benchmark that failed leaves only the header.
    let Some(row) = file.next_row()? else { return Ok(Vec::new()) };
    let rate = |column| Ok(row.count(column)?.filter(|rate| rate.is_finite()).unwrap_or(f64::NAN));
    let cells = titles.into_iter().zip((0..).map(rate)).collect();
    // The other devices' rows are not used, but damage to them is still reported.
    while file.next_row()?.is_some() {}
    Ok(cells)
}
