//! Translates the settings of rocprof-sys ("upstream") that rocsys lacks, has renamed or reads
//! differently, so that existing scripts and config files keep working.

use crate::{AnySetting, names::is_match, table::*};

/// Upstream's other domains, which are accepted and give no data.
pub(crate) const ABSENT_DOMAINS: &[&str] = &[
    "scratch_memory",
    "hsa_api",
    "hsa_core_api",
    "hsa_amd_ext_api",
    "hsa_image_ext_api",
    "hsa_finalize_ext_api",
    "memory_allocation",
    "page_migration",
    "rocdecode_api",
    "rocjpeg_api",
    "ompt",
    "rocshmem_api",
    "hipfile_api",
    "kfd_events",
    "kfd_page_fault",
    "kfd_page_migrate",
    "kfd_queue",
    "kfd_event_page_fault",
    "kfd_event_page_migrate",
    "kfd_event_queue",
    "kfd_event_unmap_from_gpu",
    "kfd_event_dropped_events",
];

/// Upstream's other GPU metrics.
pub(crate) const ABSENT_GPU_METRICS: &[&str] =
    &["vcn_activity", "jpeg_activity", "xgmi", "pcie", "sdma_usage", "gfx_clock", "mem_clock"];

/// Upstream's other categories.
pub(crate) const ABSENT_CATEGORIES: &[&str] = &[
    "numa",
    "vaapi",
    "ucx",
    "device_vcn_activity",
    "device_jpeg_activity",
    "device_xgmi_link_width",
    "device_xgmi_link_speed",
    "device_xgmi_read_data",
    "device_xgmi_write_data",
    "device_pcie_link_width",
    "device_pcie_link_speed",
    "device_pcie_bandwidth_acc",
    "device_pcie_bandwidth_inst",
    "kernel_hardware_counter",
    "rocm_rocdecode_api",
    "rocm_rocjpeg_api",
    "rocm_scratch_memory",
    "rocm_memory_allocate",
    "rocm_page_migration",
    "rocm_counter_collection",
    "overflow_sampling",
    "causal",
    "comm_data",
    "timemory",
    "thread_cpu_time",
    "thread_wall_time",
    "thread_peak_memory",
    "thread_context_switch",
    "thread_page_fault",
];

/// What an empty value means, where that is not "nothing". Upstream's generated files rely on it.
pub(crate) const WHEN_EMPTY: &[(&AnySetting, &str)] = &[
    (SAMPLING_TIDS, "all"),
    (SAMPLING_CPUS, "all"),
    (SAMPLING_GPUS, "all"),
    (AMD_SMI_METRICS, "all"),
    (RANK_FILTER_OUTPUT, "all"),
    (PERFETTO_FILE, PERFETTO_FILE.default),
    (SYSFS_ROOT, SYSFS_ROOT.default),
];

/// Older names, and what they are called now.
pub(crate) const RENAMED: &[(&str, &AnySetting)] = &[
    ("USE_PERFETTO", TRACE),
    ("USE_TIMEMORY", PROFILE),
    ("USE_THREAD_SAMPLING", USE_PROCESS_SAMPLING),
    ("USE_ROCM_SMI", USE_AMD_SMI),
    ("ROCM_SMI_METRICS", AMD_SMI_METRICS),
    ("SAMPLING_PROCESS_DURATION", PROCESS_SAMPLING_DURATION),
    ("ROCM_HIP_API_OPERATIONS", ROCM_HIP_RUNTIME_API_OPERATIONS),
    ("ROCM_HIP_API_OPERATIONS_EXCLUDE", ROCM_HIP_RUNTIME_API_OPERATIONS_EXCLUDE),
];

/// The prefix of settings before Omnitrace became rocprof-sys, which does not read it either.
pub const OLD_PREFIX: &str = "OMNITRACE_";

/// Older settings whose values mean something else to those that took their place.
const REPLACED: &[(&[&str], &str)] = &[
    (&["USE_ROCTX"], "it was replaced by marker_api in ROCM_DOMAINS"),
    (&["USE_MPI"], "it was replaced by USE_MPIP"),
    (&["USE_TRACE"], "it was replaced by TRACE"),
    (&["USE_ROCTRACER"], "it was replaced by USE_ROCM"),
    (&["USE_ROCPROFILER"], "it was replaced by USE_ROCM; rocsys-compute reads GPU counters"),
    (&["ROCTRACER_*"], "it was replaced by ROCM_DOMAINS"),
    (&["PERFETTO_ROCTRACER_PER_STREAM"], "it was replaced by ROCM_GROUP_BY_QUEUE"),
    (&["ROCM_SMI_DEVICES", "AMD_SMI_DEVICES"], "it was replaced by SAMPLING_GPUS"),
    (&["ROCM_SMI_FREQ", "AMD_SMI_FREQ"], "it was replaced by PROCESS_SAMPLING_FREQ"),
    (&["SAMPLING_TIMER"], "it was replaced by SAMPLING_CPUTIME and SAMPLING_REALTIME"),
    (&["TRACE_REGION"], "it was replaced by SELECTED_REGIONS"),
    (&["CPU_FREQ", "CPU_METRICS"], "it was replaced by CPU_FREQ_ENABLED"),
];

