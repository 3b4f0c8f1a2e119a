//! Divides the recordings of a job into those that are read together.

use crate::parallel;
use foldhash::HashMap;
use rocsys_trace_schema::Recording;

/// A batch has this many recordings for each core, so that few cores idle at its end.
const RECORDINGS_PER_CORE: usize = if cfg!(test) { 1 } else { 32 };
/// A recording with GPU work counts as this many. Those of a batch are begun together, and results that
/// other processes store meanwhile come too late for them.
const WEIGHT_WITH_GPU_WORK: usize = 16;

/// Recordings that can share a GPU, each with its position in the job: those with GPU work on one host,
/// or else a single one.
pub(super) type Unit<'a> = Vec<(usize, &'a Recording)>;

pub(super) fn has_gpu_work(recording: &Recording) -> bool {
    recording.run().totals.gpu_work() > 0
}

/// Each batch has whole units, in the order of their first recordings.
pub(super) fn batches<'a>(recordings: &[(usize, &'a Recording)]) -> Vec<Vec<Unit<'a>>> {
    let (mut units, mut by_host) = (Vec::<Unit<'_>>::new(), HashMap::default());
    for &(position, recording) in recordings {
        let (host, next) = (&recording.run().origin.host, units.len());
        let unit = match has_gpu_work(recording) {
            true => *by_host.entry((&host.name, &host.boot_id)).or_insert(next),
            false => next,
        };
        units.resize_with(next.max(unit + 1), Vec::new);
        units[unit].push((position, recording));
    }
    let (mut batches, mut room, size) = (Vec::new(), 0, RECORDINGS_PER_CORE * parallel::cores());
    for unit in units {
        if room == 0 {
            batches.push(Vec::new());
            room = size;
        }
        let weight = if has_gpu_work(unit[0].1) { WEIGHT_WITH_GPU_WORK } else { 1 };
        room = room.saturating_sub(weight * unit.len());
        batches.last_mut().expect("the first unit starts a batch").push(unit);
    }
    batches
}
