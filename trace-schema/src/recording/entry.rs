//! The codes that lead entries and their parts.

use crate::Nanos;

/// Later than any clock, and early enough that sums of times do not overflow.
pub(super) const LATEST_TIME: Nanos = 1 << 61;

// The frequent entries, which have no length.
pub(super) const END: u8 = 0x00;
pub(super) const END_WITH_RESULTS: u8 = 0x01;
pub(super) const SWITCH_THREAD: u8 = 0x02;
pub(super) const BEGIN_CORRELATED: u8 = 0x03;
pub(super) const GPU_WORK: u8 = 0x04;
/// Plus the position of the slice's description, where that fits in the byte.
pub(super) const BEGIN: u8 = 0x80;
/// The position of the description follows.
pub(super) const BEGIN_LONG: u8 = 0xff;

// From here up to `BEGIN`, entries have a length, so a reader can skip those it does not know.
pub(super) const FIRST_WITH_LENGTH: u8 = 0x10;
pub(super) const DEFINE_NAMED_SLICE: u8 = 0x10;
pub(super) const DEFINE_DETAILED_SLICE: u8 = 0x11;
pub(super) const DEFINE_RESULTS: u8 = 0x12;
pub(super) const DEFINE_TEXT: u8 = 0x13;
pub(super) const DEFINE_WORK: u8 = 0x14;
pub(super) const DEFINE_FRAME: u8 = 0x15;
pub(super) const OPEN_SLICES: u8 = 0x16;
pub(super) const END_OTHERWISE: u8 = 0x17;
pub(super) const LINK: u8 = 0x18;
pub(super) const SAMPLE: u8 = 0x19;
pub(super) const READING: u8 = 0x1a;
pub(super) const WAIT: u8 = 0x1b;
pub(super) const FIRST_UNKNOWN: u8 = 0x1c;

/// The byte before a value.
pub(super) mod value_tag {
    pub(crate) const SIGNED: u8 = 0;
    pub(crate) const UNSIGNED: u8 = 1;
    pub(crate) const POINTER: u8 = 2;
    pub(crate) const EXTENT: u8 = 3;
    pub(crate) const TEXT: u8 = 4;
    pub(crate) const FLOAT: u8 = 5;
    pub(crate) const LIST: u8 = 6;
}

/// The byte before the details of a piece of GPU work.
pub(super) mod operation_tag {
    pub(crate) const KERNEL: u8 = 0;
    pub(crate) const KERNEL_WITH_SHAPE: u8 = 1;
    pub(crate) const COPY: u8 = 2;
    pub(crate) const FILL: u8 = 3;
    pub(crate) const KERNEL_WITH_RESOURCES: u8 = 4;
    pub(crate) const GRAPH: u8 = 5;
}

/// The last value of each quantity that is stored as a difference.
#[derive(Default)]
pub(super) struct Previous {
    pub slice_time: u64,
    pub correlation: u64,
    pub work_time: u64,
    pub work_correlation: u64,
    pub launch_slice: u64,
    pub launch_time: u64,
    pub point_time: u64,
}
