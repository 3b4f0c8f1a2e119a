//! Decodes the records of `perf_event_open(2)`.

use crate::sampling::{
    Event, Mapping, OuterFrames, RawSample, StackCopy,
    event::{RBP, RSP, Registers},
};
use perf_event_open_sys::bindings as sys;
use rocsys_trace_schema::Nanos;
use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

pub(super) const SAMPLE_FIELDS: u64 = (sys::PERF_SAMPLE_TID
    | sys::PERF_SAMPLE_TIME
    | sys::PERF_SAMPLE_CALLCHAIN
    | sys::PERF_SAMPLE_REGS_USER
    | sys::PERF_SAMPLE_STACK_USER) as u64;
/// From `ax` to `ip`, and from `r8` to `r15`.
pub(super) const REGISTER_MASK: u64 = 0xff_01ff;
/// DWARF's number for each of those.
const DWARF_NUMBERS: [usize; 17] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15];

/// What the records of an event do not say of themselves.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub period: Nanos,
    pub counter_count: usize,
}

/// What a thread has counted on one CPU since it started.
#[derive(Debug, PartialEq)]
pub(super) struct CounterValues {
    pub pid: u32,
    pub tid: u32,
    /// The position, among the counters of the run, of the first value.
    pub first_counter: usize,
    /// Whether the thread has ended.
    pub is_final: bool,
    pub values: Vec<u64>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Record {
    Sample(Box<RawSample>, Option<CounterValues>),
    Event(Nanos, Event),
    Lost(u64),
}

struct Fields<'record>(&'record [u8]);

impl<'record> Fields<'record> {
    fn bytes(&mut self, len: usize) -> Option<&'record [u8]> {
        self.0.split_off(..len)
    }

    fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(*self.bytes(4)?.first_chunk()?))
    }

    fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes(8)?.first_chunk()?))
    }

    fn text(self) -> &'record OsStr {
        OsStr::from_bytes(self.0.split(|&byte| byte == 0).next().unwrap_or_default())
    }
}

pub(super) fn lost_count(record: &[u8]) -> Option<u64> {
    let mut fields = Fields(record);
    (fields.u32()? == sys::PERF_RECORD_LOST).then_some(())?;
    fields.bytes(4 + 8)?;
    fields.u64()
}

/// The time and the value with which a thread ended, from the ring of one counter.
pub(super) fn final_value(record: &[u8], counter: usize) -> Option<(Nanos, CounterValues)> {
    let mut fields = Fields(record);
    (fields.u32()? == sys::PERF_RECORD_READ).then_some(())?;
    let (_flags, pid, tid) = (fields.u32()?, fields.u32()?, fields.u32()?);
    let (values, time) = (vec![fields.u64()?], fields.u64()?);
    Some((time, CounterValues { pid, tid, first_counter: counter, is_final: true, values }))
}

