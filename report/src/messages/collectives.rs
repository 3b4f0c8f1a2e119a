//! Finds the rank that each part of a collective waited for.
//!
//! A library can route a collective through any of its ranks. So whatever its kind, a part is taken
//! to have waited for the last rank that arrived before it ended.

use super::{
    Job,
    records::{Dependency, Moment, Part, Posted},
};
use rocsys_trace_schema::Nanos;
use std::io;

pub(crate) fn each_collective_dependency(
    posted: &Posted,
    job: &Job,
    mut visit: impl FnMut(Dependency) -> io::Result<()>,
) -> io::Result<()> {
    let mut cursor = posted.parts.cursor()?;
    let (mut parts, mut arrivals, mut returns) = (Vec::new(), Vec::new(), Vec::new());
    while let Some(&Part { communicator, sequence, size, .. }) = cursor.peek() {
        parts.clear();
        while let Some(part) =
            cursor.next_if(|it| (it.communicator, it.sequence) == (communicator, sequence))?
        {
            parts.push(part);
        }
        arrivals.clear();
        arrivals.extend(parts.iter().map(|part| (part.posted, part.thread)));
        returns.clear();
        returns.extend(parts.iter().map(|part| (part.done_begin, part.done_thread)));
        returns.sort_unstable();
        // Where all leave together, the last to arrive has the shortest call on any clock.
        let holds_all = parts.iter().all(|part| part.holds_all_ranks);
        let last = match job.has_one_clock {
            true => parts.last(),
            false => parts.iter().min_by_key(|part| length(part)),
        };
        let is_unsure = job.clock_error.is_none() || parts.iter().any(|part| part.is_unsure);
        for call in parts.iter().map(Part::completion).filter(Moment::is_known) {
            visit(match last.filter(|_| holds_all) {
                // The missing rank may have come last.
                _ if parts.len() != size as usize => Dependency::on_unknown(call),
                Some(last) => {
                    let held = Dependency::on(call, (last.posted, last.thread), false);
                    let longer = (call.end - call.begin).saturating_sub(length(last));
                    let wait = if job.has_one_clock { held.wait } else { longer };
                    Dependency { wait, synchronises: true, ..held }
                }
                None => Dependency::on(call, latest_by(&arrivals, call.end), is_unsure)
                    .or_on_return(call, latest_by(&returns, call.end)),
            })?;
        }
    }
    Ok(())
}

fn length(part: &Part) -> Nanos {
    part.done_end - part.done_begin
}

/// `times` are in order, each with its thread.
fn latest_by(times: &[(Nanos, u32)], limit: Nanos) -> (Nanos, u32) {
    times[times.partition_point(|it| it.0 <= limit).saturating_sub(1)]
}
