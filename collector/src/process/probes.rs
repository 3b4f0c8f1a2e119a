//! Probed functions and loops: matching exits to entries, and throttling.

use super::{
    Output,
    live_thread::LiveThread,
    stacks::{Frame, KnownStacks, Place},
};
use rocsys_runtime::{
    record::{DefineSite, Kind, MAX_SITES, Record, Stack, Throttled},
    shared::{Header, LEAVING_ALL, SITE_COUNTERS, SiteCounter},
};
use rocsys_trace_schema::{Ending, EventTypeId, Label, Nanos, ThrottledSite};
use std::sync::atomic::Ordering::Relaxed;

const THROTTLE_CALLS: u64 = 100_000;
const THROTTLE_MEAN: Nanos = 1000;
/// An estimate stands while the time that it may lack is under this, or under a tenth of it.
const TOLERATED_DOUBT_US: u64 = 20_000;

struct Site {
    name: Label,
    /// 0 for a function.
    loop_depth: u8,
    calls: u64,
    total: Nanos,
    is_throttled: bool,
    /// The indices of the counters, in every slot, that have counted it since it was throttled.
    counters: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Sites {
    by_id: Vec<Option<Box<Site>>>,
    stacks: KnownStacks,
    may_throttle: bool,
    /// Whether a site is to be throttled, which the runtime does only once the tick is running.
    pub needs_tick: bool,
}

impl Sites {
    pub(super) fn new(may_throttle: bool) -> Self {
        Self { may_throttle, ..Self::default() }
    }

    pub(super) fn define(&mut self, definition: DefineSite, name: String) -> Option<()> {
        let index = Some(definition.site).filter(|&id| id < MAX_SITES)? as usize;
        let loop_depth = definition.loop_depth.try_into().ok()?;
        if self.by_id.len() <= index {
            self.by_id.resize_with(index + 1, || None);
        }
        let site = Site {
            name: Label::new(name),
            loop_depth,
            calls: 0,
            total: 0,
            is_throttled: false,
            counters: Vec::new(),
        };
        self.by_id[index] = Some(Box::new(site));
        Some(())
    }

    pub(super) fn define_stack<'a>(
        &mut self,
        Stack { start, len, is_for_signals }: Stack,
        threads: impl Iterator<Item = &'a mut LiveThread>,
    ) {
        if self.stacks.add(start, len, is_for_signals != 0) {
            threads.for_each(|thread| thread.stacks.forget_bounds());
        }
    }

    #[inline(always)]
    fn get(&self, id: u32) -> Option<&Site> {
        self.by_id.get(id as usize)?.as_deref()
    }

    #[inline(always)]
    fn get_mut(&mut self, id: u32) -> Option<&mut Site> {
        self.by_id.get_mut(id as usize)?.as_deref_mut()
    }

    /// Gives false and does nothing if the site is unknown, as does [`exit`](Self::exit).
    #[inline(always)]
    pub(super) fn enter(
        &self,
        thread: &mut LiveThread,
        record: &Record<'_>,
        time: Nanos,
        output: &mut Output,
    ) -> bool {
        let Some(site) = self.get(record.argument) else { return false };
        let place = Place::new(record.key, site.loop_depth);
        self.follow(thread, record.key, time, output);
        let is_over = |frame: &Frame| {
            frame.place < place || frame.place == place && record.kind == Kind::Enter
        };
        close_while(thread, is_over, time, output);
        // Another thread may have turned the site off while this one was already in the probe.
        if !site.is_throttled {
            let kind = if site.loop_depth == 0 { EventTypeId::FUNCTION } else { EventTypeId::LOOP };
            let slice = thread.begin(kind, &site.name, time, output);
            let frame =
                Frame { site: record.argument, is_abandoned: false, place, begin: time, slice };
            thread.stacks.frames.push(frame);
        }
        true
    }

    #[inline(always)]
    pub(super) fn exit(
        &mut self,
        thread: &mut LiveThread,
        record: &Record<'_>,
        time: Nanos,
        header: &Header,
        output: &mut Output,
    ) -> bool {
        let (id, may_throttle) = (record.argument, self.may_throttle);
        if self.get(id).is_some() {
            self.follow(thread, record.key, time, output);
        }
        let Some(site) = self.get_mut(id) else { return false };
        let place = Place::new(record.key, site.loop_depth);
        close_while(thread, |frame| frame.place < place, time, output);
        let Some(frame) =
            thread.stacks.frames.pop_if(|frame| frame.site == id && frame.place == place)
        else {
            thread.unmatched_end(output);
            return true;
        };
        thread.end(frame.slice, time, Ending::Normal, output);
        close_while(thread, |frame| frame.is_abandoned, time, output);
        site.calls += 1;
        site.total += time.saturating_sub(frame.begin);
        // The request is repeated, since another site's can overwrite it.
        let is_due = site.calls >= THROTTLE_CALLS && site.calls % 32 == 0 && may_throttle;
        if is_due && site.total < site.calls * THROTTLE_MEAN {
            header.throttle_request(id).store(id, Relaxed);
            self.needs_tick = true;
        }
        true
    }

