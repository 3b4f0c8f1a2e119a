//! The functions of both of AMD's ROCTX libraries. Theirs are never called, since they count
//! levels and ids inside.

use super::{
    gate, hip,
    selection::{self, Verdict},
    sys,
    thread::Thread,
    writer::{self, Draft, FAST_LEN, Reservation},
};
use crate::record::{HEAD_LEN, Kind, LEVEL_COUNT, LEVEL_SHIFT, MAX_NAME_LEN, Misuse};
use core::{
    arch::{asm, x86_64::*},
    ffi::{c_char, c_void},
    slice,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

const PEEK_LEN: usize = 32;

/// A null pointer or a C string, as the functions here require of their callers.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Message(pub *const c_char);

impl Message {
    /// The 32 bytes at `offset`, which must be within the string, and a bit for each zero in them.
    #[inline(always)]
    fn peek(self, offset: usize) -> Option<([__m128i; 2], u32)> {
        let at = self.0.wrapping_add(offset);
        // A load may pass the end of the string, but never the end of its page.
        if self.0.is_null() || at as usize % 4096 > 4096 - PEEK_LEN {
            return None;
        }
        // SAFETY: the loads are within a mapped page, and in assembly, where that is enough.
        unsafe {
            let (low, high): (__m128i, __m128i);
            asm!("movdqu {low}, [{at}]", "movdqu {high}, [{at} + 16]",
                low = out(xmm_reg) low, high = out(xmm_reg) high, at = in(reg) at,
                options(pure, readonly, nostack, preserves_flags));
            let zeros = |bytes| _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_setzero_si128()));
            Some(([low, high], (zeros(low) | zeros(high) << 16) as u32))
        }
    }

    /// Copies a short name into a record, and gives its length.
    #[inline(always)]
    fn copy_to(self, reservation: &Reservation) -> Option<u32> {
        let mut len = 0;
        while len + PEEK_LEN <= FAST_LEN - HEAD_LEN {
            let (bytes, zeros) = self.peek(len)?;
            // SAFETY: the store is within the reservation.
            unsafe { reservation.body().add(len).cast::<[__m128i; 2]>().write_unaligned(bytes) };
            if zeros != 0 {
                return Some(len as u32 + zeros.trailing_zeros());
            }
            len += PEEK_LEN;
        }
        None
    }

    /// The name, if it is short enough to be measured without a call.
    #[inline(always)]
    fn short(&self) -> Option<&[u8]> {
        let zeros = self.peek(0).map(|peeked| peeked.1).filter(|&zeros| zeros != 0)?;
        // SAFETY: these bytes come before the first zero.
        Some(unsafe { slice::from_raw_parts(self.0.cast(), zeros.trailing_zeros() as usize) })
    }

    #[inline(always)]
    pub fn first_byte(self) -> u8 {
        // SAFETY: see the type.
        unsafe { self.0.as_ref() }.map_or(0, |&byte| byte as u8)
    }

    /// The name as it is recorded, and what was wrong with it.
    fn read(&self) -> (&[u8], Option<Misuse>) {
        unsafe extern "C" {
            fn strnlen(text: *const c_char, limit: usize) -> usize;
        }
        if self.0.is_null() {
            return (b"(null)", Some(Misuse::NullName));
        }
        // SAFETY: see the type.
        let text =
            unsafe { slice::from_raw_parts(self.0.cast(), strnlen(self.0, MAX_NAME_LEN + 1)) };
        if text.len() <= MAX_NAME_LEN {
            return (text, None);
        }
        let split_character =
            text.iter().rev().take(3).take_while(|&&it: &&u8| it >> 6 == 2).count();
        (text.get(..MAX_NAME_LEN - split_character).unwrap_or_default(), Some(Misuse::NameCut))
    }

    /// The name, with any fault in it counted.
    pub fn checked(&self) -> &[u8] {
        let (text, misuse) = self.read();
        if let Some(misuse) = misuse {
            report(misuse);
        }
        text
    }
}

#[cold]
pub fn report(misuse: Misuse) {
    writer::emit(Kind::Misuse, [misuse as u64], &[]);
}

