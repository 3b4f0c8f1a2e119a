//! Turns settings into what the runtime and the collector are told.

use super::plans;
use crate::messages::is_called_as_upstream;
use regex::RegexSet;
use rocsys_collector::{Filter, NameFilter, Options, TypeRule};
use rocsys_runtime::config::{Field, key};
use rocsys_settings::{
    Region, Setting, Settings,
    choices::{Choice, Domain, GraphChoice, RingFull, RocmBackend},
    quantities::KeepLimit,
    table::*,
    value::words,
};
use rocsys_trace_schema::{EventTypeId, Nanos};
use std::path::PathBuf;

/// The value of the runtime's variable.
pub(super) fn for_runtime(settings: &Settings, socket: &str, uses_tsc: bool) -> String {
    let filter = filter(settings);
    let ring_len = (settings[RING_SIZE_KB] * 1024).next_power_of_two();
    let hidden = hidden_categories(settings);
    let graphs = graph_choice(settings, &filter);
    let wants =
        |calls| filter.kernels.is_some() || filter.transfers.is_some() || !hidden.contains(&calls);
    let switches = [
        (key::TSC, uses_tsc),
        (key::NEVER_WAIT, settings[RING_FULL] == RingFull::Drop),
        (key::START_PAUSED, filter.starts_paused),
        (key::SWITCHED_OFF, settings[START_PAUSED]),
        (key::HIP, wants("rocm_hip_api")),
        (key::CUDA, wants("cuda_api")),
        (key::WHOLE_GRAPHS, graphs != GraphChoice::Kernels),
        (key::SAMPLE_GRAPHS, graphs == GraphChoice::Auto),
        (key::NO_NCCL, hidden.contains(&"rocm_rccl_api")),
        (key::CUDA_QUERIES, has_compiler_calls(settings) && !hidden.contains(&"rocm_hip_api")),
        (key::NO_MPI, hidden.contains(&"mpi")),
        (key::NO_OPENMP, hidden.contains(&"ompt")),
        (key::NO_KOKKOS, hidden.contains(&"kokkos")),
        (key::PYTHON, settings[USE_PYTHON]),
        (
            key::PYTHON_SAMPLES,
            plans::reads_stacks(settings) || plans::python_period(settings).is_some(),
        ),
        (key::PYTHON_COLLECTIONS, !hidden.contains(&"python_gc")),
        (key::PYTHON_CALLS, settings[PYTHON_CALLS] && !hidden.contains(&"python")),
    ];
    let mut fields = format!("{}{}", Field(key::SOCKET, socket), Field(key::RING_LEN, ring_len));
    for (key, _) in switches.into_iter().filter(|(_, is_on)| *is_on) {
        fields += &Field(key, "").to_string();
    }
    let pthread_calls = [
        ("mutex", TRACE_THREAD_LOCKS),
        ("rwlock", TRACE_THREAD_RW_LOCKS),
        ("spin", TRACE_THREAD_SPIN_LOCKS),
        ("barrier", TRACE_THREAD_BARRIERS),
        ("join", TRACE_THREAD_JOIN),
    ];
    for (family, setting) in pthread_calls {
        if settings[setting] && !hidden.contains(&"pthread") {
            fields += &Field(key::PTHREAD, family).to_string();
        }
    }
    if settings[ROCM_BACKEND] != RocmBackend::Auto {
        fields += &Field(key::ROCM_BACKEND, settings[ROCM_BACKEND].name()).to_string();
    }
    if !hidden.contains(&"pytorch") {
        fields += &Field(key::PYTORCH, settings[OPERATORS].name()).to_string();
    }
    for (key, setting) in [
        (key::PYTHON_MODULE, PYTHON_MODULES),
        (key::PYTHON_MODULE_EXCLUDE, PYTHON_MODULES_EXCLUDE),
        (key::PYTHON_FUNCTION, PYTHON_FUNCTIONS),
        (key::PYTHON_FUNCTION_EXCLUDE, PYTHON_FUNCTIONS_EXCLUDE),
    ] {
        fields.extend(settings[setting].0.iter().map(|pattern| Field(key, pattern).to_string()));
    }
    for Region { name, ordinals } in &settings[SELECTED_REGIONS] {
        let region = format!("{} {} {name}", ordinals.start(), ordinals.end());
        fields += &Field(key::REGION, region).to_string();
    }
    fields
}

/// `Auto` is left only where a sample of the replays is to have its kernels recorded.
fn graph_choice(settings: &Settings, filter: &Filter) -> GraphChoice {
    let Some(names) = &filter.kernels else { return GraphChoice::Kernels };
    let is_filtered = !(names.include.is_empty() && names.exclude.is_empty());
    // A sampled replay is slow enough to set off a snapshot.
    let is_left_on =
        settings[KEEP] != KeepLimit::Everything || !settings[SNAPSHOT_IF_SLOW].is_empty();
    match settings[GRAPHS] {
        // A whole replay has no kernels for a filter to choose from.
        GraphChoice::Auto if is_filtered => GraphChoice::Kernels,
        GraphChoice::Auto if is_left_on => GraphChoice::Whole,
        choice => choice,
    }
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
        linger: settings[LINGER].as_nanos() as Nanos,
        allowed_untraced: words(&settings[ALLOW_UNTRACED]).map(str::to_owned).collect(),
        throttle: settings[THROTTLE],
        records_secrets: settings[RECORD_SECRETS],
        filter: filter(settings),
        sampling: plans::sampling(settings, start),
        python_period: plans::python_period(settings),
        polling: plans::polling(settings),
        starts_switched_off: settings[START_PAUSED],
        stuck_limit: plans::stuck_limit(settings),
        membership: None,
        selected_regions: settings[SELECTED_REGIONS]
            .iter()
            .map(|it| (it.name.clone(), *it.ordinals.start()))
            .collect(),
    }
}

