//! Goes through the loaded files under the loader's lock, and redirects their references.

use super::{
    bytes,
    elf::segment,
    libc::{dl_iterate_phdr, getauxval},
    sys,
};
use crate::shared::PAGE_LEN;
use core::{
    ffi::{c_int, c_void},
    slice,
    sync::atomic::Ordering::Relaxed,
};

pub(crate) use super::elf::{Object, Reference};

const PAGE_MASK: usize = !(PAGE_LEN - 1);

/// The first answer of `visit`, which is asked about each file in the order of loading.
pub(crate) fn find<T>(mut visit: impl FnMut(&Object) -> Option<T>) -> Option<T> {
    type Step<'a> = &'a mut dyn FnMut(&Object) -> bool;
    extern "C" fn take_step(object: &Object, _: usize, step: *mut c_void) -> c_int {
        // SAFETY: this is the pointer passed below.
        unsafe { (*step.cast::<Step<'_>>())(object).into() }
    }
    let mut answer = None;
    let mut step: Step<'_> = &mut |object| {
        answer = visit(object);
        answer.is_some()
    };
    // SAFETY: the step outlives the call.
    unsafe { dl_iterate_phdr(take_step, (&raw mut step).cast()) };
    answer
}

pub(crate) fn for_each(mut visit: impl FnMut(&Object)) {
    find(|object| {
        visit(object);
        None::<()>
    });
}

/// The address of `symbol`, if exactly one of the files that pass `is_searched` defines it.
pub(crate) fn only_definition(symbol: &[u8], is_searched: fn(&Object) -> bool) -> Option<usize> {
    let (mut last, mut count) = (None, 0);
    for_each(|object| {
        if let Some(address) = object.definition(&[symbol]).filter(|_| is_searched(object)) {
            (last, count) = (Some(address), count + 1);
        }
    });
    last.filter(|_| count == 1)
}

/// The absolute path of the file that the loader knows by `path`.
pub(crate) fn absolute_path<'a>(path: &'a [u8], buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    const AT_BASE: u64 = 7;
    let (address, capacity) = (buffer.as_mut_ptr() as usize, buffer.len());
    // SAFETY: the buffer is writable for the length given.
    let len = unsafe {
        match path {
            absolute @ [b'/', ..] => return Some(absolute),
            b"linux-vdso.so.1" => return Some(b"[vdso]"),
            // Where the loader was run as a command, `exe` is not the program.
            b"" if getauxval(AT_BASE) == 0 => return None,
            b"" => sys::call(
                sys::number::READLINK,
                [c"/proc/self/exe".as_ptr() as usize, address, capacity],
            )?,
            relative => {
                let len = sys::call(sys::number::GETCWD, [address, capacity])?;
                *buffer.get_mut(len.checked_sub(1)?)? = b'/';
                len + bytes::copy_prefix(buffer.get_mut(len..)?, relative)
            }
        }
    };
    buffer.get(..len)
}

/// Whether `text` is in the same segment of a file as the string at `address`. That tells what kind
/// of code has passed the string, where the file exports no symbol.
pub(crate) fn has_constant_beside(address: usize, text: &[u8]) -> bool {
    /// Most linkers keep the strings of one source file together.
    const NEAR: usize = 64 << 10;
    let Some(all) = find(|object| object.segment_at(address)) else { return false };
    let near = address.saturating_sub(NEAR).max(all.start)..(address + NEAR).min(all.end);
    [near, all].into_iter().any(|span| {
        // SAFETY: the span is within a loaded segment, which the string shows to be readable.
        let bytes = unsafe { slice::from_raw_parts(span.start as *const u8, span.len()) };
        bytes
            .windows(text.len().max(1))
            .any(|window| window.first() == text.first() && window == text)
    })
}

impl Object {
    /// Must not run in two threads at once.
    pub(crate) fn redirect(&self, reference: &Reference, to: usize) -> Option<()> {
        const READ: usize = 1;
        const READ_WRITE: usize = 3;
        let address = reference.slot.as_ptr() as usize;
        self.spans(segment::LOAD, segment::WRITABLE).find(|span| span.contains(&address))?;
        let is_sealed = self
            .spans(segment::READ_ONLY_ONCE_RELOCATED, 0)
            .any(|span| (span.start & PAGE_MASK..span.end & PAGE_MASK).contains(&address));
        let protect = |access| {
            let page = [address & PAGE_MASK, PAGE_LEN, access];
            // SAFETY: the page stays readable, and ends as the loader left it.
            let is_done = !is_sealed || unsafe { sys::call(sys::number::MPROTECT, page) }.is_some();
            is_done.then_some(())
        };
        protect(READ_WRITE)?;
        reference.slot.store(to, Relaxed);
        protect(READ)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::{elf, library::Library};

    #[test]
    fn definitions_are_those_that_the_loader_finds() {
        for name in [c"getpid", c"dlopen", c"pthread_key_create", c"rocsys_no_such_symbol"] {
            let expected = Library::GLOBAL.address(name).map(|it| it as usize);
            assert_eq!(find(|object| object.definition(&[name.to_bytes()])), expected);
            assert_eq!(elf::definition_in_libc(name.to_bytes()), expected);
        }
    }
}
