//! What rocsys knows about particular calls of CUDA's runtime and driver.
//!
//! Offsets are into the parameters that CUPTI 12 and 13 show to a subscriber. Calls that are not
//! listed are traced without arguments. Streams are plain pointers here, because a device record
//! says itself which stream it ran on.

use crate::{
    event_type::{Declaration, EventGroup, Roles},
    gpu_calls::{self, Argument, ArgumentType, Effect, GpuCall},
};

const GROUP: EventGroup<'_> = EventGroup {
    kind: "cuda_call",
    category: "cuda_api",
    roles: Roles::API_CALL.with(Roles::GPU_API),
};

/// Takes off what CUPTI adds to a function's name for its revision and for per-thread streams.
pub fn plain_name(mut name: &[u8]) -> &[u8] {
    while let Some((suffix, stem)) = split_suffix(name) {
        match suffix {
            b"ptsz" | b"ptds" | [b'v', b'0'..=b'9', ..] => name = stem,
            _ => break,
        }
    }
    // This is what `<<<...>>>` compiles to from CUDA 13 on.
    if name == b"__cudaLaunchKernel" { b"cudaLaunchKernel" } else { name }
}

fn split_suffix(name: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut parts = name.rsplitn(2, |&byte| byte == b'_');
    parts.next().zip(parts.next())
}

/// Whether a call only asks for state. Frameworks make several of these for each launch.
pub fn is_query(name: &[u8]) -> bool {
    matches!(
        without_library(name),
        b"GetDevice"
            | b"GetDeviceCount"
            | b"GetLastError"
            | b"PeekAtLastError"
            | b"GetErrorString"
            | b"GetProcAddress"
            | b"GetFuncBySymbol"
            | b"DriverGetVersion"
            | b"DeviceGet"
            | b"CtxGetLimit"
            | b"KernelGetFunction"
            | b"DeviceGetAttribute"
            | b"DevicePrimaryCtxGetState"
            | b"CtxGetCurrent"
            | b"CtxGetDevice"
            | b"FuncGetAttribute"
            | b"KernelGetAttribute"
            | b"KernelGetName"
            | b"StreamIsCapturing"
            | b"StreamGetCaptureInfo"
    ) || name.starts_with(b"__")
}

/// Most functions of the runtime have a twin in the driver.
pub fn without_library(name: &[u8]) -> &[u8] {
    name.strip_prefix(b"cuda").or_else(|| name.strip_prefix(b"cu")).unwrap_or(name)
}

/// The event type of the function, without its fields.
pub fn declaration(name: &[u8]) -> Declaration<'_> {
    let gpu_call = GpuCall::new(effect(name));
    Declaration { name, group: GROUP, roles: gpu_calls::roles(name), gpu_call }
}

/// Whether the function returns a `cudaError_t` or a `CUresult`.
pub fn returns_status(name: &[u8]) -> bool {
    !matches!(name, b"cudaCreateChannelDesc" | b"cudaGetErrorName" | b"cudaGetErrorString")
        && !name.starts_with(b"__")
}

/// Whether the function stores the address of new memory where its first argument points.
pub fn is_allocation(name: &[u8]) -> bool {
    gpu_calls::contains(name, b"lloc") && !arguments(name).is_empty()
}

/// Whether that memory is on the device of the thread's current context.
pub fn allocates_on_current_device(name: &[u8]) -> bool {
    matches!(name, b"cudaMalloc" | b"cuMemAlloc")
}

pub fn effect(name: &[u8]) -> Effect {
    match without_library(name) {
        b"StreamBeginCapture" | b"StreamBeginCaptureToGraph" => Effect::BeginCapture,
        b"StreamEndCapture" => Effect::EndCapture,
        b"LaunchKernel" | b"LaunchKernelEx" | b"LaunchKernelExC" => Effect::Launch,
        b"LaunchCooperativeKernel" => Effect::Launch,
        b"GraphLaunch" | b"LaunchCooperativeKernelMultiDevice" => Effect::Work,
        other if other.starts_with(b"Memcpy") || other.starts_with(b"Memset") => Effect::Work,
        _ => Effect::Other,
    }
}

coded_enum! {
    /// What a call has to do with how graphs are traced.
    pub enum GraphCall {
        Other,
        /// Stores the handle of a new executable graph where its first argument points.
        Instantiate,
        /// Its first argument is such a handle.
        Launch,
        /// Updates, uploads or destroys an executable graph.
        Change,
    }
}

