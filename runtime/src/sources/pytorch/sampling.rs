//! Switches the recording of operators on and off, as the [`Schedule`] says.

use super::{
    SetOnce, operators,
    record_function::{Call, Context, Handle, Observer, TORCH, Torch, scope},
    schedule::{Change, OPERATORS_PER_TICK, START_UP_LIMIT, Schedule, StepEnd},
};
use crate::core::{switch, thread::Thread};
use core::{
    cell::UnsafeCell,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::*},
};

struct SharedSchedule {
    is_in_use: AtomicBool,
    schedule: UnsafeCell<Schedule>,
}

// SAFETY: only the thread that has set `is_in_use` touches the schedule.
unsafe impl Sync for SharedSchedule {}

static SHARED: SharedSchedule = SharedSchedule {
    is_in_use: AtomicBool::new(false),
    schedule: UnsafeCell::new(Schedule::new(true)),
};
/// That of the operators. Unset unless they are sampled.
static CALLBACK: SetOnce<Handle> = SetOnce::new();
/// Threads may miss each other's counts, which only lets a few more operators through.
static OPERATORS_LEFT: AtomicU64 = AtomicU64::new(START_UP_LIMIT);
/// Whether the latest sample has so far fallen wholly into a pause.
static IS_OWED: AtomicBool = AtomicBool::new(true);

pub(super) fn start(operators: Handle) {
    CALLBACK.set(operators);
    let probability = 1.0 / OPERATORS_PER_TICK as f64;
    TORCH.get().map(|torch| torch.observe::<Ticks>(&[scope::OPERATOR], probability, false));
}

/// Never waits: if another thread is using the schedule, `ask` is not called.
fn consult(ask: impl FnOnce(&mut Schedule) -> Option<Change>) {
    let Some(&callback) = CALLBACK.get() else { return };
    if SHARED.is_in_use.swap(true, Acquire) {
        return;
    }
    // SAFETY: this thread has set the flag.
    match ask(unsafe { &mut *SHARED.schedule.get() }) {
        Some(Change::On(limit)) => {
            OPERATORS_LEFT.store(limit, Relaxed);
            IS_OWED.store(true, Relaxed);
            // While recording is stopped, the sample stays owed and operators cost nothing.
            operators::switch(callback, switch::is_on());
        }
        Some(Change::Off) => operators::switch(callback, false),
        None => {}
    }
    SHARED.is_in_use.store(false, Release);
}

pub(super) fn note(end: StepEnd) {
    consult(|schedule| schedule.note(end));
}

pub(super) fn root_module_begins(thread: &Thread) {
    consult(Schedule::root_module_begins);
    catch_up(thread);
}

/// Makes up for a sample that a pause has hidden, as soon as the thread records again.
pub(super) fn catch_up(thread: &Thread) {
    let is_due = IS_OWED.load(Relaxed) && !operators::are_on() && thread.is_recording();
    if is_due && TORCH.get().is_some_and(|torch| !torch.emits_nvtx()) {
        consult(|schedule| Some(schedule.rest_of_step()));
    }
}

#[inline(always)]
pub(super) fn count_operator(is_shown: bool) {
    if operators::are_sampled() {
        OPERATORS_LEFT.store(OPERATORS_LEFT.load(Relaxed).saturating_sub(1), Relaxed);
        if is_shown {
            IS_OWED.store(false, Relaxed);
        }
    }
}

/// A sample that reaches its limit ends here, so that no operator lacks those that it called.
#[inline(always)]
pub(super) fn between_operators() {
    if OPERATORS_LEFT.load(Relaxed) == 0 || !switch::is_on() {
        consult(|_| Some(Change::Off));
    }
}

pub(super) fn restart_in_forked_child() {
    // The thread that was using the schedule, if any, does not exist here.
    SHARED.is_in_use.store(false, Relaxed);
    IS_OWED.store(false, Relaxed);
    consult(|schedule| {
        *schedule = Schedule::new(false);
        Some(Change::Off)
    });
}

/// Counts operators while they are off. PyTorch draws the calls with a generator of its own, and
/// the others cost nothing.
struct Ticks;

impl Observer for Ticks {
    type Token = ();

    fn start(_: &Torch, _: Call) -> Option<&'static Context<()>> {
        consult(Schedule::tick);
        catch_up(Thread::current());
        None
    }
}
