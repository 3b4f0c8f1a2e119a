//! Every setting, declared once. Flags, config files, `rocsys-avail` and the manual follow from it.

use super::{
    Setting,
    Type::*,
    upstream::{ABSENT_CATEGORIES, ABSENT_DOMAINS},
};

const SECONDS: super::Type = Number(0.0, 1e9);
const HERTZ: super::Type = Number(0.001, 100_000.0);

/// GPU domains that are recorded.
pub const DOMAINS: &[&str] = &[
    "hip_api",
    "hip_runtime_api",
    "hip_compiler_api",
    "marker_api",
    "roctx",
    "kernel_dispatch",
    "memory_copy",
];

/// Categories that can be switched off.
pub const CATEGORIES: &[&str] = &[
    "host",
    "rocm_marker_api",
    "rocm_hip_api",
    "rocm_hsa_api",
    "cuda_api",
    "mpi",
    "rocm_kernel_dispatch",
    "rocm_memory_copy",
    "rocm_hip_stream",
    "rocm",
    "timer_sampling",
    "sampling",
    "amd_smi",
    "process_sampling",
    "device_busy_gfx",
    "device_busy_umc",
    "device_busy_mm",
    "device_temp",
    "device_power",
    "device_memory_usage",
    "cpu_frequency",
    "process_physical_memory",
    "process_virtual_memory",
    "process_memory_hwm",
    "process_context_switch",
    "process_page_fault",
    "process_user_cpu_time",
    "process_kernel_cpu_time",
];

macro_rules! settings {
    ($($group:literal { $($name:ident: $kind:expr, $default:literal, $about:literal;)* })*) => {
        $($(#[doc = $about]
        pub const $name: &Setting = &Setting {
            name: stringify!($name),
            kind: $kind,
            default: $default,
            group: $group,
            about: $about,
        };)*)*

        pub const ALL: &[&Setting] = &[$($($name,)*)*];
    };
}