/// `None` for a record of no interest.
pub(super) fn parse(record: &[u8], layout: Layout) -> Option<Record> {
    let mut fields = Fields(record);
    let (kind, flags) = (fields.u32()?, fields.u32()? & 0xffff);
    if kind == sys::PERF_RECORD_SAMPLE {
        return sample(fields, flags, layout);
    }
    let time = u64::from_le_bytes(*record.last_chunk()?);
    let (pid, second) = (fields.u32()?, fields.u32()?);
    let event = match kind {
        sys::PERF_RECORD_LOST => return lost_count(record).map(Record::Lost),
        // The kernel takes no samples until its next tick, and does not say how many that is.
        sys::PERF_RECORD_THROTTLE => return Some(Record::Lost(1)),
        sys::PERF_RECORD_MMAP2 => {
            let (start, len, file_offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
            let (_device, inode) = (fields.u64()?, fields.u64()?);
            let _generation_and_protection = fields.bytes(16)?;
            let (end, path) = (start.checked_add(len)?, fields.text().into());
            let mapping = Mapping { start, end, file_offset, inode, path };
            Event::Mapped { pid, mapping, is_lasting: true }
        }
        sys::PERF_RECORD_COMM if flags & sys::PERF_RECORD_MISC_COMM_EXEC != 0 => {
            Event::Executed { pid, name: fields.text().to_string_lossy().into_owned(), time }
        }
        sys::PERF_RECORD_FORK if pid != second => Event::Forked { pid, parent_pid: second, time },
        sys::PERF_RECORD_FORK => Event::ThreadStarted { pid, tid: fields.u32()?, index: None },
        sys::PERF_RECORD_EXIT => Event::ThreadEnded { pid, tid: fields.u32()? },
        _ => return None,
    };
    Some(Record::Event(time, event))
}

fn sample(mut fields: Fields<'_>, flags: u32, layout: Layout) -> Option<Record> {
    let (pid, tid, time) = (fields.u32()?, fields.u32()?, fields.u64()?);
    let mut counted = None;
    if layout.counter_count > 0 {
        // The group has a value and a count of lost records for the clock, then for each counter.
        let group_len = fields.u64()?.checked_mul(16)?;
        let words = fields.bytes(group_len as usize)?.as_chunks().0;
        let values = words.iter().step_by(2).skip(1).take(layout.counter_count);
        let values = values.map(|&word| u64::from_le_bytes(word)).collect();
        counted = Some(CounterValues { pid, tid, first_counter: 0, is_final: false, values });
    }
    let chain_len = fields.u64()?.checked_mul(8)?;
    let (chain, abi) = (fields.bytes(chain_len as usize)?, fields.u64()?);
    let mut registers = Registers::default();
    if abi != u64::from(sys::PERF_SAMPLE_REGS_ABI_NONE) {
        for number in DWARF_NUMBERS {
            registers[number] = fields.u64()?;
        }
    }
    let reserved = fields.u64()?;
    let stack = fields.bytes(reserved as usize)?;
    let filled = if reserved == 0 { 0 } else { fields.u64()? };
    let mut stack = StackCopy {
        registers: registers.map(Some),
        address: registers[RSP],
        bytes: stack.get(..filled as usize)?.to_vec(),
        outer_frames: None,
    };
    stack.outer_frames = outer_frames(&stack, registers[RBP], chain);
    let sample = RawSample {
        pid,
        tid,
        time,
        weight: layout.period,
        in_kernel: flags & sys::PERF_RECORD_MISC_CPUMODE_MASK == sys::PERF_RECORD_MISC_KERNEL,
        stack: (abi == u64::from(sys::PERF_SAMPLE_REGS_ABI_64)).then_some(stack),
    };
    Some(Record::Sample(Box::new(sample), counted))
}

/// The part beyond the copy of the kernel's walk by frame pointers.
fn outer_frames(stack: &StackCopy, mut frame_pointer: u64, chain: &[u8]) -> Option<OuterFrames> {
    // The chain begins with a mark for user space and the sampled instruction.
    let mut addresses = chain.as_chunks().0.iter().skip(2).map(|&word| u64::from_le_bytes(word));
    while let Some(copied) = stack.word(frame_pointer.checked_add(8)?) {
        addresses.next().filter(|&address| address == copied)?;
        frame_pointer = stack.word(frame_pointer)?;
    }
    let return_addresses = Vec::from_iter(addresses);
    (!return_addresses.is_empty()).then_some(OuterFrames { frame_pointer, return_addresses })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]
        #[test]
        fn a_sample_is_read_whole_or_not_at_all(values: [u64; 17], filled in 0..=16u64, cut in 0..240usize) {
            let header = u64::from(sys::PERF_RECORD_SAMPLE) | 2 << 32;
            let words = [&[header, 7 | 8 << 32, 99, 2, 5, 0, 42, 0, 0, 2][..], &values, &[16, 1, 2, filled]].concat();
            let record: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
            let layout = Layout { period: 5, counter_count: 1 };
            let Some(Record::Sample(sample, Some(counted))) = parse(&record, layout) else {
                panic!("not a sample");
            };
            prop_assert_eq!((sample.pid, sample.tid, sample.time, sample.in_kernel), (7, 8, 99, false));
            prop_assert_eq!(counted.values, [42]);
            let stack = sample.stack.unwrap();
            prop_assert_eq!((stack.address, stack.bytes.len() as u64), (values[7], filled));
            prop_assert_eq!((stack.registers[3], stack.registers[16]), (Some(values[1]), Some(values[8])));
            prop_assert_eq!(parse(&record[..cut], layout), None);
        }
    }
}