pub fn graph_call(name: &[u8]) -> GraphCall {
    match without_library(name) {
        b"GraphLaunch" => GraphCall::Launch,
        other if other.starts_with(b"GraphInstantiate") => GraphCall::Instantiate,
        b"GraphUpload" | b"GraphExecUpdate" | b"GraphExecDestroy" => GraphCall::Change,
        _ => GraphCall::Other,
    }
}

#[rustfmt::skip]
pub fn arguments(name: &[u8]) -> &'static [Argument] {
    use ArgumentType::*;
    const DST: Argument = ("dst", 0, Destination);
    const SRC: Argument = ("src", 8, Source);
    const COUNT: Argument = ("count", 16, Size);
    const KIND: Argument = ("kind", 24, CopyKind);
    const VALUE: Argument = ("value", 8, Int);
    match name {
        b"cudaLaunchKernel" | b"cudaLaunchCooperativeKernel" => &[
            ("func", 0, Pointer), ("gridDim", 8, GridInBlocks), ("blockDim", 20, Workgroup),
            ("sharedMem", 40, Shared64), ("stream", 48, Pointer),
        ],
        b"cuLaunchKernel" | b"cuLaunchCooperativeKernel" => &[
            ("f", 0, Pointer), ("gridDim", 8, GridInBlocks), ("blockDim", 20, Workgroup),
            ("sharedMemBytes", 32, Shared32), ("hStream", 40, Pointer),
        ],
        b"cudaGraphLaunch" | b"cuGraphLaunch" => &[("graphExec", 0, Pointer), ("stream", 8, Pointer)],
        b"cudaMemcpy" => &[DST, SRC, COUNT, KIND],
        b"cudaMemcpyAsync" => &[DST, SRC, COUNT, KIND, ("stream", 32, Pointer)],
        b"cuMemcpy" | b"cuMemcpyHtoD" | b"cuMemcpyDtoH" | b"cuMemcpyDtoD" => &[DST, SRC, COUNT],
        b"cuMemcpyAsync" | b"cuMemcpyHtoDAsync" | b"cuMemcpyDtoHAsync" | b"cuMemcpyDtoDAsync" => {
            &[DST, SRC, COUNT, ("hStream", 24, Pointer)]
        }
        b"cudaMemset" => &[DST, VALUE, COUNT],
        b"cudaMemsetAsync" => &[DST, VALUE, COUNT, ("stream", 24, Pointer)],
        b"cudaMalloc" | b"cudaMallocHost" | b"cuMemAlloc" => &[("size", 8, Size)],
        b"cudaHostAlloc" | b"cudaMallocManaged" => &[("size", 8, Size), ("flags", 16, Flags)],
        b"cudaMallocAsync" => &[("size", 8, Size), ("stream", 16, Pointer)],
        b"cudaFree" | b"cudaFreeHost" | b"cuMemFree" => &[("ptr", 0, Pointer)],
        b"cudaFreeAsync" => &[("ptr", 0, Pointer), ("stream", 8, Pointer)],
        b"cudaSetDevice" => &[("device", 0, Int)],
        b"cudaStreamSynchronize" | b"cudaStreamQuery" | b"cudaStreamDestroy"
        | b"cuStreamSynchronize" => &[("stream", 0, Pointer)],
        b"cudaStreamWaitEvent" => &[("stream", 0, Pointer), ("event", 8, Pointer), ("flags", 16, Flags)],
        b"cudaEventRecord" | b"cudaEventRecordWithFlags" => &[("event", 0, Pointer), ("stream", 8, Pointer)],
        b"cudaEventSynchronize" | b"cudaEventQuery" | b"cudaEventDestroy" => &[("event", 0, Pointer)],
        _ => &[],
    }
}

/// How many bytes of a call's parameters hold its [`arguments`].
pub fn arguments_len(name: &[u8]) -> u8 {
    let end = |&(_, offset, argument_type): &Argument| offset + argument_type.size();
    arguments(name).iter().map(end).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cuptis_own_suffixes_are_taken_off() {
        for (name, plain) in [
            ("cudaMemcpyAsync_ptsz_v7000", "cudaMemcpyAsync"),
            ("cuMemcpyHtoD_v2_ptds", "cuMemcpyHtoD"),
            ("__cudaLaunchKernel_v13000", "cudaLaunchKernel"),
            ("__cudaGetKernel", "__cudaGetKernel"),
            ("cuInit", "cuInit"),
        ] {
            assert_eq!(plain_name(name.as_bytes()), plain.as_bytes());
        }
    }
}
