//! Reads the program's environment, and the lists that it gives to its children.

use core::ffi::{CStr, c_char};

unsafe extern "C" {
    static environ: List;
    /// Where the kernel put the number of arguments, their list and then the environment.
    static __libc_stack_end: *const usize;
}

/// Strings, and then a null. The list itself may be null too.
pub(super) type List = *const *const c_char;

pub(super) fn current() -> List {
    // SAFETY: only reads the pointer.
    unsafe { environ }
}

/// # Safety
/// `list` must be a [`List`] that outlives the iterator.
pub(super) unsafe fn entries(list: List) -> impl Iterator<Item = *const c_char> {
    // SAFETY: the iterator stops at the null that ends the list.
    let entry = move |index| if list.is_null() { list.cast() } else { unsafe { *list.add(index) } };
    (0..).map(entry).take_while(|entry| !entry.is_null())
}

/// Each value that `name` has in an environment.
///
/// # Safety
/// As for [`entries`].
pub(super) unsafe fn lookup(list: List, name: &CStr) -> impl Iterator<Item = &'static [u8]> {
    // SAFETY: each entry of a list is a string.
    let texts = unsafe { entries(list).map(|entry| CStr::from_ptr(entry).to_bytes()) };
    texts.filter_map(|text| text.strip_prefix(name.to_bytes())?.strip_prefix(b"="))
}

/// Looks in the environment itself, since shells replace `getenv` with their own.
/// Code that runs before libc has started, as sanitizers' does, gets the one that the kernel gave.
pub(super) fn variable(name: &CStr) -> Option<&'static [u8]> {
    // SAFETY: both are lists, and the first follows the arguments and their null.
    unsafe {
        let initial = || __libc_stack_end.add(*__libc_stack_end + 2).cast();
        lookup(if current().is_null() { initial() } else { current() }, name).next()
    }
}
