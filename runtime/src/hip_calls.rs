//! What rocsys knows about particular HIP calls: their parameters, and the work they cause.
//!
//! Only HIP's public signatures are written down here. Where a version of HIP puts the arguments
//! for a tracer is [measured](crate::hip_layout). Calls that are not listed have no arguments.

use crate::{
    event_type::{Declaration, EventGroup, Field, Roles},
    gpu_calls::{self, Argument, ArgumentType, Effect, GpuCall, contains, copy_kind},
};
use core::ffi::CStr;

const GROUP: EventGroup<'_> = EventGroup {
    kind: "hip_call",
    category: "rocm_hip_api",
    roles: Roles::API_CALL.with(Roles::GPU_API),
};

/// Ends the name of the form of a call for which the null stream is the thread's own.
pub const PER_THREAD_SUFFIX: &str = "_spt";

/// A name, the word in which a caller passes it, and a type. Words 0 to 5 are the registers, and
/// the stack follows. A `dim3` takes two words.
pub type Parameter = (&'static str, u8, ArgumentType);

/// Added to the word of an extent that is passed as three integers.
const APART: u8 = 0x80;

/// What is recorded of the launch configuration that a call's `config` points to.
const CONFIG_FIELDS: &[Argument] = &[
    ("gridDim", 16, ArgumentType::GridInBlocks),
    ("blockDim", 28, ArgumentType::Workgroup),
    ("sharedMemBytes", 40, ArgumentType::Shared32),
    ("stream", 48, ArgumentType::Stream),
];

/// The event type of the function, without its fields.
pub fn declaration(name: &[u8]) -> Declaration<'_> {
    let directions: [(&[u8], u32); 4] = [
        (b"HtoD", copy_kind::HOST_TO_DEVICE),
        (b"DtoH", copy_kind::DEVICE_TO_HOST),
        (b"DtoD", copy_kind::DEVICE_TO_DEVICE),
        (b"Peer", copy_kind::DEVICE_TO_DEVICE),
    ];
    let direction = directions.iter().find(|direction| contains(name, direction.0));
    let gpu_call = GpuCall {
        effect: effect(name),
        is_per_thread: name.ends_with(PER_THREAD_SUFFIX.as_bytes()),
        copy_kind: direction.map_or(copy_kind::DEFAULT, |direction| direction.1),
    };
    Declaration { name, group: GROUP, roles: gpu_calls::roles(name), gpu_call }
}

pub fn fields(name: &[u8]) -> impl Iterator<Item = Field<'static>> + use<> {
    arguments(name).map(gpu_calls::field)
}

/// Whether the function returns a `hipError_t`.
pub fn returns_status(name: &[u8]) -> bool {
    let others: [&[u8]; 9] = [
        b"hipApiName",
        b"hipCreateChannelDesc",
        b"hipGetCmdName",
        b"hipGetErrorName",
        b"hipGetErrorString",
        b"hipGetStreamDeviceId",
        b"hipKernelNameRef",
        b"__hipRegister",
        b"__hipUnregister",
    ];
    !others.iter().any(|start| name.starts_with(start))
}

pub fn effect(name: &[u8]) -> Effect {
    let name = plain_name(name);
    let has = |part: &[u8]| contains(name, part);
    let takes = |wanted| arguments(name).any(|argument| argument.2 == wanted);
    match name {
        b"hipStreamBeginCapture" | b"hipStreamBeginCaptureToGraph" => Effect::BeginCapture,
        b"hipStreamEndCapture" => Effect::EndCapture,
        b"hipSetDevice" => Effect::SetDevice,
        b"hipCtxCreate"
        | b"hipCtxSetCurrent"
        | b"hipCtxPushCurrent"
        | b"hipCtxPopCurrent"
        | b"hipSetValidDevices" => Effect::SetContext,
        b"hipDeviceReset" => Effect::ResetDevice,
        // A context may take its streams with it.
        _ if has(b"Ctx") && (has(b"Destroy") || has(b"Reset")) => Effect::ResetDevice,
        b"hipStreamDestroy" => Effect::DestroyStream,
        b"hipGraphLaunch" => Effect::Work,
        b"hipLaunchByPtr" => Effect::Launch,
        _ if takes(ArgumentType::Workgroup) => Effect::Launch,
        _ if name.ends_with(b"MultiDevice") || is_transfer(name) => Effect::Work,
        _ => Effect::Other,
    }
}

