//! The calls of ROCr that are recorded when no HIP call is around them.

use crate::{
    core::{events::EventType, thread::Thread},
    event_type::{EventGroup, GpuNode, Pointer, Roles},
    fields,
    gpu_calls::Effect,
    sdk_interface::{Allocation, NO_NODE},
};

const GROUP: EventGroup<'_> = EventGroup {
    kind: "hsa_call",
    category: "rocm_hsa_api",
    roles: Roles::API_CALL.with(Roles::GPU_API),
};

fields! {
    pub(super) struct CopyArguments { size: u64 }
}

fields! {
    struct AllocateArguments { size: u64, address: Pointer, device: Option<GpuNode> }
}

fields! {
    struct FreeArguments { ptr: Pointer }
}

pub(super) static DISPATCH: EventType =
    EventType::new(&GROUP, "HSA Kernel Dispatch", Roles::STARTS_LINKS.with(Roles::LAUNCHES))
        .with_gpu_effect(Effect::Work);
pub(super) static COPY: EventType<CopyArguments> =
    EventType::new(&GROUP, "HSA Async Copy", Roles::STARTS_LINKS).with_gpu_effect(Effect::Work);
static ALLOCATE: EventType<AllocateArguments> =
    EventType::new(&GROUP, "HSA Allocate", Roles::ALLOCATES);
static ALLOCATE_ON_HOST: EventType<AllocateArguments> =
    EventType::new(&GROUP, "HSA Host Allocate", Roles::ALLOCATES.with(Roles::HOST_MEMORY));
static FREE: EventType<FreeArguments> = EventType::new(&GROUP, "HSA Free", Roles::FREES);

pub(super) fn record_allocation(thread: &'static Thread, allocation: &Allocation) {
    let &Allocation { begin, end, address, bytes: size, node, is_free } = allocation;
    if address == 0 {
        return;
    }
    let (times, address) = ((begin, end), Pointer(address));
    if is_free {
        return FREE.completed(thread, times, FreeArguments { ptr: address });
    }
    let device = (node != NO_NODE).then_some(GpuNode(node));
    let event_type = if device.is_some() { &ALLOCATE } else { &ALLOCATE_ON_HOST };
    event_type.completed(thread, times, AllocateArguments { size, address, device });
}