/// Upstream's settings that rocsys lacks, and why. A `*` stands for any text.
const ABSENT: &[(&[&str], &str)] = &[
    (
        &["TRACE_LEGACY", "TRACE_CACHED", "PERFETTO_BACKEND*", "USE_TEMPORARY_FILES"],
        "every output is made from the recording",
    ),
    (
        &[
            "PERFETTO_BUFFER_SIZE_KB",
            "PERFETTO_FILL_POLICY",
            "PERFETTO_SHMEM_SIZE_HINT_KB",
            "PERFETTO_FLUSH_PERIOD_MS",
        ],
        "the recording has no size limit",
    ),
    (&["PERFETTO_COMBINE_TRACES", "MERGE_PERFETTO_FILES"], "use rocsys-trace merge"),
    (&["CI", "CI_*"], "STRICT turns a loss into a failure"),
    (&["TRUST_HIP_LAYOUT"], "the layout of any HIP is measured"),
    (&["OUTPUT_FILE"], "use PERFETTO_FILE"),
    (&["MODE"], "use USE_SAMPLING, or rocsys-instrument"),
    (&["ROCM_EVENTS", "GPU_PERF_COUNTERS"], "rocsys-compute reads GPU counters"),
    (&["PAPI_*"], "PAPI_EVENTS are counted by perf events, without PAPI"),
    (&["SAMPLING_OVERFLOW*"], "samples are taken by time; PAPI_EVENTS counts events"),
    (&["NETWORK_INTERFACE", "USE_AINIC", "SAMPLING_AINICS"], "network cards are not polled"),
    (&["CRITICAL_TRACE*"], "rocsys-trace summary says what the time waits for"),
    (&["PRESET_DIR"], "give --preset the path of the file"),
    (&["TIMEMORY_COMPONENTS"], "profiles have wall-clock and sampled time"),
    (&["INPUT_*", "DIFF_OUTPUT"], "use rocsys-trace diff"),
    (&["TRACE_PERIOD*"], "there is one window: TRACE_DELAY and TRACE_DURATION"),
    (&["SAMPLING_*_SIGNAL", "SAMPLING_KEEP_INTERNAL"], "sampling chooses this itself"),
    (&["KOKKOSP_*"], "every kernel, region and copy of Kokkos is traced under its label"),
    (&["USE_UCX", "USE_SHMEM", "USE_OPENSHMEM", "SHMEM_*"], "that runtime is not traced"),
    (&["*UNIFIED_MEMORY_*"], "page faults and migrations of GPU memory are not recorded"),
    (&["REGEX_*", "DEFAULT_MAX_LIBRARY_FUNCTIONS"], "use the flags of rocsys-instrument"),
    (&["ROCM_PATH"], "use ROCM_PATH without a prefix"),
    (&["ROCM_*_ANNOTATE_BACKTRACE"], "calls carry no backtrace; use sampling"),
    (&["ROCM_*_OPERATIONS*"], "that domain is not traced"),
    (&["USE_CAUSAL", "CAUSAL_*"], "there is no causal profiling"),
    (&["USE_CODE_COVERAGE"], "there is no coverage mode"),
    (
        &[
            "ROOT",
            "PATH",
            "SCRIPT_PATH",
            "LAUNCHER",
            "LOG_FILE",
            "LOG_COUNT",
            "PRINT_ENV",
            "PRELOAD",
            "INIT_TOOLING",
            "DL_*",
            "MPI_*",
            "VERBOSE_*",
            "KILL_DELAY",
            "RECYCLE_TIDS",
            "CRAYPAT",
            "IGNORE_DYNINST_TRAMPOLINE",
            "OUTPUT_USE_CURRENT_TIME",
            "DEBUG_*",
            "PRECISION",
            "WIDTH",
            "MAX_WIDTH",
            "SCIENTIFIC",
            "TIMING_*",
            "MEMORY_*",
            "MAX_DEPTH",
            "MAX_THREADS",
            "NUM_THREADS*",
            "THREAD_POOL_SIZE",
            "NODE_COUNT",
            "STRICT_CONFIG",
            "SUPPRESS_PARSING",
            "ADD_SECONDARY",
            "CPU_AFFINITY",
            "ENABLE_SIGNAL_HANDLER",
            "INSTRUMENTATION_INTERVAL",
            "MAX_THREAD_BOOKMARKS",
            "SAMPLING_ALLOCATOR_SIZE",
            "SAMPLING_KEEP_DYNINST_SUFFIX",
        ],
        "it concerns only how rocprof-sys works",
    ),
];

/// Why rocsys lacks upstream's setting of this name.
pub fn why_absent(name: &str) -> Option<&'static str> {
    replacement(name).or_else(|| look_up(ABSENT, name))
}

/// What took the place of upstream's setting of this name.
pub(crate) fn replacement(name: &str) -> Option<&'static str> {
    look_up(REPLACED, name)
}

fn look_up(table: &[(&[&str], &'static str)], name: &str) -> Option<&'static str> {
    let matches = |patterns: &[&str]| patterns.iter().any(|pattern| is_match(pattern, name));
    table.iter().find(|(patterns, _)| matches(patterns)).map(|(_, reason)| *reason)
}
