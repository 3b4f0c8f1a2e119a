//! Maps a process's shared memory. The process may change any byte of it at any moment, so it is
//! seen only through atomics and copies.
#![allow(unsafe_code)]

use memmap2::{MmapOptions, MmapRaw};
use rocsys_runtime::shared::{
    self, Control, HEADER_LEN, Header, MAX_RING_LEN, MAX_SLOTS, MIN_RING_LEN, PAGE_LEN,
};
use rustix::{
    fs::{SealFlags, fcntl_get_seals},
    thread::futex,
};
use std::{
    arch::{
        asm,
        x86_64::{__cpuid, __cpuid_count},
    },
    fs::File,
    io,
    os::fd::OwnedFd,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::*},
    },
    thread,
};

struct MappedHeader {
    map: MmapRaw,
    is_released: AtomicBool,
}

impl MappedHeader {
    fn get(&self) -> &Header {
        // SAFETY: the mapping is long enough and cannot shrink, and a header is only atomics.
        unsafe { &*self.map.as_ptr().cast() }
    }
}

pub(crate) struct SharedMemory {
    file: File,
    header: Arc<MappedHeader>,
    ring_len: usize,
    slot_capacity: usize,
}

impl SharedMemory {
    /// Checks and maps `memory`, and passes its doorbell on to the eventfd `wake`.
    pub(crate) fn open(memory: OwnedFd, wake: Arc<OwnedFd>) -> io::Result<Self> {
        let foreign = || io::Error::other("it has the runtime of another rocsys build");
        let is_sealed = fcntl_get_seals(&memory)?.contains(SealFlags::SHRINK);
        let file = File::from(memory);
        let slots_len = (file.metadata()?.len() as usize).checked_sub(HEADER_LEN);
        let slots_len = slots_len.filter(|_| is_sealed).ok_or_else(foreign)?;
        let map = MmapOptions::new().len(HEADER_LEN).map_raw(&file)?;
        let header = Arc::new(MappedHeader { map, is_released: AtomicBool::new(false) });
        let ring_len = header.get().ring_len.load(Relaxed) as usize;
        if header.get().magic.load(Relaxed) != shared::MAGIC
            || !ring_len.is_power_of_two()
            || !(MIN_RING_LEN..=MAX_RING_LEN).contains(&ring_len)
        {
            return Err(foreign());
        }
        let watched = Arc::clone(&header);
        // Without this thread the rings are still drained, at the slower pace of the timer.
        _ = thread::Builder::new().stack_size(64 << 10).spawn(move || watch(&watched, &wake));
        let slot_capacity = (slots_len / shared::slot_len(ring_len)).min(MAX_SLOTS);
        Ok(Self { file, header, ring_len, slot_capacity })
    }

    pub(crate) fn header(&self) -> &Header {
        self.header.get()
    }

    pub(crate) fn slots_used(&self) -> usize {
        (self.header().slots_used.load(Acquire) as usize).min(self.slot_capacity)
    }

    /// Maps a slot below [`slots_used`](Self::slots_used).
    pub(crate) fn slot(&self, index: usize) -> io::Result<Slot> {
        assert!(index < self.slot_capacity);
        let len = shared::slot_len(self.ring_len);
        let map = MmapOptions::new()
            .offset((HEADER_LEN + index * len) as u64)
            .len(len)
            .map_raw(&self.file)?;
        Ok(Slot { map, ring_len: self.ring_len })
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

/// A process keeps no descriptor open, so it rings through a futex, which `poll` cannot wait for.
fn watch(header: &MappedHeader, wake: &OwnedFd) {
    let doorbell = &header.get().doorbell;
    let mut heard = 0;
    while !header.is_released.load(SeqCst) {
        _ = futex::wait(doorbell, futex::Flags::empty(), heard, None);
        heard = doorbell.load(SeqCst);
        _ = rustix::io::write(wake, &1u64.to_ne_bytes());
    }
}

pub(crate) struct Slot {
    map: MmapRaw,
    pub ring_len: usize,
}

impl Slot {
    pub(crate) fn control(&self) -> &Control {
        // SAFETY: as for the header.
        unsafe { &*self.map.as_ptr().cast() }
    }

    /// Replaces the contents of `copy` with bytes of the ring and its overhang.
    pub(crate) fn read(&self, offset: usize, len: usize, copy: &mut Vec<u8>) {
        assert!(PAGE_LEN + offset + len <= self.map.len());
        copy.clear();
        copy.reserve(len);
        // SAFETY: both ranges are in bounds. A racing write gives wrong bytes and nothing worse,
        // since only the copy is looked at.
        unsafe {
            let start = self.map.as_ptr().add(PAGE_LEN + offset);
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
