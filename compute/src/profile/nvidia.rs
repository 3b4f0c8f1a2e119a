//! Passes on NVIDIA GPUs, through a library that the driver loads into the application.
//!
//! The first pass only times kernels: counting floating-point operations rewrites a kernel and slows
//! it. That pass also decides which launches the filters select.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use foldhash::HashMap;
use regex::Regex;
use rocsys_trace_schema::demangle;

use super::application::{files_ending_in, scratch_directory};
use super::directory::{self, Directory};
use super::libraries::{CudaDriver, cuda_library};
use super::options::Vendor;
use super::pass_table::{Launch, PassTable};
use super::system::{Gpu, model_name};
use super::{Run, protocol};
use crate::metrics::Panels;
use crate::{Error, Result};

/// The shared library that counts inside a CUDA application.
const INJECTION_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/librocsys-counters.so"));

pub(super) fn is_present() -> bool {
    CudaDriver::open().is_ok()
}

pub(super) fn collect(run: &mut Run) -> Result<Gpu> {
    let driver = CudaDriver::open().map_err(|e| Error::new(format!("found no NVIDIA GPU: {e}")))?;
    if run.options.wants_pc_samples() {
        return Err(Error::new("PC sampling (-b 21) needs an AMD GPU"));
    }
    let pattern = run.options.kernel_pattern().map(|pattern| Regex::new(&pattern)).transpose();
    let pattern = pattern.map_err(|error| {
        let text = error.to_string();
        Error::new(format!("-k is no regular expression: {}", text.lines().last().unwrap_or("")))
    })?;
    let first_gpu = describe(driver, 0)?;
    directory::check(&Directory::path_for(run.options, &first_gpu), run.options.overwrite)?;
    let panels = Panels::load(&first_gpu.architecture, run.options.config_dir.as_deref())?;
    // Counters of rewritten code and those of the hardware each fit one pass, but not together.
    let (rewritten, hardware): (Vec<String>, Vec<String>) = panels
        .needs(&run.options.blocks, 0)?
        .counters
        .into_iter()
        .partition(|c| c.contains("_sass_"));
    let groups: Vec<_> =
        [hardware, rewritten].into_iter().filter(|group| !group.is_empty()).collect();
    let injection = run.host.unpack_library("librocsys-counters", INJECTION_LIBRARY);
    let mut session = Session {
        injection: injection.map_err(Error::new)?,
        libraries: cuda_library("libcupti", "libnvperf_", driver.major_version)?,
        names: HashMap::default(),
    };

    // The passes differ too much in length for one to predict the next.
    let total = groups.len() + 1;
    run.progress(format!("pass 1 of {total}: durations"));
    let (rows, launches) = session.time(run, pattern.as_ref())?;
    let gpu = describe(driver, rows.first().ok_or_else(|| run.no_launch_error())?.gpu)?;
    let selected = rows.len();
    run.keep(&gpu, table(0, Vec::new(), rows))?;
    for counters in groups {
        let mut pass = table(run.passes.len(), counters, Vec::new());
        let (number, counters) = (run.passes.len() + 1, pass.counters.len());
        run.progress(format!(
            "pass {number} of {total}: {counters} counters of {selected} launches"
        ));
        pass.rows = session.count(run, &pass, &launches)?;
        run.keep(&gpu, pass)?;
    }
    Ok(gpu)
}

fn table(number: usize, counters: Vec<String>, rows: Vec<Launch>) -> PassTable {
    let request = format!("pmc: {}\n", counters.join(" "));
    PassTable { name: format!("pmc_perf_{number}"), request, accumulator: None, counters, rows }
}

pub(super) fn describe(driver: CudaDriver, device: u64) -> Result<Gpu> {
    // The numbers are those of `CUdevice_attribute`.
    let attribute = |number| driver.attribute(device, number);
    let (major, minor, warp) = (attribute(75)?, attribute(76)?, attribute(10)?);
    let (clock, memory_clock) = (attribute(13)? / 1000, attribute(36)? / 1000);
    let details = [
        ("wave_size", warp),
        ("workgroup_max_size", attribute(1)?),
        ("max_waves_per_cu", attribute(39)? / warp.max(1)),
        ("max_sclk", clock),
        ("cur_sclk", clock),
        ("max_mclk", memory_clock),
        ("cur_mclk", memory_clock),
        ("num_xcd", 1),
    ];
    let architecture = format!("sm_{major}{minor}");
    Ok(Gpu {
        vendor: Vendor::Nvidia,
        model: model_name(&driver.name(device)?, &architecture),
        architecture,
        compute_units: attribute(16)?,
        l2_kib: attribute(38)? / 1024,
        details: details.map(|(title, value)| (title, value.to_string())).into(),
    })
}

/// A line of the timing pass's report.
struct Timed<'a> {
    launch: Launch,
    symbol: &'a str,
    order: u64,
    is_in_graph: bool,
}

struct Session {
    injection: PathBuf,
    libraries: Vec<PathBuf>,
    /// Demangled, by symbol.
    names: HashMap<String, Arc<str>>,
}

