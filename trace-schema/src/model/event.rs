//! What happens during a run besides slices: GPU work, samples and readings.
//!
//! Types that hold text are generic over it: the collector passes what it has, and a replay
//! gives interned [`Name`]s.

use crate::{CounterId, Extent, Link, Name, Nanos, ProcessId, ThreadId};
use std::rc::Rc;

/// Declares an enum whose numbers are stored in recordings, and so may never change.
macro_rules! stored_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $code:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[repr(u8)]
        pub enum $name { $($(#[$about])* $variant = $code,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            #[inline]
            pub fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

pub(super) use stored_enum;

stored_enum! {
    /// How the end of a slice is known.
    Ending {
        /// The program ended it.
        Normal = 0,
        /// An exception or `longjmp` skipped its exit; it ends where that was noticed.
        Unwound = 1,
        /// It was still open when its thread, its process or the recording ended.
        Unfinished = 2,
        /// Its end was among dropped events.
        Dropped = 3,
        /// Its probe was throttled while it was open.
        Throttled = 4,
        /// It reaches past the part of the run that was asked for.
        Clipped = 5,
    }
}

impl Ending {
    /// The word that outputs attach to a slice whose end is not the program's own.
    pub fn remark(self) -> Option<&'static str> {
        match self {
            Self::Normal => None,
            Self::Unwound => Some("unwound"),
            Self::Unfinished => Some("unfinished"),
            Self::Dropped => Some("end_dropped"),
            Self::Throttled => Some("throttled"),
            Self::Clipped => Some("clipped"),
        }
    }
}

/// A kernel, copy, fill or whole replay of a graph, at its device times. These arrive late and in no order.
#[derive(Clone, Debug)]
pub struct GpuWork<Text = Name> {
    pub process: ProcessId,
    /// The demangled kernel, `MEMORY_FILL`, the name of a copy's direction, or a [`graph_name`].
    pub name: Text,
    pub operation: Operation<Text>,
    /// The [`index`](crate::Device::index) of the GPU.
    pub device: u32,
    pub queue: u64,
    /// Streams count from 1 within a process. 0 is the default stream, or an unknown one.
    pub stream: u32,
    pub begin: Nanos,
    pub end: Nanos,
    /// The [`correlation`](crate::Slice::correlation) of the call that caused it; 0 if that is unknown.
    pub correlation: u64,
    /// That call, if it is in the recording. Its beginning was replayed before this.
    pub launch: Option<Link>,
    /// The graph that it is part of, counted from 1 in its process, if replays of that graph can be
    /// recorded whole; otherwise 0. The kernels, copies and fills of such a graph are only a sample.
    pub graph: u32,
}

impl<Text> GpuWork<Text> {
    /// The GPUs that a copy or fill reads and writes; `None` is the host.
    pub fn ends(&self) -> (Option<u32>, Option<u32>) {
        let device = Some(self.device);
        match self.operation {
            Operation::Copy { direction: Direction::HostToHost, .. } => (None, None),
            Operation::Copy { direction: Direction::HostToDevice, .. } => (None, device),
            Operation::Copy { direction: Direction::DeviceToHost, .. } => (device, None),
            _ => (device, device),
        }
    }
}

/// What a piece of GPU work does.
#[derive(Clone, Debug)]
pub enum Operation<Text = Name> {
    Kernel {
        symbol: Text,
        shape: Option<KernelShape>,
    },
    Copy {
        direction: Direction,
        bytes: u64,
        source: u64,
        destination: u64,
    },
    Fill {
        bytes: u64,
    },
    /// One replay of a graph, from its first node to its last. Its nodes are not recorded.
    Graph,
}

/// The sizes with which a kernel was launched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelShape {
    /// In work-items, not blocks.
    pub grid: Extent,
    pub workgroup: Extent,
    pub shared_bytes: u64,
    pub resources: Option<KernelResources>,
}

/// What a kernel's code needs of the GPU. Two kernels with one symbol may differ in this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct KernelResources {
    pub scalar_registers: u32,
    pub vector_registers: u32,
    pub accumulator_registers: u32,
    /// For each work-item.
    pub scratch_bytes: u32,
}

stored_enum! {
    /// From where to where a copy goes.
    Direction {
        HostToHost = 0,
        HostToDevice = 1,
        DeviceToHost = 2,
        DeviceToDevice = 3,
        Unknown = 4,
    }
}

impl Direction {
    /// The name of such copies.
    pub fn name(self) -> &'static str {
        match self {
            Self::HostToHost => "MEMORY_COPY_HOST_TO_HOST",
            Self::HostToDevice => "MEMORY_COPY_HOST_TO_DEVICE",
            Self::DeviceToHost => "MEMORY_COPY_DEVICE_TO_HOST",
            Self::DeviceToDevice => "MEMORY_COPY_DEVICE_TO_DEVICE",
            Self::Unknown => "MEMORY_COPY",
        }
    }
}

/// The name of every fill.
pub const FILL_NAME: &str = "MEMORY_FILL";

const GRAPH_PREFIX: &str = "CUDA graph ";

/// The name of each whole replay of a [graph](GpuWork::graph).
pub fn graph_name(graph: u32) -> String {
    format!("{GRAPH_PREFIX}{graph}")
}

/// The reverse of [`graph_name`].
pub fn graph_named(name: &str) -> Option<u32> {
    name.strip_prefix(GRAPH_PREFIX)?.parse().ok()
}

/// A thread's call stack at one moment. Samples are only roughly in order with slices.
#[derive(Clone, Debug)]
pub struct Sample<'a> {
    pub thread: ThreadId,
    pub time: Nanos,
    /// How much of the clock's time, up to `time`, this sample stands for.
    pub weight: Nanos,
    pub clock: SampleClock,
    /// Outermost first, each with a serial that works like [`Name::serial`].
    pub frames: &'a [(u64, Rc<Frame>)],
}

stored_enum! {
    /// The clock whose passing causes samples.
    SampleClock {
        CpuTime = 0,
        RealTime = 1,
    }
}

/// One level of a sampled stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Frame {
    pub function: String,
    /// The path of the executable or library.
    pub module: String,
    /// The link-time address within the module.
    pub address: u64,
    /// Empty, with line 0, where there is no debug information.
    pub file: String,
    pub line: u32,
    /// Whether the function was inlined into the frame before it.
    pub inlined: bool,
    /// Whether the frame is likely but not certain, as when it was found by searching the stack.
    pub guessed: bool,
}

impl Frame {
    /// The module of code that belongs to no file, and its function too unless a perf map names it.
    pub const GENERATED_CODE: &str = "[generated code]";
    /// The function and the module of a last frame that stands for time in the kernel.
    pub const KERNEL: &str = "[kernel]";
}

/// One value of a counter. The readings of one poll have the same time and come together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub counter: CounterId,
    pub time: Nanos,
    pub value: f64,
}
