//! The [`Layout`] of each copy of HIP, which is asked of the collector.

use super::{MAX_COPIES, api_name, library};
use crate::{
    config::key,
    core::{
        bytes, session,
        sys::{self, number},
        writer,
    },
    hip_layout::{self, CallLayout, Layout, SOCKET_SUFFIX, TIME_LIMIT_SECONDS},
};
use core::{
    ptr, slice,
    sync::atomic::{AtomicPtr, AtomicU32, Ordering::*},
};

const NOT_ASKED: u32 = 0;
const NOT_FOUND: u32 = 1;

/// One of the values above, or else the word of the exit hook, shifted, and that of the enter hook.
static HOOKS: [AtomicU32; MAX_COPIES] = [const { AtomicU32::new(NOT_ASKED) }; MAX_COPIES];
/// Null, or memory that is never written or unmapped again.
static LAYOUTS: [AtomicPtr<Layout>; MAX_COPIES] =
    [const { AtomicPtr::new(ptr::null_mut()) }; MAX_COPIES];

/// The words of a block that hold its hooks.
#[derive(Clone, Copy)]
pub(super) struct Hooks {
    pub enter: usize,
    pub exit: usize,
}

/// `None` unless the layout has been found.
#[inline(always)]
pub(super) fn hooks(copy: usize) -> Option<Hooks> {
    let both = HOOKS.get(copy)?.load(Acquire) as usize;
    (both >> 16 != 0).then_some(Hooks { enter: both & 0xffff, exit: both >> 16 })
}

pub(super) fn is_missing(copy: usize) -> bool {
    HOOKS.get(copy).is_some_and(|hooks| hooks.load(Relaxed) == NOT_FOUND)
}

/// The layout of the call at this position in the table of calls.
pub(super) fn of_call(copy: usize, position: usize) -> Option<CallLayout> {
    // SAFETY: the pointer is null, or to a layout that is never written or unmapped again.
    unsafe { LAYOUTS.get(copy)?.load(Acquire).as_ref() }?.calls.get(position).copied()
}

/// Lets a new session ask again. If that fails too, the loss is reported to it.
pub(super) fn forget_failure(copy: usize) {
    HOOKS.get(copy).inspect(|it| _ = it.compare_exchange(NOT_FOUND, NOT_ASKED, Relaxed, Relaxed));
}

/// Asks for the layout, once. Threads that get here together each ask, so none waits on a lock.
#[cold]
pub(super) fn learn(copy: usize) -> Option<Hooks> {
    let (both, place) = HOOKS.iter().zip(&LAYOUTS).nth(copy)?;
    if both.load(Acquire) == NOT_ASKED {
        match sys::keeping_errno(|| ask(copy)) {
            Some(layout) => {
                place.store(ptr::from_ref(layout).cast_mut(), Release);
                both.store(u32::from(layout.exit) << 16 | u32::from(layout.enter), Release);
            }
            None => _ = both.compare_exchange(NOT_ASKED, NOT_FOUND, Relaxed, Relaxed),
        }
    }
    hooks(copy)
}

/// Reports the loss if there is no layout.
fn ask(copy: usize) -> Option<&'static Layout> {
    let Some((answer, len)) = exchange(copy) else {
        writer::report_loss(
            b"HIP calls, flows, streams and launch sizes are missing: the program could not reach \
              the collector at its first HIP call, as after a change of user or network namespace",
        );
        return None;
    };
    // SAFETY: the mapping stays, is aligned, and holds that many bytes. Any bytes are a layout.
    unsafe {
        if len != hip_layout::LEN {
            writer::report_loss(slice::from_raw_parts(answer, len));
            return None;
        }
        Some(&*answer.cast())
    }
}

/// Gives the collector's answer, in a mapping of its own, and its length.
fn exchange(copy: usize) -> Option<(*const u8, usize)> {
    const SOL_SOCKET: usize = 1;
    const SO_RCVTIMEO: usize = 20;
    const MSG_NOSIGNAL: usize = 0x4000;
    /// The collector may first wait for another one's measurement.
    const TIMEOUT: u64 = (2 * TIME_LIMIT_SECONDS + 2) * 1000 * sys::MILLISECOND;
    let within_hip = api_name(library(copy)?)? as usize;
    let mut name = [0; 100];
    let parts = [session::config().value(key::SOCKET)?, SOCKET_SUFFIX.as_bytes()];
    let socket = session::collector_socket(bytes::join(&mut name, &parts))?;
    let answer = sys::map(hip_layout::LEN)?;
    let (began, timeout) = (sys::boot_time(), [1u64, 0]);
    let data = [&raw const within_hip as usize, size_of::<usize>()];
    let message = [0, 0, data.as_ptr() as usize, 1, 0, 0, 0];
    // SAFETY: the arrays have the layouts of a `timeval`, an `iovec` and a `msghdr`, and the answer
    // has room for the length given.
    unsafe {
        let timeout = timeout.as_ptr() as usize;
        sys::call(number::SETSOCKOPT, [socket.0, SOL_SOCKET, SO_RCVTIMEO, timeout, 16])?;
        sys::call(number::SENDMSG, [socket.0, message.as_ptr() as usize, MSG_NOSIGNAL])?;
        while sys::boot_time() - began < TIMEOUT {
            match sys::call(number::READ, [socket.0, answer as usize, hip_layout::LEN]) {
                Some(len) => return (len > 0).then_some((answer, len)),
                None => sys::sleep(sys::MILLISECOND),
            }
        }
    }
    None
}
