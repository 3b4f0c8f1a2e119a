//! What rocsys knows about particular HIP calls: their arguments, and the work they cause.
//!
//! Offsets are into the union of arguments that HIP 6 and 7 fill in for a tracer. Calls that are
//! not listed are traced without arguments.

/// The versions of HIP, major and minor, whose layout is known.
pub const KNOWN_VERSIONS: core::ops::RangeInclusive<(u64, u64)> = (6, 0)..=(7, 2);

/// How much of the union is recorded.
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
    DestroyStream,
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
    Bytes,
    CopyKind,
}

/// A name, an offset and a type.
pub type Argument = (&'static str, u8, Type);

pub fn role(name: &[u8]) -> Role {
    match name {
        b"hipStreamBeginCapture" | b"hipStreamBeginCaptureToGraph" => Role::BeginCapture,
        b"hipStreamEndCapture" => Role::EndCapture,
        b"hipSetDevice" => Role::SetDevice,
        b"hipStreamDestroy" => Role::DestroyStream,
        b"hipGraphLaunch" => Role::Work,
        b"hipLaunchByPtr" | b"hipLaunchKernelExC" | b"hipDrvLaunchKernelEx" => Role::Launch,
        _ if arguments(name).iter().any(|it| it.2 == Type::Workgroup) => Role::Launch,
        _ if name.ends_with(b"MultiDevice") => Role::Work,
        _ if name.starts_with(b"hipMemcpy") || name.starts_with(b"hipMemset") => Role::Work,
        _ if name.starts_with(b"hipDrvMemcpy") => Role::Work,
        _ => Role::Other,
    }
}

#[rustfmt::skip]
pub fn arguments(name: &[u8]) -> &'static [Argument] {
    use Type::*;
    const DST: Argument = ("dst", 0, Destination);
    const SRC: Argument = ("src", 8, Source);
    const BYTES: Argument = ("sizeBytes", 16, Bytes);
    const KIND: Argument = ("kind", 24, CopyKind);
    const VALUE: Argument = ("value", 8, Int);
    match name {
        b"hipLaunchKernel" | b"hipExtLaunchKernel" => &[
            ("function_address", 0, Pointer), ("numBlocks", 8, GridInBlocks),
            ("dimBlocks", 20, Workgroup), ("sharedMemBytes", 48, Shared64), ("stream", 56, Stream),
        ],
        b"hipLaunchCooperativeKernel" => &[
            ("f", 0, Pointer), ("gridDim", 8, GridInBlocks), ("blockDim", 20, Workgroup),
            ("sharedMemBytes", 48, Shared32), ("stream", 56, Stream),
        ],
        b"hipModuleLaunchKernel" | b"hipModuleLaunchCooperativeKernel" => &[
            ("f", 0, Pointer), ("gridDim", 8, GridInBlocks), ("blockDim", 20, Workgroup),
            ("sharedMemBytes", 32, Shared32), ("stream", 40, Stream),
        ],
        b"hipExtModuleLaunchKernel" | b"hipHccModuleLaunchKernel" => &[
            ("f", 0, Pointer), ("globalWorkSize", 8, GridInItems), ("localWorkSize", 20, Workgroup),
            ("sharedMemBytes", 32, Shared64), ("hStream", 40, Stream),
        ],
        b"hipGraphLaunch" => &[("graphExec", 0, Pointer), ("stream", 8, Stream)],
        b"hipMemcpy" => &[DST, SRC, BYTES, KIND],
        b"hipMemcpyAsync" | b"hipMemcpyWithStream" => &[DST, SRC, BYTES, KIND, ("stream", 32, Stream)],
        b"hipMemcpyHtoD" | b"hipMemcpyDtoH" | b"hipMemcpyDtoD" => &[DST, SRC, BYTES],
        b"hipMemcpyHtoDAsync" | b"hipMemcpyDtoHAsync" | b"hipMemcpyDtoDAsync" => {
            &[DST, SRC, BYTES, ("stream", 24, Stream)]
        }
        b"hipMemset" => &[DST, VALUE, BYTES],
        b"hipMemsetAsync" => &[DST, VALUE, BYTES, ("stream", 24, Stream)],
        b"hipMalloc" => &[("ptr", 0, Pointer), ("size", 16, Size)],
        b"hipHostMalloc" => &[("ptr", 0, Pointer), ("size", 16, Size), ("flags", 24, Flags)],
        b"hipMallocManaged" => &[("dev_ptr", 0, Pointer), ("size", 16, Size), ("flags", 24, Flags)],
        b"hipMallocAsync" => &[("dev_ptr", 0, Pointer), ("size", 16, Size), ("stream", 24, Stream)],
        b"hipFree" | b"hipHostFree" => &[("ptr", 0, Pointer)],
        b"hipFreeAsync" => &[("dev_ptr", 0, Pointer), ("stream", 8, Stream)],
        b"hipSetDevice" => &[("deviceId", 0, Int)],
        b"hipStreamSynchronize" | b"hipStreamQuery" | b"hipStreamDestroy"
        | b"hipStreamBeginCapture" | b"hipStreamEndCapture" => &[("stream", 0, Stream)],
        b"hipStreamWaitEvent" => &[("stream", 0, Stream), ("event", 8, Pointer), ("flags", 16, Flags)],
        b"hipEventRecord" => &[("event", 0, Pointer), ("stream", 8, Stream)],
        b"hipEventSynchronize" | b"hipEventQuery" | b"hipEventDestroy" => &[("event", 0, Pointer)],
        _ => &[],
    }
}
