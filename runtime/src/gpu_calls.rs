//! What the calls of HIP and CUDA have in common, and what their declarations say about GPU work.

use crate::event_type::{Field, FieldLayout, FieldType, Pointer, Roles};

/// How much of a call's arguments is recorded. No call has more arguments than this either.
pub const ARGUMENT_WORDS: usize = 8;
/// The handle of the legacy stream, which is the default stream too.
pub const LEGACY_STREAM: u64 = 1;
/// The handle that names another stream on each thread.
pub const PER_THREAD_STREAM: u64 = 2;

/// The values of `hipMemcpyKind`.
pub mod copy_kind {
    pub const HOST_TO_HOST: u32 = 0;
    pub const HOST_TO_DEVICE: u32 = 1;
    pub const DEVICE_TO_HOST: u32 = 2;
    pub const DEVICE_TO_DEVICE: u32 = 3;
    pub const DEFAULT: u32 = 4;
    pub const DEVICE_TO_DEVICE_NO_CU: u32 = 1024;
}

/// What the collector needs to know of a function to join GPU work to its calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuCall {
    pub effect: Effect,
    /// Whether its default stream is the thread's own.
    pub is_per_thread: bool,
    /// The direction in which it always copies, or else [`copy_kind::DEFAULT`].
    pub copy_kind: u32,
}

impl GpuCall {
    pub const fn new(effect: Effect) -> Self {
        Self { effect, is_per_thread: false, copy_kind: copy_kind::DEFAULT }
    }
}

coded_enum! {
    /// What a call does to GPU work, streams and devices.
    pub enum Effect {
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
}

coded_enum! {
    /// How to read an argument, and what it means to the work that the call causes.
    pub enum ArgumentType {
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
        /// A factor of the size, counted in bytes.
        Count,
        /// Likewise, counted in items of 16 or 32 bits.
        Count16,
        Count32,
        /// The runtime puts the kind that it found in the padding after the kind that was given.
        CopyKind,
    }
}

impl ArgumentType {
    pub fn field_type(self) -> FieldType {
        use ArgumentType::*;
        match self {
            Int => FieldType::Signed32,
            Flags | Shared32 | CopyKind => FieldType::Unsigned32,
            Size | Shared64 | Count | Count16 | Count32 => FieldType::Unsigned,
            Pointer | Stream | Destination | Source => FieldType::Pointer,
            GridInBlocks | GridInItems | Workgroup => FieldType::Extent,
        }
    }

    /// In bytes.
    pub fn size(self) -> u8 {
        match self.field_type() {
            FieldType::Signed32 | FieldType::Unsigned32 => 4,
            FieldType::Extent => 12,
            _ => 8,
        }
    }
}

/// A name, an offset and a type.
pub type Argument = (&'static str, u8, ArgumentType);

pub fn field((name, offset, argument_type): Argument) -> Field<'static> {
    let (field_type, gpu_argument) = (argument_type.field_type(), Some(argument_type));
    Field { name, layout: FieldLayout { field_type, offset, gpu_argument } }
}

crate::fields! {
    /// The results of a call that allocates memory. It starts as a
    /// [`Status`](crate::event_type::Status) does, so a call that fails can end with one of those.
    pub struct Allocated {
        result: Option<i64>,
        address: Option<Pointer>,
        /// The index of the GPU whose memory it is.
        device: Option<u64>,
    }
}

pub fn contains(name: &[u8], part: &[u8]) -> bool {
    (0..name.len()).any(|start| name.get(start..).is_some_and(|rest| rest.starts_with(part)))
}

/// The roles of a function of HIP or CUDA. Each version adds functions, which are found only as the
/// program runs, so the roles follow from the words by which both libraries name them.
pub fn roles(name: &[u8]) -> Roles {
    let has = |parts: &[&[u8]]| parts.iter().any(|part| contains(name, part));
    // These are the most frequent calls that never cause work. Traces give them no flow id.
    let queries: [&[u8]; 4] = [b"GetDevice", b"SetDevice", b"GetLastError", b"PeekAtLastError"];
    let (allocates, frees) = (has(&[b"Malloc", b"Alloc"]), has(&[b"Free"]));
    Roles::NONE
        .with_if(Roles::STARTS_LINKS, !queries.iter().any(|query| name.ends_with(query)))
        .with_if(Roles::LAUNCHES, has(&[b"Launch"]))
        .with_if(Roles::LAUNCHES_GRAPH, has(&[b"GraphLaunch"]))
        .with_if(Roles::BLOCKS, has(&[b"Synchronize", b"Memcpy", b"Free"]) && !has(&[b"Async"]))
        .with_if(Roles::ALLOCATES, allocates)
        .with_if(Roles::FREES, frees)
        .with_if(Roles::HOST_MEMORY, (allocates || frees) && has(&[b"Host"]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roles_follow_from_the_names_of_both_libraries() {
        for (name, expected) in [
            ("hipGetDevice", ""),
            ("cuLaunchKernel", "STARTS_LINKS LAUNCHES"),
            ("hipMemcpy", "STARTS_LINKS BLOCKS"),
            ("cudaMemcpyAsync", "STARTS_LINKS"),
            ("cuMemAlloc", "STARTS_LINKS ALLOCATES"),
            ("hipHostFree", "STARTS_LINKS BLOCKS FREES HOST_MEMORY"),
        ] {
            assert_eq!(roles(name.as_bytes()).names().collect::<Vec<_>>().join(" "), expected);
        }
    }
}
