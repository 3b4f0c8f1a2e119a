//! Probed functions and loops: matching exits to entries, and throttling.

use super::{
    Context,
    threads::{LiveThread, Open},
};
use rocsys_runtime::{
    record::{MAX_SITES, Record},
    shared::Header,
};
use rocsys_trace_schema::{Ending, Incident, Label, Nanos, SliceKind, ThrottledSite};
use std::sync::atomic::Ordering::Relaxed;

const THROTTLE_CALLS: u64 = 100_000;
const THROTTLE_MEAN: Nanos = 1000;

/// An entry of a thread's shadow stack.
pub struct Frame {
    site: u32,
    key: u64,
    begin: Nanos,
    pub slice: Open,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Recording,
    /// The runtime has been asked to stop, and will when it next looks.
    Stopping,
    Throttled,
}

struct Site {
    name: Label,
    kind: SliceKind,
    calls: u64,
    total: Nanos,
    state: State,
}

#[derive(Default)]
pub struct Sites(Vec<Option<Box<Site>>>);

impl Sites {
    pub fn define(&mut self, id: u64, is_loop: bool, name: String) -> Option<()> {
        let index = Some(id as usize).filter(|_| id < MAX_SITES.into())?;
        if self.0.len() <= index {
            self.0.resize_with(index + 1, || None);
        }
        let kind = if is_loop { SliceKind::Loop } else { SliceKind::Function };
        let site =
            Site { name: Label::new(name), kind, calls: 0, total: 0, state: State::Recording };
        self.0[index] = Some(Box::new(site));
        Some(())
    }

    #[inline(always)]
    fn get(&self, id: u32) -> Option<&Site> {
        self.0.get(id as usize)?.as_deref()
    }

    #[inline(always)]
    fn get_mut(&mut self, id: u32) -> Option<&mut Site> {
        self.0.get_mut(id as usize)?.as_deref_mut()
    }

    #[inline(always)]
    pub fn knows(&self, id: u32) -> bool {
        self.get(id).is_some()
    }

    #[inline(always)]
    pub fn enter(
        &self,
        thread: &mut LiveThread,
        record: &Record<'_>,
        time: Nanos,
        context: &mut Context,
    ) {
        let Some(site) = self.get(record.argument) else {
            return context.recorder.count(Incident::RingsDamaged, 1);
        };
        // A loop shares its function's place on the stack; another function cannot.
        self.unwind(
            thread,
            record.key + u64::from(site.kind == SliceKind::Function),
            time,
            context,
        );
        let slice = thread.begin(site.kind, &site.name, time, context);
        thread.frames.push(Frame { site: record.argument, key: record.key, begin: time, slice });
    }

    #[inline(always)]
    pub fn exit(
        &mut self,
        thread: &mut LiveThread,
        record: &Record<'_>,
        time: Nanos,
        header: &Header,
        context: &mut Context,
    ) {
        let id = record.argument;
        let is_match = |frame: &mut Frame| frame.site == id && frame.key == record.key;
        let frame = thread.frames.pop_if(is_match);
        let Some(frame) = frame.or_else(|| self.unwind_to(thread, record, time, context)) else {
            return thread.unmatched_end(context);
        };
        thread.end(frame.slice, time, Ending::Normal, context);
        let Some(site) = self.get_mut(id) else { return };
        site.calls += 1;
        site.total += time.saturating_sub(frame.begin);
        if site.calls >= THROTTLE_CALLS && site.calls % 32 == 0 && context.options.throttle {
            // Asked again and again, since another site can take the same word.
            if site.total < site.calls * THROTTLE_MEAN && site.state != State::Throttled {
                site.state = State::Stopping;
                header.throttle_request(id).store(id, Relaxed);
            }
        }
    }

    /// Closes the frames above the one that `exit` ends, and takes that one.
    #[cold]
    fn unwind_to(
        &self,
        thread: &mut LiveThread,
        exit: &Record<'_>,
        time: Nanos,
        context: &mut Context,
    ) -> Option<Frame> {
        self.unwind(thread, exit.key, time, context);
        let mut peers = thread.frames.iter().rev().take_while(|frame| frame.key == exit.key);
        for _ in 0..peers.position(|frame| frame.site == exit.argument)? {
            self.close_skipped(thread, time, context);
        }
        thread.frames.pop()
    }

    /// Closes the frames that are deeper than `key`, since the thread has left them.
    #[inline(always)]
    pub fn unwind(&self, thread: &mut LiveThread, key: u64, time: Nanos, context: &mut Context) {
        while thread.frames.last().is_some_and(|frame| frame.key < key) {
            self.close_skipped(thread, time, context);
        }
    }

    #[cold]
    fn close_skipped(&self, thread: &mut LiveThread, time: Nanos, context: &mut Context) {
        let Some(frame) = thread.frames.pop() else { return };
        if self.get(frame.site).is_some_and(|site| site.state != State::Recording) {
            // Its exit went unrecorded, at some time after the thread's last event.
            thread.end(frame.slice, 0, Ending::Throttled, context);
        } else {
            thread.end(frame.slice, time, Ending::Unwound, context);
        }
    }

    /// The runtime has turned a site off, so its open frames will get no exit.
    pub fn throttled<'a>(
        &mut self,
        id: u32,
        threads: impl Iterator<Item = &'a mut LiveThread>,
        time: Nanos,
        context: &mut Context,
    ) -> Option<()> {
        let site = self.get_mut(id)?;
        if site.state != State::Throttled {
            site.state = State::Throttled;
            let (name, calls, total_ns) = (site.name.as_str().to_owned(), site.calls, site.total);
            context.recorder.throttled(ThrottledSite { name, calls, total_ns });
        }
        for thread in threads {
            while let Some(frame) = thread.frames.pop_if(|frame| frame.site == id) {
                thread.end(frame.slice, time, Ending::Throttled, context);
            }
        }
        Some(())
    }
}
