//! The recording: the one file from which every output derives. `docs/recording.md` has the format.

mod block;
mod decode;
mod encode;
mod interning;
mod nesting;
mod note;
mod reader;
mod recorder;
mod secrets;
#[cfg(test)]
mod tests;

pub use interning::{Label, Text};
pub use reader::{Recording, RecordingError};
pub use recorder::{Recorder, WriteFailure};

/// The first byte of each entry in a block of events.
mod op {
    pub const THREAD: u8 = 0x01;
    pub const NAME: u8 = 0x02;
    pub const FRAME: u8 = 0x03;
    pub const FORGET: u8 = 0x04;
    pub const GPU_WORK: u8 = 0x05;
    pub const SAMPLE: u8 = 0x06;
    pub const READING: u8 = 0x07;
    /// Plus an [`Ending`](crate::Ending).
    pub const END: u8 = 0x10;
    pub const END_ON_LANE: u8 = 0x20;
    /// Plus a [`SliceKind`](crate::SliceKind).
    pub const BEGIN: u8 = 0x40;
    pub const BEGIN_WITH_ARGS: u8 = 0x80;
}

/// The byte before an argument's value.
mod value_tag {
    pub const SIGNED: u8 = 0;
    pub const UNSIGNED: u8 = 1;
    pub const POINTER: u8 = 2;
    pub const EXTENT: u8 = 3;
    pub const TEXT: u8 = 4;
}

/// The byte before the details of a piece of GPU work.
mod operation_tag {
    pub const KERNEL: u8 = 0;
    pub const SHAPED_KERNEL: u8 = 1;
    pub const COPY: u8 = 2;
    pub const FILL: u8 = 3;
}
