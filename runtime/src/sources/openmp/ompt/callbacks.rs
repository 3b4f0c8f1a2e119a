//! Our callbacks, each of which also calls that of the program's own tool.

use super::frames::Frame;
use crate::{
    core::objects,
    record::CodeRole,
    sources::openmp::{
        member::Activity,
        references::Runtime,
        team::{OpenRegion, RegionRun, Team},
        this_thread,
    },
};
use core::{
    ffi::c_int,
    mem, ptr,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

const PARALLEL_BEGIN: usize = 3;
const PARALLEL_END: usize = 4;
const TASK_SCHEDULE: usize = 6;
const IMPLICIT_TASK: usize = 7;
const SYNC_REGION_WAIT: usize = 16;
const MUTEX_ACQUIRE: usize = 26;
const MUTEX_ACQUIRED: usize = 27;

const BEGIN: c_int = 1;

/// The callbacks of the program's own tool, by the number of their event.
pub(super) static THEIRS: [AtomicUsize; 64] = [const { AtomicUsize::new(0) }; _];
/// Whether the program has a tool of its own, which then owns the runtime's `ompt_data_t` words.
pub(super) static HAS_OTHER_TOOL: AtomicBool = AtomicBool::new(false);
/// The runtime's `ompt_get_task_info`.
pub(super) static TASK_INFO: AtomicUsize = AtomicUsize::new(0);

/// Declares the callbacks, and `ours`, which finds one by the number of its event.
macro_rules! callbacks {
    ($($event:ident => fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {
        $(unsafe extern "C" fn $name($($argument: $type),*) {
            $body
            let theirs = THEIRS[$event].load(Relaxed);
            if theirs != 0 {
                // SAFETY: it was registered for this event.
                unsafe { mem::transmute::<usize, unsafe extern "C" fn($($type),*)>(theirs)($($argument),*) };
            }
        })*

        pub(super) fn ours(event: usize) -> Option<usize> {
            match event {
                $($event => Some($name as *const () as usize),)*
                _ => None,
            }
        }
    };
}

callbacks! {
    PARALLEL_BEGIN => fn parallel_begin(task: usize, frame: usize, region: *mut u64, threads: u32, flags: u32, caller: usize) {
        let team = begin_region(task, flags, caller);
        if !HAS_OTHER_TOOL.load(Relaxed) && !region.is_null() {
            // SAFETY: the word is the tool's.
            unsafe { *region = team.map_or(0, |team| team.current_run().to_word()) };
        }
    }

    PARALLEL_END => fn parallel_end(region: usize, task: usize, flags: u32, caller: usize) {
        end_region();
    }

    IMPLICIT_TASK => fn implicit_task(endpoint: c_int, region: *const u64, task: usize, threads: u32, number: u32, flags: u32) {
        const INITIAL: u32 = 1;
        let member = &this_thread().member;
        match endpoint {
            _ if flags & INITIAL != 0 => {}
            BEGIN if number == 0 => member.begin_share(team_of_primary().map(Team::current_run), number, Some(threads)),
            BEGIN => {
                // SAFETY: the pointer is null, or to the region's word.
                member.begin_share(run_of_worker(unsafe { region.as_ref() }), number, None);
            }
            _ => end_share(),
        }
    }

    SYNC_REGION_WAIT => fn sync_region_wait(kind: c_int, endpoint: c_int, region: usize, task: usize, caller: usize) {
        const ANY_IMPLICIT_BARRIER: c_int = 2;
        const TASK_WAIT: c_int = 5;
        const TASK_GROUP: c_int = 6;
        const CLOSING_BARRIER: c_int = 9;
        let member = &this_thread().member;
        end_tasks_of(task);
        match (kind, endpoint) {
            (CLOSING_BARRIER, BEGIN) => end_share(),
            // Before LLVM 19, only this sets a worker's closing barrier apart.
            (ANY_IMPLICIT_BARRIER, BEGIN) if caller == 0 && member.is_worker() => end_share(),
            (TASK_WAIT | TASK_GROUP, BEGIN) => member.turn_to(Activity::TaskWait),
            (_, BEGIN) => member.turn_to(Activity::Barrier),
            _ => member.turn_to(Activity::Work),
        }
    }

    TASK_SCHEDULE => fn task_schedule(prior: usize, status: c_int, next: usize) {
        schedule(prior, status, next);
    }

    MUTEX_ACQUIRE => fn mutex_acquire(kind: c_int, hint: u32, method: u32, id: u64, caller: usize) {
        let thread = this_thread();
        thread.ompt.lock_asked_at.set(thread.member.ask_for_lock());
    }

    MUTEX_ACQUIRED => fn mutex_acquired(kind: c_int, id: u64, caller: usize) {
        let thread = this_thread();
        thread.member.got_lock(thread.ompt.lock_asked_at.take());
    }
}

#[inline(always)]
fn begin_region(task: usize, flags: u32, caller: usize) -> Option<&'static Team> {
    const LEAGUE: u32 = 0x4000_0000;
    let thread = this_thread();
    let begin = || match thread.ompt.next_body.take() {
        0 if flags & LEAGUE != 0 || is_runtimes_own(caller) => None,
        0 => OpenRegion::begin(task, caller, CodeRole::ReturnAddress),
        body => OpenRegion::begin(task, body, CodeRole::Body),
    };
    let frames = &thread.ompt.frames;
    if !frames.push(|| Frame::Region { region: begin(), outer: thread.member.suspend() }) {
        frames.regions_left_out.set(frames.regions_left_out.get() + 1);
    }
    team_of_primary()
}

/// The runtime starts regions for its helper threads, and for each team of a league.
#[cold]
fn is_runtimes_own(caller: usize) -> bool {
    static LAST_FOREIGN: AtomicUsize = AtomicUsize::new(0);
    let is_library = |it: &objects::Object| !it.path().is_empty() && Runtime::of(it).is_some();
    let in_runtime =
        || objects::find(|it| it.contains(caller).then(|| is_library(it))) == Some(true);
    let is_own = caller == 0 || caller != LAST_FOREIGN.load(Relaxed) && in_runtime();
    if !is_own {
        LAST_FOREIGN.store(caller, Relaxed);
    }
    is_own
}

#[inline(always)]
fn end_region() {
    let (member, frames) = (&this_thread().member, &this_thread().ompt.frames);
    if let Some(fewer) = frames.regions_left_out.get().checked_sub(1) {
        return frames.regions_left_out.set(fewer);
    }
    end_share();
    if let Some(Frame::Region { region, outer }) = frames.top() {
        frames.pop();
        member.resume(outer);
        region.into_iter().for_each(OpenRegion::end);
    }
}

#[inline(always)]
fn team_of_primary() -> Option<&'static Team> {
    let frames = &this_thread().ompt.frames;
    match frames.top()? {
        Frame::Region { region, .. } if frames.regions_left_out.get() == 0 => Some(region?.team),
        _ => None,
    }
}

#[inline(always)]
fn run_of_worker(region: Option<&u64>) -> Option<RegionRun> {
    type TaskInfo = unsafe extern "C" fn(c_int, usize, *mut usize, usize, usize, usize) -> c_int;
    if !HAS_OTHER_TOOL.load(Relaxed) {
        return RegionRun::from_word(*region?);
    }
    // The task that started the region is this one's parent, and is the team's key.
    let (task_info, mut parent) = (TASK_INFO.load(Relaxed), 0);
    (task_info != 0).then_some(())?;
    // SAFETY: that is the function's type, and it skips the results that are null.
    unsafe {
        mem::transmute::<usize, TaskInfo>(task_info)(1, 0, ptr::from_mut(&mut parent), 0, 0, 0)
    };
    (parent != 0).then(|| Team::with_key(parent))?.map(Team::current_run)
}

#[inline(always)]
fn end_share() {
    while end_task_if(|_, _| true) {}
    this_thread().member.end_share();
}

/// Ends the innermost task, if there is one and it and its parent are as `is_meant` wants.
#[inline(always)]
fn end_task_if(is_meant: impl FnOnce(usize, usize) -> bool) -> bool {
    let thread = this_thread();
    let Some(Frame::Task { open, task, parent }) = thread.ompt.frames.top() else { return false };
    let is_ended = is_meant(task, parent);
    if is_ended {
        thread.ompt.frames.pop();
        thread.member.end_task(open);
    }
    is_ended
}

/// `running` is the thread's task. The runtime need not say when an untied one has left a thread.
#[inline(always)]
fn end_tasks_of(running: usize) {
    end_task_if(|task, parent| parent == running && task != running);
}

#[inline(always)]
fn schedule(prior: usize, status: c_int, next: usize) {
    const YIELD: c_int = 2;
    const SWITCH: c_int = 7;
    // With no next task, an event was fulfilled or a dependence was met.
    if next == 0 {
        return;
    }
    end_tasks_of(prior);
    let is_switch = matches!(status, YIELD | SWITCH);
    // An untied task is suspended by a switch back to its parent.
    let has_ended = end_task_if(|task, parent| task == prior && (!is_switch || parent == next));
    if is_switch && !has_ended {
        let thread = this_thread();
        let begin = || Frame::Task { open: thread.member.begin_task(), task: next, parent: prior };
        thread.ompt.frames.push(begin);
    }
}
