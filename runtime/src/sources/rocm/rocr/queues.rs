//! Sees each packet of the program's own queues on its way to the GPU.

use super::{
    gpu_node, is_direct_user,
    pending::{self, Use},
    symbols,
    table::*,
};
use crate::{
    core::{sys, writer},
    record::KernelQueued,
    sources::rocm::{
        queueing::{self, Cause},
        sdk_reports_work,
    },
};
use core::{
    ffi::c_void,
    mem, ptr, slice,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

const KERNEL: u16 = 2;
const BARRIER_AND: u16 = 3;
const BARRIER_OR: u16 = 5;
/// In a header: the packet starts once all before it have finished.
const AFTER_ALL_EARLIER: u16 = 1 << 8;

/// A kernel's packet. Barriers have their header and signal in the same places.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Packet {
    header: u16,
    _dimensions: u16,
    workgroup: [u16; 3],
    _reserved: u16,
    grid: [u32; 3],
    scratch_bytes: u32,
    shared_bytes: u32,
    descriptor: u64,
    _arguments: [u64; 2],
    signal: Signal,
}

const _: () = assert!(size_of::<Packet>() == 64);

impl Packet {
    fn kind(&self) -> u16 {
        self.header & 0xff
    }
}

/// A queue of the program's. ROCr copies its packets to another, which the GPU reads.
pub(super) struct Queue {
    agent: Agent,
    id: u64,
    /// The `hsa_queue_t` that the GPU reads, or 0 until a marker has told us.
    real: AtomicUsize,
}

impl Queue {
    fn new(agent: Agent, id: u64) -> Option<&'static Self> {
        let place = sys::map(size_of::<Self>())?.cast::<Self>();
        // SAFETY: the memory is new, and stays.
        unsafe {
            place.write(Self { agent, id, real: AtomicUsize::new(0) });
            Some(&*place)
        }
    }

    /// A packet that ROCr does not pass on, but answers with the real queue, if that is needed.
    fn marker(&self) -> Option<Packet> {
        /// A vendor's packet of the format `AMD_AQL_FORMAT_INTERCEPT_MARKER`.
        const MARKER: u64 = 0xfe << 16;
        #[repr(C)]
        struct Marker<'a>([u64; 2], &'a Queue);
        extern "C" fn note_real(marker: &Marker<'_>, real: usize) {
            marker.1.real.store(real, Relaxed);
        }
        let callback = note_real as *const () as u64;
        let words = [MARKER, callback, ptr::from_ref(self) as u64, 0, 0, 0, 0, 0];
        // SAFETY: any bits are a valid packet.
        let marker = unsafe { mem::transmute::<[u64; 8], Packet>(words) };
        (self.real.load(Relaxed) == 0 && has_markers()).then_some(marker)
    }

    /// The program's queue never looks full, so the wait that it would have made is made here.
    /// ROCr can hold packets that do not fit, but before June 2026 that path could hang.
    fn wait_for_room(&self, needed: u64) {
        /// The GPU may be waiting for something that this thread is yet to do.
        const PATIENCE: u64 = 2000 * sys::MILLISECOND;
        let real = self.real.load(Relaxed);
        if real == 0 {
            return;
        }
        // SAFETY: the queue exists while packets are written to it, and has its length at 24.
        let (len, written, read) = unsafe {
            let len = u64::from(((real + 24) as *const u32).read());
            (len, WRITE_INDEX.next()(real), || READ_INDEX.next()(real))
        };
        let (mut seen, mut since) = (u64::MAX, 0);
        // ROCr keeps one place free.
        while written.saturating_sub(read()) + (needed + 1).min(len) > len {
            let now = sys::boot_time();
            if mem::replace(&mut seen, read()) != seen {
                since = now;
            } else if now.saturating_sub(since) > PATIENCE {
                return;
            }
            sys::sleep(10_000);
        }
    }
}

