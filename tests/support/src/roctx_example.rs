//! What the trace of `examples/roctx.hip` must hold: the legacy table of upstream's `test_roctx.py`.

/// Each label and depth. Every count is 1.
pub const MARKERS: [(&str, u32); 11] = [
    ("roctxMark_GPU_workload", 1),
    ("roctxRangePush_run_profiling", 1),
    ("roctxRangeStart_GPU_Compute", 2),
    ("roctxRangeStart_GPU_Compute", 0),
    ("roctxRangePush_HIP_Kernel", 3),
    ("roctxRangePush_HIP_Kernel", 1),
    ("roctxGetThreadId", 2),
    ("roctxMark_RoctxProfilerPause_End", 2),
    ("roctxMark_Thread_Start", 0),
    ("roctxMark_End", 0),
    ("roctxMark_Finished_GPU", 1),
];

/// Label, count and depth, grouped by name and then by depth, each in order of first appearance.
pub const MARKER_TABLE: &str = "
    select name, count(*), depth from slice s where category = 'rocm_marker_api'
    group by name, depth order by (select min(ts) from slice where name = s.name), min(ts)";

/// The right answer to [`MARKER_TABLE`].
pub fn legacy_table() -> [String; MARKERS.len()] {
    MARKERS.map(|(label, depth)| format!("{label}|1|{depth}"))
}
