//! What the flags do that set more than one setting, or translate their values.

use crate::output_options::FORMAT_SWITCHES;
use anyhow::{Result, bail};
use rocsys_settings::{
    AnySetting, Setting, Settings, presets,
    table::*,
    value::{choose, switch, words},
    why_absent,
};

pub(super) const TIMERS: &[&str] = &["cputime", "realtime"];

fn choices(
    values: &[String],
    known: &[&'static str],
    others: &[&'static str],
) -> Result<Vec<&'static str>> {
    values.iter().flat_map(|value| words(value)).map(|word| choose(word, known, others)).collect()
}

pub(super) fn is_on(values: &[String]) -> Result<bool> {
    match values.first().map_or(Some(true), |value| switch(value)) {
        Some(is_on) => Ok(is_on),
        None => bail!("{:?} is neither on nor off", values[0]),
    }
}

pub(super) fn preset(settings: &mut Settings, values: &[String]) -> Result<()> {
    values.iter().try_for_each(|name| presets::load(name).map(|preset| settings.extend(preset)))
}

pub(super) fn output(settings: &mut Settings, values: &[String]) -> Result<()> {
    [OUTPUT_PATH, OUTPUT_PREFIX]
        .into_iter()
        .zip(values)
        .try_for_each(|(setting, value)| settings.set(setting, value))
}

pub(super) fn config(settings: &mut Settings, values: &[String]) -> Result<()> {
    settings.set(CONFIG_FILE, &values.join(":"))
}

pub(super) fn verbose(settings: &mut Settings, values: &[String]) -> Result<()> {
    settings.set(VERBOSE, values.first().map_or("1", String::as_str))
}

pub(super) fn output_format(settings: &mut Settings, values: &[String]) -> Result<()> {
    // Here `json` is a profile, as it is upstream, although `export` takes it for Chrome's format.
    const PROFILES: [&str; 2] = ["text", "json"];
    let formats = || FORMAT_SWITCHES.iter().map(|(format, _)| format);
    let names: Vec<_> = formats().map(|format| format.name).chain(PROFILES).collect();
    let aliases: Vec<_> = formats().flat_map(|it| it.aliases).copied().chain(["txt"]).collect();
    let chosen = choices(values, &names, &aliases)?;
    let has = |names: &[&str]| names.iter().any(|name| chosen.contains(name));
    for (format, switch) in FORMAT_SWITCHES {
        let mut names = format.names().filter(|name| !PROFILES.contains(name));
        settings.turn(switch, names.any(|name| has(&[name])));
    }
    settings.turn(PROFILE, has(&["text", "txt", "json"]));
    settings.turn(TEXT_OUTPUT, has(&["text", "txt"]));
    settings.turn(JSON_OUTPUT, has(&["json"]));
    Ok(())
}

pub(super) fn profile_format(settings: &mut Settings, values: &[String]) -> Result<()> {
    let formats = choices(values, &["text", "json", "console"], &[])?;
    if !settings.is_set(PROFILE) {
        settings.turn(PROFILE, true);
    }
    for (setting, format) in
        [(TEXT_OUTPUT, "text"), (JSON_OUTPUT, "json"), (COUT_OUTPUT, "console")]
    {
        settings.turn(setting, formats.contains(&format));
    }
    Ok(())
}

pub(super) fn sample(settings: &mut Settings, values: &[String]) -> Result<()> {
    settings.turn(USE_SAMPLING, true);
    for timer in choices(values, TIMERS, &[])? {
        settings.turn(if timer == "cputime" { SAMPLING_CPUTIME } else { SAMPLING_REALTIME }, true);
    }
    Ok(())
}

pub(super) fn cpu_timer(settings: &mut Settings, values: &[String]) -> Result<()> {
    timer(
        settings,
        values,
        SAMPLING_CPUTIME,
        [SAMPLING_CPUTIME_FREQ, SAMPLING_CPUTIME_DELAY, SAMPLING_CPUTIME_TIDS],
    )
}

pub(super) fn real_timer(settings: &mut Settings, values: &[String]) -> Result<()> {
    timer(
        settings,
        values,
        SAMPLING_REALTIME,
        [SAMPLING_REALTIME_FREQ, SAMPLING_REALTIME_DELAY, SAMPLING_REALTIME_TIDS],
    )
}

fn timer(
    settings: &mut Settings,
    values: &[String],
    timer: &Setting<bool>,
    [rate, delay, threads]: [&AnySetting; 3],
) -> Result<()> {
    settings.turn(USE_SAMPLING, true);
    settings.turn(timer, true);
    [rate, delay]
        .into_iter()
        .zip(values)
        .try_for_each(|(setting, value)| settings.set(setting, value))?;
    values
        .get(2..)
        .filter(|ids| !ids.is_empty())
        .map_or(Ok(()), |ids| settings.set(threads, &ids.join(",")))
}

pub(super) fn host(settings: &mut Settings, values: &[String]) -> Result<()> {
    settings.turn(CPU_FREQ_ENABLED, is_on(values)?);
    if is_on(values)? {
        settings.turn(USE_PROCESS_SAMPLING, true);
        settings.turn(USE_AMD_SMI, false);
    }
    Ok(())
}

pub(super) fn device(settings: &mut Settings, values: &[String]) -> Result<()> {
    settings.turn(USE_AMD_SMI, is_on(values)?);
    if is_on(values)? {
        settings.turn(USE_PROCESS_SAMPLING, true);
    }
    Ok(())
}

pub(super) fn sources(settings: &mut Settings, values: &[String], is_on: bool) -> Result<()> {
    let sources = [
        ("rocm", USE_ROCM),
        ("amd-smi", USE_AMD_SMI),
        ("mpip", USE_MPIP),
        ("rcclp", USE_RCCLP),
        ("ompt", USE_OMPT),
        ("kokkosp", USE_KOKKOSP),
        ("mutex-locks", TRACE_THREAD_LOCKS),
        ("rw-locks", TRACE_THREAD_RW_LOCKS),
        ("spin-locks", TRACE_THREAD_SPIN_LOCKS),
    ];
    let names = Vec::from_iter(["all"].into_iter().chain(sources.map(|it| it.0)));
    let older = ["roctracer", "rocm-smi", "roctx", "rocprofiler"];
    for source in choices(values, &names, &older)? {
        let source = match source {
            "roctracer" => "rocm",
            "rocm-smi" => "amd-smi",
            other => other,
        };
        if older.contains(&source) {
            let flag = if is_on { "--include" } else { "--exclude" };
            let reason = why_absent(&format!("USE_{}", source.to_uppercase())).unwrap_or_default();
            settings.remark(format!("{flag} {source} has no effect in rocsys: {reason}"));
        }
        for (name, setting) in sources {
            // Locks can give millions of events a second, so they must be asked for by name.
            if source == name || source == "all" && !(is_on && name.ends_with("-locks")) {
                settings.turn(setting, is_on);
            }
        }
    }
    Ok(())
}

/// The words of `values` in one list, with each short name replaced by the full one.
fn spelled_out(values: &[String], short_names: &[(&str, &str)]) -> String {
    let in_full = |word| {
        let found = short_names.iter().find(|(short, _)| short.eq_ignore_ascii_case(word));
        found.map_or(word, |(_, full)| *full)
    };
    values.iter().flat_map(|value| words(value)).map(in_full).collect::<Vec<_>>().join(",")
}

/// Turns `switch` on, and gives `detail` its value if there is one.
fn turn_on_with(
    settings: &mut Settings,
    switch: &Setting<bool>,
    detail: &AnySetting,
    value: &str,
) -> Result<()> {
    settings.turn(switch, true);
    if value.is_empty() { Ok(()) } else { settings.set(detail, value) }
}

pub(super) fn cpu(settings: &mut Settings, values: &[String]) -> Result<()> {
    turn_on_with(settings, USE_SAMPLING, SAMPLING_FREQ, &values.join(" "))
}

pub(super) fn gpu(settings: &mut Settings, values: &[String]) -> Result<()> {
    let names = [
        ("temperature", "temp"),
        ("usage", "busy"),
        ("utilization", "busy"),
        ("memory", "mem_usage"),
    ];
    settings.turn(USE_PROCESS_SAMPLING, true);
    turn_on_with(settings, USE_AMD_SMI, AMD_SMI_METRICS, &spelled_out(values, &names))
}

pub(super) fn rocm(settings: &mut Settings, values: &[String]) -> Result<()> {
    let names = [
        ("hip", "hip_runtime_api"),
        ("hip_runtime", "hip_runtime_api"),
        ("hip_compiler", "hip_compiler_api"),
        ("marker", "marker_api"),
        ("kernel", "kernel_dispatch"),
        ("kernels", "kernel_dispatch"),
        ("memory", "memory_copy"),
        ("mem", "memory_copy"),
        ("hsa", "hsa_api"),
        ("rccl", "rccl_api"),
        ("scratch", "scratch_memory"),
    ];
    turn_on_with(settings, USE_ROCM, ROCM_DOMAINS, &spelled_out(values, &names))
}

pub(super) fn parallel(settings: &mut Settings, values: &[String]) -> Result<()> {
    const ABSENT: &[&str] = &["shmem", "ucx"];
    let traced =
        [("mpi", USE_MPIP), ("rccl", USE_RCCLP), ("openmp", USE_OMPT), ("kokkos", USE_KOKKOSP)];
    let other_names = [
        ("mpip", "mpi"),
        ("rcclp", "rccl"),
        ("omp", "openmp"),
        ("ompt", "openmp"),
        ("kokkosp", "kokkos"),
    ];
    let runtimes = choices(&[spelled_out(values, &other_names)], &traced.map(|it| it.0), ABSENT)?;
    for (name, setting) in traced {
        settings.turn(setting, runtimes.is_empty() || runtimes.contains(&name));
    }
    for runtime in runtimes.iter().filter(|runtime| ABSENT.contains(runtime)) {
        settings.remark(format!("--parallel={runtime} has no effect: that runtime is not traced"));
    }
    Ok(())
}
