//! ROCTX calls in a process that was attached to.
//!
//! The program's own ROCTX library has counted levels and ids so far and will do so afterwards.
//! It therefore still gets every call, and its answers are the ones returned.

use crate::{
    core::{
        message::Message,
        objects::{self, Object, Reference},
        ranges,
        thread::Thread,
        writer,
    },
    sources::roctx as ours,
};
use core::{
    mem,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::*},
};

/// The lowest id of this session. Ids grow, so a lower one was started before the attach.
static FIRST_ID: AtomicU64 = AtomicU64::new(u64::MAX);

macro_rules! stand_ins {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty = |$theirs:ident| $body:expr;)*) => {
        $(#[allow(non_snake_case)]
        mod $name {
            use super::*;

            pub(super) static THEIRS: AtomicUsize = AtomicUsize::new(0);

            pub(super) extern "C" fn stand_in($($argument: $type),*) -> $result {
                type Function = extern "C" fn($($type),*) -> $result;
                // SAFETY: nothing leads here before the function of this name has been found.
                let $theirs = unsafe { mem::transmute::<usize, Function>(THEIRS.load(Acquire)) };
                $body
            }
        })*

        /// Where the library's function is kept, and the address of ours.
        fn stand_in_for(symbol: &[u8]) -> Option<(&'static AtomicUsize, usize)> {
            $(if symbol == stringify!($name).as_bytes() {
                return Some((&$name::THEIRS, $name::stand_in as *const () as usize));
            })*
            None
        }
    };
}

stand_ins! {
    roctxRangePushA(name: Message) -> i32 = |theirs| {
        // A thread that comes from an earlier session first forgets its levels.
        Thread::current().is_recording();
        ours::roctxRangePushA(name);
        theirs(name)
    };
    roctxRangePop() -> i32 = |theirs| {
        let thread = Thread::current();
        thread.is_recording();
        if thread.level.get() > 0 {
            ours::roctxRangePop();
        }
        theirs()
    };
    roctxRangeStartA(name: Message) -> u64 = |theirs| {
        // A library that does nothing may give every range the id 0.
        static NEXT_ID: AtomicU64 = AtomicU64::new(1 << 62);
        let id = Some(theirs(name)).filter(|&id| id != 0);
        let id = id.unwrap_or_else(|| NEXT_ID.fetch_add(1, Relaxed));
        FIRST_ID.fetch_min(id, Relaxed);
        ranges::start_as(id, name, |id| ranges::record_start(id, name))
    };
    roctxRangeStop(id: u64) -> () = |theirs| {
        if id >= FIRST_ID.load(Relaxed) {
            ours::roctxRangeStop(id);
        }
        theirs(id)
    };
    roctxMarkA(text: Message) -> () = |theirs| {
        ours::roctxMarkA(text);
        theirs(text)
    };
    roctxNameOsThread(name: Message) -> i32 = |theirs| {
        ours::roctxNameOsThread(name);
        theirs(name)
    };
    roctxProfilerPause(thread_id: u64) -> i32 = |theirs| {
        ours::roctxProfilerPause(thread_id);
        theirs(thread_id)
    };
    roctxProfilerResume(thread_id: u64) -> i32 = |theirs| {
        ours::roctxProfilerResume(thread_id);
        theirs(thread_id)
    };
}

pub(super) fn reset() {
    FIRST_ID.store(u64::MAX, Relaxed);
}

fn each_reference(mut visit: impl FnMut(&Object, &[u8], Reference, &AtomicUsize, usize)) {
    objects::for_each(|object| {
        object.each_reference(b"r", |symbol, reference| {
            if let Some((theirs, ours)) = stand_in_for(symbol) {
                visit(object, symbol, reference, theirs, ours);
            }
        });
    });
}

pub(super) fn redirect() {
    let (mut has_missed_some, mut is_linked) = (false, false);
    each_reference(|object, symbol, reference, theirs, ours| {
        let defines =
            |library: &Object| library.definition(&[symbol]).filter(|_| !library.contains(ours));
        let target = object.target(&reference).or_else(|| objects::find(defines));
        let is_definition = |&target: &usize| {
            objects::find(|library| defines(library).filter(|&it| it == target)).is_some()
        };
        let Some(target) = target.filter(is_definition) else { return };
        is_linked |= !object.contains(target);
        let known = theirs.load(Relaxed);
        if known == 0 || !is_definition(&known) {
            theirs.store(target, Release);
        }
        has_missed_some |=
            theirs.load(Relaxed) != target || object.redirect(&reference, ours).is_none();
    });
    let is_roctx = |library: &Object| {
        library
            .definition(&[b"roctxRangePushA"])
            .filter(|_| !library.contains(redirect as *const () as usize))
    };
    if !is_linked && objects::find(is_roctx).is_some() {
        writer::report_loss(
            b"the process has a ROCTX library that nothing is linked to, and an attach does not \
              record calls that were found with dlsym; start the program with rocsys-run",
        );
    }
    if has_missed_some {
        writer::report_loss(
            b"the process uses several ROCTX libraries; only one's ranges are recorded",
        );
    }
}

pub(super) fn restore() {
    each_reference(|object, _, reference, theirs, ours| {
        if object.target(&reference) == Some(ours) {
            object.redirect(&reference, theirs.load(Relaxed));
        }
    });
}
