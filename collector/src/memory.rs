//! Maps a process's shared memory. The process may change any byte of it at any moment, so it is
//! seen only through atomics and copies.
#![allow(unsafe_code)]

use rocsys_runtime::shared::{
    self, Control, HEADER_LEN, Header, MAX_RING_LEN, MAX_SLOTS, MIN_RING_LEN, PAGE_LEN,
};
use rustix::{
    fs::{SealFlags, fcntl_get_seals, fstat},
    mm::{self, Advice, MapFlags, MremapFlags, ProtFlags},
    thread::futex,
};
use std::{
    arch::{
        asm,
        x86_64::{__cpuid, __cpuid_count},
    },
    io,
    ops::Range,
    os::fd::OwnedFd,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::*},
    },
    thread,
    time::{Duration, Instant},
};

/// Whole pages of shared memory, which are unmapped when this is dropped.
struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: another process writes the memory at any time, so no use of it depends on the thread.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Splits off the first `len` bytes, which must be whole pages.
    fn take_front(&mut self, len: usize) -> Self {
        assert!(len < self.len);
        let front = Self { start: self.start, len };
        (self.start, self.len) = (self.start.wrapping_add(len), self.len - len);
        front
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the pages are this value's alone, and nothing borrows from it any more.
        _ = unsafe { mm::munmap(self.start.cast(), self.len) };
    }
}

struct MappedHeader {
    map: Mapping,
    is_released: AtomicBool,
    is_ticking: AtomicBool,
}

impl MappedHeader {
    fn get(&self) -> &Header {
        // SAFETY: the mapping is long enough and cannot shrink, and a header is only atomics.
        unsafe { &*self.map.start.cast() }
    }
}

/// Keeps no descriptor, so that `ulimit -n` does not limit the number of traced processes.
pub(crate) struct SharedMemory {
    header: Arc<MappedHeader>,
    /// The first page of the next slot, which grows to become that slot.
    frontier: Mapping,
    /// How much of the file follows that page.
    unmapped_len: usize,
    inode: u64,
}

impl SharedMemory {
    /// Checks and maps `memory`, and passes its doorbell on to the eventfd `wake`.
    pub(crate) fn open(memory: OwnedFd, wake: Arc<OwnedFd>) -> io::Result<Self> {
        let foreign = || io::Error::other("it has the runtime of another rocsys build");
        let is_sealed = fcntl_get_seals(&memory)?.contains(SealFlags::SHRINK);
        let (len, access) = (HEADER_LEN + PAGE_LEN, ProtFlags::READ | ProtFlags::WRITE);
        let file = fstat(&memory)?;
        let unmapped_len = (file.st_size as usize).checked_sub(len);
        let unmapped_len = unmapped_len.filter(|_| is_sealed).ok_or_else(foreign)?;
        // SAFETY: the kernel chooses an address that is free.
        let start =
            unsafe { mm::mmap(std::ptr::null_mut(), len, access, MapFlags::SHARED, memory, 0) }?;
        let mut frontier = Mapping { start: start.cast(), len };
        let map = frontier.take_front(HEADER_LEN);
        let header = Arc::new(MappedHeader {
            map,
            is_released: AtomicBool::new(false),
            is_ticking: AtomicBool::new(false),
        });
        if header.get().magic.load(Relaxed) != shared::MAGIC {
            return Err(foreign());
        }
        let watched = Arc::clone(&header);
        // Without this thread the rings are still drained, at the slower pace of the timer.
        _ = thread::Builder::new().stack_size(64 << 10).spawn(move || watch(&watched, &wake));
        Ok(Self { header, frontier, unmapped_len, inode: file.st_ino })
    }

    /// Identifies the memory among the mappings of its process.
    pub(crate) fn inode(&self) -> u64 {
        self.inode
    }

    pub(crate) fn header(&self) -> &Header {
        self.header.get()
    }

    /// Advances the header's tick from now on, unless that is being done already. If no thread can
    /// be had for it, no site is throttled.
    pub(crate) fn start_tick(&self) {
        if !self.header.is_ticking.swap(true, Relaxed) {
            let header = Arc::clone(&self.header);
            _ = thread::Builder::new().stack_size(64 << 10).spawn(move || tick(&header));
        }
    }

    pub(crate) fn slots_used(&self) -> usize {
        (self.header().slots_used.load(Acquire) as usize).min(MAX_SLOTS)
    }

