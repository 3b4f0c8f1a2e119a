//! Counter passes and PC sampling on AMD GPUs, through `rocprofv3`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use super::Run;
use super::application::{files_ending_in, read_output, scratch_directory};
use super::pass_table::PassTable;
use super::rocprofv3::Rocprofv3;
use super::rocprofv3_agents::Agent;
use super::rocprofv3_output::read_pass;
use super::system::Gpu;
use crate::counters::{CounterSet, Definitions, Device, Needs, Pass, Schema, plan_passes};
use crate::metrics::Panels;
use crate::pc_sampling::Method;
use crate::workload::format::SAMPLES;
use crate::{Error, Result};

/// Every GPU has these, and analysis checks and normalises by them.
const BASIC_COUNTERS: [&str; 2] = ["GRBM_GUI_ACTIVE", "SQ_WAVES"];
const BUILT_IN_ARCHITECTURES: [&str; 4] = ["gfx908", "gfx90a", "gfx950", "gfx942"];

pub(super) fn collect(run: &mut Run) -> Result<Gpu> {
    let tool = Rocprofv3::find()?;
    if run.options.wants_pc_samples() {
        tool.require("--pc-sampling-method", "PC sampling", "6.4")?;
        if run.options.sampling_method == Some(Method::Stochastic) {
            tool.require("--agent-index", "stochastic PC sampling", "7.0")?;
        }
    }
    // The plan depends on the GPU. If the machine has several kinds, a first pass finds the one used.
    let mut agent = None;
    let device = match only_kind_of_gpu() {
        Some(device) => device,
        None => {
            check_blocks(run)?;
            run.progress("pass 1: finding out which GPU the application uses");
            let first = plan_passes(&Needs::new(BASIC_COUNTERS), None)?.remove(0);
            agent.insert(count(run, &tool, &first, None)?).device.clone()
        }
    };
    let (mut passes, schema) = plan(run, &tool, &device)?;
    let unleveled = passes.iter_mut().filter(|pass| pass.accumulator.is_none());
    unleveled.zip(run.passes.len()..).for_each(|(pass, n)| pass.name = format!("pmc_perf_{n}"));

    let total = run.passes.len() + passes.len() + usize::from(run.options.wants_pc_samples());
    let since = (Instant::now(), run.passes.len());
    for pass in &passes {
        let size = pass.counters.len();
        let plural = if size == 1 { "" } else { "s" };
        announce(run, total, &format!("{}, {size} counter{plural}", pass.name), since);
        agent = Some(count(run, &tool, pass, Some((&device, schema)))?);
    }
    let gpu = agent.ok_or_else(|| run.no_launch_error())?.gpu;
    if run.options.wants_pc_samples() {
        announce(run, total, "PC sampling", since);
        sample(run, &tool, &gpu)?;
    }
    Ok(gpu)
}

/// Announces the next pass and estimates the time left. `since` is when timing began, and how many
/// passes were done by then.
fn announce(run: &Run, total: usize, what: &str, since: (Instant, usize)) {
    let (done, (start, done_before)) = (run.passes.len(), since);
    let estimate = match done - done_before {
        0 => String::new(),
        timed => {
            let left = start.elapsed().as_secs_f64() / timed as f64 * (total - done) as f64;
            format!(" (about {} s left)", left.ceil())
        }
    };
    run.progress(format!("pass {} of {total}: {what}{estimate}", done + 1));
}

fn only_kind_of_gpu() -> Option<Device> {
    let mut all = Device::discover(Path::new(Device::TOPOLOGY)).ok()?;
    let last = all.pop()?;
    all.iter().all(|other| same_kind(other, &last)).then_some(last)
}

fn same_kind(one: &Device, other: &Device) -> bool {
    (one.architecture(), one.dies()) == (other.architecture(), other.dies())
}

