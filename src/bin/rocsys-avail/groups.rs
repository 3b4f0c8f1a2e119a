//! The groups of settings, under our names and under those of rocprof-sys.

use anyhow::{Context, Result};
use rocsys::messages::warn;
use rocsys_settings::{table, value::choose};

/// Upstream's groups of settings, by the nearest of ours.
const UPSTREAM_GROUPS: &[(&str, &[&str])] = &[
    ("gpu", &["rocm", "rccl", "roctracer", "rocprofiler", "rocprofiler-sdk"]),
    ("output", &["io", "filename", "perfetto", "rocpd"]),
    ("profile", &["timemory", "format"]),
    ("scope", &["trace", "backend", "parallelism", "mpi", "ompt", "openmp", "kokkos"]),
    ("polling", &["process_sampling", "amd_smi", "rocm_smi", "hardware_counters", "papi"]),
    ("general", &["debugging", "config", "mode"]),
];

/// Upstream's groups that hold all of its own settings.
const WHOLE_GROUPS: &[&str] =
    &["rocprofsys", "rocprof-sys", "librocprof-sys", "omnitrace", "libomnitrace", "custom"];

/// Upstream's other groups of settings.
const ABSENT_GROUPS: &[&str] =
    &["advanced", "analysis", "causal", "component", "core", "critical_trace", "data", "native"];

pub(crate) fn groups() -> Vec<&'static str> {
    let mut groups: Vec<_> = table::ALL.iter().map(|setting| setting.group).collect();
    groups.dedup();
    groups
}

/// Our groups that `given` stands for. It can be one of ours or one of upstream's.
pub(crate) fn groups_named(given: &str) -> Result<Vec<&'static str>> {
    let name = given.trim_start_matches("settings::");
    let is_among = |names| choose(name, names, &[]).is_ok();
    if let Some((ours, _)) = UPSTREAM_GROUPS.iter().find(|it| is_among(it.1)) {
        Ok(vec![ours])
    } else if is_among(WHOLE_GROUPS) {
        Ok(groups())
    } else if is_among(ABSENT_GROUPS) || is_among(&["cpu"]) || name.contains("::") {
        warn(format_args!("--categories {given} has no effect on settings: none is in that group"));
        Ok(Vec::new())
    } else {
        Ok(vec![choose(name, &groups(), &[]).context("--categories")?])
    }
}
