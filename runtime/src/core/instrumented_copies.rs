//! Makes the copies that run from the cache of `rocsys-instrument` look like their originals.
//!
//! Programs keep their data, and put their results, beside `/proc/self/exe`. No function is
//! exported for this: the references of such a program are redirected, and no others.

use super::{
    elf,
    objects::{self, Object},
    sys::{self, number},
};
use core::{
    ffi::{CStr, c_char, c_int},
    mem, ptr, slice,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

const PATH_MAX: usize = 4096;

/// The length of what stands before the original's path in that of a copy, or 0 for any other.
fn prefix_len(path: &[u8]) -> usize {
    const PREFIX: &[u8] = b"/rocsys/instrumented/................/mirror/";
    let matches =
        |part: &[u8]| part.iter().zip(PREFIX).all(|(it, wanted)| it == wanted || *wanted == b'.');
    path.windows(PREFIX.len()).position(matches).map_or(0, |at| at + PREFIX.len() - 1)
}

/// Makes the path of a copy that of its original, and gives its new length.
fn strip(path: &mut [u8]) -> usize {
    let (prefix, start) = (prefix_len(path), path.as_mut_ptr());
    // SAFETY: the prefix is part of the path.
    unsafe { ptr::copy(start.add(prefix), start, path.len() - prefix) };
    path.len() - prefix
}

/// # Safety
/// `path` must be null or a string.
unsafe fn may_be_own(path: *const c_char) -> bool {
    // SAFETY: it is not null, and so is a string.
    !path.is_null() && unsafe { CStr::from_ptr(path) }.to_bytes().ends_with(b"exe")
}

/// Has `read` put the target of a link in a buffer of the length that it is given.
///
/// # Safety
/// `path` must be null or a string, and `buffer` must be valid for `len` bytes.
unsafe fn read_link(
    path: *const c_char,
    buffer: *mut u8,
    len: usize,
    read: impl Fn(*mut u8, usize) -> isize,
) -> isize {
    // SAFETY: the caller guarantees that `path` is null or a string.
    if !unsafe { may_be_own(path) } || buffer.is_null() || len == 0 {
        return read(buffer, len);
    }
    // The caller's buffer may hold the original's path and not the copy's.
    let mut whole = [0; PATH_MAX];
    let result = read(whole.as_mut_ptr(), PATH_MAX);
    let Some(found) = whole.get_mut(..result as usize) else { return result };
    let len = strip(found).min(len);
    // SAFETY: both hold at least that many bytes.
    unsafe { ptr::copy_nonoverlapping(whole.as_ptr(), buffer, len) };
    len as isize
}

/// # Safety
/// Both must be null or strings, and `resolved` writable.
unsafe fn strip_resolved(path: *const c_char, resolved: *mut c_char) -> *mut c_char {
    // SAFETY: the bytes are those of the string, with its zero.
    unsafe {
        if !resolved.is_null() && may_be_own(path) {
            let len = CStr::from_ptr(resolved).count_bytes() + 1;
            strip(slice::from_raw_parts_mut(resolved.cast(), len));
        }
    }
    resolved
}

macro_rules! stand_ins {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty = |$theirs:ident| $body:expr;)*) => {
        $(mod $name {
            use super::*;

            pub(crate) static THEIRS: AtomicUsize = AtomicUsize::new(0);

            pub(crate) unsafe extern "C" fn stand_in($($argument: $type),*) -> $result {
                type Function = unsafe extern "C" fn($($type),*) -> $result;
                // SAFETY: nothing leads here before the function of this name has been found, and
                // the arguments are those of a call of it.
                unsafe {
                    let $theirs = mem::transmute::<usize, Function>(THEIRS.load(Relaxed));
                    $body
                }
            }
        })*

        /// Visits each function's name, where its definition is kept, and the address of ours.
        fn each_stand_in(mut visit: impl FnMut(&[u8], &AtomicUsize, usize)) {
            $(visit(stringify!($name).as_bytes(), &$name::THEIRS, $name::stand_in as *const () as usize);)*
        }
    };
}

