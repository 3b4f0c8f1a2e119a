//! A thread as the member of a team: its share, and how its time divides into work and waits.
//!
//! A task that runs inside a wait ends that wait, and another begins after it. So a wait holds
//! nothing, and is recorded once it is over: as a slice if it was long, and otherwise in a sum.

use super::events::{BARRIER, Begun, LOCK, SHARE, Share, ShareTotals, TASK, TASK_WAIT, Wait};
use super::team::{Late, RegionRun, Team};
use crate::{
    core::{stopwatch, sys, thread::Thread, writer},
    event_type::LinkEnd,
};
use core::{
    cell::Cell,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

/// Shorter waits get no slice.
const LONG_WAIT_NS: u64 = 20_000;
/// Taking a free lock, and timing that, can take this long.
const FREE_LOCK_NS: u64 = 200;
/// A thread can give this many tasks in a row a slice, and then one in each interval.
const TASK_BURST: u64 = 10_000;
const TASK_INTERVAL_NS: u64 = 100_000;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Activity {
    #[default]
    Work,
    Barrier,
    Lock,
    TaskWait,
    /// At the closing barrier, or after the region.
    Idle,
}

/// A thread's place in its innermost team.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    team: Option<&'static Team>,
    generation: u32,
    thread_num: u32,
    /// Closed once the thread has reached the closing barrier.
    share: Begun,
    activity: Activity,
    /// When the activity began. Work inside the share is not timed.
    since: u64,
    tasks: u64,
    short_barrier_ns: u64,
    short_lock_ns: u64,
    short_task_wait_ns: u64,
}

/// What a task has interrupted.
#[derive(Clone, Copy)]
pub(super) struct OpenTask {
    interrupted: Activity,
    begun: Begun,
}

pub(super) struct Member {
    place: Cell<Place>,
    /// The time up to which the thread has used its allowance of slices for tasks.
    tasks_paid_until: Cell<u64>,
}

impl Member {
    #[inline(always)]
    fn update<T>(&self, change: impl FnOnce(&mut Place) -> T) -> T {
        // SAFETY: no change calls the program or comes back here, and OpenMP is not for signal handlers.
        change(unsafe { &mut *self.place.as_ptr() })
    }

    /// For a thread that starts a region. Give the result to [`resume`](Self::resume) after it.
    #[inline(always)]
    pub(super) fn suspend(&self) -> Place {
        // In a task at the closing barrier, the time of the inner region counts as that task's
        // work.
        self.place.take()
    }

    #[inline(always)]
    pub(super) fn resume(&self, outer: Place) {
        self.place.set(outer);
    }

    #[inline(always)]
    pub(super) fn is_worker(&self) -> bool {
        self.update(|place| place.thread_num != 0)
    }

    /// `run` is `None` for a region that is not recorded. Only thread 0 gives the size of the team,
    /// since asking for it would cost a worker a cache miss.
    #[inline(always)]
    pub(super) fn begin_share(
        &self,
        run: Option<RegionRun>,
        thread_num: u32,
        threads: Option<u32>,
    ) {
        let thread = Thread::current();
        let Some(RegionRun { team, generation, name }) = run.filter(|_| thread.is_recording())
        else {
            return self.place.set(Place::default());
        };
        let link = LinkEnd(team.id());
        SHARE.begin(
            thread,
            Share {
                name,
                team: link,
                thread_num: thread_num.into(),
                threads: threads.map(u64::from),
            },
        );
        let share = Begun::now();
        self.place.set(Place {
            team: Some(team),
            generation,
            thread_num,
            share,
            ..Place::default()
        });
    }

    /// Does nothing if the share has ended already.
    #[inline(always)]
    pub(super) fn end_share(&self) {
        self.update(|place| {
            if place.share.is_open() {
                let if_any = |total| Some(total).filter(|&total| total != 0);
                let totals = ShareTotals {
                    tasks: if_any(place.tasks),
                    short_barrier_ns: if_any(place.short_barrier_ns),
                    short_lock_ns: if_any(place.short_lock_ns),
                    short_task_wait_ns: if_any(place.short_task_wait_ns),
                };
                SHARE.end(Thread::current(), totals);
            }
            (place.share, place.activity) = (Begun::default(), Activity::Idle);
        });
    }