/// The fast path for a record whose body is a name.
#[inline(always)]
fn try_named(thread: &'static Thread, kind: Kind, upper_argument: u32, name: Message) -> bool {
    let stack = sys::stack_pointer();
    let Some(reservation) = Reservation::new(thread, stack) else { return false };
    match name.copy_to(&reservation) {
        Some(len) => {
            reservation.commit(kind, upper_argument | len, stack);
            true
        }
        None => {
            reservation.abandon();
            false
        }
    }
}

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
pub extern "C" fn roctxRangePushA(name: Message) -> i32 {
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
        if try_named(thread, Kind::Push, level_argument(level), name) {
            return level as i32;
        }
    } else if thread.is_surely_paused() {
        thread.hidden_levels.update(|levels| levels | level_bit(level));
        return level as i32;
    }
    push_slowly(thread, level, name)
}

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
        thread.hidden_levels.update(|levels| levels | level_bit(level));
    }
    level as i32
}

pub fn judge(thread: &Thread, name: Message) -> Verdict {
    // The selection is known only once the session has started.
    thread.is_recording();
    if selection::is_active() { selection::judge(name.read().0) } else { Verdict::Unrelated }
}

#[unsafe(no_mangle)]
pub extern "C" fn roctxRangePop() -> i32 {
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
        report(Misuse::StrayPop);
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

#[inline(never)]
extern "C" fn pop_slowly(thread: &Thread, level: u32) -> i32 {
    let (argument, stack) = (level_argument(level), sys::stack_pointer());
    writer::write(Draft { kind: Kind::Pop, argument, stack, words: &[], text: &[] });
    thread.level.set(level);
    level as i32
}

#[unsafe(no_mangle)]
pub extern "C" fn roctxMarkA(text: Message) {
    let thread = Thread::current();
    if thread.is_surely_recording() && try_named(thread, Kind::Mark, 0, text) {
        return;
    }
    // A pause keeps marks; a selection does not.
    if thread.is_recording() || !selection::is_outside() {
        writer::emit(Kind::Mark, [], text.checked());
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn roctxRangeStartA(name: Message) -> u64 {
    start(name, |id| _ = writer::emit(Kind::Start, [id, 1], name.checked()))
}

/// Gives a range its id, and has `show` record it unless it is hidden.
pub fn start(name: Message, show: impl FnOnce(u64)) -> u64 {
    static LAST_ID: AtomicU64 = AtomicU64::new(0);
    start_as(LAST_ID.fetch_add(1, Relaxed) + 1, name, show)
}

pub fn start_as(id: u64, name: Message, show: impl FnOnce(u64)) -> u64 {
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
pub extern "C" fn roctxRangeStop(id: u64) {
    writer::emit(Kind::Stop, [id], &[]);
    selection::leave_if_started(id);
}

#[unsafe(no_mangle)]
pub extern "C" fn roctxGetThreadId(out: Option<&mut u64>) -> i32 {
    let id = sys::id(sys::number::GETTID).into();
    if Thread::current().is_recording() {
        writer::emit(Kind::ThreadIdQuery, [id], &[]);
    }
    if let Some(out) = out {
        *out = id;
    }
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn roctxProfilerPause(thread_id: u64) -> i32 {
    gate::set_paused(thread_id, true);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn roctxProfilerResume(thread_id: u64) -> i32 {
    gate::set_paused(thread_id, false);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn roctxNameOsThread(name: Message) -> i32 {
    writer::emit(Kind::NameThread, [], name.checked());
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn roctxNameHsaAgent(name: Message, agent: Option<&u64>) -> i32 {
    name_device(name, agent.and_then(|&handle| hip::index_of_agent(handle)))
}

#[unsafe(no_mangle)]
pub extern "C" fn roctxNameHipDevice(name: Message, ordinal: i32) -> i32 {
    name_device(name, usize::try_from(ordinal).ok().and_then(hip::index_of_ordinal))
}

fn name_device(name: Message, index: Option<u64>) -> i32 {
    if let Some(index) = index {
        writer::emit(Kind::NameDevice, [index], name.checked());
    }
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn roctxNameHipStream(name: Message, stream: u64) -> i32 {
    writer::emit(Kind::NameStream, [stream], name.checked());
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn roctx_version_major() -> u32 {
    4
}

#[unsafe(no_mangle)]
pub extern "C" fn roctx_version_minor() -> u32 {
    1
}

#[unsafe(no_mangle)]
pub extern "C" fn roctxRegisterTracerCallback(callback: *const c_void) {
    if !callback.is_null() {
        writer::warn(b"another tool asked for the ROCTX ranges, which only rocsys receives");
    }
}

/// Our definition of a ROCTX function.
pub fn lookup(name: &[u8]) -> Option<*const c_void> {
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
