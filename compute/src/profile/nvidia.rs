//! Passes on NVIDIA GPUs, through a library that the driver loads into the application.
//!
//! The first pass only times kernels: counting floating-point operations rewrites a kernel and slows
//! it. That pass also decides which launches the filters select. Each later run counts as many of
//! the counters that are left as CUPTI can read at once.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use foldhash::HashMap;
use regex::Regex;
use rocsys_system::demangle;

use super::application::{files_ending_in, scratch_directory};
use super::directory::{self, Directory};
use super::libraries::{Attribute, CudaDriver, cuda_library};
use super::options::Vendor;
use super::pass_table::{Launch, PassTable};
use super::system::{Gpu, model_name};
use super::{Run, protocol};
use crate::metrics::nvidia::{Capability, Gate, L2_BYTES};
use crate::{Error, Result};

/// The shared library that counts inside a CUDA application.
const INJECTION_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/librocsys-counters.so"));

/// What CUPTI counts for [`L2_BYTES`], and the size of each.
const L2_SECTORS: (&str, f64) = ("lts__t_sectors_srcunit_tex.sum", 32.0);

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
    let panels = run.choose_blocks(&first_gpu.architecture)?;
    let mut needs = panels.needs(&run.blocks, 0)?.counters;
    let injection = run.host.unpack_library("librocsys-counters", INJECTION_LIBRARY);
    let mut session = Session {
        injection: injection.map_err(Error::new)?,
        libraries: cuda_library("libcupti", "libnvperf_", driver.major_version())?,
        names: HashMap::default(),
        runs: 1,
    };

    // How many passes there will be depends on the GPU and on what the kernels do.
    run.progress("pass 1: durations");
    let (rows, launches) = session.time(run, pattern.as_ref())?;
    let gpu = describe(driver, rows.first().ok_or_else(|| run.no_launch_error())?.gpu)?;
    if gpu.architecture != first_gpu.architecture {
        needs = run.choose_blocks(&gpu.architecture)?.needs(&run.blocks, 0)?.counters;
    }
    run.keep(&gpu, table(0, Vec::new(), rows))?;

    // Counting in rewritten code changes what the hardware does, so the two never share a run.
    let (rewritten, hardware): (Vec<_>, Vec<_>) =
        needs.iter().cloned().partition(|name| name.contains("_sass_"));
    let (tensor, mut first): (Vec<_>, Vec<_>) =
        hardware.into_iter().partition(|name| name.contains("_ops_path_tensor_"));
    // Most tensor counters need a run each. Their gates, which show whether such instructions ran
    // at all, fit into the first run, so the runs for unused formats can be skipped.
    let capability = Capability::of(&gpu.architecture).filter(|_| tensor.len() > 1);
    let gate_of = |name: &str| capability?.gate_of(name);
    let gates = tensor.iter().filter_map(|name| gate_of(name));
    let gates = gates.flat_map(|gate| [gate.instructions].into_iter().chain(gate.others));
    first.extend(gates.collect::<BTreeSet<_>>());

    let mut lacking = session.count_all(run, &gpu, "bytes and instructions", first, &launches)?;
    lacking.extend(session.count_all(run, &gpu, "vector operations", rewritten, &launches)?);
    let (unused, used): (Vec<_>, Vec<_>) = tensor
        .into_iter()
        .partition(|name| gate_of(name).is_some_and(|gate| family_is_unused(&gate, &run.passes)));
    if !unused.is_empty() {
        let zeros = |launch: &Launch| Launch {
            times: None,
            values: vec![0.0; unused.len()],
            ..launch.clone()
        };
        // The gates were in the first pass that counted.
        let rows = run.passes[1].rows.iter().map(zeros).collect();
        run.keep(&gpu, table(run.passes.len(), unused, rows))?;
    }
    lacking.extend(session.count_all(run, &gpu, "tensor operations", used, &launches)?);
    run.warn_of_missing("this GPU cannot read", lacking.into_iter().filter(|c| needs.contains(c)));
    Ok(gpu)
}

