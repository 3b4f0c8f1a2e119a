//! The functions of both of AMD's ROCTX libraries. Theirs are never called, since they count
//! levels and ids inside.

pub(crate) mod attached;

use super::rocm::hip;
use crate::{
    core::{
        gate,
        message::{self, Message},
        selection::{self, Verdict},
        sys,
        thread::Thread,
        writer::{self, Draft, Reservation},
    },
    record::{Kind, LEVEL_COUNT, LEVEL_SHIFT, Misuse},
};
use core::{
    ffi::c_void,
    hint,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

#[inline(always)]
fn level_argument(level: u32) -> u32 {
    (level % LEVEL_COUNT) << LEVEL_SHIFT
}

/// Deeper levels have no bit. Their pops are recorded, and the collector finds no push for them.
#[inline(always)]
fn level_bit(level: u32) -> u64 {
    1u64.checked_shl(level).unwrap_or(0)
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn roctxRangePushA(name: Message) -> i32 {
    let thread = Thread::current();
    let level = thread.level.get();
    thread.level.set(level.wrapping_add(1));
    if selection::is_candidate(name.first_byte()) {
        return push_candidate(thread, level, name);
    }
    push_unrelated(thread, level, name)
}

#[inline(never)]
extern "C" fn push_candidate(thread: &'static Thread, level: u32, name: Message) -> i32 {
    match name.short() {
        Some(text) if !selection::has_candidate_end(text) => push_unrelated(thread, level, name),
        _ => push_slowly(thread, level, name),
    }
}

/// For a name that is known not to be selected.
#[inline(always)]
fn push_unrelated(thread: &'static Thread, level: u32, name: Message) -> i32 {
    if thread.is_surely_recording() {
        if name.try_emit(thread, Kind::Push, level_argument(level), []) {
            return level as i32;
        }
    } else if thread.is_surely_paused() {
        return hide(thread, level);
    }
    push_slowly(thread, level, name)
}

#[inline(always)]
fn hide(thread: &Thread, level: u32) -> i32 {
    thread.hidden_levels.update(|levels| levels | level_bit(level));
    level as i32
}

#[cold]
#[inline(never)]
extern "C" fn push_slowly(thread: &Thread, level: u32, name: Message) -> i32 {
    let verdict = judge(thread, name);
    if verdict == Verdict::Selected && thread.selected_level.get() == 0 {
        thread.selected_level.set(level.wrapping_add(1));
        selection::enter();
    }
    if verdict != Verdict::PassedOver && thread.is_recording() {
        let text = name.checked();
        let argument = level_argument(level) | text.len() as u32;
        let stack = sys::stack_pointer();
        writer::write(Draft { kind: Kind::Push, argument, stack, words: &[], text });
    } else {
        hide(thread, level);
    }
    opaque(level)
}

/// A caller that knows the result keeps it in a saved register, instead of leaving by a jump.
fn opaque(level: u32) -> i32 {
    hint::black_box(level as i32)
}

pub(crate) fn judge(thread: &Thread, name: Message) -> Verdict {
    // The selection is known only once the session has started.
    thread.is_recording();
    if selection::is_active() { selection::judge(name.read().0) } else { Verdict::Unrelated }
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn roctxRangePop() -> i32 {
    let thread = Thread::current();
    let open = thread.level.get();
    // With no range open and none selected, these are equal too.
    if open == thread.selected_level.get() {
        return pop_outermost(thread);
    }
    pop(thread, open.wrapping_sub(1))
}

#[inline(never)]
extern "C" fn pop_outermost(thread: &'static Thread) -> i32 {
    let Some(level) = thread.level.get().checked_sub(1) else {
        message::report(Misuse::StrayPop);
        return -1;
    };
    thread.selected_level.set(0);
    pop(thread, level);
    selection::leave();
    level as i32
}

#[inline(always)]
fn pop(thread: &'static Thread, level: u32) -> i32 {
    let hidden = thread.hidden_levels.get();
    if hidden != 0 && hidden & level_bit(level) != 0 {
        thread.hidden_levels.set(hidden & !level_bit(level));
    } else {
        let stack = sys::stack_pointer();
        match thread.is_surely_recording().then(|| Reservation::new(thread, stack)).flatten() {
            Some(reservation) => reservation.commit(Kind::Pop, level_argument(level), stack),
            None => return pop_slowly(thread, level),
        }
    }
    // Last, so that a signal handler's own ranges get the next level until the record is out.
    thread.level.set(level);
    level as i32
}

#[cold]
#[inline(never)]
extern "C" fn pop_slowly(thread: &Thread, level: u32) -> i32 {
    let (argument, stack) = (level_argument(level), sys::stack_pointer());
    writer::write(Draft { kind: Kind::Pop, argument, stack, words: &[], text: &[] });
    thread.level.set(level);
    opaque(level)
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn roctxMarkA(text: Message) {
    let thread = Thread::current();
    if !(thread.is_surely_recording() && text.try_emit(thread, Kind::Mark, 0, [])) {
        mark_slowly(text, thread);
    }
}

#[cold]
#[inline(never)]
extern "C" fn mark_slowly(text: Message, thread: &Thread) {
    // A pause keeps marks; a selection does not.
    if thread.is_recording() || !selection::is_outside() {
        writer::emit(Kind::Mark, [], text.checked());
    }
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn roctxRangeStartA(name: Message) -> u64 {
    start(name, |id| _ = writer::emit(Kind::Start, [id, 1], name.checked()))
}

/// Gives a range its id, and has `show` record it unless it is hidden.
pub(crate) fn start(name: Message, show: impl FnOnce(u64)) -> u64 {
    static LAST_ID: AtomicU64 = AtomicU64::new(0);
    start_as(LAST_ID.fetch_add(1, Relaxed) + 1, name, show)
}

pub(crate) fn start_as(id: u64, name: Message, show: impl FnOnce(u64)) -> u64 {
    let thread = Thread::current();
    let verdict = judge(thread, name);
    if verdict == Verdict::Selected {
        selection::enter_started(id);
    }
    if verdict != Verdict::PassedOver && thread.is_recording() {
        show(id);
    } else {
        // Recorded too, so that its stop is not taken for a mistake.
        writer::emit(Kind::Start, [id, 0], &[]);
    }
    id
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn roctxRangeStop(id: u64) {
    writer::emit(Kind::Stop, [id], &[]);
    selection::leave_if_started(id);
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn roctxGetThreadId(out: Option<&mut u64>) -> i32 {
    let id = sys::thread_id().into();
    if Thread::current().is_recording() {
        writer::emit(Kind::ThreadIdQuery, [id], &[]);
    }
    if let Some(out) = out {
        *out = id;
    }
    0
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn roctxProfilerPause(thread_id: u64) -> i32 {
    gate::set_paused(thread_id, true);
    0
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn roctxProfilerResume(thread_id: u64) -> i32 {
    gate::set_paused(thread_id, false);
    0
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn roctxNameOsThread(name: Message) -> i32 {
    writer::emit(Kind::NameThread, [], name.checked());
    0
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn roctxNameHsaAgent(name: Message, agent: Option<&u64>) -> i32 {
    name_device(name, agent.and_then(|&handle| hip::index_of_agent(handle)))
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn roctxNameHipDevice(name: Message, ordinal: i32) -> i32 {
    name_device(name, usize::try_from(ordinal).ok().and_then(hip::index_of_ordinal))
}

fn name_device(name: Message, index: Option<u64>) -> i32 {
    if let Some(index) = index {
        writer::emit(Kind::NameDevice, [index], name.checked());
    }
    0
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn roctxNameHipStream(name: Message, stream: u64) -> i32 {
    writer::emit(Kind::NameStream, [stream], name.checked());
    0
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn roctx_version_major() -> u32 {
    4
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn roctx_version_minor() -> u32 {
    1
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn roctxRegisterTracerCallback(callback: *const c_void) {
    if !callback.is_null() {
        writer::warn(b"another tool asked for the ROCTX ranges, which only rocsys receives");
    }
}

/// Our definition of a ROCTX function.
pub(crate) fn lookup(name: &[u8]) -> Option<*const c_void> {
    macro_rules! among {
        ($($function:ident)*) => {
            $(if name == stringify!($function).as_bytes() {
                return Some($function as *const c_void);
            })*
        };
    }
    among!(roctxMarkA roctxRangePushA roctxRangePop roctxRangeStartA roctxRangeStop);
    among!(roctxGetThreadId roctxProfilerPause roctxProfilerResume roctxRegisterTracerCallback);
    among!(roctxNameOsThread roctxNameHsaAgent roctxNameHipDevice roctxNameHipStream);
    None
}
