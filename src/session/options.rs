//! Turns settings into what the runtime and the collector are told.

use crate::settings::{Region, Setting, Settings, table::*};
use rocsys_collector::{Filter, NameFilter, Options};
use rocsys_runtime::config::{Field, key};
use rocsys_trace_schema::{EventTypeId, Nanos};
use std::path::PathBuf;

/// The value of the runtime's variable.
pub(super) fn for_runtime(settings: &Settings, socket: &str, uses_tsc: bool) -> String {
    let filter = filter(settings);
    let ring_len = (settings.number(RING_SIZE_KB) as usize * 1024).next_power_of_two();
    let wants = |calls| {
        filter.kernels.is_some()
            || filter.transfers.is_some()
            || !filter.hidden_kinds.contains(&calls)
    };
    let switches = [
        (key::TSC, uses_tsc),
        (key::NEVER_WAIT, settings.text(RING_FULL) == "drop"),
        (key::START_PAUSED, filter.starts_paused),
        (key::HIP, wants("hip_call")),
        (key::CUDA, wants("cuda_call")),
        (key::CUDA_QUERIES, filter.compiler_calls),
        (key::NO_MPI, filter.hidden_kinds.contains(&"mpi_call")),
    ];
    let mut fields = format!("{}{}", Field(key::SOCKET, socket), Field(key::RING_LEN, ring_len));
    for (key, _) in switches.into_iter().filter(|(_, is_on)| *is_on) {
        fields += &Field(key, "").to_string();
    }
    if settings.text(ROCM_BACKEND) != "auto" {
        fields += &Field(key::ROCM_BACKEND, settings.text(ROCM_BACKEND)).to_string();
    }
    for Region { name, ordinals } in settings.regions() {
        let region = format!("{} {} {name}", ordinals.start(), ordinals.end());
        fields += &Field(key::REGION, region).to_string();
    }
    fields
}

pub(super) fn for_collector(
    settings: &Settings,
    root_pid: u32,
    start: Nanos,
    uses_tsc: bool,
    runtime: PathBuf,
) -> Options {
    Options {
        root_pid,
        start,
        runtime,
        uses_tsc,
        linger: settings.nanos(LINGER),
        throttle: settings.switch(THROTTLE),
        records_secrets: settings.switch(RECORD_SECRETS),
        filter: filter(settings),
        sampling: super::observing::sampling(settings, start),
        polling: super::observing::polling(settings),
        selected_regions: settings
            .regions()
            .into_iter()
            .map(|it| (it.name, *it.ordinals.start()))
            .collect(),
    }
}

fn filter(settings: &Settings) -> Filter {
    let names = |include: &Setting, exclude: &Setting| NameFilter {
        include: settings.patterns(include),
        exclude: settings.patterns(exclude),
    };
    let is_traced = |domains: &[&str], categories: &[&str]| {
        settings.switch(USE_ROCM)
            && domains.iter().any(|domain| settings.has(ROCM_DOMAINS, domain))
            && settings.keeps_category(&[categories, &["rocm"]].concat())
    };
    let markers = names(ROCM_MARKER_API_OPERATIONS, ROCM_MARKER_API_OPERATIONS_EXCLUDE);
    let has_marker = |function| {
        is_traced(&["marker_api", "roctx"], &["rocm_marker_api"]) && markers.keeps(function)
    };
    let has_calls =
        |category| is_traced(&["hip_api", "hip_runtime_api", "hip_compiler_api"], &[category]);
    let has_host = settings.keeps_category(&["host"]);
    let types = [
        (EventTypeId::ROOT, has_host),
        (EventTypeId::FUNCTION, has_host),
        (EventTypeId::LOOP, has_host),
        (EventTypeId::PUSHED_RANGE, has_marker("roctxRangePushA")),
        (EventTypeId::STARTED_RANGE, has_marker("roctxRangeStartA")),
        (EventTypeId::MARK, has_marker("roctxMarkA")),
    ];
    let kinds = [
        ("marker_call", has_marker("roctxGetThreadId")),
        ("hip_call", has_calls("rocm_hip_api")),
        ("hsa_call", has_calls("rocm_hsa_api")),
        ("cuda_call", has_calls("cuda_api")),
        ("mpi_call", settings.switch(USE_MPIP) && settings.keeps_category(&["mpi"])),
    ];
    let delay = settings.nanos(TRACE_DELAY);
    let duration = Some(settings.nanos(TRACE_DURATION)).filter(|&duration| duration > 0);
    Filter {
        window: delay..duration.map_or(Nanos::MAX, |duration| delay + duration),
        starts_paused: !settings.switch(INIT_ENABLED),
        hidden_types: types.into_iter().filter(|it| !it.1).map(|it| it.0).collect(),
        hidden_kinds: kinds.into_iter().filter(|kind| !kind.1).map(|kind| kind.0).collect(),
        calls: is_traced(&["hip_api", "hip_runtime_api"], &["rocm_hip_api", "cuda_api"]).then(
            || names(ROCM_HIP_RUNTIME_API_OPERATIONS, ROCM_HIP_RUNTIME_API_OPERATIONS_EXCLUDE),
        ),
        compiler_calls: is_traced(&["hip_api", "hip_compiler_api"], &["rocm_hip_api"]),
        kernels: is_traced(&["kernel_dispatch"], &["rocm_kernel_dispatch", "rocm_hip_stream"])
            .then(|| {
                names(ROCM_KERNEL_DISPATCH_OPERATIONS, ROCM_KERNEL_DISPATCH_OPERATIONS_EXCLUDE)
            }),
        transfers: is_traced(&["memory_copy"], &["rocm_memory_copy", "rocm_hip_stream"])
            .then(|| names(ROCM_MEMORY_COPY_OPERATIONS, ROCM_MEMORY_COPY_OPERATIONS_EXCLUDE)),
    }
}
