//! How the calls of HIP and CUDA are described.

/// How much of a call's arguments is recorded.
pub const ARGUMENT_WORDS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Role {
    Other,
    /// Launches exactly one kernel.
    Launch,
    /// Causes any number of kernels, copies or fills.
    Work,
    BeginCapture,
    EndCapture,
    SetDevice,
    /// Changes the device in a way that the arguments do not show.
    SetContext,
    DestroyStream,
    /// Destroys all streams of a device.
    ResetDevice,
}

/// How to read an argument, and what it means to the work that the call causes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Int,
    Flags,
    Size,
    Pointer,
    Stream,
    GridInBlocks,
    GridInItems,
    Workgroup,
    Shared32,
    Shared64,
    Destination,
    Source,
    /// A factor of the size, counted in items of this many bytes.
    Count(u8),
    /// The runtime puts the kind that it found in the padding after the kind that was given.
    CopyKind,
}

/// A name, an offset and a type.
pub type Argument = (&'static str, u8, Type);