settings! {
    "output" {
        OUTPUT_PATH: Text, "rocsys-%tag%-output", "The output directory";
        OUTPUT_PREFIX: Text, "", "Goes before each file name, and may contain a slash";
        TIME_OUTPUT: Switch, "true", "Put the files in a subdirectory named after the time";
        TIME_FORMAT: TimeFormat, "%F_%H.%M", "The strftime pattern of that subdirectory";
        USE_PID: Switch, "true", "Add the pid to file names; an MPI rank is always added instead";
        TRACE: Switch, "true", "Write a Perfetto trace";
        CHROME_TRACE: Switch, "false", "Write a trace in Chrome's JSON format";
        USE_ROCPD: Switch, "false", "Write a rocpd database";
        PROFILE: Switch, "false", "Write call-tree profiles; on by default when TRACE is off";
        PERFETTO_FILE: Text, "perfetto-trace.proto", "The name of the Perfetto trace; an absolute one is used as it is";
        MAX_EVENTS: Integer(0, 1_000_000_000_000), "10000000", "Past this many events a trace leaves out the shortest slices of frequent names; 0 is no limit";
        RECORD_SECRETS: Switch, "false", "Record every variable and argument as it is, passwords and tokens included";
        PERFETTO_ANNOTATIONS: Switch, "true", "Attach arguments and ids to slices";
        ROCM_GROUP_BY_QUEUE: Switch, "false", "Give GPU work a track per queue instead of per stream";
    }
    "ranks" {
        RANK_FILTER_OUTPUT: Ids, "all", "The ranks to trace, such as 0,4-7; the others run untraced";
        RANK_FILTER_LOGS: Ids, "", "The ranks that print more than errors and losses; empty is the lowest that is traced";
    }
    "profile" {
        FLAT_PROFILE: Switch, "false", "Leave callers out of profiles";
        TIMELINE_PROFILE: Switch, "false", "Give each call a row of its own";
        COLLAPSE_THREADS: Switch, "false", "Merge the threads of a process";
        COLLAPSE_PROCESSES: Switch, "false", "Merge the processes of a run";
        FILE_OUTPUT: Switch, "true", "Write profiles to files";
        TEXT_OUTPUT: Switch, "true", "Write profiles as text";
        JSON_OUTPUT: Switch, "true", "Write profiles as JSON";
        TREE_OUTPUT: Switch, "true", "Add the nested form, which Hatchet reads, to JSON profiles";
        COUT_OUTPUT: Switch, "false", "Print profiles when the program has ended";
    }
    "scope" {
        ENABLED: Switch, "true", "When off, the program runs untraced";
        INIT_ENABLED: Switch, "true", "When off, each process starts paused, until roctxProfilerResume(0)";
        TRACE_DELAY: SECONDS, "0", "Seconds before tracing starts";
        TRACE_DURATION: SECONDS, "0", "Seconds of tracing; 0 is no limit";
        SELECTED_REGIONS: Regions, "", "Record only inside these ranges: NAME or NAME:FIRST-LAST, counting from 1";
        ENABLE_CATEGORIES: Choices(CATEGORIES, ABSENT_CATEGORIES), "", "Record only these categories";
        DISABLE_CATEGORIES: Choices(CATEGORIES, ABSENT_CATEGORIES), "", "Leave these categories out";
        THROTTLE: Switch, "true", "Stop probes that have run 100,000 times at under 1 µs on average";
        USE_MPIP: Switch, "true", "Trace MPI calls";
    }
    "gpu" {
        USE_ROCM: Switch, "true", "Trace GPU calls, GPU work and markers";
        ROCM_DOMAINS: Choices(DOMAINS, ABSENT_DOMAINS), "hip_runtime_api,marker_api,kernel_dispatch,memory_copy", "Which of those to trace";
        ROCM_BACKEND: Choice(&["auto", "hip", "sdk"]), "auto", "Whether HIP's tracer callback or rocprofiler-sdk reports the work of AMD GPUs";
        ROCM_HIP_RUNTIME_API_OPERATIONS: Patterns, "", "Keep only the GPU calls that match";
        ROCM_HIP_RUNTIME_API_OPERATIONS_EXCLUDE: Patterns, "", "Leave out the GPU calls that match";
        ROCM_MARKER_API_OPERATIONS: Patterns, "", "Keep only what these ROCTX functions record";
        ROCM_MARKER_API_OPERATIONS_EXCLUDE: Patterns, "", "Leave out what these ROCTX functions record";
        ROCM_KERNEL_DISPATCH_OPERATIONS: Patterns, "", "Keep only the kernels that match";
        ROCM_KERNEL_DISPATCH_OPERATIONS_EXCLUDE: Patterns, "", "Leave out the kernels that match";
        ROCM_MEMORY_COPY_OPERATIONS: Patterns, "", "Keep only the copies and fills that match";
        ROCM_MEMORY_COPY_OPERATIONS_EXCLUDE: Patterns, "", "Leave out the copies and fills that match";
    }
    "sampling" {
        USE_SAMPLING: Switch, "false", "Sample call stacks";
        SAMPLING_MODE: Choice(&["auto", "perf", "timer"]), "auto", "Sample with perf events or with timer signals; auto prefers perf events";
        SAMPLING_FREQ: HERTZ, "300", "Samples per second";
        SAMPLING_DELAY: SECONDS, "0", "Seconds before sampling starts";
        SAMPLING_DURATION: SECONDS, "0", "Seconds of sampling; 0 is no limit";
        SAMPLING_TIDS: Ids, "all", "The threads to sample, numbered from 0 in order of creation";
        SAMPLING_STACK_SIZE_KB: Integer(1, 63), "63", "The most that a sample copies of the stack; deeper stacks lose their callers";
        SAMPLING_INCLUDE_INLINES: Switch, "true", "Give inlined functions frames of their own";
        SAMPLING_CPUTIME: Switch, "false", "Sample by CPU time, which is also the default";
        SAMPLING_CPUTIME_FREQ: Number(-1.0, 100_000.0), "0", "Its rate; 0 or less is SAMPLING_FREQ";
        SAMPLING_CPUTIME_DELAY: Number(-1.0, 1e9), "-1", "Its delay; -1 is SAMPLING_DELAY";
        SAMPLING_CPUTIME_TIDS: Ids, "", "Its threads; empty is SAMPLING_TIDS";
        SAMPLING_REALTIME: Switch, "false", "Sample by real time, which interrupts blocking calls";
        SAMPLING_REALTIME_FREQ: Number(-1.0, 100_000.0), "0", "Its rate; 0 or less is SAMPLING_FREQ";
        SAMPLING_REALTIME_DELAY: Number(-1.0, 1e9), "-1", "Its delay; -1 is SAMPLING_DELAY";
        SAMPLING_REALTIME_TIDS: Ids, "", "Its threads; empty is SAMPLING_TIDS";
    }
    "polling" {
        USE_PROCESS_SAMPLING: Switch, "true", "Poll counters from outside the program";
        PROCESS_SAMPLING_FREQ: Number(0.0, 1000.0), "0", "Polls per second; 0 is the lower of SAMPLING_FREQ and 100";
        PROCESS_SAMPLING_DELAY: SECONDS, "0", "Seconds before polling starts";
        PROCESS_SAMPLING_DURATION: Number(-1.0, 1e9), "0", "Seconds of polling; 0 or less is no limit";
        USE_AMD_SMI: Switch, "true", "Poll GPUs";
        AMD_SMI_METRICS: Choices(&["all", "none", "busy", "temp", "power", "mem_usage"], &["vcn_activity", "jpeg_activity", "xgmi", "pcie", "sdma_usage"]), "busy,temp,power,mem_usage", "What to poll of each GPU";
        SAMPLING_GPUS: Ids, "all", "The GPUs to poll, such as 0,2-5";
        CPU_FREQ_ENABLED: Switch, "false", "Poll the CPU time and memory of each process";
        SAMPLING_CPUS: Ids, "none", "The CPUs whose frequency is polled";
        SYSFS_ROOT: Text, "/sys", "Where sysfs is";
    }
    "general" {
        CONFIG_FILE: Text, "~/.rocprof-sys.cfg:~/.rocprof-sys.json:~/.rocsys.cfg:~/.rocsys.json", "Config files, separated by colons; later ones win";
        SUPPRESS_CONFIG: Switch, "false", "Read no config file";
        VERBOSE: Integer(-9, 9), "0", "Below 0, print only warnings; from 1, also the settings in force";
        LOG_LEVEL: Choice(&["trace", "debug", "info", "warning", "warn", "error", "critical", "off"]), "info", "Another way to set VERBOSE";
        DEBUG: Switch, "false", "The same as VERBOSE=2";
        MONOCHROME: Switch, "false", "Print no colour";
        STRICT: Switch, "false", "Fail, even if the program did not, when anything was lost";
        LINGER: SECONDS, "0.5", "Seconds to wait for the program's other processes once it has ended";
        RING_SIZE_KB: Integer(64, 1 << 20), "4096", "The size of each thread's ring, rounded up to a power of two";
        RING_FULL: Choice(&["wait", "drop"]), "wait", "What a thread does when its ring is full";
        CLOCK: Choice(&["auto", "boottime"]), "auto", "The source of time stamps; auto is the TSC where the kernel trusts it";
        TMPDIR: Text, "", "The first place to try for unpacking the runtime";
        FRIDA_PYTHON: Text, "", "The Python that has Frida, for probing a live process; by default the first on PATH that does";
    }
}

/// Variables with our prefix that belong to other commands or to the project's scripts.
pub(super) const NOT_SETTINGS: &[&str] = &["DEFAULT_MIN_INSTRUCTIONS", "TOOLS_CACHE", "TEST_*"];
