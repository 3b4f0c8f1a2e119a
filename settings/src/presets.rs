//! Bundles of settings for common jobs, under upstream's names.

use crate::{
    AnySetting, Settings, Syntax,
    config_file::{json_settings, parse_json, read_text},
    expand_home,
    json::{self, as_setting, member},
    table::*,
    value::{choose, switch},
};
use anyhow::{Context, Result, bail};
use serde_json::Value;

pub struct Preset {
    pub name: &'static str,
    pub about: &'static str,
    pub values: &'static [(&'static AnySetting, &'static str)],
}

const ON: &str = "true";
const OFF: &str = "false";
const ALL_GPU: (&AnySetting, &str) =
    (ROCM_DOMAINS, "hip_api,marker_api,kernel_dispatch,memory_copy");

#[rustfmt::skip]
pub const PRESETS: &[Preset] = &[
    Preset { name: "balanced", about: "Trace, profile, GPU polling and light sampling",
        values: &[(TRACE, ON), (PROFILE, ON), (USE_SAMPLING, ON), (SAMPLING_FREQ, "50"), (USE_AMD_SMI, ON)] },
    Preset { name: "detailed", about: "Trace, profile, sampling, and polling of all CPUs and GPUs",
        values: &[(TRACE, ON), (PROFILE, ON), (USE_SAMPLING, ON), (CPU_FREQ_ENABLED, ON), (SAMPLING_CPUS, "all"), ALL_GPU] },
    Preset { name: "profile-only", about: "A flat profile and no trace",
        values: &[(TRACE, OFF), (PROFILE, ON), (FLAT_PROFILE, ON)] },
    Preset { name: "profile-mpi", about: "A flat profile with MPI calls, and no GPU polling",
        values: &[(TRACE, OFF), (PROFILE, ON), (FLAT_PROFILE, ON), (USE_MPIP, ON), (USE_AMD_SMI, OFF)] },
    Preset { name: "sys-trace", about: "Trace and profile, with the calls that the compiler puts around each launch",
        values: &[(TRACE, ON), (PROFILE, ON), (USE_ROCM, ON), ALL_GPU] },
    Preset { name: "runtime-trace", about: "Runtime calls, markers and GPU work",
        values: &[(TRACE, ON), (PROFILE, ON), (USE_ROCM, ON), (ROCM_DOMAINS, ROCM_DOMAINS.default)] },
    Preset { name: "workload-trace", about: "GPU and MPI tracing, with a database, for ML jobs",
        values: &[(TRACE, ON), (PROFILE, ON), (USE_ROCPD, ON), (USE_MPIP, ON), (USE_AMD_SMI, ON), (CPU_FREQ_ENABLED, ON)] },
    Preset { name: "trace-gpu", about: "GPU work and GPU polling",
        values: &[(TRACE, ON), (PROFILE, OFF), (USE_ROCM, ON), (USE_AMD_SMI, ON), (USE_SAMPLING, OFF)] },
    Preset { name: "trace-hpc", about: "MPI, GPU work and a profile",
        values: &[(TRACE, ON), (PROFILE, ON), (USE_MPIP, ON), (USE_ROCM, ON), (USE_AMD_SMI, ON)] },
    Preset { name: "trace-openmp", about: "OpenMP regions, GPU work and sampling",
        values: &[(TRACE, ON), (USE_OMPT, ON), (USE_ROCM, ON), (USE_SAMPLING, ON)] },
    Preset { name: "trace-hw-counters", about: "Kernels and a profile; rocsys-compute reads the counters",
        values: &[(TRACE, ON), (PROFILE, ON), (USE_ROCM, ON)] },
    Preset { name: "trace-unified-memory", about: "Only a trace; page faults and migrations are not recorded",
        values: &[(TRACE, ON), (PROFILE, OFF), (USE_SAMPLING, OFF)] },
];

/// What upstream's preset of each name collects and ours does not.
const REMARKS: &[(&str, &str)] = &[
    ("trace-hw-counters", "GPU counters are read by rocsys-compute profile, not in a trace"),
    (
        "trace-unified-memory",
        "unified-memory profiling has no effect in rocsys: page faults and migrations are not recorded",
    ),
];

/// Switches of a preset file over a whole section. When one is on, the keys beside it decide.
const SECTION_SWITCHES: &[&str] = &["domains.parallel.enabled", "hardware_counters.enabled"];

/// The key under which a preset file of upstream's keeps each setting.
const PATHS: &[(&str, &AnySetting)] = &[
    ("tracing.enabled", TRACE),
    ("tracing.delay_sec", TRACE_DELAY),
    ("tracing.duration_sec", TRACE_DURATION),
    ("tracing.region", SELECTED_REGIONS),
    ("profiling.enabled", PROFILE),
    ("profiling.flat_profile.enabled", FLAT_PROFILE),
    ("sampling.enabled", USE_SAMPLING),
    ("sampling.frequency_hz", SAMPLING_FREQ),
    ("sampling.delay_sec", SAMPLING_DELAY),
    ("sampling.duration_sec", SAMPLING_DURATION),
    ("sampling.cpus", SAMPLING_CPUS),
    ("sampling.gpus", SAMPLING_GPUS),
    ("domains.gpu.enabled", USE_AMD_SMI),
    ("domains.gpu.sampling_rate_hz", PROCESS_SAMPLING_FREQ),
    ("domains.gpu.metrics", AMD_SMI_METRICS),
    ("domains.rocm.api_domains", ROCM_DOMAINS),
    ("domains.cpu.enabled", CPU_FREQ_ENABLED),
    ("domains.rocm.enabled", USE_ROCM),
    ("domains.parallel.runtimes.mpi.enabled", USE_MPIP),
    ("domains.parallel.runtimes.openmp.enabled", USE_OMPT),
    ("domains.parallel.runtimes.kokkos.enabled", USE_KOKKOSP),
    ("domains.parallel.runtimes.rccl.enabled", USE_RCCLP),
    ("domains.rocm.group_by_queue.enabled", ROCM_GROUP_BY_QUEUE),
    ("advanced.trace_delay_sec", TRACE_DELAY),
    ("advanced.trace_duration_sec", TRACE_DURATION),
    ("hardware_counters.papi_events", PAPI_EVENTS),
    ("output.path", OUTPUT_PATH),
    ("output.file_output.enabled", FILE_OUTPUT),
    ("advanced.verbose", VERBOSE),
    ("advanced.debug.enabled", DEBUG),
    ("advanced.collapse_threads.enabled", COLLAPSE_THREADS),
    ("output.time_output.enabled", TIME_OUTPUT),
    ("output.rocpd_output.enabled", USE_ROCPD),
];

