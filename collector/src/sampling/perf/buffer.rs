//! The perf events of one CPU, with their rings.
#![allow(unsafe_code)]

use super::{
    PerfAccess,
    record::{self, Layout},
    ring::Ring,
};
use crate::polling::{CpuEvent, open_perf_event};
use perf_event_open_sys::{bindings as sys, ioctls};
use rocsys_trace_schema::Nanos;
use std::{
    fs::File,
    io::{self, Read},
    os::fd::AsRawFd,
};

/// A record's length has 16 bits, and the kernel trims the stack to fit.
const MAX_STACK_BYTES: u32 = 65_528;
/// Holds the last values of a thousand threads that end at once.
const COUNTER_RING_LEN: usize = 32 << 10;

#[derive(Clone)]
pub(crate) struct PerfRequest {
    /// Its descendants are sampled too, from its next `exec` on.
    pub pid: u32,
    pub period: Nanos,
    /// 0 if only the counters are wanted.
    pub stack_bytes: u32,
    /// What to read at each sample.
    pub counters: Vec<&'static CpuEvent>,
    /// Whether samples begin with the program. Otherwise they wait to be switched on.
    pub is_on: bool,
}

impl PerfRequest {
    pub(super) fn layout(&self) -> Layout {
        Layout { period: self.period, counter_count: self.counters.len() }
    }

    fn attributes(&self, access: PerfAccess, watermark: usize) -> sys::perf_event_attr {
        let mut attributes = sys::perf_event_attr {
            size: size_of::<sys::perf_event_attr>() as u32,
            type_: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_CPU_CLOCK.into(),
            sample_type: record::SAMPLE_FIELDS,
            sample_regs_user: record::REGISTER_MASK,
            sample_stack_user: self.stack_bytes.min(MAX_STACK_BYTES) & !7,
            read_format: sys::PERF_FORMAT_LOST.into(),
            ..Default::default()
        };
        attributes.__bindgen_anon_1.sample_period = self.period;
        attributes.set_disabled(1);
        attributes.set_exclude_kernel((access == PerfAccess::UserOnly).into());
        attributes.set_exclude_hv(1);
        attributes.set_exclude_callchain_kernel(1);
        with_records(attributes, watermark)
    }
}

/// Stamps each record with its time, and wakes the reader when `watermark` bytes are waiting.
fn with_records(mut attributes: sys::perf_event_attr, watermark: usize) -> sys::perf_event_attr {
    attributes.sample_type |= u64::from(sys::PERF_SAMPLE_TIME);
    attributes.clockid = libc::CLOCK_BOOTTIME;
    attributes.__bindgen_anon_2.wakeup_watermark = watermark as u32;
    attributes.set_watermark(1);
    attributes.set_use_clockid(1);
    attributes.set_sample_id_all(1);
    attributes
}

/// Starts or stops an event and its group, in all threads that have inherited it.
pub(super) fn switch(event: &File, is_on: bool) {
    let request = if is_on { ioctls::ENABLE } else { ioctls::DISABLE };
    // SAFETY: the request takes only flags.
    unsafe { request(event.as_raw_fd(), 0) };
}

/// The count of lost records can be read only from Linux 6.0 on.
fn open(attributes: sys::perf_event_attr, pid: u32, cpu: Option<usize>) -> io::Result<File> {
    let without_losses = attributes.read_format & !u64::from(sys::PERF_FORMAT_LOST);
    open_perf_event(attributes, pid, cpu, None).or_else(|_| {
        let attributes = sys::perf_event_attr { read_format: without_losses, ..attributes };
        open_perf_event(attributes, pid, cpu, None)
    })
}

pub(super) enum OpenError {
    Event(io::Error),
    Ring(io::Error),
}

/// A ring for the one thread `request.pid`, which wakes its reader at the first sample.
pub(super) fn open_for_thread(request: &PerfRequest, ring_len: usize) -> Result<Ring, OpenError> {
    let event = open(request.attributes(PerfAccess::UserOnly, 1), request.pid, None);
    Ring::map(event.map_err(OpenError::Event)?, ring_len).map_err(OpenError::Ring)
}

