//! Chooses the names that get a row, in a job that has more than fit.
//!
//! The job is read once to weigh its names, and again with a table that holds the heaviest.
//! So every row is exact, wherever in the run its name first appears.

use crate::walk::{
    ByName, MAX_NAMES, NameId, NameTable, Observer, SampleNames, SharedNames, Span, WalkOptions,
    function_name, walk,
};
use foldhash::fast::FixedState;
use rocsys_trace_schema::{GpuWork, Nanos, Recording, RecordingError, Sample};
use std::{cmp::Reverse, hash::BuildHasher, io, sync::Arc};

const CANDIDATE_SETS: usize = MAX_NAMES / 64;

/// A table that is filled with the names that took the most time.
pub(super) fn choose(
    recordings: &[Recording],
    progress: &(dyn Fn(u64) + Sync),
) -> Result<NameTable, RecordingError> {
    let names = SharedNames::new(NameTable::new());
    let mut weigher = Weigher { names: &names, weights: ByName::default() };
    for (position, recording) in recordings.iter().enumerate() {
        let options = WalkOptions { names: Some(&names), position, ..WalkOptions::default() };
        weigher = walk(recording, options, weigher, &mut |read| progress(read))?;
    }
    let (weights, names) = (weigher.weights.into_vec(), names.into_table());
    let mut weighed = Vec::new();
    for (name, weight) in weights {
        let entry = &names[name];
        match weight {
            Weight::Total(time) => {
                weighed.push((Reverse(time), Arc::clone(&entry.text), &entry.kind))
            }
            Weight::Candidates(sets) => {
                let candidates = sets.into_iter().flatten().filter(|&(time, _)| time > 0);
                weighed.extend(
                    candidates.map(|(time, text)| (Reverse(time), text.into(), &entry.kind)),
                );
            }
        }
    }
    weighed.sort_unstable();
    let mut chosen = NameTable::new();
    for (_, text, kind) in weighed {
        chosen.reserve(kind.borrowed(), &text);
    }
    Ok(chosen)
}

/// Four names that may have taken the most time, each with a lower bound on its time.
type CandidateSet = [(Nanos, String); 4];

enum Weight {
    /// Of a name that found room.
    Total(Nanos),
    /// Of the names of one kind that found none.
    Candidates(Vec<CandidateSet>),
}

struct Weigher<'a> {
    names: &'a SharedNames,
    weights: ByName<Weight>,
}

impl Weigher<'_> {
    fn weight(&mut self, name: NameId) -> &mut Weight {
        self.weights.get_or(name, |_| match self.names.lock()[name].is_other_names {
            true => Weight::Candidates(vec![CandidateSet::default(); CANDIDATE_SETS]),
            false => Weight::Total(0),
        })
    }

    /// `counts_in_total` is false where recursion would count a name twice. Names without room
    /// all look like recursion to the walk, so they always count.
    fn add(&mut self, name: NameId, text: &str, time: Nanos, counts_in_total: bool) {
        match self.weight(name) {
            Weight::Total(total) if counts_in_total => *total = total.saturating_add(time),
            Weight::Total(_) => {}
            Weight::Candidates(sets) => {
                let set = FixedState::default().hash_one(text) as usize % CANDIDATE_SETS;
                nominate(&mut sets[set], text, time);
            }
        }
    }
}

/// Each set is a weighted Misra-Gries summary of the names that hash to it: a name with more than
/// a fifth of their time is certain to stay.
fn nominate(set: &mut CandidateSet, name: &str, duration: Nanos) {
    if let Some((time, _)) = set.iter_mut().find(|(_, candidate)| candidate == name) {
        *time = time.saturating_add(duration);
        return;
    }
    let least = set.iter().map(|(time, _)| *time).fold(duration, Nanos::min);
    set.iter_mut().for_each(|(time, _)| *time -= least);
    if let Some((time, candidate)) = set.iter_mut().find(|it| it.0 == 0 && duration > least) {
        *time = duration - least;
        name.clone_into(candidate);
    }
}

impl Observer for Weigher<'_> {
    type SpanState = ();

    fn end(&mut self, span: &Span<'_>, (): ()) -> io::Result<()> {
        self.add(span.name, &span.slice.name, span.duration(), span.is_outermost);
        Ok(())
    }

    fn gpu_work(&mut self, work: &GpuWork, name: NameId) {
        self.add(name, &work.name, work.end - work.begin, true);
    }

    fn sample(&mut self, sample: &Sample<'_>, names: &SampleNames<'_>) -> io::Result<()> {
        for (depth, (&name, (_, frame))) in names.functions.iter().zip(sample.frames).enumerate() {
            let is_outermost = !names.functions[..depth].contains(&name);
            self.add(name, function_name(frame), sample.weight, is_outermost);
        }
        Ok(())
    }
}
