//! The functions of CUPTI that are used, looked up at run time.

use crate::{
    core::library::Library,
    cupti_abi::{
        CallData, is_known_cupti,
        status::{SUCCESS, Status},
    },
};
use core::{
    cell::UnsafeCell,
    ffi::{c_char, c_void},
    sync::atomic::{AtomicBool, Ordering::*},
};

pub(super) type Callback = unsafe extern "C" fn(*const c_void, u32, u32, *const CallData);
type BufferRequested = extern "C" fn(&mut *mut u8, &mut usize, &mut usize);
type BufferCompleted = unsafe extern "C" fn(usize, u32, *mut u8, usize, usize);

macro_rules! functions {
    ($($field:ident = $symbol:literal ($($parameter:ty),*);)*) => {
        pub(super) struct Cupti { $(pub $field: extern "C" fn($($parameter),*) -> Status,)* }

        impl Cupti {
            fn look_up(library: Library) -> Option<Self> {
                // SAFETY: those are their types in every CUPTI that has them.
                unsafe { Some(Self { $($field: library.function($symbol)?,)* }) }
            }
        }
    };
}

functions! {
    get_version = c"cuptiGetVersion"(&mut u32);
    subscribe = c"cuptiSubscribe"(&mut usize, Callback, usize);
    unsubscribe = c"cuptiUnsubscribe"(usize);
    callback_name = c"cuptiGetCallbackName"(u32, u32, &mut *const c_char);
    enable_callback = c"cuptiEnableCallback"(u32, usize, u32, u32);
    set_clock = c"cuptiActivityRegisterTimestampCallback"(extern "C" fn() -> u64);
    set_buffers = c"cuptiActivityRegisterCallbacks"(BufferRequested, BufferCompleted);
    enable = c"cuptiActivityEnable"(u32);
    disable = c"cuptiActivityDisable"(u32);
    flush = c"cuptiActivityFlushAll"(u32);
    next_record = c"cuptiActivityGetNextRecord"(*mut u8, usize, &mut *const u32);
    dropped = c"cuptiActivityGetNumDroppedRecords"(usize, u32, &mut usize);
    device_id = c"cuptiGetDeviceId"(usize, &mut u32);
    stream_id = c"cuptiGetStreamIdEx"(usize, usize, u8, &mut u32);
}

struct Adopted {
    cupti: UnsafeCell<Option<Cupti>>,
    is_set: AtomicBool,
}

// SAFETY: it is written once, by the one thread that attaches, before `is_set`.
unsafe impl Sync for Adopted {}

static ADOPTED: Adopted = Adopted { cupti: UnsafeCell::new(None), is_set: AtomicBool::new(false) };

impl Cupti {
    /// Makes this the CUPTI of the process, if its records can be read. Call at most once.
    pub(super) fn adopt(library: Library) -> Result<&'static Self, &'static str> {
        let cupti = Self::look_up(library).filter(Self::has_known_layout).ok_or(
            "CUDA calls and GPU work are missing: the program's CUPTI has records of an unknown \
             layout. Those of CUDA 12 and 13 are known",
        )?;
        // SAFETY: the cell is written once, by one thread, before `is_set` is stored. It is read
        // only after that.
        unsafe { *ADOPTED.cupti.get() = Some(cupti) };
        ADOPTED.is_set.store(true, Release);
        Self::adopted().ok_or("")
    }

    pub(super) fn adopted() -> Option<&'static Self> {
        // SAFETY: the cell is written once, by one thread, before `is_set` is stored. It is read
        // only after that.
        ADOPTED.is_set.load(Acquire).then(|| unsafe { (*ADOPTED.cupti.get()).as_ref() })?
    }

    pub(super) fn version(&self) -> Option<u32> {
        let mut version = 0;
        ((self.get_version)(&mut version) == SUCCESS).then_some(version)
    }

    fn has_known_layout(&self) -> bool {
        self.version().is_some_and(is_known_cupti)
    }
}
