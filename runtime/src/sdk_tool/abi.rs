//! The parts of rocprofiler-sdk's C interface that the tool uses, as of version 1.0.
//!
//! Within a major version, the SDK only adds fields at the end of a payload.

use core::{
    ffi::{c_char, c_int, c_void},
    mem::offset_of,
};

/// Major × 10000 + minor × 100 + patch. Earlier versions have other layouts.
pub(super) const FIRST_VERSION: u32 = 10_000;

/// The kinds of callback.
pub(super) mod kind {
    pub(crate) const HIP_CALL: u32 = 5;
    pub(crate) const HIP_COMPILER_CALL: u32 = 6;
    pub(crate) const CODE_OBJECT: u32 = 10;
    pub(crate) const DISPATCH: u32 = 12;
    pub(crate) const ALLOCATION: u32 = 16;
    pub(crate) const RUNTIME_START: u32 = 17;
}

/// The operations within those kinds.
pub(super) mod operation {
    pub(crate) const KERNEL_SYMBOL: u32 = 2;
    pub(crate) const ENQUEUE: u32 = 1;
    pub(crate) const COMPLETE: u32 = 2;
    pub(crate) const ALLOCATE: u32 = 1;
    pub(crate) const ALLOCATE_VIRTUAL: u32 = 2;
    pub(crate) const FREE: u32 = 3;
    pub(crate) const FREE_VIRTUAL: u32 = 4;
    pub(crate) const ROCR_STARTED: u32 = 1;
    pub(crate) const HIP_STARTED: u32 = 2;
}

pub(super) const ENTER: u32 = 1;
pub(super) const EXIT: u32 = 2;
pub(super) const GPU_AGENT: u32 = 2;

pub(super) type Callback = unsafe extern "C" fn(Record, *mut u64, *mut c_void);
pub(super) type CreateContext = extern "C" fn(&mut u64) -> c_int;
pub(super) type StartContext = extern "C" fn(u64) -> c_int;
pub(super) type Subscribe = extern "C" fn(u64, u32, usize, usize, Callback, usize) -> c_int;
pub(super) type OperationName = extern "C" fn(u32, u32, &mut *const c_char, usize) -> c_int;
pub(super) type VisitAgents = unsafe extern "C" fn(u32, *const &Agent, usize, usize) -> c_int;
pub(super) type QueryAgents = extern "C" fn(u32, VisitAgents, usize, usize) -> c_int;

#[repr(C)]
pub(super) struct ClientId {
    _size: usize,
    pub name: *const c_char,
}

#[repr(C)]
pub(super) struct Configuration {
    pub size: usize,
    pub initialise: extern "C" fn(usize, usize) -> c_int,
    pub finalise: extern "C" fn(usize),
    pub data: usize,
}

#[repr(C)]
pub(super) struct Record {
    _context: u64,
    _thread: u64,
    _correlation: [u64; 3],
    pub kind: u32,
    pub operation: u32,
    pub phase: u32,
    pub payload: *const u8,
}

#[repr(C)]
pub(super) struct Agent {
    _size: u64,
    pub id: u64,
    pub kind: u32,
    _properties: [u32; 66],
    /// ROCr's number for it, which leaves out the nodes that this process cannot open.
    pub node: u32,
    _rest: [u32; 6],
}

#[repr(C)]
pub(super) struct KernelSymbol {
    _size: u64,
    pub id: u64,
    _code_object: u64,
    pub name: *const c_char,
    _object_and_sizes: [u32; 6],
    pub scalar_registers: u32,
    pub vector_registers: u32,
    pub accumulator_registers: u32,
}

#[repr(C)]
pub(super) struct Dispatch {
    _size: u64,
    pub begin: u64,
    pub end: u64,
    _info_size: u64,
    pub agent: u64,
    pub queue: u64,
    pub kernel: u64,
    pub id: u64,
    pub scratch_bytes: u32,
    pub shared_bytes: u32,
    pub workgroup: [u32; 3],
    pub grid: [u32; 3],
}

#[repr(C)]
pub(super) struct Memory {
    _size: u64,
    pub begin: u64,
    pub end: u64,
    pub agent: u64,
    pub address: u64,
    pub bytes: u64,
}

/// A call's payload is its size, a union of all calls' arguments, and a union of results.
pub(super) const CALL_RESULT_LEN: usize = 24;

const _: () = assert!(size_of::<Record>() == 64 && offset_of!(Record, payload) == 56);
const _: () = assert!(size_of::<Agent>() == 312 && offset_of!(Agent, node) == 284);
const _: () = assert!(offset_of!(KernelSymbol, scalar_registers) == 56);
const _: () = assert!(offset_of!(Dispatch, grid) == 24 + 60);
