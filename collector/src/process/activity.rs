//! What a running program has been doing lately: whether it gets on, and how busy its GPUs are.

use foldhash::HashMap;
use rocsys_trace_schema::{Nanos, ProcessId};
use std::ops::Range;

const BUCKET_LEN: Nanos = 1_000_000;
const BUCKETS: u64 = 6000;
/// The longest time that [`Activity::gpu_use`] can look back.
pub(crate) const GPU_MEMORY: Nanos = (BUCKETS - 500) * BUCKET_LEN;

#[derive(Default)]
pub(crate) struct Activity {
    /// Whether the process that is being drained has made progress in this pass.
    pub(super) has_progressed: bool,
    /// By process and device. A ring of the busy time in each of the latest milliseconds, each with
    /// its number. Work is reported in no order, which rules out a running union of its times.
    gpus: HashMap<(ProcessId, u32), Vec<(u64, Nanos)>>,
}

impl Activity {
    pub(super) fn gpu_work(&mut self, process: ProcessId, device: u32, time: Range<Nanos>) {
        self.has_progressed = true;
        let new = || vec![(0, 0); BUCKETS as usize];
        let buckets = self.gpus.entry((process, device)).or_insert_with(new);
        let numbers = time.start / BUCKET_LEN..time.end.div_ceil(BUCKET_LEN);
        for number in numbers.rev().take(BUCKETS as usize) {
            let bucket = &mut buckets[(number % BUCKETS) as usize];
            if bucket.0 < number {
                *bucket = (number, 0);
            }
            if bucket.0 == number {
                let start = number * BUCKET_LEN;
                let part = (time.end - start).min(BUCKET_LEN) - time.start.saturating_sub(start);
                bucket.1 = (bucket.1 + part).min(BUCKET_LEN);
            }
        }
    }

    pub(super) fn hand_over(&mut self, process: ProcessId, other: &mut Self) {
        other.gpus.extend(self.gpus.extract_if(|key, _| key.0 == process));
    }

    pub(super) fn forget(&mut self, process: ProcessId) {
        self.gpus.retain(|key, _| key.0 != process);
    }

    /// The share of `time` in which a GPU ran work that has finished, as a mean over all that a live
    /// process has used. Work that overlaps within a millisecond counts twice, so it is an estimate.
    pub(crate) fn gpu_use(&self, time: Range<Nanos>) -> Option<f64> {
        let numbers = time.start.div_ceil(BUCKET_LEN)..time.end / BUCKET_LEN;
        let buckets = self.gpus.values().flatten().filter(|it| numbers.contains(&it.0));
        let busy: Nanos = buckets.map(|it| it.1).sum();
        let whole = numbers.end.saturating_sub(numbers.start) * BUCKET_LEN * self.gpus.len() as u64;
        (whole > 0).then(|| busy as f64 / whole as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpu_use_is_the_same_in_any_order_and_leaves_out_old_work() {
        const MS: Nanos = 1_000_000;
        let mut work = [(0, 900), (9000, 9100), (9050, 9150), (9500, 9600)];
        for _ in 0..2 {
            let mut activity = Activity::default();
            assert_eq!(activity.gpu_use(0..MS), None);
            for (begin, end) in work {
                activity.gpu_work(ProcessId(0), 0, begin * MS + MS / 2..end * MS + MS / 2);
            }
            assert_eq!(activity.gpu_use(9000 * MS..10_000 * MS), Some(0.25));
            assert_eq!(activity.gpu_use(6000 * MS..7000 * MS), Some(0.0));
            work.reverse();
        }
    }
}