    /// Begins a wait, or ends one with [`Activity::Work`].
    #[inline(always)]
    pub(super) fn turn_to(&self, activity: Activity) {
        self.update(|place| {
            if place.team.is_some() && place.activity != Activity::Idle {
                place.switch(activity, stopwatch::now());
            }
        });
    }

    /// The time to give to [`got_lock`](Self::got_lock), or 0 outside any team.
    #[inline(always)]
    pub(super) fn ask_for_lock(&self) -> u64 {
        self.update(|place| place.team.map_or(0, |_| stopwatch::now()))
    }

    #[inline(always)]
    pub(super) fn got_lock(&self, asked_at: u64) {
        let Some(now) = (asked_at != 0).then(stopwatch::now) else { return };
        self.update(|place| {
            if now.saturating_sub(asked_at) > FREE_LOCK_NS && place.activity == Activity::Work {
                place.switch(Activity::Lock, asked_at);
                place.switch(Activity::Work, now);
            }
        });
    }

    #[inline(always)]
    pub(super) fn begin_task(&self) -> OpenTask {
        self.update(|place| {
            let mut task = OpenTask { interrupted: place.activity, begun: Begun::default() };
            if place.team.is_none() {
                return task;
            }
            let (thread, now) = (Thread::current(), stopwatch::now());
            place.switch(Activity::Work, now);
            place.tasks = place.tasks.wrapping_add(1);
            if !place.share.is_open() {
                place.add_late(Late::Tasks, 1);
            }
            if thread.is_recording() && self.may_show_task(now) {
                TASK.begin(thread, ());
                task.begun = Begun::now();
            }
            task
        })
    }

    #[inline(always)]
    pub(super) fn end_task(&self, task: OpenTask) {
        if task.begun.is_open() {
            TASK.end(Thread::current(), ());
        }
        self.update(|place| {
            if place.team.is_some() && place.activity != task.interrupted {
                place.switch(task.interrupted, stopwatch::now());
            }
        });
    }

    #[inline(always)]
    fn may_show_task(&self, now: u64) -> bool {
        static IS_REPORTED: AtomicBool = AtomicBool::new(false);
        let earliest = now.saturating_sub(TASK_BURST * TASK_INTERVAL_NS);
        let paid_until = self.tasks_paid_until.get().max(earliest).wrapping_add(TASK_INTERVAL_NS);
        if paid_until <= now {
            self.tasks_paid_until.set(paid_until);
        } else if !IS_REPORTED.load(Relaxed) && !IS_REPORTED.swap(true, Relaxed) {
            writer::warn(
                b"at most 10,000 OpenMP tasks a second get a slice on each thread; the table of \
                  OpenMP regions counts the others too",
            );
        }
        paid_until <= now
    }
}

impl Place {
    /// Accounts for the activity that ends `now`.
    #[inline(always)]
    fn switch(&mut self, to: Activity, now: u64) {
        let elapsed = now.saturating_sub(self.since);
        let (from, is_late) = (self.activity, !self.share.is_open());
        (self.activity, self.since) = (to, now);
        let (short_total, late) = match from {
            Activity::Work if is_late => return self.add_late(Late::Work, elapsed),
            Activity::Work | Activity::Idle => return,
            Activity::Barrier => (&mut self.short_barrier_ns, Late::TaskWait),
            Activity::Lock => (&mut self.short_lock_ns, Late::Lock),
            Activity::TaskWait => (&mut self.short_task_wait_ns, Late::TaskWait),
        };
        if elapsed < LONG_WAIT_NS || !record_wait(from, elapsed) {
            *short_total = short_total.wrapping_add(elapsed);
        }
        if is_late {
            self.add_late(late, elapsed);
        }
    }

    fn add_late(&self, what: Late, amount: u64) {
        let team = self.team.filter(|team| team.generation() == self.generation);
        team.and_then(|team| team.add_late(self.thread_num, what, amount));
    }
}

/// Says whether the thread records.
#[inline(never)]
fn record_wait(activity: Activity, elapsed: u64) -> bool {
    let thread = Thread::current();
    let (event_type, waits_for): (_, &[u8]) = match activity {
        Activity::Lock => (&LOCK, b"lock"),
        Activity::TaskWait => (&TASK_WAIT, b"tasks"),
        _ => (&BARRIER, b"barrier"),
    };
    let is_recording = thread.is_recording();
    if is_recording {
        let end = sys::boot_time();
        event_type.completed(thread, (end.saturating_sub(elapsed), end), Wait { waits_for });
    }
    is_recording
}
