//! Names kernels by the address of their descriptor, when each is first launched.

use super::table::*;
use crate::{core::writer, record::DefineKernel};
use core::{
    ffi::c_void,
    sync::atomic::{AtomicU64, Ordering::*},
};

/// The descriptors that the collector knows. One that finds its places taken is named every time.
static DEFINED: [AtomicU64; 4093] = [const { AtomicU64::new(0) }; 4093];
const PLACES: usize = 16;

pub(super) fn define(descriptor: u64) {
    let first = descriptor as usize % DEFINED.len();
    let places = || DEFINED.iter().skip(first).chain(&DEFINED).take(PLACES);
    if places().any(|place| place.load(Acquire) == descriptor) {
        return;
    }
    let buffer = &mut [0; 4096];
    let symbol = symbol_at(descriptor).and_then(|symbol| name_of(symbol, buffer));
    let kernel = DefineKernel { id: descriptor, ..DefineKernel::default() };
    if writer::emit(kernel, symbol.unwrap_or_default()) {
        places().any(|place| place.compare_exchange(0, descriptor, Release, Relaxed).is_ok());
    }
}

fn symbol_at(descriptor: u64) -> Option<u64> {
    const LOADER_EXTENSION: u16 = 0x201;
    const DESCRIPTOR: u32 = 22;
    const STOP: Status = 1;
    /// `search` holds the descriptor, and is given the symbol.
    extern "C" fn visit(_executable: u64, symbol: u64, search: *mut c_void) -> Status {
        let mut descriptor = 0u64;
        // SAFETY: the attribute is one word, and `search` is the pointer passed below.
        unsafe {
            let search = &mut *search.cast::<[u64; 2]>();
            SYMBOL_INFO.next()(symbol, DESCRIPTOR, (&raw mut descriptor).cast());
            if descriptor == search[0] {
                search[1] = symbol;
                return STOP;
            }
        }
        0
    }
    let mut loader = [None::<unsafe extern "C" fn(u64, &mut u64) -> Status>; 3];
    let (mut executable, mut search) = (0, [descriptor, 0]);
    // SAFETY: ROCr writes no more of the table than is asked for. Its third function gives the
    // executable that holds an address.
    unsafe {
        EXTENSION_TABLE.next()(LOADER_EXTENSION, 1, size_of_val(&loader), (&raw mut loader).cast());
        if loader[2]?(descriptor, &mut executable) == 0 {
            EACH_SYMBOL.next()(executable, visit, (&raw mut search).cast());
        }
    }
    Some(search[1]).filter(|&symbol| symbol != 0)
}

fn name_of(symbol: u64, buffer: &mut [u8]) -> Option<&[u8]> {
    const NAME_LEN: u32 = 1;
    const NAME: u32 = 2;
    let mut len = 0u32;
    // SAFETY: the length is 32 bits, and ROCr writes a name of that length.
    unsafe {
        SYMBOL_INFO.next()(symbol, NAME_LEN, (&raw mut len).cast());
        let len = len as usize;
        // The rare name that is longer gets memory of its own, which stays.
        let name = match buffer.get_mut(..len + 1) {
            Some(name) => name.as_mut_ptr(),
            None => crate::core::sys::map(len + 1)?,
        };
        let status = SYMBOL_INFO.next()(symbol, NAME, name.cast());
        (status == 0).then(|| core::slice::from_raw_parts(name, len))
    }
}

/// Other code may be loaded at the same addresses.
pub(super) unsafe extern "C" fn destroy_executable(executable: u64) -> Status {
    forget();
    // SAFETY: the call is the program's own.
    unsafe { DESTROY_EXECUTABLE.next()(executable) }
}

pub(super) fn forget() {
    DEFINED.iter().filter(|it| it.load(Relaxed) != 0).for_each(|it| it.store(0, Relaxed));
}
