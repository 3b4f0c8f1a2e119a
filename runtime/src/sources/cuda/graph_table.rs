//! What is known of each executable graph, by its handle.

use super::buffers;
use crate::core::{lock::Lock, sys};
use core::{
    ptr,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

/// For 8,192 graphs.
const SET_BITS: u32 = 10;

/// Zeros are valid.
#[derive(Clone, Copy, Default)]
pub(super) struct Graph {
    /// Counts the graphs of the process from 1.
    pub number: u32,
    /// Its quickest launch in nanoseconds, or 0: kernel by kernel, and whole.
    pub quickest: [u32; 2],
    /// How many of its next replays are to be recorded kernel by kernel, and how many whole after those.
    pub kernel_replays_left: u32,
    pub whole_replays_left: u32,
    /// The [ticket](buffers::ticket) for the records of its last replay, if that was
    /// recorded kernel by kernel.
    pub kernel_records: u64,
    /// Whether CUPTI has left code in its kernels, which slows them.
    pub is_instrumented: bool,
}

struct Entry {
    handle: usize,
    last_use: u64,
    graph: Graph,
}

/// A cache. A destroyed graph can stay, because its handle comes back only from an instantiation.
struct Table {
    graph_count: u32,
    use_count: u64,
    sets: [[Entry; 8]; 1 << SET_BITS],
}

static TABLE: AtomicPtr<Table> = AtomicPtr::new(ptr::null_mut());
/// No signal handler wants it, since none may call CUDA.
static LOCK: Lock = Lock::new();

/// Call before the first graph. The table is not static, since `mlockall` would charge every
/// program for it.
pub(super) fn create() -> Option<()> {
    sys::map(size_of::<Table>()).map(|table| TABLE.store(table.cast(), Relaxed))
}

/// A graph that has fallen out of the table comes back as a new one.
pub(super) fn with<T>(handle: usize, work: impl FnOnce(&mut Graph) -> T) -> Option<T> {
    with_table(|table| find(table, handle, false).map(work))
}

pub(super) fn add(handle: usize) {
    with_table(|table| find(table, handle, true).map(|_| ()));
}

/// For the child of a `fork`.
pub(super) fn forget_other_threads() {
    LOCK.reset();
}

fn with_table<T>(work: impl FnOnce(&mut Table) -> Option<T>) -> Option<T> {
    // SAFETY: the lock is held, and the mapping began as zeros, which are valid.
    LOCK.hold(|| work(unsafe { TABLE.load(Relaxed).as_mut() }?))
}

fn find(table: &mut Table, handle: usize, is_new: bool) -> Option<&mut Graph> {
    let Table { graph_count, use_count, sets } = table;
    let set = handle.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SET_BITS);
    let entries = sets.get_mut(set)?.iter_mut();
    let entry = entries.min_by_key(|it| (it.handle != handle, it.last_use))?;
    if is_new || entry.handle != handle {
        *graph_count = graph_count.wrapping_add(1);
        let kernel_records = if is_new { 0 } else { buffers::ticket() };
        entry.handle = handle;
        entry.graph = Graph { number: *graph_count, kernel_records, ..Graph::default() };
    }
    *use_count = use_count.wrapping_add(1);
    entry.last_use = *use_count;
    Some(&mut entry.graph)
}