    /// Closes the frames that are deeper than `key`, where the thread has just been seen.
    #[inline(always)]
    pub(super) fn unwind(
        &self,
        thread: &mut LiveThread,
        key: u64,
        time: Nanos,
        output: &mut Output,
    ) {
        if !thread.stacks.frames.is_empty() {
            self.resync(thread, key, LEAVING_ALL - 1, time, output);
        }
    }

    /// The thread is back in the function at `key`, within so many of its loops.
    pub(super) fn resync(
        &self,
        thread: &mut LiveThread,
        key: u64,
        loop_depth: u8,
        time: Nanos,
        output: &mut Output,
    ) {
        self.follow(thread, key, time, output);
        if loop_depth == LEAVING_ALL {
            // Frames around a range that is still open stay open with it, to keep their nesting.
            let range = thread.ranges.last().and_then(|range| range.1);
            return close_while(thread, |frame| frame.slice >= range, time, output);
        }
        let place = Place::new(key, loop_depth);
        close_while(thread, |frame| frame.place < place || frame.is_abandoned, time, output);
    }

    /// Moves to the shadow stack that `key` belongs to.
    #[inline(always)]
    fn follow(&self, thread: &mut LiveThread, key: u64, time: Nanos, output: &mut Output) {
        if !thread.stacks.is_on_current(key) {
            self.switch(thread, key, time, output);
        }
    }

    #[cold]
    fn switch(&self, thread: &mut LiveThread, key: u64, time: Nanos, output: &mut Output) {
        for frame in thread.stacks.switch_to(key, &self.stacks).into_iter().rev() {
            end_skipped(thread, frame, time, output);
        }
    }

    /// The runtime has stopped recording a site, so its open frames will get no exit.
    pub(super) fn throttled<'a>(
        &mut self,
        Throttled { site: id, counter }: Throttled,
        threads: impl Iterator<Item = &'a mut LiveThread>,
        time: Nanos,
        output: &mut Output,
    ) -> Option<()> {
        let site = self.get_mut(id)?;
        site.is_throttled = true;
        let counter = (counter as usize).checked_sub(1).filter(|&it| it < SITE_COUNTERS);
        if let Some(counter) = counter.filter(|it| !site.counters.contains(it)) {
            site.counters.push(counter);
        }
        for thread in threads {
            thread.stacks.all_frames().for_each(|frame| frame.is_abandoned |= frame.site == id);
            close_while(thread, |frame| frame.is_abandoned, time, output);
        }
        Some(())
    }

    /// Notes each throttled site, with what the counters of all `slots` say of it. A process
    /// that has ended gives its last tick, since the runs that are open then have no known end.
    pub(super) fn finish(
        &self,
        slots: &[&[SiteCounter; SITE_COUNTERS]],
        last_tick: Option<u32>,
        output: &mut Output,
    ) {
        let filter = &output.filter;
        for site in self.by_id.iter().flatten().filter(|site| site.is_throttled) {
            let kind = if site.loop_depth == 0 { EventTypeId::FUNCTION } else { EventTypeId::LOOP };
            // Counters do not say when the runs were, and so cannot be cut to a window.
            let is_known = !site.counters.is_empty()
                && filter.window == (0..Nanos::MAX)
                && !filter.hidden_types.contains(&kind);
            let sum = |value: &dyn Fn(&SiteCounter) -> u64| {
                let all = slots.iter().flat_map(|slot| site.counters.iter().map(|&it| &slot[it]));
                is_known.then(|| all.map(value).fold(0, u64::saturating_add))
            };
            let doubt = sum(&|it| it.times().1 + last_tick.map_or(0, |tick| it.open_for(tick)));
            let is_whole = |time: &u64| doubt <= Some((time / 10).max(TOLERATED_DOUBT_US));
            output.recorder.throttled(ThrottledSite {
                name: site.name.as_str().to_owned(),
                calls: site.calls,
                total_ns: site.total,
                unrecorded_calls: sum(&|it| it.runs.load(Relaxed)).unwrap_or(0),
                unrecorded_ns: sum(&|it| it.times().0)
                    .filter(is_whole)
                    .map(|it| it.saturating_mul(1000)),
            });
        }
    }
}

#[inline(always)]
fn close_while(
    thread: &mut LiveThread,
    is_over: impl Fn(&Frame) -> bool,
    time: Nanos,
    output: &mut Output,
) {
    while let Some(frame) = thread.stacks.frames.pop_if(|frame| is_over(frame)) {
        end_skipped(thread, frame, time, output);
    }
}

#[cold]
fn end_skipped(thread: &mut LiveThread, frame: Frame, time: Nanos, output: &mut Output) {
    // All that is known of an unrecorded exit is that it follows the thread's last event.
    let (time, ending) =
        if frame.is_abandoned { (0, Ending::Throttled) } else { (time, Ending::Unwound) };
    thread.end(frame.slice, time, ending, output);
}
