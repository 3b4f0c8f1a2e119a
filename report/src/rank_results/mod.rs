//! What was found in the recording of one rank, stored beside it so that it need not be read again.
//!
//! `rocsys-run` leaves a result as a rank ends, and so do the processes that share a summary under a
//! launcher. A result is only a cache. It is used if it is whole and if it was made by the same code,
//! from the same content and with the same options; otherwise the recording is read.

mod encoding;
mod file;

pub(crate) use encoding::Records;
pub(crate) use file::{ResultFile, Subject};

use crate::{
    parallel, pictures,
    summary::{self, Options},
};
use rocsys_trace_schema::{Recording, RecordingError, RunDirectory};
use std::{
    fs,
    path::{Path, PathBuf},
};

/// A result is small if it takes no more than this, or than half of its recording.
const ALWAYS_SMALL: u64 = 1 << 20;
/// About the least that a result needs for each MPI call.
const BYTES_OF_A_CALL: u64 = 16;

/// Where the result of a recording is kept.
pub fn folder_of(recording: &Path) -> PathBuf {
    recording.with_file_name(RunDirectory::RESULTS)
}

fn small_limit(recording: &Recording) -> u64 {
    ALWAYS_SMALL.max(recording.byte_len() / 2)
}

/// Ranks that keep a window begin it together, so what one of them gives depends on all the others.
fn is_worth_storing(recording: &Recording) -> bool {
    recording.fingerprint().is_some() && recording.run().window_offset == 0
}

/// Leaves the result of one rank of a job, if that is small.
pub fn leave_if_small(recording: &Recording, rank: u32) -> Result<(), RecordingError> {
    let (run, limit) = (recording.run(), small_limit(recording));
    // With GPU work, most calls are not MPI's.
    let mpi_calls = if run.totals.gpu_work() == 0 { run.totals.calls } else { 0 };
    if !is_worth_storing(recording) || mpi_calls.saturating_mul(BYTES_OF_A_CALL) > limit {
        return Ok(());
    }
    summary::store_results(&[(rank as usize, recording)], &Options::default(), limit)
}

/// Leaves the results that `recordings` lack, whatever their size. Each comes with its position in a job
/// of several. It works from the last to the first, since the process that prints goes the other way.
pub fn leave_all(
    recordings: &[(usize, &Recording)],
    options: &Options,
    with_pictures: bool,
) -> Result<(), RecordingError> {
    let recordings = Vec::from_iter(recordings.iter().copied().filter(|it| is_worth_storing(it.1)));
    summary::store_results(&recordings, options, u64::MAX)?;
    if with_pictures {
        let backwards = Vec::from_iter(recordings.into_iter().rev());
        parallel::map(&backwards, |_, &(position, recording)| {
            pictures::store_result(recording, position)
        })?;
    }
    Ok(())
}

/// Removes the results that are too large to be kept unasked.
pub fn remove_large(recordings: &[Recording]) {
    for recording in recordings {
        for path in Subject::ALL.map(|subject| subject.path(recording.path())) {
            if fs::metadata(&path).is_ok_and(|file| file.len() > small_limit(recording)) {
                _ = fs::remove_file(path);
            }
        }
    }
}
