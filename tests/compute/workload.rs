//! Recorded workloads, changed copies of them, and the tables that `analyze` makes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rocsys_test_support::{Cmd, Scratch, data};

/// A CSV file's rows, the header first.
pub(crate) type Rows = Vec<Vec<String>>;

pub(crate) fn recorded(name: &str) -> Option<PathBuf> {
    data(format!("compute/workloads/{name}/input"))
}

pub(crate) fn files_in(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// A writable copy of a directory's files.
pub(crate) fn copy(from: &Path, scratch: &Scratch, name: &str) -> PathBuf {
    let to = scratch.path(name);
    fs::create_dir_all(&to).unwrap();
    for file in files_in(from).into_iter().filter(|path| path.is_file()) {
        fs::write(to.join(file.file_name().unwrap()), fs::read(&file).unwrap()).unwrap();
    }
    to
}

pub(crate) fn read_rows(path: &Path) -> Rows {
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_path(path).unwrap();
    reader.records().map(|row| row.unwrap().iter().map(String::from).collect()).collect()
}

pub(crate) fn to_csv(rows: &Rows, format: &csv::WriterBuilder) -> String {
    let mut writer = format.from_writer(Vec::new());
    rows.iter().for_each(|row| writer.write_record(row).unwrap());
    String::from_utf8(writer.into_inner().unwrap()).unwrap()
}

pub(crate) fn edit(path: &Path, change: impl FnOnce(&mut Rows)) {
    let mut rows = read_rows(path);
    change(&mut rows);
    fs::write(path, to_csv(&rows, &csv::WriterBuilder::new())).unwrap();
}

pub(crate) fn position(rows: &Rows, title: &str) -> usize {
    rows[0].iter().position(|known| known == title).unwrap_or_else(|| panic!("no {title}"))
}

/// Changes each cell of a column, given its row from 0 and its text.
pub(crate) fn edit_column(path: &Path, title: &str, change: impl Fn(usize, &str) -> String) {
    edit(path, |rows| {
        let column = position(rows, title);
        for (number, row) in rows[1..].iter_mut().enumerate() {
            row[column] = change(number, &row[column]);
        }
    });
}

/// `analyze` with blank-separated `flags`, blind to any ROCm installation.
pub(crate) fn analyze(scratch: &Scratch, workload: &Path, flags: &str) -> Cmd {
    let command = scratch.rocsys("rocsys-compute").env("ROCM_PATH", scratch.path("no-rocm"));
    command.args(["analyze", "-p"]).arg(workload).args(flags.split_whitespace())
}

/// The CSV files that a command writes, by name.
pub(crate) fn tables(command: Cmd) -> BTreeMap<String, Rows> {
    let output = Scratch::new();
    command.args(["--output-format", "csv", "--output-name"]).arg(output.dir()).succeeds();
    let files = files_in(output.dir()).into_iter().filter(|f| f.extension().unwrap() == "csv");
    files
        .map(|file| (file.file_name().unwrap().to_str().unwrap().into(), read_rows(&file)))
        .collect()
}

/// The cell of the row that begins with `name`.
pub(crate) fn cell<'a>(rows: &'a Rows, name: &str, title: &str) -> &'a str {
    let row = rows.iter().find(|row| row[0] == name).unwrap_or_else(|| panic!("no {name}"));
    &row[position(rows, title)]
}

pub(crate) const TOP_KERNELS: &str = "0.1_Top_Kernels.csv";
pub(crate) const SPEED_OF_LIGHT: &str = "2.1_System_Speed-of-Light.csv";
pub(crate) const RATES: &str = "4.1_Roofline_Performance_Rates.csv";
