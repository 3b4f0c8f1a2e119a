//! Every setting, declared once. Flags, config files, `rocsys-avail` and the manual follow from it.

use crate::{
    categories::CategoryList,
    choices::{
        Clock, Domain, GpuMetricChoice, GraphChoice, LogLevel, OperatorChoice, RingFull,
        RocmBackend, SamplingMode,
    },
    declaration::declare_settings,
    quantities::{KeepLimit, Percent, SlowLimit},
    value::{Ids, NamePatterns, Region, TimeFormat},
};
use regex::RegexSet;
use std::{path::PathBuf, time::Duration};

declare_settings! {
    "output" {
        OUTPUT_PATH: String = "rocsys-%tag%-output", "The output directory";
        OUTPUT_PREFIX: String = "", "Text to put before each file name, which may contain a slash";
        TIME_OUTPUT: bool = "true", "Put the files in a subdirectory named after the time";
        TIME_FORMAT: TimeFormat = "%F_%H.%M", "The strftime pattern for the time in the names of directories and files";
        USE_PID: bool = "true", "Add the pid to file names; in an MPI job, the rank is always added instead";
        TRACE: bool = "true", "Write a Perfetto trace";
        CHROME_TRACE: bool = "false", "Write a trace in Chrome's JSON format";
        USE_ROCPD: bool = "false", "Write a rocpd database";
        PROFILE: bool = "false", "Write call-tree profiles; on by default when TRACE is off";
        PERFETTO_FILE: String = "perfetto-trace.proto", "The file name of the Perfetto trace; an absolute path is used unchanged";
        MAX_EVENTS: u64 [0..=1_000_000_000_000] = "10000000", "The most events in a trace, past which the shortest slices of frequent names are left out; 0 is no limit";
        RECORD_SECRETS: bool = "false", "Record every variable and argument as it is, passwords and tokens included";
        PERFETTO_ANNOTATIONS: bool = "true", "Attach arguments and ids to slices";
        ROCM_GROUP_BY_QUEUE: bool = "false", "Give GPU work a track per queue instead of per stream";
    }
    "flight" {
        KEEP: KeepLimit = "off", "Keep only the latest events, by time (30s) or by size (500MB), and totals for the whole run; off keeps everything";
        SNAPSHOT_IF_SLOW: Vec<SlowLimit> = "", "Take a snapshot when NAME takes longer than a time (NAME:250ms) or a multiple of its median (NAME:3x); the name step also matches the steps that rocsys finds";
        START_PAUSED: bool = "false", "Record nothing until rocsys-control start";
        SNAPSHOT_IF_STUCK: Duration = "0", "Take a snapshot with every thread's stack after this long without progress, such as 60s; 0 turns this off";
        SNAPSHOT_AFTER: Duration = "0.25", "Seconds that a snapshot includes after the event that triggered it";
        MAX_SNAPSHOTS: u64 [0..=1_000_000] = "20", "The most snapshots that a run takes automatically";
        SNAPSHOT_INTERVAL: Duration = "10", "The minimum seconds between automatic snapshots, unless a stall is twice as long as the last one";
        DISK_RESERVE: Percent = "2", "The percentage of the output's file system that rocsys leaves free for the program";
    }
    "ranks" {
        RANK_FILTER_OUTPUT: Ids = "all", "The ranks to trace, such as 0,4-7; the others run untraced";
        RANK_FILTER_ID: String = "", "The environment variable that holds the rank for the rank filters; empty means the rank that the launcher gives";
        RANK_FILTER_LOGS: Option<Ids> = "", "The ranks that print all messages, while the others print only errors and losses; empty means the lowest traced rank";
        RANK_RESULTS: bool = "true", "Have each rank of a job summarise its own recording as it ends, which saves rocsys-trace that work";
    }
    "profile" {
        FLAT_PROFILE: bool = "false", "Give each name one row in profiles, whatever called it";
        TIMELINE_PROFILE: bool = "false", "Give each call its own row in profiles";
        COLLAPSE_THREADS: bool = "false", "Merge the threads of a process in profiles";
        COLLAPSE_PROCESSES: bool = "false", "Merge the processes of a run in profiles";
        FILE_OUTPUT: bool = "true", "Write profiles to files";
        TEXT_OUTPUT: bool = "true", "Write profiles as text";
        JSON_OUTPUT: bool = "true", "Write profiles as JSON";
        TREE_OUTPUT: bool = "true", "Add the nested form, which Hatchet reads, to JSON profiles";
        COUT_OUTPUT: bool = "false", "Print profiles when the program has ended";
    }
    "scope" {
        ENABLED: bool = "true", "When off, the program runs untraced";
        INIT_ENABLED: bool = "true", "When off, each process starts paused, until roctxProfilerResume(0)";
        TRACE_DELAY: Duration = "0", "Seconds before tracing starts";
        TRACE_DURATION: Duration = "0", "Seconds of tracing; 0 is no limit";
        SELECTED_REGIONS: Vec<Region> = "", "Record only inside these ranges: NAME or NAME:FIRST-LAST, counting from 1";
        ENABLE_CATEGORIES: CategoryList = "", "Record only these categories";
        DISABLE_CATEGORIES: CategoryList = "", "Leave these categories out";
        OPERATORS: OperatorChoice = "sampled", "The steps for which PyTorch's operators and inner modules are recorded: none, about one in 64, or all";
        THROTTLE: bool = "true", "Only count a probed function or loop, with no more slices, once it has run 100,000 times at under 1 µs on average";
        USE_MPIP: bool = "true", "Trace MPI calls";
        USE_OMPT: bool = "true", "Trace OpenMP regions, waits and tasks, under LLVM's runtime and GCC's";
        USE_KOKKOSP: bool = "true", "Trace Kokkos's kernels, regions, copies and fences";
        TRACE_THREAD_LOCKS: bool = "false", "Trace each call that takes or releases a pthread mutex";
        TRACE_THREAD_RW_LOCKS: bool = "false", "Trace each call that takes or releases a pthread read-write lock";
        TRACE_THREAD_SPIN_LOCKS: bool = "false", "Trace each call that takes or releases a pthread spin lock";
        TRACE_THREAD_BARRIERS: bool = "false", "Trace pthread_barrier_wait";
        TRACE_THREAD_JOIN: bool = "false", "Trace pthread_join";
    }
    "gpu" {
        USE_ROCM: bool = "true", "Trace GPU calls, GPU work and markers";
        USE_RCCLP: bool = "true", "Trace the calls of RCCL and NCCL, if GPU calls are traced or ROCM_DOMAINS has rccl_api";
        ROCM_DOMAINS: Vec<Domain> = "hip_runtime_api,marker_api,kernel_dispatch,memory_copy", "The kinds of GPU calls, GPU work and markers to trace";
        GRAPHS: GraphChoice = "auto", "Whether each replay of a CUDA graph is recorded kernel by kernel or as one piece of work; auto records the kernels of the first replays and of a sample, of none with KEEP or SNAPSHOT_IF_SLOW, and of all if kernels are filtered";
        ROCM_BACKEND: RocmBackend = "auto", "Whether HIP's tracer callback or rocprofiler-sdk reports the work of AMD GPUs";
        ROCM_HIP_RUNTIME_API_OPERATIONS: RegexSet = "", "Record only the GPU calls whose names match one of these regular expressions";
        ROCM_HIP_RUNTIME_API_OPERATIONS_EXCLUDE: RegexSet = "", "Leave out the GPU calls whose names match one of these regular expressions";
        ROCM_MARKER_API_OPERATIONS: RegexSet = "", "Record only the markers from ROCTX functions that match one of these regular expressions";
        ROCM_MARKER_API_OPERATIONS_EXCLUDE: RegexSet = "", "Leave out the markers from ROCTX functions that match one of these regular expressions";
        ROCM_KERNEL_DISPATCH_OPERATIONS: RegexSet = "", "Record only the kernels whose names match one of these regular expressions";
        ROCM_KERNEL_DISPATCH_OPERATIONS_EXCLUDE: RegexSet = "", "Leave out the kernels whose names match one of these regular expressions";
        ROCM_MEMORY_COPY_OPERATIONS: RegexSet = "", "Record only the copies and fills whose names match one of these regular expressions";
        ROCM_MEMORY_COPY_OPERATIONS_EXCLUDE: RegexSet = "", "Leave out the copies and fills whose names match one of these regular expressions";
    }
    "python" {
        USE_PYTHON: bool = "true", "Record the Python lines of GPU calls, Python stacks and garbage collections";
        PYTHON_SAMPLING_FREQ: f64 [0.0..=1000.0] = "100", "Samples of each Python thread per second, unless USE_SAMPLING is on; 0 takes none";
        PYTHON_CALLS: bool = "false", "Record every call of a Python function";
        PYTHON_MODULES: NamePatterns = "", "With PYTHON_CALLS, record only these modules and packages; * stands for any text";
        PYTHON_MODULES_EXCLUDE: NamePatterns = "", "With PYTHON_CALLS, leave out these modules and packages";
        PYTHON_FUNCTIONS: NamePatterns = "", "With PYTHON_CALLS, record only the functions with these names; * stands for any text";
        PYTHON_FUNCTIONS_EXCLUDE: NamePatterns = "", "With PYTHON_CALLS, leave out the functions with these names";
    }
    "sampling" {
        USE_SAMPLING: bool = "false", "Sample call stacks";
        SAMPLING_MODE: SamplingMode = "auto", "Sample with perf events or with timer signals; auto prefers perf events";
        SAMPLING_FREQ: f64 [0.001..=100_000.0] = "300", "Samples per second";
        SAMPLING_DELAY: Duration = "0", "Seconds before sampling starts";
        SAMPLING_DURATION: Duration = "0", "Seconds of sampling; 0 is no limit";
        SAMPLING_TIDS: Ids = "all", "The threads to sample, numbered from 0 in order of creation";
        SAMPLING_STACK_SIZE_KB: usize [1..=63] = "63", "KiB of the stack that a sample copies; a deeper stack loses its outermost callers";
        SAMPLING_INCLUDE_INLINES: bool = "true", "Show inlined functions as frames of their own";
        SAMPLING_CPUTIME: bool = "false", "Sample by CPU time, which also happens whenever SAMPLING_REALTIME is off";
        SAMPLING_CPUTIME_FREQ: f64 [-1.0..=100_000.0] = "0", "CPU-time samples per second; 0 or less means SAMPLING_FREQ";
        SAMPLING_CPUTIME_DELAY: f64 [-1.0..=1e9] = "-1", "Seconds before CPU-time sampling starts; -1 means SAMPLING_DELAY";
        SAMPLING_CPUTIME_TIDS: Option<Ids> = "", "The threads to sample by CPU time; empty means SAMPLING_TIDS";
        SAMPLING_REALTIME: bool = "false", "Sample by real time, which includes blocked and preempted time";
        SAMPLING_REALTIME_FREQ: f64 [-1.0..=100_000.0] = "0", "Real-time samples per second; 0 or less means SAMPLING_FREQ";
        SAMPLING_REALTIME_DELAY: f64 [-1.0..=1e9] = "-1", "Seconds before real-time sampling starts; -1 means SAMPLING_DELAY";
        SAMPLING_REALTIME_TIDS: Option<Ids> = "", "The threads to sample by real time; empty means SAMPLING_TIDS";
    }
    "polling" {
        USE_PROCESS_SAMPLING: bool = "true", "Poll GPU, CPU and memory metrics from outside the program";
        PROCESS_SAMPLING_FREQ: f64 [0.0..=1000.0] = "0", "Polls per second; 0 means the lower of SAMPLING_FREQ and 100";
        PROCESS_SAMPLING_DELAY: Duration = "0", "Seconds before polling starts";
        PROCESS_SAMPLING_DURATION: f64 [-1.0..=1e9] = "0", "Seconds of polling; 0 or less is no limit";
        USE_AMD_SMI: bool = "true", "Poll GPUs";
        AMD_SMI_METRICS: Vec<GpuMetricChoice> = "busy,temp,power,mem_usage", "The metrics to poll on each GPU";
        SAMPLING_GPUS: Ids = "all", "The GPUs to poll, such as 0,2-5";
        CPU_FREQ_ENABLED: bool = "false", "Poll the CPU time and memory of each process";
        SAMPLING_CPUS: Ids = "none", "The CPUs whose frequency is polled";
        PAPI_EVENTS: String = "", "The CPU counters to read for each thread, such as PAPI_TOT_CYC or page-faults; rocsys-avail --hw-counters lists them";
        SYSFS_ROOT: PathBuf = "/sys", "The directory where sysfs is mounted";
    }
    "general" {
        CONFIG_FILE: String = "~/.rocprof-sys.cfg:~/.rocprof-sys.json:~/.rocsys.cfg:~/.rocsys.json", "Config files, separated by colons; later ones win";
        SUPPRESS_CONFIG: bool = "false", "Read no config file";
        VERBOSE: i64 [-9..=9] = "0", "How much to print: below 0, only warnings and errors; from 1 on, also the settings that were given";
        LOG_LEVEL: LogLevel = "info", "How much to print, when VERBOSE is 0";
        DEBUG: bool = "false", "The same as VERBOSE=2";
        MONOCHROME: bool = "false", "Print no colour";
        STRICT: bool = "false", "Exit with status 3 if the program succeeded but data was lost";
        LINGER: Duration = "0.5", "Seconds to wait for the program's other processes once it has ended";
        ALLOW_UNTRACED: String = "", "The names of programs that may go untraced without making the run incomplete";
        RING_SIZE_KB: usize [64..=1 << 20] = "4096", "KiB in each thread's ring buffer, rounded up to a power of two";
        RING_FULL: RingFull = "wait", "What a thread does when its ring buffer is full";
        CLOCK: Clock = "auto", "The source of time stamps; auto is the TSC where the kernel trusts it";
        TMPDIR: Option<PathBuf> = "", "The first directory to try for unpacking the runtime library";
        FRIDA_PYTHON: Option<PathBuf> = "", "The Python that has Frida, for probing a live process; empty means the first on PATH that has it";
    }
}
