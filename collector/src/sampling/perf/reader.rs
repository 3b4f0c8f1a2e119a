//! The thread that empties perf's buffers, and merges their records by time.

use super::{
    PerfAccess, PerfRequest, PerfUnavailable,
    buffer::{self, Buffer},
    open_buffers,
    record::{self, CounterValues, Record},
    thread_counts::ThreadCounts,
};
use crate::{
    boot_time,
    sampling::{
        event::{Event, EventSender},
        spawn,
        waits::{WaitEvents, Watcher, Watchlist},
    },
};
use rocsys_trace_schema::Nanos;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::{
    fs::File,
    io::{self, PipeReader, PipeWriter},
    sync::Arc,
    thread::JoinHandle,
};

/// The longest wait between reads. A file that is deleted sooner after loading can be missed.
const READ_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 25_000_000 };
/// A record is stamped a moment before it can be read.
const SETTLING_TIME: Nanos = 2_000_000;
/// Some samples are always missed, as threads end or move between CPUs in mid-period.
const UNREMARKABLE_SAMPLES: u64 = 30;
const NOTABLE_GAP_PERCENT: u128 = 20;

/// The reading thread, as its owner sees it.
pub(in crate::sampling) struct Source {
    keep_going: PipeWriter,
    reader: JoinHandle<Vec<String>>,
    events: Vec<Arc<File>>,
}

impl Source {
    pub(in crate::sampling) fn start(
        mut request: PerfRequest,
        event_sender: EventSender,
        watcher: Option<&Watcher>,
    ) -> Result<Self, PerfUnavailable> {
        let (buffers, access) = open_buffers(&mut request)?;
        let events = buffers.iter().map(|it| Arc::clone(&it.samples.event)).collect();
        let (stop, keep_going) = io::pipe().map_err(PerfUnavailable::Other)?;
        let reader = Reader {
            counts: ThreadCounts::new(request.counters.clone(), request.pid),
            waits: watcher.map(|it| (it.watchlist.clone(), it.events.clone())),
            request,
            access,
            buffers,
            event_sender,
            held: Vec::new(),
            samples_due: 0,
        };
        let reader = spawn("perf reader", move || reader.run(&stop));
        Ok(Self { keep_going, reader: reader.map_err(PerfUnavailable::Other)?, events })
    }

    pub(in crate::sampling) fn switch(&self, is_on: bool) {
        self.events.iter().for_each(|event| buffer::switch(event, is_on));
    }

    /// Empties the buffers one last time, and says what is missing from the samples and counts.
    pub(in crate::sampling) fn stop(self) -> Vec<String> {
        drop(self.keep_going);
        self.reader.join().unwrap_or_default()
    }
}

enum Held {
    Event(Event),
    /// With the position of their CPU.
    Values(usize, CounterValues),
}

struct Reader {
    request: PerfRequest,
    access: PerfAccess,
    buffers: Vec<Buffer>,
    event_sender: EventSender,
    waits: Option<(Watchlist, WaitEvents)>,
    counts: ThreadCounts,
    /// What has been read, but could still be preceded by another CPU's records.
    held: Vec<(Nanos, Held)>,
    /// Those that were taken, and those that were lost.
    samples_due: u64,
}

impl Reader {
    fn run(mut self, stop: &PipeReader) -> Vec<String> {
        let mut is_orphaned = false;
        loop {
            // Once the last process has gone, its buffers would wake every `poll` at once.
            let rings = self.buffers.iter().flat_map(Buffer::rings).filter(|_| !is_orphaned);
            let mut files = vec![PollFd::new(stop, PollFlags::IN)];
            files.extend(rings.map(|ring| PollFd::new(&ring.event, PollFlags::IN)));
            let _ = poll(&mut files, Some(&READ_INTERVAL));
            let is_last = !files[0].revents().is_empty();
            is_orphaned |= files[1..].iter().any(|file| file.revents().contains(PollFlags::HUP));

            let now = boot_time();
            self.drain();
            self.send_before(if is_last { Nanos::MAX } else { now.saturating_sub(SETTLING_TIME) });
            if is_last {
                return self.finish();
            }
        }
    }

