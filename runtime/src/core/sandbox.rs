//! Whether the program's seccomp filters let a new process be traced.
//!
//! A filter that was not installed through libc has no copy in [`filters`]. It shows only in the
//! kernel's count, and keeps new processes from being traced.

use super::{
    filters,
    sys::{Descriptor, number},
};
use crate::seccomp;

/// How many filters this thread has; 0 if that cannot be read.
#[inline(never)]
pub(crate) fn count() -> u64 {
    let Some(status) = Descriptor::to_read(c"/proc/thread-self/status") else { return 0 };
    let chunks = (0..).map_while(|index| {
        let mut chunk = [0; 512];
        (status.read_at(index * 512, &mut chunk) > 0).then_some(chunk)
    });
    seccomp::filter_count(chunks.flatten())
}

pub(crate) fn has_unknown_filter() -> bool {
    count() > filters::known_count()
}

/// Whether a new image, which has no copy of the filters, can make any call that the runtime makes.
pub(crate) fn allows_new_image() -> bool {
    const AF_UNIX: usize = 1;
    let is_allowed = |&call: &usize| {
        let first = (call == number::SOCKET).then_some(AF_UNIX);
        filters::allows(call, [first, None, None, None, None, None])
    };
    number::ALL.iter().all(is_allowed) && !has_unknown_filter()
}