pub(super) struct Buffer {
    pub samples: Ring,
    /// A stopped event reports no mappings, forks or threads either, so those come from a second
    /// one, which is never stopped.
    changes: File,
    /// A thread that ends reports its counts to every CPU's events from the CPU that it is on. A
    /// ring allows only one writer at a time, so each counter has its own.
    pub counters: Vec<Ring>,
}

/// What the events of one CPU have counted for the whole program.
pub(super) struct Totals {
    /// How long the program ran while it was being sampled.
    pub sampled_time: Nanos,
    /// The kernel reports a loss with the next record, and so never reports the last one.
    pub unreported_losses: u64,
    pub counts: Vec<u64>,
}

impl Buffer {
    /// `ring_len` is a power of two.
    pub(super) fn open(
        request: &PerfRequest,
        access: PerfAccess,
        cpu: usize,
        ring_len: usize,
    ) -> Result<Self, OpenError> {
        let mut samples = request.attributes(access, ring_len / 4);
        samples.set_inherit(1);
        let mut changes =
            sys::perf_event_attr { config: sys::PERF_COUNT_SW_DUMMY.into(), ..samples };
        changes.set_enable_on_exec(1);
        changes.set_task(1);
        changes.set_comm(1);
        changes.set_comm_exec(1);
        changes.set_mmap((request.stack_bytes > 0).into());
        changes.set_mmap2((request.stack_bytes > 0).into());
        samples.set_enable_on_exec(request.is_on.into());
        if !request.counters.is_empty() {
            // Linux allows this for an inherited event from 6.12 on.
            samples.sample_type |= u64::from(sys::PERF_SAMPLE_READ);
            samples.read_format |= u64::from(sys::PERF_FORMAT_GROUP);
            // A group that took turns on the hardware would miss events and samples.
            samples.set_pinned(1);
        }
        let open = |attributes| open(attributes, request.pid, Some(cpu)).map_err(OpenError::Event);
        let samples = Ring::map(open(samples)?, ring_len).map_err(OpenError::Ring)?;
        let changes = open(changes)?;
        samples.share_with(&changes).map_err(OpenError::Event)?;
        let open_counter = |counter: &&CpuEvent| {
            let mut attributes = with_records(counter.attributes(), COUNTER_RING_LEN / 4);
            attributes.set_inherit(1);
            attributes.set_inherit_stat(1);
            let event = open_perf_event(attributes, request.pid, Some(cpu), Some(&samples.event));
            Ring::map(event.map_err(OpenError::Event)?, COUNTER_RING_LEN).map_err(OpenError::Ring)
        };
        let counters = request.counters.iter().map(open_counter).collect::<Result<_, _>>()?;
        Ok(Self { samples, changes, counters })
    }

    pub(super) fn rings(&self) -> impl Iterator<Item = &Ring> {
        [&self.samples].into_iter().chain(&self.counters)
    }

    pub(super) fn totals(&self) -> Totals {
        // A group's values follow their number. Each value is followed by its lost records.
        let first = usize::from(!self.counters.is_empty());
        let words = read_words(&self.samples.event, 3 + 2 * self.counters.len());
        let lost = words[first + 1] + read_words(&self.changes, 2)[1];
        Totals {
            sampled_time: words[first],
            unreported_losses: lost.saturating_sub(self.samples.reported_losses),
            counts: self.counters.iter().map(|it| read_words(&it.event, 1)[0]).collect(),
        }
    }
}

/// The words that the kernel does not give are zero.
fn read_words(mut event: &File, count: usize) -> Vec<u64> {
    let mut words = vec![[0; 8]; count];
    let _ = event.read(words.as_flattened_mut());
    words.into_iter().map(u64::from_le_bytes).collect()
}