/// What takes the place of `hsa_queue_create`.
pub(super) fn hook() -> *const c_void {
    with_caller!(create)
}

unsafe extern "C" fn create(
    agent: Agent,
    len: u32,
    kind: u32,
    on_error: usize,
    data: usize,
    scratch: u32,
    _: usize,
    caller: usize,
    shared: u32,
    queue: *mut usize,
) -> Status {
    /// All users of a GPU share one such queue, so it cannot be replaced.
    const COOPERATIVE: u32 = 2;
    // SAFETY: the arguments are the program's own.
    let create = |function: CreateQueue| unsafe {
        function(agent, len, kind, on_error, data, scratch, shared, queue)
    };
    let status = create(CREATE_QUEUE.next());
    if status != 0 || sdk_reports_work() || !is_direct_user(caller) {
        return status;
    }
    // SAFETY: `queue` holds a queue, whose id is its fifth word, until it is destroyed here.
    unsafe {
        // Only a queue that is intercepted already takes an interceptor.
        if kind == COOPERATIVE || INTERCEPT.next()(*queue, pass_on, ptr::null()) == 0 {
            report_unseen_queue();
            return status;
        }
        DESTROY_QUEUE.next()(*queue);
        if create(CREATE_INTERCEPTED_QUEUE.next()) != 0 {
            report_unseen_queue();
            return create(CREATE_QUEUE.next());
        }
        let ours = Queue::new(agent, (*queue as *const u64).add(4).read());
        let is_followed = ours.is_some_and(|ours| {
            TIME_QUEUE.next()(*queue, 1) == 0 && INTERCEPT.next()(*queue, intercept, ours) == 0
        });
        if !is_followed {
            report_unseen_queue();
        }
    }
    status
}

fn report_unseen_queue() {
    writer::report_loss(
        b"kernels that were launched without HIP are missing: their queue is cooperative, or \
          another tool intercepts it",
    );
}

static ABOVE_SDK: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// No other thread may be changing the tables.
pub(super) unsafe fn watch_above_sdk(tables: Tables) {
    // SAFETY: the hook has the parameters of its function, and passes them on.
    let replaced = unsafe { CREATE_QUEUE.replace(tables, with_caller!(create_above_sdk)) };
    ABOVE_SDK.store(replaced, Relaxed);
    if replaced == hook() as usize {
        // SAFETY: the SDK has left our first hook in place, so that goes back.
        unsafe { CREATE_QUEUE.replace(tables, hook()) };
    }
}

unsafe extern "C" fn create_above_sdk(
    agent: Agent,
    len: u32,
    kind: u32,
    on_error: usize,
    data: usize,
    scratch: u32,
    _: usize,
    caller: usize,
    shared: u32,
    queue: *mut usize,
) -> Status {
    if is_direct_user(caller) {
        report_unseen_queue();
    }
    // SAFETY: it is the function that was in the table, and the arguments are the program's own.
    unsafe {
        let create = mem::transmute::<usize, CreateQueue>(ABOVE_SDK.load(Relaxed));
        create(agent, len, kind, on_error, data, scratch, shared, queue)
    }
}

unsafe extern "C" fn pass_on(
    packets: *const Packet,
    count: u64,
    _: u64,
    _: *const Queue,
    write: Writer,
) {
    // SAFETY: these are ROCr's own arguments.
    unsafe { write(packets, count) }
}