/// Whether the first pass that counted shows that no launch had an instruction behind `gate`.
fn family_is_unused(gate: &Gate, passes: &[PassTable]) -> bool {
    let Some(pass) = passes.get(1) else { return false };
    let total = |name: &String| {
        let column = pass.counters.iter().position(|counter| counter == name)?;
        Some(pass.rows.iter().map(|launch| launch.values[column]).sum::<f64>())
    };
    let others = gate.others.as_ref().map_or(Some(0.0), total);
    others.is_some() && total(&gate.instructions) == others
}

fn table(number: usize, counters: Vec<String>, rows: Vec<Launch>) -> PassTable {
    let request = format!("pmc: {}\n", counters.join(" "));
    PassTable { name: format!("pmc_perf_{number}"), request, accumulator: None, counters, rows }
}

pub(super) fn describe(driver: CudaDriver, device: u64) -> Result<Gpu> {
    let attribute = |which| driver.attribute(device, which);
    let (major, minor, warp) = (
        attribute(Attribute::CapabilityMajor)?,
        attribute(Attribute::CapabilityMinor)?,
        attribute(Attribute::WarpSize)?,
    );
    let (clock, memory_clock) =
        (attribute(Attribute::ClockKhz)? / 1000, attribute(Attribute::MemoryClockKhz)? / 1000);
    let details = [
        ("wave_size", warp),
        ("workgroup_max_size", attribute(Attribute::MaxBlockThreads)?),
        ("max_waves_per_cu", attribute(Attribute::MaxMultiprocessorThreads)? / warp.max(1)),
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
        compute_units: attribute(Attribute::Multiprocessors)?,
        l2_kib: attribute(Attribute::L2Bytes)? / 1024,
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
    /// How often the application has been started.
    runs: usize,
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
            (protocol::COUNTERS_FILE, counters.join("\n").replace(L2_BYTES, L2_SECTORS.0).as_str()),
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

    /// Runs the application until every counter is read. Returns those that the GPU lacks.
    fn count_all(
        &mut self,
        run: &mut Run,
        gpu: &Gpu,
        what: &str,
        mut left: Vec<String>,
        launches: &str,
    ) -> Result<BTreeSet<String>> {
        let mut lacking = BTreeSet::new();
        while !left.is_empty() {
            self.runs += 1;
            let (number, selected, size) = (self.runs, run.passes[0].rows.len(), left.len());
            run.progress(format!(
                "pass {number}: {what} (launches: {selected}, counters left: {size})"
            ));
            let name = format!("pmc_perf_{}", run.passes.len());
            let reports = self.reports(run, &name, &left, launches)?;
            let all = |kind| reports.iter().flat_map(move |report| lines(report, kind));
            let choices: BTreeSet<&str> = all(protocol::CHOSEN).collect();
            if choices.len() > 1 {
                return Err(Error::new(
                    "kernels ran on GPUs of two kinds; choose one with CUDA_VISIBLE_DEVICES",
                ));
            }
            let chosen = choices.iter().flat_map(|line| line.split_terminator('\t'));
            let chosen = chosen.map(|name| name.replace(L2_SECTORS.0, L2_BYTES)).collect();
            let mut pass = table(run.passes.len(), chosen, Vec::new());
            let row = |line| {
                let (launch, _, cells) = self.launch(line)?;
                let values: Vec<f64> =
                    cells.map(|cell| cell.parse().ok()).collect::<Option<_>>()?;
                (values.len() == pass.counters.len()).then_some(Launch { values, ..launch })
            };
            pass.rows =
                all(protocol::COUNTED).map(row).collect::<Option<_>>().ok_or_else(damaged)?;
            if let Some(column) = pass.counters.iter().position(|name| name == L2_BYTES) {
                pass.rows.iter_mut().for_each(|launch| launch.values[column] *= L2_SECTORS.1);
            }
            let unavailable = all(protocol::UNAVAILABLE);
            lacking.extend(unavailable.map(|name| name.replace(L2_SECTORS.0, L2_BYTES)));
            left.retain(|name| !pass.counters.contains(name) && !lacking.contains(name));
            // A run that launched none of the kernels chose nothing, and `keep` reports it.
            if !pass.counters.is_empty() || left.len() == size {
                run.keep(gpu, pass)?;
            }
        }
        Ok(lacking)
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
