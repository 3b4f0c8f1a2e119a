//! Asks Perfetto's own trace processor about a trace, through `scripts/tp-query`.

use std::fs::{self, DirEntry};
use std::path::Path;

use crate::{Cmd, repo_path, skip, tool, tools_cache};

/// A query put after each of the caller's, so that no result can be mistaken for a separator.
const END_QUERY: &str = "select 1 as end_of_table";
const END_OUTPUT: &str = "end_of_table\n1\n";

/// The result of one query. NULL reads as an empty string.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// Each row with `|` between its cells, to compare a table whole.
    pub fn lines(&self) -> Vec<String> {
        self.rows.iter().map(|row| row.join("|")).collect()
    }

    /// The only cell.
    #[track_caller]
    pub fn text(&self) -> &str {
        assert!(self.rows.len() == 1 && self.columns.len() == 1, "expected one cell: {self:?}");
        &self.rows[0][0]
    }

    /// The only cell, as an integer.
    #[track_caller]
    pub fn int(&self) -> i64 {
        integer(self.text())
    }

    #[track_caller]
    pub fn column(&self, name: &str) -> Vec<&str> {
        let Some(index) = self.columns.iter().position(|column| column == name) else {
            panic!("no column {name} among {:?}", self.columns)
        };
        self.rows.iter().map(|row| row[index].as_str()).collect()
    }

    #[track_caller]
    pub fn ints(&self, name: &str) -> Vec<i64> {
        self.column(name).into_iter().map(integer).collect()
    }

    fn parse(text: &str) -> Self {
        // A row that is a lone NULL is an empty line, which a CSV reader would pass over.
        let mut in_quotes = false;
        let mut csv = String::new();
        for line in text.split_inclusive('\n') {
            csv += if line == "\n" && !in_quotes { "\"\"\n" } else { line };
            in_quotes ^= line.matches('"').count() % 2 == 1;
        }
        let reader = csv::ReaderBuilder::new().has_headers(false).from_reader(csv.as_bytes());
        let mut rows = reader
            .into_records()
            .map(|row| row.expect("tp-query prints CSV").iter().map(String::from).collect());
        Self { columns: rows.next().unwrap_or_default(), rows: rows.collect() }
    }
}

#[track_caller]
fn integer(cell: &str) -> i64 {
    cell.parse().unwrap_or_else(|_| panic!("{cell:?} is not an integer"))
}

/// One table per query. Fails the test if `tp-query --check` finds fault with the trace.
/// Each call costs two seconds, so ask everything at once.
#[track_caller]
pub fn query<const N: usize>(trace: impl AsRef<Path>, queries: [&str; N]) -> Option<[Table; N]> {
    let is_perfetto = |it: DirEntry| it.file_name().to_string_lossy().starts_with("perfetto-");
    if !fs::read_dir(tools_cache()).into_iter().flatten().flatten().any(is_perfetto) {
        skip("Perfetto's trace processor is not installed; run scripts/test --setup");
        return None;
    }
    let outcome = Cmd::new(tool("node")?)
        .arg(repo_path("scripts/tp-query"))
        .env("ROCSYS_TOOLS_CACHE", tools_cache())
        .arg("--check")
        .arg(trace.as_ref())
        .args(queries.iter().flat_map(|query| [query, END_QUERY]))
        .succeeds();
    let mut tables = outcome.stdout.split(END_OUTPUT).map(|text| {
        let text = text.strip_prefix('\n').unwrap_or(text);
        Table::parse(text.strip_suffix('\n').unwrap_or(text))
    });
    Some(std::array::from_fn(|_| tables.next().expect("a table per query")))
}