/// ROCr passes any number of packets, and can take only one write for them all.
unsafe extern "C" fn intercept(
    packets: *const Packet,
    count: u64,
    _: u64,
    queue: *const Queue,
    write: Writer,
) {
    // SAFETY: ROCr passes that many packets, and the queue that it was given.
    let (packets, queue) = unsafe { (slice::from_raw_parts(packets, count as usize), &*queue) };
    let mut near = [Packet::default(); 5];
    let most = 2 * packets.len() + 1;
    let far_len = most * size_of::<Packet>();
    let far = (far_len > size_of_val(&near)).then(|| sys::map(far_len));
    let room = match far {
        None => &mut near[..],
        // SAFETY: it is mapped, and zeros are valid packets.
        Some(Some(far)) => unsafe { slice::from_raw_parts_mut(far.cast(), most) },
        Some(None) => {
            writer::report_loss(b"kernels are missing: there was no memory to follow them with");
            // SAFETY: these are ROCr's own arguments.
            return unsafe { write(packets.as_ptr(), count) };
        }
    };
    let mut len = 0;
    let mut add = |packet| {
        room.get_mut(len).into_iter().for_each(|place| *place = packet);
        len += 1;
    };
    queue.marker().into_iter().for_each(&mut add);
    queue.wait_for_room(most as u64);
    let mut is_in_call = false;
    for packet in packets {
        if mem::take(&mut is_in_call) {
            queueing::end_call();
        }
        let cause =
            (packet.kind() == KERNEL).then(|| queueing::cause(pending::new_ticket())).flatten();
        is_in_call = cause.is_some_and(|cause| cause.begins_call);
        follow(packet, cause, queue).into_iter().flatten().for_each(&mut add);
    }
    // SAFETY: that many were added, and there was room for them. ROCr copies them, so the memory can then go.
    unsafe {
        write(room.as_ptr(), len as u64);
        far.flatten().map(|far| sys::call(sys::number::MUNMAP, [far as usize, far_len]));
    }
    if is_in_call {
        queueing::end_call();
    }
}

/// Records the packet if it has a `cause`, and gives what is to run in its place.
fn follow(packet: &Packet, cause: Option<Cause>, queue: &Queue) -> [Option<Packet>; 2] {
    let has_signal =
        matches!(packet.kind(), KERNEL | BARRIER_AND | BARRIER_OR) && packet.signal != 0;
    let holds_own_times = has_signal && pending::prepare(packet.signal);
    let unchanged = [Some(*packet), None];
    let Some(cause) = cause else { return unchanged };
    let agent = queue.agent;
    queueing::note_use();
    sys::keeping_errno(|| symbols::define(packet.descriptor));
    let queued = KernelQueued {
        ticket: cause.ticket,
        correlation: cause.correlation,
        kernel: packet.descriptor,
        queue: queue.id,
        node: gpu_node(agent).unwrap_or(0).into(),
        grid: packet.grid,
        workgroup: packet.workgroup.map(u32::from),
        shared_bytes: packet.shared_bytes,
        scratch_bytes: packet.scratch_bytes,
    };
    queueing::record_kernel(queued, cause.begins_call);
    if holds_own_times {
        pending::watch(packet.signal, Use::Kernel(agent), cause.ticket);
        return unchanged;
    }
    // The kernel has no signal, or shares it. A barrier with the kernel's memory fences then
    // completes the program's signal.
    let Some(signal) = watch_new_signal(agent, cause.ticket) else { return unchanged };
    let header = packet.header & !0xff | BARRIER_AND | AFTER_ALL_EARLIER;
    let barrier = Packet { header, signal: packet.signal, ..Packet::default() };
    [Some(Packet { signal, ..*packet }), has_signal.then_some(barrier)]
}

fn watch_new_signal(agent: Agent, ticket: u64) -> Option<Signal> {
    /// Such a signal raises no interrupt, and uses up none of the driver's events.
    const GPU_ONLY: u64 = 1;
    let mut signal = 0;
    // SAFETY: ROCr writes one handle.
    if unsafe { CREATE_SIGNAL.next()(1, 0, 0, GPU_ONLY, &mut signal) } != 0 {
        return None;
    }
    if !pending::watch(signal, Use::KernelWithOurSignal(agent), ticket) {
        // SAFETY: it is ours, and unused.
        unsafe { DESTROY_SIGNAL.next()(signal) };
        return None;
    }
    Some(signal)
}