/// Whether the call copies or fills memory.
pub fn is_transfer(name: &[u8]) -> bool {
    [&b"hipMemcpy"[..], b"hipMemset", b"hipDrvMemcpy"].iter().any(|start| name.starts_with(start))
}

/// Whether the call stores the address of new memory where its first argument points.
pub fn is_allocation(name: &[u8]) -> bool {
    contains(name, b"lloc") && !parameters(name).is_empty()
}

/// Whether its second recorded argument points to a launch configuration.
pub fn has_config(name: &[u8]) -> bool {
    parameters(name).get(1).is_some_and(|parameter| parameter.0 == "config")
}

fn plain_name(name: &[u8]) -> &[u8] {
    name.strip_suffix(PER_THREAD_SUFFIX.as_bytes()).unwrap_or(name)
}

/// The place of a call in [`CALLS`].
pub fn position(name: &[u8]) -> Option<usize> {
    CALLS.iter().position(|call| call.0.to_bytes() == plain_name(name))
}

fn parameters(name: &[u8]) -> &'static [Parameter] {
    position(name).and_then(|at| CALLS.get(at)).map_or(&[], |call| call.1)
}

/// The arguments of a call, with their offsets in its record. Each starts on a word of its own.
pub fn arguments(name: &[u8]) -> impl Iterator<Item = Argument> + use<> {
    let own = parameters(name).iter().scan(0, |offset, &(name, _, meaning)| {
        let argument = (name, *offset, meaning);
        *offset += 8 * half_count(meaning).div_ceil(2);
        Some(argument)
    });
    own.chain(if has_config(name) { CONFIG_FIELDS } else { &[] }.iter().copied())
}

/// For each 32-bit half of a call's record, the half of the caller's words that belongs there.
pub fn passed_halves(parameters: &[Parameter]) -> impl Iterator<Item = Option<u8>> {
    parameters.iter().flat_map(|&(_, word, meaning)| {
        let (count, step) = (half_count(meaning), if word & APART == 0 { 1 } else { 2 });
        let half = move |index| (index < count).then(|| 2 * (word & !APART) + step * index);
        (0..count + count % 2).map(half)
    })
}

fn half_count(argument_type: ArgumentType) -> u8 {
    argument_type.size() / 4
}