stand_ins! {
    readlink(path: *const c_char, buffer: *mut u8, len: usize) -> isize = |theirs| {
        read_link(path, buffer, len, |buffer, len| theirs(path, buffer, len))
    };
    __readlink_chk(path: *const c_char, buffer: *mut u8, len: usize, room: usize) -> isize = |theirs| {
        match len <= room {
            true => read_link(path, buffer, len, |buffer, len| theirs(path, buffer, len, len)),
            false => theirs(path, buffer, len, room),
        }
    };
    readlinkat(directory: c_int, path: *const c_char, buffer: *mut u8, len: usize) -> isize = |theirs| {
        read_link(path, buffer, len, |buffer, len| theirs(directory, path, buffer, len))
    };
    canonicalize_file_name(path: *const c_char) -> *mut c_char = |theirs| {
        strip_resolved(path, theirs(path))
    };
    realpath(path: *const c_char, buffer: *mut c_char) -> *mut c_char = |theirs| {
        // The definition that was found may be the old version, which cannot allocate.
        match buffer.is_null() {
            true => canonicalize_file_name::stand_in(path),
            false => strip_resolved(path, theirs(path, buffer)),
        }
    };
    __realpath_chk(path: *const c_char, buffer: *mut c_char, room: usize) -> *mut c_char = |theirs| {
        strip_resolved(path, theirs(path, buffer, room))
    };
}

/// The device and the inode of a file.
fn identity(path: &[u8]) -> Option<[u64; 2]> {
    let mut status = [0u64; 18];
    (path.last() == Some(&0)).then_some(())?;
    let request = [sys::AT_FDCWD, path.as_ptr() as usize, status.as_mut_ptr() as usize];
    // SAFETY: the path ends with a zero, and the buffer is as large as a `struct stat`.
    unsafe { sys::call(number::NEWFSTATAT, request) }?;
    Some([status[0], status[1]])
}

/// The loader knows a library that is opened again by its device and inode. Giving a copy those of
/// its original keeps `dlopen` from loading that beside it, with globals of its own.
fn take_identity_of_original(record: usize, path: *const c_char) -> Option<()> {
    /// No glibc has a shorter record. Where in it the two are kept differs among them.
    const WORDS: usize = 140;
    // SAFETY: the loader gives null or a string.
    let path =
        unsafe { CStr::from_ptr(ptr::NonNull::new(path.cast_mut())?.as_ptr()) }.to_bytes_with_nul();
    let original = path.get(Some(prefix_len(path)).filter(|&len| len > 0)?..)?;
    let (of_copy, of_original) = (identity(path)?, identity(original)?);
    let mut places = (0..WORDS - 1).map(|word| (record + 8 * word) as *mut [u64; 2]);
    // SAFETY: the places are within the record, and that pair is only ever compared.
    unsafe { places.find(|place| place.read_volatile() == of_copy)?.write_volatile(of_original) };
    Some(())
}

/// Call from the constructor.
pub(crate) fn report_original_paths() -> Option<()> {
    let mut path = [0u8; PATH_MAX];
    let request = [c"/proc/self/exe".as_ptr() as usize, path.as_mut_ptr() as usize, PATH_MAX];
    // SAFETY: the buffer has that length.
    let len = unsafe { sys::call(number::READLINK, request) }?;
    if prefix_len(path.get(..len)?) == 0 {
        return None;
    }
    elf::loader_records().for_each(|(record, path)| _ = take_identity_of_original(record, path));
    let mut has_all = true;
    each_stand_in(|name, theirs, _| {
        let found = objects::find(|object: &Object| object.definition(&[name]));
        theirs.store(found.unwrap_or(0), Relaxed);
        has_all &= found.is_some();
    });
    has_all.then_some(())?;
    objects::for_each(|object| {
        object.each_reference(b"rc_", |symbol, reference| {
            each_stand_in(|name, _, ours| {
                if name == symbol {
                    object.redirect(&reference, ours);
                }
            });
        });
    });
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_of_a_copy_becomes_that_of_its_original() {
        let stripped = |path: &str| {
            let mut bytes = path.as_bytes().to_vec();
            let len = strip(&mut bytes);
            String::from_utf8_lossy(&bytes[..len]).into_owned()
        };
        assert_eq!(stripped("/c/rocsys/instrumented/0123456789abcdef/mirror/bin/app"), "/bin/app");
        for other in ["/bin/app", "/c/rocsys/instrumented/short/mirror/bin/app", ""] {
            assert_eq!(stripped(other), other);
        }
    }
}
