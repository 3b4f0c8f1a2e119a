//! Exact durations from timestamps, and the signs that a spreadsheet has rounded them.

use std::path::Path;

use crate::input::{CsvFile, Row, plain_digits, whole_number};
use crate::{Error, Result};

/// The significant digits that a spreadsheet keeps.
const SPREADSHEET_DIGITS: usize = 15;
const ADVICE: &str = "as happens when a spreadsheet saves the file; use the original";

/// The two timestamp columns of a file, and what has been seen in them.
pub(super) struct Timestamps {
    pub columns: [usize; 2],
    rows: u64,
    /// Whether any timestamp is short enough for a spreadsheet, or more precise than it can be.
    some_intact: bool,
    some_with_exponent: bool,
    some_nonzero_duration: bool,
    /// Clocks that tick every 40 or 160 ns can end every timestamp in 0 without any loss.
    some_duration_off_tick: bool,
    first: Option<(u64, String)>,
}

impl Timestamps {
    pub(super) fn of(file: &CsvFile) -> Result<Self> {
        Ok(Self {
            columns: [file.require("Start_Timestamp")?, file.require("End_Timestamp")?],
            rows: 0,
            some_intact: false,
            some_with_exponent: false,
            some_nonzero_duration: false,
            some_duration_off_tick: false,
            first: None,
        })
    }

    /// A row's duration in ns; NaN if a timestamp is empty.
    pub(super) fn duration(&mut self, row: Row) -> Result<f64> {
        let [start, end] = self.columns;
        let duration = match self.columns.map(|column| plain_digits(row.bytes(column))) {
            // Once one timestamp is known to be intact, later ones in plain digits need no check.
            [Some(from), Some(to)] if self.some_intact => {
                (i128::from(to) - i128::from(from)) as f64
            }
            _ => {
                let (Some(from), Some(to)) = (row.number(start)?, row.number(end)?) else {
                    return Ok(f64::NAN);
                };
                self.inspect(row, start, from)?;
                self.inspect(row, end, to)?;
                // A timestamp may be too long for an `f64`.
                let exact = |column| whole_number(&row.text(column)).map(i128::from);
                exact(start).zip(exact(end)).map_or(to - from, |(from, to)| (to - from) as f64)
            }
        };
        if duration < 0.0 || !duration.is_finite() {
            return Err(row.cell_error(end, "before the start; the file is cut off or damaged"));
        }
        self.rows += 1;
        self.some_nonzero_duration |= duration > 0.0;
        self.some_duration_off_tick = self.some_duration_off_tick || duration % 40.0 != 0.0;
        self.first.get_or_insert_with(|| (row.line(), row.text(start).into()));
        Ok(duration)
    }

    fn inspect(&mut self, row: Row, column: usize, value: f64) -> Result<()> {
        let text = row.text(column);
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        let has_exponent = mantissa.len() < text.len();
        let written = mantissa.bytes().filter(u8::is_ascii_digit).count();
        let whole_digits = value.max(1.0).log10() as usize + 1;
        // A program that prints a float in full may drop a few zeros by chance, but never so many.
        if has_exponent && written < whole_digits.min(9) {
            return Err(row.cell_error(column, format!("which has lost its digits, {ADVICE}")));
        }
        let significant =
            mantissa.trim_end_matches(['0', '.', ',']).bytes().filter(u8::is_ascii_digit);
        self.some_intact |= significant.count() > SPREADSHEET_DIGITS
            || (written >= whole_digits && whole_digits <= SPREADSHEET_DIGITS);
        self.some_with_exponent |= has_exponent && written < whole_digits;
        Ok(())
    }

    /// Fails if the file as a whole has lost digits; one round timestamp proves nothing.
    pub(super) fn check(&self, path: &Path) -> Result<()> {
        let Some((line, example)) = &self.first else {
            return Err(Error::in_file(path, "no row has both of its timestamps"));
        };
        let ends_in_zeros = self.rows > 1 && self.some_duration_off_tick;
        let sign = if !self.some_nonzero_duration {
            "every kernel ends when it starts"
        } else if !self.some_intact && (self.some_with_exponent || ends_in_zeros) {
            "none has more than 15 significant ones"
        } else {
            return Ok(());
        };
        let message =
            format!("timestamps such as {example} have lost their digits ({sign}), {ADVICE}");
        Err(Error::at_line(path, *line, message))
    }
}
