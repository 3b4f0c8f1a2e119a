//! The names in a workload directory, which `profile` writes and `analyze` reads.

/// The format's version. Raise it when earlier releases would misread what `profile` writes.
pub(crate) const VERSION: u32 = 1;
/// A key of [`CONFIGURATION`]. The workloads of AMD's tool do not have it.
pub(crate) const VERSION_KEY: &str = "rocsys_workload_version";
/// A key of [`CONFIGURATION`]: the ids that `profile -b` was given.
pub(crate) const BLOCKS_KEY: &str = "filter_blocks";

pub(crate) const CONFIGURATION: &str = "profiling_config.yaml";
pub(crate) const SYSTEM: &str = "sysinfo.csv";
pub(crate) const COUNTERS: &str = "pmc_perf.csv";
pub(crate) const CEILINGS: &str = "roofline.csv";
/// The folder of what each pass asked for.
pub(crate) const REQUESTS: &str = "perfmon";
/// The folder of PC samples and their kernel traces.
pub(crate) const SAMPLES: &str = "pc_sampling";

/// What a level pass's file calls the accumulated value of its level counter.
pub(crate) const ACCUMULATOR: &str = "SQ_ACCUM_PREV_HIRES";
/// What newer tools append to a level counter's name for that value.
pub(crate) const ACCUMULATOR_SUFFIX: &str = "_ACCUM";

/// The columns that describe a launch, before its counters. No pass has to count them.
pub(crate) const LAUNCH_COLUMNS: [&str; 12] = [
    "Dispatch_ID",
    "Kernel_Name",
    "GPU_ID",
    "Grid_Size",
    "Workgroup_Size",
    "LDS_Per_Workgroup",
    "Scratch_Per_Workitem",
    "Arch_VGPR",
    "Accum_VGPR",
    "SGPR",
    "Start_Timestamp",
    "End_Timestamp",
];
