//! Where one build of HIP keeps things in the block that it gives a tracer for each call.
//!
//! The block lies on HIP's stack, its layout is no public interface, and a hook written to the
//! wrong place crashes the program. So the layout is measured:
//!
//! 1. At its first HIP call, the runtime sends an address within HIP to the collector.
//! 2. The collector looks in its cache, or else runs the runtime library as a program, which loads
//!    that HIP and tries it out (`sources/rocm/hip/measure_layout.rs`).
//! 3. The answer is a [`Layout`], or else a sentence that says why there is none.

use crate::{gpu_calls::ARGUMENT_WORDS, hip_calls::CALLS};

/// Added to the name of the collector's socket, to give that of the one that answers.
pub const SOCKET_SUFFIX: &str = "-hip";
/// How long a measurement may take, and how long a collector waits for another's.
pub const TIME_LIMIT_SECONDS: u64 = 8;
/// The bytes of a [`Layout`], which no other answer has.
pub const LEN: usize = size_of::<Layout>();

/// The block begins with the correlation id, so 0 is the place of nothing else.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Layout {
    /// The 64-bit words that hold the two hooks.
    pub enter: u16,
    pub exit: u16,
    /// In the order of [`CALLS`].
    pub calls: [CallLayout; CALLS.len()],
}

/// All zeros if the call is absent, or if any of its arguments was not found.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CallLayout {
    /// For each 32-bit half of the record's arguments, the half of the block that holds it.
    pub halves: [u16; 2 * ARGUMENT_WORDS],
    /// From where the call's per-thread form calls the enter hook, relative to `hipApiName`.
    /// HIP reports both forms under one name, and nothing else tells them apart.
    pub per_thread_site: u32,
}

// No padding, so that a layout can be sent as its bytes.
const _: () = assert!(LEN == 4 + CALLS.len() * (4 * ARGUMENT_WORDS + 4));
