//! The ranges and marks that a program makes, whichever library it makes them with.

use super::{
    message::{self, Message},
    selection::{self, NameMatch},
    switch, sys,
    thread::Thread,
    writer::{self, Draft, Reservation},
};
use crate::record::{self, Kind, LEVEL_COUNT, LEVEL_SHIFT, Misuse};
use core::{
    hint,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

#[inline(always)]
fn level_argument(level: u32) -> u32 {
    (level % LEVEL_COUNT) << LEVEL_SHIFT
}

/// Whether a level has a bit in `hidden_levels`. The pops of deeper ones are recorded, and the
/// collector finds no push for them.
#[inline(always)]
fn has_bit(level: u32) -> bool {
    if level >= u64::BITS {
        hint::cold_path();
        return false;
    }
    true
}

/// Opens a range on this thread, and gives its level.
#[inline(always)]
pub(crate) extern "C" fn push(name: Message) -> i32 {
    let thread = Thread::current();
    let level = thread.level.get();
    thread.level.set(level.wrapping_add(1));
    // A taken jump adds a tenth to the time of a paused push, while in a recorded push the time
    // stamp hides its cost. So the branches are arranged for the paused push to take no jump.
    if selection::is_candidate(name.first_byte()) {
        hint::cold_path();
        if name.short().is_none_or(selection::has_candidate_end) {
            hint::cold_path();
            return push_slowly(thread, level, name);
        }
        return push_unrelated(thread, level, name);
    }
    push_unrelated(thread, level, name)
}

/// For a name that is known not to be selected.
#[inline(always)]
fn push_unrelated(thread: &'static Thread, level: u32, name: Message) -> i32 {
    let (is_recording, is_paused) = thread.sure_state();
    if is_paused {
        return hide(thread, level);
    }
    hint::cold_path();
    if is_recording { push_recorded(thread, level, name) } else { push_slowly(thread, level, name) }
}

/// A function of its own, so that a paused push saves no registers.
#[inline(never)]
extern "C" fn push_recorded(thread: &'static Thread, level: u32, name: Message) -> i32 {
    if name.try_emit(thread, record::Push {}, level_argument(level)) {
        return level as i32;
    }
    push_slowly(thread, level, name)
}

#[inline(always)]
fn hide(thread: &Thread, level: u32) -> i32 {
    if has_bit(level) {
        thread.hidden_levels.update(|levels| levels | 1 << level);
    }
    level as i32
}

#[cold]
#[inline(never)]
extern "C" fn push_slowly(thread: &Thread, level: u32, name: Message) -> i32 {
    let name_match = match_name(thread, name);
    if name_match == NameMatch::Selected && thread.selected_level.get() == 0 {
        thread.selected_level.set(level.wrapping_add(1));
        selection::enter();
    }
    if name_match != NameMatch::Skipped && thread.is_recording() {
        let text = name.checked();
        let argument = level_argument(level) | text.len() as u32;
        let stack = sys::stack_pointer();
        writer::write(Draft { kind: Kind::Push, argument, stack, words: &[], texts: &[text] });
    } else {
        hide(thread, level);
    }
    opaque(level)
}

/// Hides the result from the optimiser. Otherwise the fast path would keep it in a saved register
/// and call the slow path, instead of jumping to it.
fn opaque(level: u32) -> i32 {
    hint::black_box(level as i32)
}

/// Counts a range that begins, and compares its name with the selection.
pub(crate) fn match_name(thread: &Thread, name: Message) -> NameMatch {
    // The selection is known only once the session has started.
    thread.is_recording();
    if selection::is_active() { selection::match_name(name.read().0) } else { NameMatch::Unrelated }
}

/// Closes the innermost range, and gives its level, or -1 if none is open.
#[inline(always)]
pub(crate) extern "C" fn pop() -> i32 {
    let thread = Thread::current();
    let open = thread.level.get();
    // With no range open and none selected, these are equal too.
    if open == thread.selected_level.get() {
        return pop_outermost(thread);
    }
    pop_level(thread, open.wrapping_sub(1))
}

#[inline(never)]
extern "C" fn pop_outermost(thread: &'static Thread) -> i32 {
    let Some(level) = thread.level.get().checked_sub(1) else {
        message::report(Misuse::StrayPop);
        return -1;
    };
    thread.selected_level.set(0);
    pop_level(thread, level);
    selection::leave();
    level as i32
}

#[inline(always)]
fn pop_level(thread: &'static Thread, level: u32) -> i32 {
    let hidden = thread.hidden_levels.get();
    if has_bit(level) && hidden >> level & 1 != 0 {
        thread.hidden_levels.set(hidden ^ 1 << level);
    } else {
        // As in a push, the paused path runs straight through.
        hint::cold_path();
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
    writer::write(Draft { kind: Kind::Pop, argument, stack, words: &[], texts: &[] });
    thread.level.set(level);
    opaque(level)
}

/// Records an instant.
#[inline(always)]
pub(crate) extern "C" fn mark(text: Message) {
    let thread = Thread::current();
    if !(thread.is_surely_recording() && text.try_emit(thread, record::Mark {}, 0)) {
        mark_slowly(text, thread);
    }
}

#[cold]
#[inline(never)]
extern "C" fn mark_slowly(text: Message, thread: &Thread) {
    // Marks are recorded during a pause, but not outside the selected regions or after a stop.
    if thread.is_recording() || switch::is_on() && !selection::is_outside() {
        writer::emit(record::Mark {}, text.checked());
    }
}

/// Opens a range that any thread may stop, and gives its id.
#[inline(always)]
pub(crate) extern "C" fn start(name: Message) -> u64 {
    start_with(name, |id| record_start(id, name))
}

pub(crate) fn record_start(id: u64, name: Message) {
    writer::emit(record::Start { id, is_shown: 1 }, name.checked());
}

/// Gives a range its id, and has `show` record it unless it is hidden.
pub(crate) fn start_with(name: Message, show: impl FnOnce(u64)) -> u64 {
    static LAST_ID: AtomicU64 = AtomicU64::new(0);
    start_as(LAST_ID.fetch_add(1, Relaxed) + 1, name, show)
}

pub(crate) fn start_as(id: u64, name: Message, show: impl FnOnce(u64)) -> u64 {
    let thread = Thread::current();
    let name_match = match_name(thread, name);
    if name_match == NameMatch::Selected {
        selection::enter_started(id);
    }
    if name_match != NameMatch::Skipped && thread.is_recording() {
        show(id);
    } else {
        // Recorded too, so that its stop is not taken for a mistake.
        writer::emit(record::Start { id, is_shown: 0 }, &[]);
    }
    id
}

/// Closes a range that was started.
#[inline(always)]
pub(crate) extern "C" fn stop(id: u64) {
    writer::emit(record::Stop { id }, &[]);
    selection::leave_if_started(id);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::{
        gate,
        session::testing::{name, outline, record},
    };

    #[test]
    fn pushes_and_pops_give_their_levels() {
        let records = record("", || {
            assert_eq!([push(name(c"outer")), push(name(c"inner"))], [0, 1]);
            mark(name(c"mark"));
            assert_eq!([pop(), pop()], [1, 0]);
        });
        assert_eq!(outline(&records), "outer( inner( mark ) )");
    }

    #[test]
    fn a_stray_pop_fails_and_is_counted() {
        let records = record("", || assert_eq!([pop(), push(name(c"next")), pop()], [-1, 0, 0]));
        assert_eq!(outline(&records), "next( )");
        assert_eq!(records.iter().filter(|it| it.0 == Kind::Mistake).count(), 1);
    }

    #[test]
    fn a_pop_is_recorded_exactly_if_its_push_was() {
        let records = record("", || {
            push(name(c"shown"));
            gate::set_paused(0, true);
            pop();
            push(name(c"hidden"));
            gate::set_paused(0, false);
            push(name(c"inner"));
            pop();
            pop();
        });
        assert_eq!(outline(&records), "shown( ) inner( )");
    }

    #[test]
    fn names_of_every_length_are_recorded_whole() {
        let names: Vec<_> = (0..300).map(|len| "x".repeat(len)).collect();
        let records = record("", || {
            for text in &names {
                let text = std::ffi::CString::new(text.as_str()).unwrap();
                // SAFETY: the string outlives the call.
                mark(unsafe { Message::new(text.as_ptr()) });
            }
        });
        assert_eq!(outline(&records), names.join(" "));
    }
}