/// The settings of a built-in preset, of a preset file or of a config file in JSON.
pub fn load(name: &str) -> Result<Settings> {
    let mut settings = Settings::default();
    let path = expand_home(name);
    let names: Vec<_> = PRESETS.iter().map(|preset| preset.name).collect();
    match choose(name, &names, &[]) {
        Ok(name) => {
            let preset = PRESETS.iter().filter(|preset| preset.name == name);
            preset
                .flat_map(|it| it.values)
                .try_for_each(|(setting, value)| settings.set(setting, value))?;
            let remarks = REMARKS.iter().filter(|(preset, _)| *preset == name);
            remarks.for_each(|(_, remark)| settings.remark((*remark).to_owned()));
        }
        Err(error) if !path.exists() => bail!("{error}, nor a file"),
        Err(_) => {
            let text = read_text(&path)?;
            let document = json::parse(&text, name)?;
            match json_settings(&document) {
                Some(_) => parse_json(&text, name, &mut settings)?,
                None => apply(&document, "", name, &mut settings)?,
            }
        }
    }
    Ok(settings)
}

/// A list that is written as `{"temp": {"enabled": true}, ...}`.
fn enabled_members(value: &Value, setting: &AnySetting) -> Option<String> {
    let Syntax::AnyOf { names: choices, .. } = setting.syntax() else { return None };
    let is_on = |item: &Value| {
        as_setting(member(item, "enabled").unwrap_or(item)).and_then(|it| switch(it.trim()))
    };
    let enabled = value.as_object()?.iter().filter(|(_, item)| is_on(item) == Some(true));
    let names: Vec<_> = enabled.map(|(name, _)| name.as_str()).collect();
    Some(if names.is_empty() && choices.contains(&"none") {
        "none".into()
    } else {
        names.join(",")
    })
}

fn apply(value: &Value, path: &str, file: &str, settings: &mut Settings) -> Result<()> {
    if let Some((_, setting)) = PATHS.iter().find(|(known, _)| known.eq_ignore_ascii_case(path)) {
        let text = as_setting(value).or_else(|| enabled_members(value, setting));
        let text = text.with_context(|| format!("{file}: {path} has no value"))?;
        return settings
            .set_unless_empty(setting, &text)
            .with_context(|| format!("{file}: {path}"));
    }
    if path.eq_ignore_ascii_case("sampling.timer") {
        let timer = choose(&as_setting(value).unwrap_or_default(), &["cputime", "realtime"], &[]);
        let is_real = timer.with_context(|| format!("{file}: {path}"))? == "realtime";
        settings.turn(if is_real { SAMPLING_REALTIME } else { SAMPLING_CPUTIME }, true);
        return Ok(());
    }
    match value.as_object().filter(|_| member(value, "value").is_none()) {
        Some(members) => {
            let is_prose = |key: &str| ["metadata", "description", "$schema"].contains(&key);
            members.iter().filter(|(key, _)| !is_prose(key)).try_for_each(|(key, value)| {
                apply(value, format!("{path}.{key}").trim_start_matches('.'), file, settings)
            })
        }
        None if path.is_empty() => bail!("{file}:1: a preset is a JSON object"),
        None => {
            if value != false && !SECTION_SWITCHES.contains(&path) {
                settings.remark(format!("{file}: {path} has no effect in rocsys"));
            }
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_chooses_domains_metrics_and_the_timer() {
        let (on, off) =
            (serde_json::json!({"enabled": true}), serde_json::json!({"enabled": false}));
        let preset = serde_json::json!({
            "advanced": {"trace_delay_sec": {"value": 2}},
            "sampling": {"timer": {"value": "realtime"}, "frequency_hz": null},
            "domains": {
                "gpu": {"metrics": {"power": off}},
                "rocm": {"api_domains": {"kernel_dispatch": on, "memory_copy": off}},
                "parallel": {"enabled": true, "runtimes": {"rccl": off}},
            },
        });
        let mut settings = Settings::default();
        apply(&preset, "", "f", &mut settings).unwrap();
        let expected = [
            ("AMD_SMI_METRICS", "none"),
            ("ROCM_DOMAINS", "kernel_dispatch"),
            ("SAMPLING_REALTIME", "true"),
            ("TRACE_DELAY", "2"),
            ("USE_RCCLP", "false"),
        ];
        assert_eq!(settings.given().collect::<Vec<_>>(), expected);
        assert!(settings.remarks.is_empty());
    }
}
