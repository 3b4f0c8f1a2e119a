//! ROCr's tables of functions, through which every call of it passes.

use super::queues::{Packet, Queue};
use core::{
    ffi::c_void,
    marker::PhantomData,
    mem,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

pub(super) type Status = u32;
pub(super) type Agent = u64;
/// The address of an `amd_signal_t`, or 0.
pub(super) type Signal = u64;
pub(super) type Times = [u64; 2];

/// The version of both tables whose order is known. ROCr changes it if entries move.
const MAJOR_VERSION: u32 = 2;
/// How many words of each table are used, counting the two of its header.
const LENS: [usize; 2] = [105, 43];

/// The tables as they were before our hooks.
static NEXT: [[AtomicUsize; 128]; 2] = [const { [const { AtomicUsize::new(0) }; 128] }; 2];

/// Whether intercepted queues take marker packets. They came with PC sampling, in ROCm 6.2.
pub(super) fn has_markers() -> bool {
    const LEN_WITH_PC_SAMPLING: u32 = 64;
    let root = super::ROOT.load(Relaxed) as *const [u32; 2];
    // SAFETY: it is null or ROCr's table, which starts with its version and size.
    unsafe { root.as_ref() }.is_some_and(|&[_, len]| len >= LEN_WITH_PC_SAMPLING)
}

/// The core table and that of AMD's extensions.
#[derive(Clone, Copy)]
pub(super) struct Tables([*mut usize; 2]);

impl Tables {
    /// `None` if their layout is not known.
    ///
    /// # Safety
    /// `root` must be the address of an `HsaApiTable`.
    pub(super) unsafe fn at(root: usize) -> Option<Self> {
        // SAFETY: the pointers follow a header, and each table starts with its version and size.
        unsafe {
            let tables = (root as *const [*mut usize; 2]).add(1).read();
            let is_known = |(table, len): (&*mut usize, usize)| {
                let [major, size] = table.cast::<[u32; 2]>().read();
                major == MAJOR_VERSION && size as usize >= 8 * len
            };
            tables.iter().zip(LENS).all(is_known).then_some(Self(tables))
        }
    }

    pub(super) fn remember(self) {
        for ((table, len), next) in self.0.into_iter().zip(LENS).zip(&NEXT) {
            for (index, entry) in next.iter().take(len).enumerate() {
                // SAFETY: the table is that long.
                entry.store(unsafe { table.add(index).read() }, Relaxed);
            }
        }
    }
}

/// An entry of a table, which holds a function of type `F`.
#[derive(Clone, Copy)]
pub(super) struct Function<F>(usize, usize, PhantomData<F>);

impl<F: Copy> Function<F> {
    #[inline(always)]
    pub(super) fn address(self) -> usize {
        NEXT.get(self.0).and_then(|table| table.get(self.1)).map_or(0, |it| it.load(Relaxed))
    }

    /// The function behind our hooks. Call only once they have been installed.
    #[inline(always)]
    pub(super) fn next(self) -> F {
        // SAFETY: the entry was remembered, and `F` is its type in ROCr's headers.
        unsafe { mem::transmute_copy(&self.address()) }
    }

    /// Gives what was there.
    ///
    /// # Safety
    /// `hook` must behave as an `F`, and no other thread may be changing the table.
    pub(super) unsafe fn replace(self, tables: Tables, hook: *const c_void) -> usize {
        // SAFETY: the table is long enough, and the caller guarantees that no other thread changes
        // it.
        tables.0.get(self.0).map_or(0, |table| unsafe { table.add(self.1).replace(hook as usize) })
    }
}

/// Lists functions by their table and their position in it.
macro_rules! functions {
    ($($name:ident = $table:literal, $index:literal: ($($parameter:ty),*) -> $result:ty;)*) => {$(
        pub(super) const $name: Function<unsafe extern "C" fn($($parameter),*) -> $result> = {
            assert!($index < LENS[$table]);
            Function($table, $index, PhantomData)
        };
    )*};
}

pub(super) type Writer = unsafe extern "C" fn(*const Packet, u64);
type Interceptor = unsafe extern "C" fn(*const Packet, u64, u64, *const Queue, Writer);
type VisitSymbol = extern "C" fn(u64, u64, *mut c_void) -> Status;
pub(super) type CreateQueue =
    unsafe extern "C" fn(Agent, u32, u32, usize, usize, u32, u32, *mut usize) -> Status;

functions! {
    SHUT_DOWN = 0, 3: () -> Status;
    SYSTEM_INFO = 0, 4: (u32, *mut u64) -> Status;
    AGENT_INFO = 0, 8: (Agent, u32, *mut u32) -> Status;
    CREATE_QUEUE = 0, 9: (Agent, u32, u32, usize, usize, u32, u32, *mut usize) -> Status;
    DESTROY_QUEUE = 0, 11: (usize) -> Status;
    READ_INDEX = 0, 13: (usize) -> u64;
    WRITE_INDEX = 0, 15: (usize) -> u64;
    DESTROY_SIGNAL = 0, 40: (Signal) -> Status;
    LOAD_SIGNAL = 0, 42: (Signal) -> i64;
    STORE_RELAXED = 0, 43: (Signal, i64) -> ();
    STORE = 0, 44: (Signal, i64) -> ();
    WAIT_RELAXED = 0, 45: (Signal, u32, i64, u64, u32) -> i64;
    WAIT = 0, 46: (Signal, u32, i64, u64, u32) -> i64;
    DESTROY_EXECUTABLE = 0, 86: (u64) -> Status;
    SYMBOL_INFO = 0, 95: (u64, u32, *mut c_void) -> Status;
    EACH_SYMBOL = 0, 96: (u64, VisitSymbol, *mut c_void) -> Status;
    EXTENSION_TABLE = 0, 100: (u16, u16, usize, *mut c_void) -> Status;
    STORE_SILENTLY = 0, 104: (Signal, i64) -> ();
    TIME_QUEUE = 1, 4: (usize, i32) -> Status;
    TIME_COPIES = 1, 5: (bool) -> Status;
    KERNEL_TIMES = 1, 6: (Agent, Signal, *mut Times) -> Status;
    COPY_TIMES = 1, 7: (Signal, *mut Times) -> Status;
    ADD_HANDLER = 1, 9: (Signal, u32, i64, usize, usize) -> Status;
    COPY = 1, 17: (u64, Agent, u64, Agent, u64, u32, usize, Signal) -> Status;
    COPY_ON_ENGINE = 1, 18: (u64, Agent, u64, Agent, u64, u32, usize, Signal, u32, bool) -> Status;
    POINTER_INFO = 1, 30: (u64, *mut [u64; 6], usize, usize, usize) -> Status;
    CREATE_SIGNAL = 1, 35: (i64, u32, usize, u64, *mut Signal) -> Status;
    CREATE_INTERCEPTED_QUEUE = 1, 39: (Agent, u32, u32, usize, usize, u32, u32, *mut usize) -> Status;
    INTERCEPT = 1, 40: (usize, Interceptor, *const Queue) -> Status;
    COPY_RECTANGLE = 1, 42:
        (*const u64, usize, *const u64, usize, *const [u32; 3], Agent, u32, u32, usize, Signal) -> Status;
}

/// A hook for a function of more than six parameters, which must know who called it. It calls
/// `$hook` with two more words after the sixth, of which the second is the caller's address.
macro_rules! with_caller {
    ($hook:path) => {{
        #[unsafe(naked)]
        extern "C" fn entry() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "push rax; .cfi_adjust_cfa_offset 8",
                "call {}",
                "pop rcx; .cfi_adjust_cfa_offset -8",
                "ret",
                ".cfi_endproc",
                sym $hook,
            )
        }
        entry as *const core::ffi::c_void
    }};
}
pub(super) use with_caller;
