//! The recording: the one file from which every output derives. `docs/recording.md` has the format.

mod block;
mod decode;
mod encode;
mod interning;
mod nesting;
mod note;
mod reader;
mod recorder;
mod skip;
#[cfg(test)]
mod tests;

pub use interning::{Label, Text};
pub use reader::{Recording, RecordingError};
pub use recorder::{Recorder, WriteFailure};

/// The first byte of each entry in a block of events.
mod op {
    pub(super) const THREAD: u8 = 0x01;
    pub(super) const NAME: u8 = 0x02;
    pub(super) const FRAME: u8 = 0x03;
    pub(super) const FORGET: u8 = 0x04;
    pub(super) const GPU_WORK: u8 = 0x05;
    pub(super) const SAMPLE: u8 = 0x06;
    pub(super) const READING: u8 = 0x07;
    /// Plus an [`Ending`](crate::Ending).
    pub(super) const END: u8 = 0x10;
    pub(super) const END_ON_LANE: u8 = 0x20;
    /// Plus a [`SliceKind`](crate::SliceKind).
    pub(super) const BEGIN: u8 = 0x40;
    pub(super) const BEGIN_WITH_ARGS: u8 = 0x80;
}

/// The byte before an argument's value.
mod value_tag {
    pub(super) const SIGNED: u8 = 0;
    pub(super) const UNSIGNED: u8 = 1;
    pub(super) const POINTER: u8 = 2;
    pub(super) const EXTENT: u8 = 3;
    pub(super) const TEXT: u8 = 4;
}

/// The byte before the details of a piece of GPU work.
mod operation_tag {
    pub(super) const KERNEL: u8 = 0;
    pub(super) const SHAPED_KERNEL: u8 = 1;
    pub(super) const COPY: u8 = 2;
    pub(super) const FILL: u8 = 3;
    pub(super) const KERNEL_WITH_RESOURCES: u8 = 4;
}
