//! Tells the collector where code is loaded.
//!
//! It can look in `/proc` itself, but only while the process lives and the library is there. So
//! the loader's list is sent at the start, before anything is unloaded, and at exit.

use super::{Next, uses_timers};
use crate::{
    preload::{sys, writer},
    record::Kind,
};
use core::{
    ffi::{CStr, c_char, c_int, c_void},
    sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
};

/// The start of a `dl_phdr_info`.
#[repr(C)]
struct Object {
    bias: u64,
    name: *const c_char,
    segments: *const Segment,
    segment_count: u16,
    loads_so_far: u64,
}

/// An `Elf64_Phdr`.
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    file_offset: u64,
    address: u64,
    _physical_address_and_file_len: [u64; 2],
    len: u64,
    _alignment: u64,
}

type Visit = extern "C" fn(&Object, usize, &mut usize) -> c_int;

unsafe extern "C" {
    // Each caller types the visitor and its data in its own way.
    #[allow(clashing_extern_declarations)]
    safe fn dl_iterate_phdr(visit: Visit, visited: &mut usize) -> c_int;
    safe fn getauxval(key: u64) -> u64;
}

static DLCLOSE: Next = Next::new(c"dlclose");
/// How many objects were loaded at the start, and so stay; 0 until they have been counted.
static LASTING_OBJECTS: AtomicUsize = AtomicUsize::new(0);
static LOADS_ANNOUNCED: AtomicU64 = AtomicU64::new(0);
/// In the child of a `fork`, the loader's lock can belong to a thread that is not there.
static MAY_LIST: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = {
    extern "C" fn at_exit() {
        announce();
    }
    at_exit
};

pub fn announce_at_start() {
    MAY_LIST.store(true, Relaxed);
    LASTING_OBJECTS.store(announce(), Relaxed);
}

pub fn announce_fork() {
    MAY_LIST.store(false, Relaxed);
    writer::emit(Kind::CodeInherited, [], &[]);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(library: *mut c_void) -> c_int {
    announce();
    // SAFETY: the caller passes what `dlclose` takes, and the type is that function's.
    let result = unsafe { DLCLOSE.get::<unsafe extern "C" fn(*mut c_void) -> c_int>()(library) };
    if uses_timers() {
        writer::emit(Kind::CodeUnloaded, [], &[]);
    }
    result
}

/// Gives the number of objects.
fn announce() -> usize {
    let mut visited = 0;
    if MAY_LIST.load(Relaxed) {
        dl_iterate_phdr(visit, &mut visited);
    }
    visited
}

extern "C" fn visit(object: &Object, _: usize, visited: &mut usize) -> c_int {
    const PT_LOAD: u32 = 1;
    const PF_X: u32 = 1;
    if *visited == 0 && LOADS_ANNOUNCED.swap(object.loads_so_far, Relaxed) == object.loads_so_far {
        return 1;
    }
    *visited += 1;
    let lasting = LASTING_OBJECTS.load(Relaxed);
    let mut buffer = [0; 2048];
    if *visited > lasting
        && let Some(path) = path_of(object, &mut buffer)
    {
        // SAFETY: the loader passes that many program headers.
        let segments =
            unsafe { core::slice::from_raw_parts(object.segments, object.segment_count.into()) };
        for segment in segments.iter().filter(|it| it.kind == PT_LOAD && it.flags & PF_X != 0) {
            let start = object.bias.wrapping_add(segment.address);
            let words = [start, segment.len, segment.file_offset, (lasting == 0).into()];
            writer::emit(Kind::Code, words, path);
        }
    }
    0
}

fn path_of<'a>(object: &'a Object, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    const GETCWD: usize = 79;
    const READLINK: usize = 89;
    const AT_BASE: u64 = 7;
    let (address, capacity) = (buffer.as_mut_ptr() as usize, buffer.len());
    // SAFETY: the loader passes a string, and the buffer is writable for the length given.
    let len = unsafe {
        match CStr::from_ptr(object.name).to_bytes() {
            absolute @ [b'/', ..] => return Some(absolute),
            b"linux-vdso.so.1" => return Some(b"[vdso]"),
            // Where the loader was run as a command, `exe` is not the program.
            b"" if getauxval(AT_BASE) == 0 => return None,
            b"" => sys::call(READLINK, [c"/proc/self/exe".as_ptr() as usize, address, capacity])?,
            relative => {
                let len = sys::call(GETCWD, [address, capacity])?;
                *buffer.get_mut(len.checked_sub(1)?)? = b'/';
                len + sys::copy_prefix(buffer.get_mut(len..)?, relative)
            }
        }
    };
    buffer.get(..len)
}