#[rustfmt::skip]
pub const CALLS: &[(&CStr, &[Parameter])] = {
    use ArgumentType::*;
    const fn stream(word: u8) -> Parameter { ("stream", word, Stream) }
    const fn kind(word: u8) -> Parameter { ("kind", word, CopyKind) }
    const fn count(name: &'static str, word: u8) -> Parameter { (name, word, Count) }
    const DST: Parameter = ("dst", 0, Destination);
    const SRC: Parameter = ("src", 1, Source);
    const BYTES: Parameter = count("sizeBytes", 2);
    const OFFSET: Parameter = ("offset", 3, Size);
    const VALUE: Parameter = ("value", 1, Int);
    const PITCH: Parameter = ("pitch", 1, Size);
    const HEIGHT: Parameter = count("height", 4);
    const PTR: Parameter = ("ptr", 0, Pointer);
    const DEV_PTR: Parameter = ("dev_ptr", 0, Pointer);
    const SIZE: Parameter = ("size", 1, Size);
    const FLAGS: Parameter = ("flags", 2, Flags);
    const EVENT: Parameter = ("event", 0, Pointer);
    const LAUNCH: &[Parameter] = &[
        ("function_address", 0, Pointer), ("numBlocks", 1, GridInBlocks),
        ("dimBlocks", 3, Workgroup), ("sharedMemBytes", 6, Shared64), stream(7),
    ];
    const MODULE_LAUNCH: &[Parameter] = &[
        ("f", 0, Pointer), ("gridDim", APART | 1, GridInBlocks), ("blockDim", APART | 4, Workgroup),
        ("sharedMemBytes", 7, Shared32), stream(8),
    ];
    const LAUNCH_IN_ITEMS: &[Parameter] = &[
        ("f", 0, Pointer), ("globalWorkSize", APART | 1, GridInItems),
        ("localWorkSize", APART | 4, Workgroup), ("sharedMemBytes", 7, Shared64),
        ("hStream", 8, Stream),
    ];
    const CONFIGURED_LAUNCH: &[Parameter] = &[("f", 1, Pointer), ("config", 0, Pointer)];
    &[
        (c"hipLaunchKernel", LAUNCH),
        (c"hipExtLaunchKernel", LAUNCH),
        (c"hipLaunchCooperativeKernel", &[
            ("f", 0, Pointer), ("gridDim", 1, GridInBlocks), ("blockDim", 3, Workgroup),
            ("sharedMemBytes", 6, Shared32), stream(7),
        ]),
        (c"hipModuleLaunchKernel", MODULE_LAUNCH),
        (c"hipModuleLaunchCooperativeKernel", MODULE_LAUNCH),
        (c"hipExtModuleLaunchKernel", LAUNCH_IN_ITEMS),
        (c"hipHccModuleLaunchKernel", LAUNCH_IN_ITEMS),
        (c"hipLaunchKernelExC", CONFIGURED_LAUNCH),
        (c"hipDrvLaunchKernelEx", CONFIGURED_LAUNCH),
        (c"hipGraphLaunch", &[("graphExec", 0, Pointer), stream(1)]),
        (c"hipLaunchHostFunc", &[stream(0), ("fn", 1, Pointer)]),

        (c"hipMemcpy", &[DST, SRC, BYTES, kind(3)]),
        (c"hipMemcpyAsync", &[DST, SRC, BYTES, kind(3), stream(4)]),
        (c"hipMemcpyWithStream", &[DST, SRC, BYTES, kind(3), stream(4)]),
        (c"hipMemcpyHtoD", &[DST, SRC, BYTES]),
        (c"hipMemcpyDtoH", &[DST, SRC, BYTES]),
        (c"hipMemcpyDtoD", &[DST, SRC, BYTES]),
        (c"hipMemcpyHtoDAsync", &[DST, SRC, BYTES, stream(3)]),
        (c"hipMemcpyDtoHAsync", &[DST, SRC, BYTES, stream(3)]),
        (c"hipMemcpyDtoDAsync", &[DST, SRC, BYTES, stream(3)]),
        (c"hipMemcpy2D", &[
            DST, ("dpitch", 1, Size), ("src", 2, Source), ("spitch", 3, Size),
            count("width", 4), count("height", 5), kind(6),
        ]),
        (c"hipMemcpy2DAsync", &[
            DST, ("dpitch", 1, Size), ("src", 2, Source), ("spitch", 3, Size),
            count("width", 4), count("height", 5), kind(6), stream(7),
        ]),
        (c"hipMemcpyPeer", &[
            DST, ("dstDeviceId", 1, Int), ("src", 2, Source), ("srcDeviceId", 3, Int),
            count("sizeBytes", 4),
        ]),
        (c"hipMemcpyPeerAsync", &[
            DST, ("dstDeviceId", 1, Int), ("src", 2, Source), ("srcDevice", 3, Int),
            count("sizeBytes", 4), stream(5),
        ]),
        (c"hipMemcpyToSymbol", &[("symbol", 0, Pointer), SRC, BYTES, OFFSET, kind(4)]),
        (c"hipMemcpyToSymbolAsync", &[("symbol", 0, Pointer), SRC, BYTES, OFFSET, kind(4), stream(5)]),
        (c"hipMemcpyFromSymbol", &[DST, ("symbol", 1, Source), BYTES, OFFSET, kind(4)]),
        (c"hipMemcpyFromSymbolAsync", &[DST, ("symbol", 1, Source), BYTES, OFFSET, kind(4), stream(5)]),
        (c"hipMemcpy2DToArrayAsync", &[count("width", 5), count("height", 6), stream(8)]),
        (c"hipMemcpy2DFromArrayAsync", &[count("width", 5), count("height", 6), stream(8)]),
        (c"hipMemcpyHtoAAsync", &[count("ByteCount", 3), stream(4)]),
        (c"hipMemcpyAtoHAsync", &[count("ByteCount", 3), stream(4)]),
        (c"hipMemcpy3D", &[("p", 0, Pointer)]),
        (c"hipMemcpy3DAsync", &[("p", 0, Pointer), stream(1)]),
        (c"hipMemcpy3DPeerAsync", &[("p", 0, Pointer), stream(1)]),
        (c"hipDrvMemcpy3DAsync", &[("pCopy", 0, Pointer), stream(1)]),
        (c"hipMemcpyParam2DAsync", &[("pCopy", 0, Pointer), stream(1)]),
        (c"hipMemcpyBatchAsync", &[("count", 3, Size), stream(8)]),
        (c"hipMemcpy3DBatchAsync", &[("numOps", 0, Size), stream(4)]),

        (c"hipMemset", &[DST, VALUE, BYTES]),
        (c"hipMemsetAsync", &[DST, VALUE, BYTES, stream(3)]),
        (c"hipMemsetD8", &[DST, count("count", 2)]),
        (c"hipMemsetD16", &[DST, ("count", 2, Count16)]),
        (c"hipMemsetD32", &[DST, VALUE, ("count", 2, Count32)]),
        (c"hipMemsetD8Async", &[DST, count("count", 2), stream(3)]),
        (c"hipMemsetD16Async", &[DST, ("count", 2, Count16), stream(3)]),
        (c"hipMemsetD32Async", &[DST, VALUE, ("count", 2, Count32), stream(3)]),
        (c"hipMemset2D", &[DST, PITCH, ("value", 2, Int), count("width", 3), HEIGHT]),
        (c"hipMemset2DAsync", &[DST, PITCH, ("value", 2, Int), count("width", 3), HEIGHT, stream(5)]),
        (c"hipMemsetD2D8Async", &[DST, PITCH, ("width", 3, Size), ("height", 4, Size), stream(5)]),
        (c"hipMemsetD2D16Async", &[DST, PITCH, ("width", 3, Size), ("height", 4, Size), stream(5)]),
        (c"hipMemsetD2D32Async", &[DST, PITCH, ("width", 3, Size), ("height", 4, Size), stream(5)]),
        // The pitched pointer and the extent are structs, which go on the stack.
        (c"hipMemset3D", &[
            ("dst", 6, Destination), ("value", 0, Int),
            count("width", 10), count("height", 11), count("depth", 12),
        ]),
        (c"hipMemset3DAsync", &[
            ("dst", 6, Destination), ("value", 0, Int),
            count("width", 10), count("height", 11), count("depth", 12), stream(1),
        ]),

        (c"hipMalloc", &[PTR, SIZE]),
        (c"hipExtMallocWithFlags", &[PTR, SIZE, FLAGS]),
        (c"hipHostMalloc", &[PTR, SIZE, FLAGS]),
        (c"hipHostAlloc", &[PTR, SIZE, FLAGS]),
        (c"hipMallocHost", &[PTR, SIZE]),
        (c"hipMallocManaged", &[DEV_PTR, SIZE, FLAGS]),
        (c"hipMallocAsync", &[DEV_PTR, SIZE, stream(2)]),
        (c"hipMallocFromPoolAsync", &[DEV_PTR, SIZE, stream(3)]),
        (c"hipMallocPitch", &[PTR, ("width", 2, Size), ("height", 3, Size)]),
        (c"hipFree", &[PTR]),
        (c"hipHostFree", &[PTR]),
        (c"hipFreeHost", &[PTR]),
        (c"hipFreeAsync", &[DEV_PTR, stream(1)]),

        (c"hipSetDevice", &[("deviceId", 0, Int)]),
        (c"hipStreamSynchronize", &[stream(0)]),
        (c"hipStreamQuery", &[stream(0)]),
        (c"hipStreamDestroy", &[stream(0)]),
        (c"hipStreamBeginCapture", &[stream(0)]),
        (c"hipStreamEndCapture", &[stream(0)]),
        (c"hipStreamWaitEvent", &[stream(0), ("event", 1, Pointer), FLAGS]),
        (c"hipStreamWaitValue32", &[stream(0), ("ptr", 1, Pointer)]),
        (c"hipStreamWaitValue64", &[stream(0), ("ptr", 1, Pointer)]),
        (c"hipStreamWriteValue32", &[stream(0), ("ptr", 1, Pointer)]),
        (c"hipStreamWriteValue64", &[stream(0), ("ptr", 1, Pointer)]),
        (c"hipEventRecord", &[EVENT, stream(1)]),
        (c"hipEventSynchronize", &[EVENT]),
        (c"hipEventQuery", &[EVENT]),
        (c"hipEventDestroy", &[EVENT]),
    ]
};

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu_calls::ARGUMENT_WORDS;

    #[test]
    fn the_arguments_of_every_call_fit_its_record() {
        for (name, parameters) in CALLS {
            assert!(passed_halves(parameters).count() <= 2 * ARGUMENT_WORDS, "{name:?}");
            assert!(arguments(name.to_bytes()).count() <= ARGUMENT_WORDS, "{name:?}");
        }
    }

    #[test]
    fn an_extent_is_taken_from_two_words_or_from_three() {
        let halves = |name| passed_halves(parameters(name)).skip(2).take(4).collect::<Vec<_>>();
        assert_eq!(halves(b"hipLaunchKernel_spt"), [Some(2), Some(3), Some(4), None]);
        assert_eq!(halves(b"hipModuleLaunchKernel"), [Some(2), Some(4), Some(6), None]);
    }
}