impl Session {
    /// Runs the application, and returns each process's report.
    fn reports(
        &self,
        run: &Run,
        pass: &str,
        counters: &[String],
        launches: &str,
    ) -> Result<Vec<String>> {
        let scratch = scratch_directory()?;
        let libraries: Vec<_> = self.libraries.iter().map(|path| path.to_string_lossy()).collect();
        for (name, text) in [
            (protocol::LIBRARIES_FILE, libraries.join("\n").as_str()),
            (protocol::COUNTERS_FILE, counters.join("\n").as_str()),
            (protocol::LAUNCHES_FILE, launches),
        ] {
            let path = scratch.path().join(name);
            fs::write(&path, text).map_err(|error| Error::in_file(&path, error))?;
        }
        let mut command = Command::new(run.application.program);
        command.args(run.application.arguments).env("CUDA_INJECTION64_PATH", &self.injection);
        let ended =
            run.application.run(pass, command.env(protocol::DIRECTORY_VARIABLE, scratch.path()));

        let read = |path: &Path| fs::read_to_string(path).map_err(|e| Error::in_file(path, e));
        let paths = files_ending_in(scratch.path(), protocol::REPORT_SUFFIX)?;
        let reports: Vec<String> = paths.iter().map(|path| read(path)).collect::<Result<_>>()?;
        match reports.iter().find_map(|report| lines(report, protocol::FAILURE).next()) {
            Some(message) => Err(Error::new(format!("pass {pass} failed: {message}"))),
            None => ended.map(|()| reports),
        }
    }

    /// A reported launch, its symbol, and the cells after its grid.
    fn launch<'a>(
        &mut self,
        line: &'a str,
    ) -> Option<(Launch, &'a str, std::str::Split<'a, char>)> {
        let mut cells = line.split('\t');
        let symbol = cells.next()?;
        let (gpu, grid) = (cells.next()?.parse().ok()?, cells.next()?.parse().ok()?);
        if !self.names.contains_key(symbol) {
            self.names.insert(symbol.into(), demangle(symbol).into());
        }
        let kernel = self.names[symbol].clone();
        Some((Launch { kernel, gpu, grid, ..Launch::default() }, symbol, cells))
    }

    fn timed_launch<'a>(&mut self, line: &'a str) -> Option<Timed<'a>> {
        let (mut launch, symbol, cells) = self.launch(line)?;
        let numbers: Vec<u64> = cells.map(|cell| cell.parse().ok()).collect::<Option<_>>()?;
        let [order, graph, block, shared, local, registers, start, end] =
            numbers.try_into().ok()?;
        launch.resources = [block, shared, local, registers, 0, 0];
        launch.times = (0 < start && start <= end).then_some((start, end));
        Some(Timed { launch, symbol, order, is_in_graph: graph != 0 })
    }

    /// The selected launches, and the text that names them to the counting passes.
    fn time(&mut self, run: &Run, pattern: Option<&Regex>) -> Result<(Vec<Launch>, String)> {
        let reports = self.reports(run, "pmc_perf_0", &[], "")?;
        let (mut rows, mut in_graphs) = (Vec::new(), 0);
        let mut selected: BTreeMap<&str, BTreeSet<u64>> = BTreeMap::new();
        for report in &reports {
            if !report.lines().any(|line| line == protocol::COMPLETE) {
                run.warn("a process ended without running its exit handlers, so its last launches are missing");
            }
            let mut timed = Vec::new();
            for line in lines(report, protocol::TIMED) {
                let launch = self.timed_launch(line).ok_or_else(damaged)?;
                if pattern.is_none_or(|pattern| pattern.is_match(&launch.launch.kernel)) {
                    in_graphs += u64::from(launch.is_in_graph);
                    timed.extend((!launch.is_in_graph).then_some(launch));
                }
            }
            timed.sort_by_key(|launch| launch.order);
            let mut launched: HashMap<&str, u64> = HashMap::default();
            for Timed { symbol, launch, .. } in timed {
                let number = *launched.entry(symbol).and_modify(|n| *n += 1).or_insert(1);
                let ranges = &run.options.dispatches;
                if ranges.is_empty() || ranges.iter().any(|range| range.contains(number)) {
                    selected.entry(symbol).or_default().insert(number);
                    rows.push(launch);
                }
            }
        }
        warn_of_uncounted(run, in_graphs, &rows);
        Ok((rows, launches_file(selected)))
    }

    fn count(&mut self, run: &Run, pass: &PassTable, launches: &str) -> Result<Vec<Launch>> {
        let reports = self.reports(run, &pass.name, &pass.counters, launches)?;
        let row = |line| {
            let (launch, _, cells) = self.launch(line)?;
            let values: Vec<f64> = cells.map(|cell| cell.parse().ok()).collect::<Option<_>>()?;
            (values.len() == pass.counters.len()).then_some(Launch { values, ..launch })
        };
        let counted = reports.iter().flat_map(|report| lines(report, protocol::COUNTED));
        counted.map(row).collect::<Option<_>>().ok_or_else(damaged)
    }
}

fn warn_of_uncounted(run: &Run, in_graphs: u64, rows: &[Launch]) {
    if in_graphs > 0 {
        run.warn(format!("launches inside CUDA graphs cannot be counted; {in_graphs} left out"));
    }
    if let untimed @ 1.. = rows.iter().filter(|launch| launch.times.is_none()).count() {
        run.warn(format!(
            "{untimed} kernels had not ended when their process did, and have no duration"
        ));
    }
}

/// The content of [`protocol::LAUNCHES_FILE`], from each symbol's launch numbers.
fn launches_file(selected: BTreeMap<&str, BTreeSet<u64>>) -> String {
    let mut text = String::new();
    for (symbol, numbers) in selected {
        text += symbol;
        numbers.iter().for_each(|number| _ = write!(text, "\t{number}"));
        text.push('\n');
    }
    text
}

/// What follows `kind` on each line that starts with it.
fn lines<'a>(report: &'a str, kind: &'a str) -> impl Iterator<Item = &'a str> {
    report.lines().filter_map(move |line| line.strip_prefix(kind)?.strip_prefix('\t'))
}

fn damaged() -> Error {
    Error::new("the application's report is cut off; is the temporary directory (TMPDIR) full?")
}
