//! The private interface between the runtime and our rocprofiler-sdk tool.
//!
//! The tool knows the SDK's types, and the runtime knows threads, pauses and rings. Both come from
//! one build.

use crate::record::{DefineKernel, KernelQueued, WorkFinished};
use core::ffi::{c_char, c_void};

/// The type of the tool's `rocsys_sdk_connect`, which is called before the SDK calls the tool.
pub type Connect = extern "C" fn(&'static Runtime);

/// What the runtime does for the tool. Each is called on the thread that the event concerns.
#[repr(C)]
pub struct Runtime {
    /// One of the SDK's functions by its name, or null.
    pub sdk_function: unsafe extern "C" fn(name: *const c_char) -> *const c_void,
    /// The SDK has been given ROCr, and will report every kernel from now on.
    pub take_over_work: extern "C" fn(),
    /// The SDK has been given HIP. Says whether its calls are wanted from the SDK.
    pub take_over_calls: extern "C" fn() -> bool,
    /// `arguments` are the parameters as a C struct, in a union of at least 88 bytes.
    pub begin_call: unsafe extern "C" fn(id: u32, arguments: *const u8, name: CallName),
    pub end_call: unsafe extern "C" fn(id: u32, arguments: *const u8, result: i32),
    pub define_kernel: unsafe extern "C" fn(&DefineKernel, symbol: *const c_char),
    /// Fills in the correlation. Says whether `end_queueing` must follow.
    pub begin_queueing: extern "C" fn(&KernelQueued) -> bool,
    pub end_queueing: extern "C" fn(),
    pub finish_kernel: extern "C" fn(&WorkFinished),
    pub allocate: extern "C" fn(&Allocation),
}

/// Memory that ROCr took or gave back, on the thread that reports this.
#[repr(C)]
pub struct Allocation {
    /// On `CLOCK_BOOTTIME`.
    pub begin: u64,
    pub end: u64,
    pub address: u64,
    pub bytes: u64,
    /// The GPU whose memory it is, or [`NO_NODE`].
    pub node: u32,
    pub is_free: bool,
}

pub const NO_NODE: u32 = u32::MAX;

/// Gives the static name of a call, or null.
pub type CallName = extern "C" fn(id: u32) -> *const c_char;
