//! One thread's end of a ring, and the slow path: claiming a slot, waking the collector, waiting
//! for it, and dropping.

use super::{Draft, FAST_LEN, MAX_TEXT_LEN};
use crate::{
    core::{
        bytes,
        session::{self, Session},
        stacks, sys,
        thread::Thread,
    },
    record::{self, Body, Delay, OuterFrames, Sample, StackTop, ThreadStart},
    shared::{self, Control, Header, MAX_RECORD_LEN, PAGE_LEN},
};
use core::{
    cell::Cell,
    ptr,
    sync::atomic::{Ordering::*, compiler_fence, fence},
};

/// The limit is set this far ahead, and up to a page more.
const STEP_LEN: usize = 32 << 10;
const _: () =
    assert!(MAX_RECORD_LEN + STEP_LEN + 2 * PAGE_LEN + 4 * FAST_LEN <= shared::MAX_ADVANCE);
const _: () = assert!(crate::sampler::MAX_STACK_LEN + 2 * PAGE_LEN <= shared::MAX_ADVANCE);
/// How long the collector may make no progress before events are dropped.
const TIMEOUT: u64 = 2000 * sys::MILLISECOND;

#[repr(C)]
pub(crate) struct Writer {
    /// The stack pointer of the frame that is writing, or 0.
    pub busy: Cell<usize>,
    pub head: Cell<u64>,
    pub limit: Cell<u64>,
    pub mask: Cell<u64>,
    pub ring: Cell<*mut u8>,
    pub control: Cell<Option<&'static Control>>,
    /// Events dropped since the last record.
    dropped: Cell<u32>,
    /// Whether a `ThreadStart` record has told the collector which thread writes to the ring.
    is_announced: Cell<bool>,
    /// The position of the last fence in [`room_for`](Self::room_for).
    fenced_at: Cell<u64>,
}

impl Writer {
    /// Whether the frame at `stack` may use this writer. A frame at or above the busy one on the
    /// same stack cannot be interrupting it. The busy frame must then have been left by
    /// `siglongjmp`, before it published anything.
    pub(super) fn is_free(&self, thread: &Thread, stack: usize) -> bool {
        let busy = self.busy.get();
        busy == 0 || stack >= busy && !stacks::may_differ(thread.signal_stack.get(), busy, stack)
    }

    /// Says whether the record fitted; `None` if there is no slot.
    pub(super) fn append(
        &self,
        thread: &Thread,
        session: &Session,
        draft: Draft<'_>,
    ) -> Option<bool> {
        let control = self.control.get().or_else(|| self.claim(thread, session))?;
        self.limit.set(0);
        // The margin is for the two records that may go first.
        let Some(waited) = self.wait_for_room(session, control, draft.len() + FAST_LEN as u64)
        else {
            // What comes after the end of the recording is no loss.
            let count = u32::from(draft.kind.is_event() && !session::has_ended());
            self.dropped.set(self.dropped.get().saturating_add(count));
            control.dropped.fetch_add(count.into(), Relaxed);
            return Some(false);
        };
        let time = session.now();
        self.announce(control, time);
        if self.dropped.get() > 0 || waited > 0 {
            let delay = Delay { dropped_events: self.dropped.take().into(), waited_nanos: waited };
            self.store_body(control, time, delay, &[]);
        }
        self.store(control, time, draft);
        if session.uses_tsc.load(Relaxed) {
            // Sites are throttled on the slow path. Vary the step, so that in a periodic program
            // the limit does not always fall on the same site.
            let step = STEP_LEN as u64 + (time.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 52);
            let room = self.room(control).saturating_sub(FAST_LEN as u64);
            self.limit.set(self.head.get() + step.min(room));
        }
        Some(true)
    }

    /// Records a sample if there is room at once. Call with signals blocked.
    pub(crate) fn append_sample(
        &self,
        thread: &Thread,
        session: &Session,
        sample: Sample,
        stack: &[u8],
        outer_frames: &[u8],
    ) {
        let header = session.header();
        let control = self.control.get().or_else(|| self.claim(thread, session));
        let stack = stack.get(..(self.mask.get() as usize + 1) / 8).unwrap_or(stack);
        let len = (stack.len() + outer_frames.len() + 3 * FAST_LEN + size_of::<Sample>()) as u64;
        if header.closed.load(Relaxed) != 0 {
            return session.close();
        }
        let Some(control) = control.filter(|control| self.room_for(header, control, len) >= len)
        else {
            header.samples_lost.fetch_add(1, Relaxed);
            return;
        };
        let time = session.now();
        self.announce(control, time);
        let (bottom, top) = stack.split_at_checked(MAX_TEXT_LEN).unwrap_or((stack, &[]));
        for part in top.chunks(MAX_TEXT_LEN) {
            self.store_body(control, time, StackTop {}, part);
        }
        if !outer_frames.is_empty() {
            self.store_body(control, time, OuterFrames {}, outer_frames);
        }
        self.store_body(control, time, sample, bottom);
    }

    fn announce(&self, control: &Control, time: u64) {
        if !self.is_announced.get() {
            let start = ThreadStart { thread_id: sys::thread_id().into() };
            self.store_body(control, time, start, bytes::until_zero(&sys::thread_name()));
            self.is_announced.set(true);
        }
    }