    fn drain(&mut self) {
        let Self { buffers, held, waits, samples_due, .. } = self;
        let (layout, losses) = (self.request.layout(), self.event_sender.losses());
        for (cpu, Buffer { samples, counters, .. }) in buffers.iter_mut().enumerate() {
            samples.drain(|bytes| match record::parse(bytes, layout) {
                Some(Record::Sample(sample, values)) => {
                    *samples_due += 1;
                    held.extend(values.map(|values| (sample.time, Held::Values(cpu, values))));
                    held.push((sample.time, Held::Event(Event::Sample(sample))));
                }
                Some(Record::Event(time, event)) => {
                    if let Event::Forked { pid, .. } | Event::Executed { pid, .. } = event {
                        waits.iter().for_each(|(watchlist, _)| watchlist.add(pid));
                    }
                    held.push((time, Held::Event(event)));
                }
                Some(Record::Lost(count)) => {
                    *samples_due += count;
                    losses.add(count);
                }
                None => {}
            });
            for (counter, ring) in counters.iter_mut().enumerate() {
                ring.drain(|bytes| {
                    let read = record::final_value(bytes, counter);
                    held.extend(read.map(|(time, value)| (time, Held::Values(cpu, value))));
                });
            }
        }
        let wait_events = waits.iter().flat_map(|(_, events)| events.try_iter().flatten());
        held.extend(wait_events.map(|(time, event)| (time, Held::Event(event))));
    }

    fn send_before(&mut self, limit: Nanos) {
        // The sort is stable, so a sample stays just after its counts.
        self.held.sort_by_key(|&(time, _)| time);
        let settled = self.held.partition_point(|&(time, _)| time < limit);
        let events = self.held.drain(..settled).map(|(time, held)| match held {
            Held::Values(cpu, values) => self.counts.add(time, cpu, &values),
            Held::Event(event) => {
                self.counts.follow(time, &event);
                event
            }
        });
        self.event_sender.send(events.collect());
    }

    fn finish(self) -> Vec<String> {
        let totals = Vec::from_iter(self.buffers.iter().map(Buffer::totals));
        let lost = totals.iter().map(|it| it.unreported_losses).sum();
        self.event_sender.losses().add(lost);
        let used = totals.iter().map(|it| it.sampled_time).sum();
        let mut losses = Vec::from_iter(self.unsampled_time(used, self.samples_due + lost));
        match self.counts.finish(&Vec::from_iter(totals.into_iter().map(|it| it.counts))) {
            Ok(rest) => self.event_sender.send(Vec::from_iter(rest)),
            Err(loss) => losses.push(loss),
        }
        losses
    }

    /// Gives a warning if the stacks miss much of the CPU time that the program `used`.
    fn unsampled_time(&self, used: Nanos, samples_due: u64) -> Option<String> {
        let PerfRequest { period, stack_bytes, .. } = self.request;
        let missed = used.checked_sub(period.saturating_mul(samples_due))?;
        if stack_bytes == 0 || missed <= period.saturating_mul(UNREMARKABLE_SAMPLES) {
            return None;
        }
        let percent = 100 * u128::from(missed) / u128::from(used);
        let cause = match self.access {
            PerfAccess::UserAndKernel => "in threads too short-lived for this rate",
            PerfAccess::UserOnly => {
                "in threads too short-lived for this rate, or in the kernel, which is hidden from \
                 this user's perf events (--sampling-mode timer counts it)"
            }
        };
        (percent >= NOTABLE_GAP_PERCENT)
            .then(|| format!("{percent} % of the CPU time has no samples: it was spent {cause}"))
    }
}