fn has_domain(settings: &Settings, any_of: &[Domain]) -> bool {
    settings[USE_ROCM] && any_of.iter().any(|domain| settings[ROCM_DOMAINS].contains(domain))
}

/// Whether the calls that the compiler puts around each kernel launch are wanted.
fn has_compiler_calls(settings: &Settings) -> bool {
    has_domain(settings, &[Domain::HipApi, Domain::HipCompilerApi])
}

/// The categories that the user left out, by name or through one of upstream's other settings.
fn hidden_categories(settings: &Settings) -> Vec<&'static str> {
    let has_calls =
        has_domain(settings, &[Domain::HipApi, Domain::HipRuntimeApi, Domain::HipCompilerApi]);
    let switches = [
        ("rocm_marker_api", has_domain(settings, &[Domain::MarkerApi, Domain::Roctx])),
        ("rocm_hip_api", has_calls),
        ("rocm_hsa_api", has_calls),
        ("cuda_api", has_calls),
        (
            "rocm_rccl_api",
            settings[USE_RCCLP] && (has_calls || has_domain(settings, &[Domain::RcclApi])),
        ),
        ("rocm_kernel_dispatch", has_domain(settings, &[Domain::KernelDispatch])),
        ("rocm_memory_copy", has_domain(settings, &[Domain::MemoryCopy])),
        ("mpi", settings[USE_MPIP]),
        ("ompt", settings[USE_OMPT]),
        ("kokkos", settings[USE_KOKKOSP]),
    ];
    let mut hidden = settings.hidden_categories();
    hidden.extend(switches.into_iter().filter(|(_, is_on)| !is_on).map(|(category, _)| category));
    hidden
}

fn filter(settings: &Settings) -> Filter {
    let names = |include: &Setting<RegexSet>, exclude: &Setting<RegexSet>| NameFilter {
        include: settings[include].clone(),
        exclude: settings[exclude].clone(),
    };
    let hidden_categories = hidden_categories(settings);
    let shows = |category| !hidden_categories.contains(&category);
    let markers = names(ROCM_MARKER_API_OPERATIONS, ROCM_MARKER_API_OPERATIONS_EXCLUDE);
    let has_marker = |function| shows("rocm_marker_api") && markers.keeps(function);
    // In rocprof-sys, the slice of the whole program begins before a delayed window, like any other.
    let has_root = settings[TRACE_DELAY].is_zero() || !is_called_as_upstream();
    let types = [
        (EventTypeId::ROOT, shows("host") && has_root),
        (EventTypeId::FUNCTION, shows("host")),
        (EventTypeId::LOOP, shows("host")),
        (EventTypeId::PUSHED_RANGE, has_marker("roctxRangePushA")),
        (EventTypeId::STARTED_RANGE, has_marker("roctxRangeStartA")),
        (EventTypeId::MARK, has_marker("roctxMarkA")),
    ];
    let runtime_calls = has_domain(settings, &[Domain::HipApi, Domain::HipRuntimeApi])
        .then(|| names(ROCM_HIP_RUNTIME_API_OPERATIONS, ROCM_HIP_RUNTIME_API_OPERATIONS_EXCLUDE));
    let rule = |category, name_prefix, keeps| TypeRule { category, name_prefix, keeps };
    let mut type_rules: Vec<_> = hidden_categories.iter().map(|it| rule(*it, "", None)).collect();
    type_rules.extend([
        rule("rocm_marker_api", "", Some(markers.clone())),
        rule("rocm_hip_api", "__hip", has_compiler_calls(settings).then(NameFilter::default)),
        rule("rocm_hip_api", "", runtime_calls.clone()),
        rule("cuda_api", "", runtime_calls),
    ]);
    Filter {
        window: plans::window(0, settings[TRACE_DELAY], settings[TRACE_DURATION]),
        starts_paused: !settings[INIT_ENABLED],
        hidden_types: types.into_iter().filter(|it| !it.1).map(|it| it.0).collect(),
        type_rules,
        kernels: shows("rocm_kernel_dispatch").then(|| {
            names(ROCM_KERNEL_DISPATCH_OPERATIONS, ROCM_KERNEL_DISPATCH_OPERATIONS_EXCLUDE)
        }),
        transfers: shows("rocm_memory_copy")
            .then(|| names(ROCM_MEMORY_COPY_OPERATIONS, ROCM_MEMORY_COPY_OPERATIONS_EXCLUDE)),
    }
}