    #[cold]
    fn claim(&self, thread: &Thread, session: &Session) -> Option<&'static Control> {
        sys::without_signals(|| {
            let (control, ring_len) = session.slots.claim(session.header())?;
            if thread.session.get() != session.id.load(SeqCst) {
                session.slots.release(control);
                return None;
            }
            if !ptr::eq(self, &thread.writers[0]) && !ptr::eq(self, &thread.sample_writer) {
                session.header().has_nested_writers.store(1, SeqCst);
            }
            self.head.set(control.published());
            self.mask.set(ring_len as u64 - 1);
            self.ring.set(ptr::from_ref(control).cast::<u8>().cast_mut().wrapping_add(PAGE_LEN));
            self.control.set(Some(control));
            thread.release_at_exit();
            Some(control)
        })
    }

    fn room(&self, control: &Control) -> u64 {
        let used = control.used(self.head.get());
        (self.mask.get() + 1).saturating_sub(used)
    }

    /// Gives the room, and wakes the collector if that is short.
    fn room_for(&self, header: &Header, control: &Control, len: u64) -> u64 {
        // After a fence, either this sees the collector take room back, or the collector sees all
        // that is written. One for each page costs nothing, where one for each record would.
        if self.head.get().wrapping_sub(self.fenced_at.get()) > PAGE_LEN as u64 {
            fence(SeqCst);
            self.fenced_at.set(self.head.get());
        }
        let room = self.room(control);
        let ring_len = self.mask.get() + 1;
        let is_due = room < len || shared::is_filling(ring_len - room, ring_len);
        if is_due {
            super::ring_doorbell(header);
        }
        room
    }

    /// Gives the nanoseconds waited, or `None` if the record has to be dropped.
    fn wait_for_room(&self, session: &Session, control: &Control, len: u64) -> Option<u64> {
        let header = session.header();
        let (mut began, mut last_progress) = (None, (0, 0));
        loop {
            if header.closed.load(Relaxed) != 0 {
                session.close();
                return None;
            }
            // Nobody drains the ring of a session that another has followed.
            if Thread::current().session.get() != session.id.load(Relaxed) {
                return None;
            }
            let room = self.room_for(header, control, len);
            if room >= len {
                return Some(began.map_or(0, |began| sys::boot_time().saturating_sub(began)));
            }
            let heartbeat = u64::from(header.heartbeat.load(Relaxed)) + 1;
            if session.never_waits.load(Relaxed) || session.stalled_at.load(Relaxed) == heartbeat {
                return None;
            }
            let now = sys::boot_time();
            began.get_or_insert(now);
            if heartbeat != last_progress.0 {
                last_progress = (heartbeat, now);
            } else if now.saturating_sub(last_progress.1) > TIMEOUT {
                session.stalled_at.store(heartbeat, Relaxed);
            }
            if control.used_once_waiting(self.head.get())
                > (self.mask.get() + 1).saturating_sub(len)
            {
                sys::futex_wait(&control.waiting, 1, 20 * sys::MILLISECOND);
            }
        }
    }

    /// `text` must be at most [`MAX_TEXT_LEN`] bytes long.
    fn store_body<B: Body>(&self, control: &Control, time: u64, body: B, text: &[u8]) {
        self.store(control, time, Draft::with_body(B::KIND, body.words().as_ref(), &[text]));
    }

    fn store(&self, control: &Control, time: u64, draft: Draft<'_>) {
        let Draft { kind, argument, stack, words, texts } = draft;
        let head = [record::first_word(kind, time), record::second_word(argument, stack)];
        let at = self.address(self.head.get()).cast::<u64>();
        // SAFETY: there is room in the ring, and no record is longer than the overhang.
        unsafe {
            at.cast::<[u64; 2]>().write(head);
            ptr::copy_nonoverlapping(words.as_ptr(), at.add(2), words.len());
            let mut at = at.add(2 + words.len()).cast::<u8>();
            for text in texts {
                ptr::copy_nonoverlapping(text.as_ptr(), at, text.len());
                at = at.add(text.len());
            }
        }
        self.publish(control, self.head.get() + draft.len());
    }

    #[inline(always)]
    pub(super) fn address(&self, position: u64) -> *mut u8 {
        self.ring.get().wrapping_add((position & self.mask.get()) as usize)
    }

    #[inline(always)]
    pub(super) fn publish(&self, control: &Control, head: u64) {
        compiler_fence(SeqCst);
        self.head.set(head);
        control.publish(head);
    }

    /// Hands the slot on, or unmaps it if its session has been retired.
    pub(crate) fn release(&self, session: &Session) {
        if self.control.get().is_some() {
            sys::without_signals(|| {
                if let Some(retired) = self.control.get().filter(|it| !session.slots.release(it)) {
                    session.slots.unmap_retired(retired, self.mask.get() as usize + 1);
                }
                self.forget();
                self.busy.set(0);
            });
        }
    }

    /// Drops the reference to a slot of an earlier session, without releasing it.
    pub(crate) fn forget(&self) {
        self.limit.set(0);
        self.control.set(None);
        self.dropped.set(0);
        self.is_announced.set(false);
    }
}
