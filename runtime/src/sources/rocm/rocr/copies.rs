//! Sees the copies that ROCr is asked to make.

use super::{
    gpu_node, is_direct_user,
    pending::{self, Use},
    table::*,
};
use crate::{
    core::writer,
    record::{CopyQueued, WorkRefused},
    sources::rocm::{queueing, sdk_reports_work},
};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Whether we have had ROCr time copies.
static IS_TIMING: AtomicBool = AtomicBool::new(false);

/// An address, and the agent that the caller named for it.
type End = (u64, Agent);

/// HIP turns the timing off when it needs it no more, for the whole process.
pub(super) unsafe extern "C" fn set_timing(is_on: bool) -> Status {
    // SAFETY: the call is the program's own.
    unsafe { TIME_COPIES.next()(is_on || IS_TIMING.load(Relaxed)) }
}

pub(super) fn forget() {
    IS_TIMING.store(false, Relaxed);
}

pub(super) unsafe extern "C" fn copy(
    to: u64,
    to_agent: Agent,
    from: u64,
    from_agent: Agent,
    bytes: u64,
    wait_count: u32,
    _: usize,
    caller: usize,
    waits: usize,
    signal: Signal,
) -> Status {
    // SAFETY: the call is the program's own.
    follow(caller, [(from, from_agent), (to, to_agent)], bytes, signal, || unsafe {
        COPY.next()(to, to_agent, from, from_agent, bytes, wait_count, waits, signal)
    })
}

pub(super) unsafe extern "C" fn copy_on_engine(
    to: u64,
    to_agent: Agent,
    from: u64,
    from_agent: Agent,
    bytes: u64,
    wait_count: u32,
    _: usize,
    caller: usize,
    waits: usize,
    signal: Signal,
    engine: u32,
    is_forced: bool,
) -> Status {
    let copy = COPY_ON_ENGINE.next();
    // SAFETY: the call is the program's own.
    follow(caller, [(from, from_agent), (to, to_agent)], bytes, signal, || unsafe {
        copy(to, to_agent, from, from_agent, bytes, wait_count, waits, signal, engine, is_forced)
    })
}

pub(super) unsafe extern "C" fn copy_rectangle(
    to: *const u64,
    to_offset: usize,
    from: *const u64,
    from_offset: usize,
    extent: *const [u32; 3],
    agent: Agent,
    _: usize,
    caller: usize,
    direction: u32,
    wait_count: u32,
    waits: usize,
    signal: Signal,
) -> Status {
    let copy = COPY_RECTANGLE.next();
    // SAFETY: the call is the program's own. Each end starts with its address.
    unsafe {
        let ends = [from, to].map(|end| (end.as_ref().copied().unwrap_or(0), agent));
        let sides = extent.as_ref().copied().unwrap_or_default();
        let bytes = sides.into_iter().fold(1, |bytes: u64, side| bytes.saturating_mul(side.into()));
        follow(caller, ends, bytes, signal, || {
            copy(
                to,
                to_offset,
                from,
                from_offset,
                extent,
                agent,
                direction,
                wait_count,
                waits,
                signal,
            )
        })
    }
}

fn follow(
    caller: usize,
    [from, to]: [End; 2],
    bytes: u64,
    signal: Signal,
    start: impl FnOnce() -> Status,
) -> Status {
    if signal == 0 || bytes == 0 {
        return start();
    }
    if !sdk_reports_work() && !is_direct_user(caller) {
        return time_transfer_of_hip(bytes, signal, start);
    }
    let holds_own_times = pending::prepare(signal);
    let nodes = [from, to].map(|end| gpu_node(end.1));
    // OpenMP names the GPU for both ends, whichever way the copy goes.
    let owners = match nodes {
        [Some(_), Some(_)] => [from, to].map(|end| owner(end.0)),
        _ => nodes,
    };
    let node = owners[0].or(owners[1]).or(nodes[0]);
    let Some((node, cause)) = node.zip(queueing::cause(pending::new_ticket())) else {
        return start();
    };
    queueing::note_use();
    start_timing();
    let queued = CopyQueued {
        ticket: cause.ticket,
        correlation: cause.correlation,
        bytes,
        source: from.0,
        destination: to.0,
        node: node.into(),
        is_from_device: owners[0].is_some().into(),
        is_to_device: owners[1].is_some().into(),
    };
    queueing::record_copy(queued, cause.begins_call);
    if holds_own_times {
        pending::watch(signal, Use::Copy, cause.ticket);
    } else {
        report_shared_signal();
    }
    let status = start();
    if status != 0 {
        pending::withdraw(cause.ticket);
        writer::emit(WorkRefused { ticket: cause.ticket }, &[]);
    }
    if cause.begins_call {
        queueing::end_call();
    }
    status
}

/// HIP reports this copy itself, but may give it the begin or the end of a barrier before it.
fn time_transfer_of_hip(bytes: u64, signal: Signal, start: impl FnOnce() -> Status) -> Status {
    let correlation = queueing::open_hip_call();
    if correlation == 0 || !pending::prepare(signal) {
        return start();
    }
    start_timing();
    let ticket = pending::new_ticket();
    pending::watch(signal, Use::TransferOfHip { correlation, bytes }, ticket);
    let status = start();
    if status != 0 {
        pending::withdraw(ticket);
    }
    status
}

fn start_timing() {
    if !IS_TIMING.load(Relaxed) {
        // SAFETY: it takes only a flag.
        unsafe { TIME_COPIES.next()(true) };
        IS_TIMING.store(true, Relaxed);
    }
}

#[cold]
fn report_shared_signal() {
    static IS_REPORTED: AtomicBool = AtomicBool::new(false);
    if !IS_REPORTED.swap(true, Relaxed) {
        writer::report_loss(
            b"copies that share a completion signal are missing, since it holds the times of one",
        );
    }
}

/// The node of the GPU whose memory is at `address`.
fn owner(address: u64) -> Option<u32> {
    const UNKNOWN: u64 = 0;
    const LOCKED_HOST_MEMORY: u64 = 2;
    // An `hsa_amd_pointer_info_t` as far as its owner. It starts with the size that is wanted.
    let mut info = [size_of::<[u64; 6]>() as u64, 0, 0, 0, 0, 0];
    // SAFETY: it only looks the address up, and the other arguments are optional.
    let status = unsafe { POINTER_INFO.next()(address, &mut info, 0, 0, 0) };
    let [size_and_type, .., agent] = info;
    let is_owned = status == 0 && !matches!(size_and_type >> 32, UNKNOWN | LOCKED_HOST_MEMORY);
    is_owned.then(|| gpu_node(agent))?
}