    /// Maps the slots in order. Call only for those below [`slots_used`](Self::slots_used).
    pub(crate) fn map_next_slot(&mut self) -> io::Result<Slot> {
        // SAFETY: the page is mapped and within the file, and a control block is only atomics.
        let control: &Control = unsafe { &*self.frontier.start.cast() };
        let ring_len = control.ring_len.load(Relaxed) as usize;
        let is_valid =
            ring_len.is_power_of_two() && (MIN_RING_LEN..=MAX_RING_LEN).contains(&ring_len);
        let len =
            is_valid.then(|| shared::slot_len(ring_len)).filter(|&len| len <= self.unmapped_len);
        let len = len.ok_or_else(|| io::Error::other("the program wrote over them"))?;
        let Mapping { start, len: mapped_len } = &mut self.frontier;
        // SAFETY: nothing points into the page any more, and the file is long enough.
        *start =
            unsafe { mm::mremap(start.cast(), PAGE_LEN, len + PAGE_LEN, MremapFlags::MAYMOVE) }?
                .cast();
        *mapped_len = len + PAGE_LEN;
        self.unmapped_len -= len;
        Ok(Slot { map: self.frontier.take_front(len), ring_len })
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        self.header().closed.store(1, SeqCst);
        self.header.is_released.store(true, SeqCst);
        self.header().doorbell.fetch_add(1, SeqCst);
        _ = futex::wake(&self.header().doorbell, futex::Flags::empty(), 1);
    }
}

/// A process keeps no descriptor open, so it signals through a futex. `poll` cannot wait for a
/// futex, so this passes each signal on to the eventfd.
fn watch(header: &MappedHeader, wake: &OwnedFd) {
    let doorbell = &header.get().doorbell;
    let mut heard = 0;
    while !header.is_released.load(SeqCst) {
        _ = futex::wait(doorbell, futex::Flags::empty(), heard, None);
        heard = doorbell.load(SeqCst);
        _ = rustix::io::write(wake, &1u64.to_ne_bytes());
    }
}

fn tick(header: &MappedHeader) {
    let began = Instant::now();
    while !header.is_released.load(SeqCst) {
        header.get().tick.store(began.elapsed().as_micros() as u32 | 1, Relaxed);
        thread::sleep(Duration::from_millis(1));
    }
}

pub(crate) struct Slot {
    map: Mapping,
    pub ring_len: usize,
}

impl Slot {
    pub(crate) fn control(&self) -> &Control {
        // SAFETY: as for the header.
        unsafe { &*self.map.start.cast() }
    }

    /// Gives back the pages at these offsets of the ring, which then read as zeros.
    pub(crate) fn free(&self, offsets: Range<u64>) {
        assert!(offsets.end <= self.ring_len as u64);
        if !offsets.is_empty() {
            let start = self.map.start.wrapping_add(PAGE_LEN + offsets.start as usize);
            let len = (offsets.end - offsets.start) as usize;
            // SAFETY: the pages are within the mapping, and are only ever read by copying.
            _ = unsafe { mm::madvise(start.cast(), len, Advice::LinuxRemove) };
        }
    }

    pub(crate) fn site_counters(&self) -> &[shared::SiteCounter; shared::SITE_COUNTERS] {
        // SAFETY: as for the header.
        unsafe { &*self.map.start.add(shared::SITE_COUNTERS_AT).cast() }
    }

    /// Replaces the contents of `copy` with bytes of the ring and its overhang.
    pub(crate) fn read(&self, offset: usize, len: usize, copy: &mut Vec<u8>) {
        assert!(PAGE_LEN + offset + len <= self.map.len);
        copy.clear();
        copy.reserve(len);
        // SAFETY: both ranges are in bounds. A racing write gives wrong bytes and nothing worse,
        // since only the copy is looked at.
        unsafe {
            let start = self.map.start.add(PAGE_LEN + offset);
            start.copy_to_nonoverlapping(copy.as_mut_ptr(), len);
            copy.set_len(len);
            if *SHOULD_EVICT {
                for line in (0..len).step_by(CACHE_LINE_LEN) {
                    asm!("clflushopt [{}]", in(reg) start.add(line), options(nostack, preserves_flags));
                }
            }
        }
    }
}

const CACHE_LINE_LEN: usize = 64;

/// Whether to take what has been read out of the caches. On AMD's processors, a writer gets a line
/// from memory far sooner than from another group of cores: a mark costs it half as much.
static SHOULD_EVICT: LazyLock<bool> = LazyLock::new(|| {
    const CLFLUSHOPT: u32 = 1 << 23;
    let vendor = __cpuid(0);
    let is_amd = vendor.ecx.to_le_bytes() == *b"cAMD";
    is_amd && vendor.eax >= 7 && __cpuid_count(7, 0).ebx & CLFLUSHOPT != 0
});
