//! A small gfx942 workload whose figures can be worked out by hand, as rows for any layout.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::workload::{Rows, to_csv};

const DEVICE: &str = "gpu_arch:gfx942 cu_per_gpu:304 se_per_gpu:32 sqc_per_gpu:160 wave_size:64 \
    max_waves_per_cu:32 lds_banks_per_cu:32 max_sclk:2000 max_mclk:1300 num_xcd:8 \
    total_l2_chan:128 num_hbm_channels:128";

/// Each launch's kernel, grid and duration in ns. Its counters are in proportion to the grid.
pub(crate) const LAUNCHES: [(&str, u64, u64); 6] = [
    ("gemm(float*, int)", 4096, 4000),
    ("copy", 1024, 500),
    ("gemm(float*, int)", 4096, 4000),
    ("copy", 1024, 500),
    ("gemm(float*, int)", 8192, 6000),
    ("gemm(float*, int)", 8192, 6000),
];

/// The counters of two passes, per work-item.
pub(crate) const PASSES: [&[(&str, u64)]; 2] = [
    &[
        ("TCC_HIT_sum", 3),
        ("TCP_TOTAL_CACHE_ACCESSES_sum", 10),
        ("SQ_BUSY_CU_CYCLES", 304),
        ("SQ_LEVEL_WAVES_ACCUM", 2000),
    ],
    &[
        ("TCC_MISS_sum", 1),
        ("GRBM_GUI_ACTIVE", 16),
        ("TCP_TCC_READ_REQ_sum", 5),
        ("TCP_TCC_WRITE_REQ_sum", 0),
        ("TCP_TCC_ATOMIC_WITH_RET_REQ_sum", 0),
        ("TCP_TCC_ATOMIC_WITHOUT_RET_REQ_sum", 0),
    ],
];

pub(crate) fn all_counters() -> Vec<(&'static str, u64)> {
    PASSES.concat()
}

/// `sysinfo.csv`, with blank-separated `name:value` changes. `name:-` leaves a column out.
pub(crate) fn system(changes: &str) -> Rows {
    let mut facts: Vec<(&str, &str)> = Vec::new();
    for (name, value) in
        DEVICE.split(' ').chain(changes.split_whitespace()).filter_map(|f| f.split_once(':'))
    {
        facts.retain(|fact| fact.0 != name);
        facts.extend((value != "-").then_some((name, value)));
    }
    let (names, values) = facts.into_iter().map(|(n, v)| (n.to_owned(), v.to_owned())).unzip();
    vec![names, values]
}

const LAUNCH_TITLES: [&str; 6] =
    ["Dispatch_ID", "Kernel_Name", "GPU_ID", "Grid_Size", "Start_Timestamp", "End_Timestamp"];

/// A row for each launch.
pub(crate) fn wide(counters: &[(&str, u64)]) -> Rows {
    let titles = LAUNCH_TITLES.into_iter().chain(counters.iter().map(|counter| counter.0));
    let mut rows = vec![titles.map(String::from).collect()];
    for (id, (kernel, grid, ns)) in (0u64..).zip(LAUNCHES) {
        let start = 1_000_007 + 10_003 * id;
        let counts = counters.iter().map(|counter| counter.1 * grid);
        let numbers = [0, grid, start, start + ns].into_iter().chain(counts);
        rows.push(
            [id.to_string(), kernel.into()]
                .into_iter()
                .chain(numbers.map(|n| n.to_string()))
                .collect(),
        );
    }
    rows
}

/// A row for each cell of a counter in `wide` that is not empty.
pub(crate) fn long(wide: &Rows) -> Rows {
    let split = LAUNCH_TITLES.len();
    let titles = [&wide[0][..split], &["Counter_Name".into(), "Counter_Value".into()]].concat();
    let mut rows = vec![titles];
    for row in &wide[1..] {
        for (name, value) in wide[0].iter().zip(row).skip(split).filter(|cell| !cell.1.is_empty()) {
            rows.push([&row[..split], &[name.clone(), value.clone()]].concat());
        }
    }
    rows
}

/// Writes a CSV file, gzipped if its name says so.
pub(crate) fn write(path: &Path, rows: &Rows) {
    let is_gzipped = path.extension().unwrap() == "gz";
    let plain = if is_gzipped { path.with_extension("") } else { path.into() };
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&plain, to_csv(rows, &csv::WriterBuilder::new())).unwrap();
    assert!(!is_gzipped || Command::new("gzip").arg(plain).status().unwrap().success());
}

/// The whole workload in one `pmc_perf.csv`, on a device with these changes.
pub(crate) fn write_merged(directory: &Path, changes: &str) {
    write(&directory.join("sysinfo.csv"), &system(changes));
    write(&directory.join("pmc_perf.csv"), &wide(&all_counters()));
}