/// Refuses, before any run, ids and sets that no architecture has.
fn check_blocks(run: &Run) -> Result<()> {
    let check = |architecture| {
        let panels = Panels::load(architecture, run.options.config_dir.as_deref())?;
        match run.options.set {
            Some(set) => set.resolve(&panels).map(drop),
            None => panels.needs(&run.options.blocks, 1).map(drop),
        }
    };
    let mut outcome = Ok(());
    for architecture in BUILT_IN_ARCHITECTURES {
        outcome = check(architecture);
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// The passes, and the schema in which the tool reads further definitions.
fn plan(run: &mut Run, tool: &Rocprofv3, device: &Device) -> Result<(Vec<Pass>, Schema)> {
    let panels = run.choose_blocks(device.architecture())?;
    let mut needs =
        panels.needs(&run.blocks, (device.dies() * device.channels_per_die()) as u32)?;
    needs.counters.extend(BASIC_COUNTERS.map(String::from));
    for pass in &run.passes {
        needs.counters.retain(|name| !pass.counters.contains(name));
    }
    // If the definitions cannot be read, every counter is passed on for rocprofv3 to check.
    let mut schema = if tool.has("--agent-index") { Schema::Listed } else { Schema::Keyed };
    let available = tool.definitions_path().and_then(|path| {
        let definitions = Definitions::load(&path)?;
        schema = definitions.schema();
        CounterSet::new(&definitions, device)
    });
    let available = available
        .inspect_err(|error| run.warn(format!("planning without counter definitions: {error}")))
        .ok();
    if let Some(available) = &available {
        run.warn_of_missing("this ROCm does not define", needs.remove_unavailable(available));
    }
    if !tool.has("--extra-counters") {
        run.warn_of_missing("ROCm before 6.4 cannot read", needs.remove_channels_and_levels());
    }
    Ok((plan_passes(&needs, available.as_ref())?, schema))
}

fn execute(run: &Run, pass: &str, command: &mut Command, output: &Path) -> Result<()> {
    command.args(["--kernel-trace", "--output-format", "csv", "-d"]).arg(output);
    command.arg("--").arg(run.application.program).args(run.application.arguments);
    run.application.run(pass, command)
}

/// Runs and keeps one pass. Returns the first GPU that ran a kernel.
fn count(
    run: &mut Run,
    tool: &Rocprofv3,
    pass: &Pass,
    planned_for: Option<(&Device, Schema)>,
) -> Result<Agent> {
    let scratch = scratch_directory()?;
    let write = |name: &str, text: &str| {
        let path = scratch.path().join(name);
        fs::write(&path, text).map_err(|error| Error::in_file(&path, error)).map(|()| path)
    };
    let mut command = tool.command();
    let request = pass.input_file();
    match tool.has("--pmc") {
        true => command.arg("--pmc").args(&pass.counters),
        false => command.arg("-i").arg(write(&format!("{}.txt", pass.name), &request)?),
    };
    let definitions = planned_for.and_then(|(device, schema)| pass.definitions_in(schema, device));
    if let Some(definitions) = definitions {
        command.arg("--extra-counters").arg(write("extra_counters.yaml", &definitions)?);
    }
    if let Some(pattern) = run.options.kernel_pattern() {
        // The tool would take a pattern that starts with a dash for an option.
        let pattern = if pattern.starts_with('-') { format!("({pattern})") } else { pattern };
        command.args(["--kernel-include-regex", &pattern]);
    }
    if !run.options.dispatches.is_empty() {
        let ranges: Vec<String> = run.options.dispatches.iter().map(ToString::to_string).collect();
        command.args(["--kernel-iteration-range", &format!("[{}]", ranges.join(","))]);
    }
    execute(run, &pass.name, &mut command, &scratch.path().join("out"))?;

    let output = read_output(scratch, read_pass)?;
    let Some(agent) = output.agents.values().next().cloned() else {
        return Err(match run.passes.is_empty() {
            true => run.no_launch_error(),
            false => Error::new(format!("pass {} failed: rocprofv3 wrote no counters", pass.name)),
        });
    };
    let expected = planned_for.map_or(&agent.device, |(device, _)| device);
    if let Some(other) = output.agents.values().find(|other| !same_kind(&other.device, expected)) {
        return Err(Error::new(format!(
            "kernels ran on GPUs of two kinds, {} and {}; choose one with HIP_VISIBLE_DEVICES",
            expected.name(),
            other.device.name()
        )));
    }
    let missing = pass.counters.iter().filter(|name| !output.counters.contains(name)).cloned();
    run.warn_of_missing("rocprofv3 did not return", missing);
    let (name, accumulator) = (pass.name.clone(), pass.accumulator.clone());
    let table =
        PassTable { name, request, accumulator, counters: output.counters, rows: output.rows };
    run.keep(&agent.gpu, table)?;
    Ok(agent)
}

fn sample(run: &Run, tool: &Rocprofv3, gpu: &Gpu) -> Result<()> {
    let can_snapshot =
        !matches!(&*gpu.architecture, "gfx908" | "gfx90a") && tool.has("--agent-index");
    let usual = if can_snapshot { Method::Stochastic } else { Method::HostTrap };
    let method = run.options.sampling_method.unwrap_or(usual);
    // Both give each compute unit one or two thousand samples a second.
    let (unit, usual) = match method {
        Method::HostTrap => ("time", 1000),
        Method::Stochastic => ("cycles", 1 << 20),
    };
    let interval = run.options.sampling_interval.unwrap_or(usual).to_string();
    let scratch = scratch_directory()?;
    let mut command = tool.command();
    command.args(["--pc-sampling-beta-enabled", "--pc-sampling-method", method.name()]);
    command.args(["--pc-sampling-unit", unit, "--pc-sampling-interval", &interval]);
    command.args(["-o", "ps_file_%pid%"]);
    execute(run, "PC sampling", &mut command, scratch.path())?;

    let folder = run.directory()?.path().join(SAMPLES);
    read_output(scratch, |output| {
        let mut files = files_ending_in(output, &format!("pc_sampling_{}.csv", method.name()))?;
        if files.is_empty() {
            run.warn("no PC sample was taken; try a shorter --pc-sampling-interval");
            return Ok(());
        }
        files.extend(files_ending_in(output, "kernel_trace.csv")?);
        let copy =
            |file: &PathBuf| fs::copy(file, folder.join(file.file_name().unwrap_or_default()));
        fs::create_dir_all(&folder)
            .and_then(|()| files.iter().try_for_each(|file| copy(file).map(drop)))
            .map_err(|error| Error::in_file(&folder, error))
    })
}
