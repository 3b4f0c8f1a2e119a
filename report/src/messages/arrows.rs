//! The arrows that a trace draws from each send to the call that completed its receive.

use super::{Job, Match, Posted, Postings, each_match, is_message_passing};
use crate::parallel;
use rocsys_trace_schema::{
    ArrowEnd, Ending, Nanos, Recording, RecordingError, Sink, Slice,
    sorter::{Sorted, Sorter, Store},
};
use std::io;

impl Sink for Postings {
    fn begin(&mut self, slice: &Slice) -> io::Result<()> {
        if is_message_passing(slice) {
            Self::begin(self, slice);
        }
        Ok(())
    }

    fn end(&mut self, slice: &Slice, end: Nanos, ending: Ending) -> io::Result<()> {
        if is_message_passing(slice) {
            Self::end(self, slice, end, ending)?;
        }
        Ok(())
    }
}

/// The ends of the arrows in `recordings`, which must be on one clock and have all their segments
/// open. Unless they hold several ranks, nothing is read.
pub fn find_arrows(recordings: &[&Recording]) -> Result<Sorted<ArrowEnd>, RecordingError> {
    let processes = recordings.iter().flat_map(|it| &it.run().processes);
    if processes.filter(|process| process.rank.is_some()).count() < 2 {
        return Ok(Sorted::default());
    }
    let (job, store) = (Job::aligned(recordings), Store::default());
    let each = parallel::map(recordings, |_, recording| {
        let mut postings = Postings::new(recording.run(), &store);
        recording.replay(&mut postings)?;
        postings.finish().map_err(RecordingError::Output)
    })?;
    let each = Vec::from_iter(each.iter().enumerate().map(|(it, own)| (job.placement(it), own)));
    let posted = Posted::of_job(&each).map_err(RecordingError::Output)?;
    sort_ends(&posted, &job, &store).map_err(RecordingError::Output)
}

fn sort_ends(posted: &Posted, job: &Job, store: &Store) -> io::Result<Sorted<ArrowEnd>> {
    let (mut ends, mut arrow) = (Sorter::new(store), 0);
    each_match(posted, job, |found| {
        let Match::Pair { send, receive, is_unsure } = found else { return Ok(()) };
        // An arrow cannot point backwards, as it would where two hosts' clocks are slightly off.
        if receive.is_probe || receive.done_end <= send.posted || receive.done_thread == send.thread
        {
            return Ok(());
        }
        arrow += 1;
        let is_awaited = receive.done_begin <= send.posted;
        for (call, is_head) in [(send.posting(), false), (receive.completion(), true)] {
            let recording = job.position_of(call.thread) as u32;
            ends.push(ArrowEnd {
                recording,
                slice: call.slice,
                arrow,
                is_head,
                is_awaited,
                is_unsure,
            })?;
        }
        Ok(())
    })?;
    ends.finish()
}
