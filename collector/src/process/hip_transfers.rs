//! Gives HIP's copies the times of the transfers that carried them out.
//!
//! HIP times a copy from all the signals that it used for it, among them those of barriers. So its
//! record can begin long before the copy does, or end before it begins.

use super::recent_map::RecentMap;
use rocsys_runtime::record::{HipTransfer, HipWork};
use rocsys_trace_schema::Nanos;

/// Two readings of one time can differ by this much, since ROCr keeps adjusting its clock.
const READING_ERROR: Nanos = 1000;
/// A call's transfers past this many are merged, which bounds the memory and the search.
const MAX_PER_CALL: usize = 4096;

/// The transfers whose copy HIP has yet to report, by the correlation id of their call.
#[derive(Default)]
pub(super) struct HipTransfers(RecentMap<u64, Vec<HipTransfer>>);

impl HipTransfers {
    pub(super) fn add(&mut self, transfer: HipTransfer) {
        match self.0.get_mut(&transfer.correlation) {
            Some(all) if all.len() < MAX_PER_CALL => all.push(transfer),
            Some(all) => all[0] = merged(all[0], transfer),
            None => self.0.insert(transfer.correlation, vec![transfer]),
        }
    }

    /// The begin and end of `copy`. `call_bytes` is the size that its call asked for, which only a
    /// call for a single copy has. Without a transfer, a kernel made the copy and HIP's times stand.
    pub(super) fn take_times(&mut self, copy: &HipWork, call_bytes: Option<u64>) -> (Nanos, Nanos) {
        let reported = (copy.begin, copy.end);
        let Some(mut all) = self.0.remove(&copy.correlation) else { return reported };
        let Some(whole) = all.iter().copied().reduce(merged) else { return reported };
        match call_bytes {
            // Kernels copied the rest, and only HIP has their times.
            Some(bytes) if whole.bytes < bytes && copy.begin <= copy.end => {
                return (whole.begin.min(copy.begin), whole.end.max(copy.end));
            }
            Some(_) => return (whole.begin, whole.end),
            None if all.len() > 1 && whole.bytes == copy.bytes => return (whole.begin, whole.end),
            None => {}
        }
        // A graph or a batch has many copies. HIP has at least one of the two times right, and
        // gives no size for some copies.
        let distance = |it: &HipTransfer| {
            let fits = copy.bytes == 0 || copy.bytes == it.bytes;
            let distance = it.begin.abs_diff(copy.begin).min(it.end.abs_diff(copy.end));
            (fits && distance <= READING_ERROR).then_some(distance)
        };
        let nearest = all.iter().zip(0..).filter_map(|(it, at)| Some((distance(it)?, at))).min();
        let transfer = nearest.map(|(_, at)| all.swap_remove(at));
        if !all.is_empty() {
            self.0.insert(copy.correlation, all);
        }
        transfer.map_or(reported, |it| (it.begin, it.end))
    }
}

fn merged(one: HipTransfer, other: HipTransfer) -> HipTransfer {
    HipTransfer {
        begin: one.begin.min(other.begin),
        end: one.end.max(other.end),
        bytes: one.bytes.saturating_add(other.bytes),
        ..one
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Times are in microseconds, and each transfer has 100 bytes.
    fn of_one_call(times: &[(u64, u64)]) -> HipTransfers {
        let mut transfers = HipTransfers::default();
        for (begin, end) in times.iter().map(|it| (it.0 * 1000, it.1 * 1000)) {
            transfers.add(HipTransfer { correlation: 1, begin, end, bytes: 100 });
        }
        transfers
    }

    fn take(all: &mut HipTransfers, reported: (u64, u64), call_bytes: Option<u64>) -> (u64, u64) {
        let (begin, end) = (reported.0 * 1000, reported.1 * 1000);
        let copy = HipWork { correlation: 1, begin, end, ..HipWork::default() };
        let (begin, end) = all.take_times(&copy, call_bytes);
        (begin / 1000, end / 1000)
    }

    #[test]
    fn a_copy_spans_its_transfers_and_any_kernels_that_copied_the_rest() {
        let transfers = || of_one_call(&[(70, 80), (50, 60)]);
        assert_eq!(take(&mut transfers(), (10, 80), Some(200)), (50, 80));
        assert_eq!(take(&mut transfers(), (50, 10), Some(200)), (50, 80));
        assert_eq!(take(&mut transfers(), (40, 80), Some(300)), (40, 80));
    }

    #[test]
    fn each_copy_of_a_graph_gets_its_own_transfer_or_none() {
        let graph = &mut of_one_call(&[(50, 60), (70, 80)]);
        assert_eq!(take(graph, (45, 90), None), (45, 90));
        assert_eq!(take(graph, (70, 10), None), (70, 80));
        assert_eq!(take(graph, (10, 60), None), (50, 60));
    }
}
