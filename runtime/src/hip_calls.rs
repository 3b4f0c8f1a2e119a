//! What rocsys knows about particular HIP calls: their arguments, and the work they cause.
//!
//! Offsets are into the union of arguments that HIP 6 and 7 fill in for a tracer. Calls that are
//! not listed are traced without arguments.

use crate::gpu_calls::{Argument, Role, Type};

/// The versions of HIP, major and minor, whose layout is known.
pub const KNOWN_VERSIONS: core::ops::RangeInclusive<(u64, u64)> = (6, 0)..=(7, 2);

/// The values of `hipMemcpyKind` that need care.
pub mod copy_kind {
    pub const DEVICE_TO_DEVICE: u32 = 3;
    pub const DEFAULT: u32 = 4;
    pub const DEVICE_TO_DEVICE_NO_CU: u32 = 1024;
}

pub fn role(name: &[u8]) -> Role {
    match name {
        b"hipStreamBeginCapture" | b"hipStreamBeginCaptureToGraph" => Role::BeginCapture,
        b"hipStreamEndCapture" => Role::EndCapture,
        b"hipSetDevice" => Role::SetDevice,
        b"hipCtxCreate"
        | b"hipCtxSetCurrent"
        | b"hipCtxPushCurrent"
        | b"hipCtxPopCurrent"
        | b"hipSetValidDevices" => Role::SetContext,
        b"hipDeviceReset" => Role::ResetDevice,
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
    const BYTES: Argument = ("sizeBytes", 16, Count(1));
    const KIND: Argument = ("kind", 24, CopyKind);
    const OFFSET: Argument = ("offset", 24, Size);
    const SYMBOL_KIND: Argument = ("kind", 32, CopyKind);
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
        b"hipMemcpy2D" => &[
            DST, ("dpitch", 8, Size), ("src", 16, Source), ("spitch", 24, Size),
            ("width", 32, Count(1)), ("height", 40, Count(1)), ("kind", 48, CopyKind),
        ],
        b"hipMemcpy2DAsync" => &[
            DST, ("dpitch", 8, Size), ("src", 16, Source), ("spitch", 24, Size),
            ("width", 32, Count(1)), ("height", 40, Count(1)), ("kind", 48, CopyKind),
            ("stream", 56, Stream),
        ],
        b"hipMemcpyPeer" => &[
            DST, ("dstDeviceId", 8, Int), ("src", 16, Source), ("srcDeviceId", 24, Int),
            ("sizeBytes", 32, Count(1)),
        ],
        b"hipMemcpyPeerAsync" => &[
            DST, ("dstDeviceId", 8, Int), ("src", 16, Source), ("srcDevice", 24, Int),
            ("sizeBytes", 32, Count(1)), ("stream", 40, Stream),
        ],
        b"hipMemcpyToSymbol" => &[("symbol", 0, Pointer), SRC, BYTES, OFFSET, SYMBOL_KIND],
        b"hipMemcpyToSymbolAsync" => {
            &[("symbol", 0, Pointer), SRC, BYTES, OFFSET, SYMBOL_KIND, ("stream", 40, Stream)]
        }
        b"hipMemcpyFromSymbol" => &[DST, ("symbol", 8, Source), BYTES, OFFSET, SYMBOL_KIND],
        b"hipMemcpyFromSymbolAsync" => {
            &[DST, ("symbol", 8, Source), BYTES, OFFSET, SYMBOL_KIND, ("stream", 40, Stream)]
        }
        b"hipMemsetD8" => &[DST, ("count", 16, Count(1))],
        b"hipMemsetD16" => &[DST, ("count", 16, Count(2))],
        b"hipMemsetD32" => &[DST, VALUE, ("count", 16, Count(4))],
        b"hipMemsetD8Async" => &[DST, ("count", 16, Count(1)), ("stream", 24, Stream)],
        b"hipMemsetD16Async" => &[DST, ("count", 16, Count(2)), ("stream", 24, Stream)],
        b"hipMemsetD32Async" => &[DST, VALUE, ("count", 16, Count(4)), ("stream", 24, Stream)],
        b"hipMemset2D" => &[
            DST, ("pitch", 8, Size), ("value", 16, Int), ("width", 24, Count(1)),
            ("height", 32, Count(1)),
        ],
        b"hipMemset2DAsync" => &[
            DST, ("pitch", 8, Size), ("value", 16, Int), ("width", 24, Count(1)),
            ("height", 32, Count(1)), ("stream", 40, Stream),
        ],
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
