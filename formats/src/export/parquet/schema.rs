//! The columns of each table, in the order in which [`rows`](super::rows) gives their values.

use super::table::ColumnType::{self, *};

/// Lists of names and types, one after the other.
pub(super) type Columns = &'static [&'static [(&'static str, ColumnType)]];

const TIMES: &[(&str, ColumnType)] =
    &[("start_ns", Unique), ("end_ns", Unique), ("duration_ns", Integer)];
const PROCESS: &[(&str, ColumnType)] =
    &[("host", Text), ("rank", Integer), ("pid", Integer), ("process", Text)];
const THREAD: &[(&str, ColumnType)] = &[("tid", Integer), ("thread", Text)];
const GPU_WORK: &[(&str, ColumnType)] = &[
    ("name", Text),
    ("launch_id", Unique),
    ("correlation", Unique),
    ("gpu", Integer),
    ("stream", Integer),
    ("queue", Integer),
    ("graph", Integer),
];

pub(super) const SLICES: Columns = &[
    &[
        ("id", Unique),
        ("parent_id", Unique),
        ("cause_id", Unique),
        ("name", Text),
        ("kind", Text),
        ("category", Text),
    ],
    TIMES,
    &[
        ("self_ns", Integer),
        ("depth", Integer),
        ("ending", Text),
        ("correlation", Unique),
        ("args", Text),
    ],
    PROCESS,
    THREAD,
];

pub(super) const KERNELS: Columns = &[
    GPU_WORK,
    TIMES,
    &[("symbol", Text)],
    &[("grid_x", Integer), ("grid_y", Integer), ("grid_z", Integer)],
    &[("workgroup_x", Integer), ("workgroup_y", Integer), ("workgroup_z", Integer)],
    &[
        ("shared_bytes", Integer),
        ("scratch_bytes", Integer),
        ("scalar_registers", Integer),
        ("vector_registers", Integer),
        ("accumulator_registers", Integer),
    ],
    PROCESS,
];

pub(super) const COPIES: Columns = &[
    GPU_WORK,
    TIMES,
    &[
        ("direction", Text),
        ("bytes", Integer),
        ("source_address", Integer),
        ("destination_address", Integer),
    ],
    PROCESS,
];

pub(super) const SAMPLES: Columns = &[
    &[
        ("time_ns", Unique),
        ("weight_ns", Integer),
        ("clock", Text),
        ("function", Text),
        ("module", Text),
        ("file", Text),
        ("line", Integer),
        ("stack", TextList),
    ],
    PROCESS,
    THREAD,
];

pub(super) const COUNTERS: Columns = &[
    &[
        ("name", Text),
        ("title", Text),
        ("time_ns", Unique),
        ("value", Float),
        ("unit", Text),
        ("gpu", Integer),
    ],
    PROCESS,
];
