//! Stores the analyses of each recording as [its result](crate::rank_results), and takes them back.

use super::{
    Options,
    batches::{Unit, batches, has_gpu_work},
    walker::{Depth, MAX_NAMES_IN_PARALLEL, Walker},
};
use crate::{
    analyses::Analyses,
    gpu_timeline::{UsedGpu, UsedGpus, were_swept_together},
    parallel,
    rank_results::{ResultFile, Subject},
    walk::{Member, NameTable, SharedNames, StoredName},
};
use rocsys_trace_schema::{Recording, RecordingError, sorter::Store};
use serde::{Deserialize, Serialize};
use std::mem;

/// What must be known before the analyses of a result are read.
#[derive(Serialize, Deserialize)]
struct Head {
    gpus: Vec<UsedGpu>,
    names: Vec<StoredName>,
}

fn file_of<'a>(
    (position, recording): (usize, &'a Recording),
    options: &Options,
) -> Option<ResultFile<'a>> {
    ResultFile::of(Subject::Summary, recording, position, options.step.as_deref())
}

/// The GPUs in the results of a unit, if all of those exist and agree on who used each GPU.
fn stored_gpus(unit: &Unit<'_>, options: &Options) -> Option<UsedGpus> {
    let gpus_of =
        |&it: &(usize, &Recording)| Some((it.0, file_of(it, options)?.open::<Head>()?.0.gpus));
    let used = unit.iter().map(gpus_of).collect::<Option<UsedGpus>>()?;
    were_swept_together(unit.iter().map(|&(position, it)| (position, it, &used[&position][..])))
        .then_some(used)
}

/// Gives `take` the result of each recording in `unit` that has one. Returns the positions of the rest.
pub(super) fn take_results(
    unit: &Unit<'_>,
    options: &Options,
    (names, store): (&SharedNames, &Store),
    take: impl Fn(usize, Analyses, Vec<UsedGpu>),
) -> Vec<usize> {
    let agreed = if has_gpu_work(unit[0].1) { stored_gpus(unit, options) } else { None };
    let read = |it @ (position, recording): (usize, &Recording)| {
        let expected = if has_gpu_work(recording) { &agreed.as_ref()?[&position][..] } else { &[] };
        let (head, body) = file_of(it, options)?.open::<Head>()?;
        // Another process may have replaced the file since.
        head.gpus
            .iter()
            .zip(expected)
            .all(|(gpu, expected)| gpu.is_same_as(expected))
            .then_some(())?;
        let mut table = names.lock();
        let ids =
            head.names.iter().map(|name| table.restore(name, position)).collect::<Option<_>>()?;
        drop(table);
        take(position, body.read(ids, store)?, head.gpus);
        Some(())
    };
    unit.iter().filter(|&&it| read(it).is_none()).map(|it| it.0).collect()
}

/// Stores the results that `recordings` lack, from the last to the first, except those of more than
/// `limit` bytes. Each recording comes with its position in a job of several.
pub(crate) fn store_results(
    recordings: &[(usize, &Recording)],
    options: &Options,
    limit: u64,
) -> Result<(), RecordingError> {
    let walker = Walker { depth: Depth::Everything, options, progress: &|_| {} };
    for units in batches(recordings).into_iter().rev() {
        let lacking = units.into_iter().filter(|unit| stored_gpus(unit, options).is_none());
        let lacking = Vec::from_iter(lacking.flatten());
        let new_table = |_| SharedNames::new(NameTable::stopping_at(MAX_NAMES_IN_PARALLEL));
        let tables = Vec::from_iter(lacking.iter().map(new_table));
        let member = |(&(position, recording), names)| Member {
            position,
            recording,
            names,
            is_one_of_many: true,
        };
        let members = Vec::from_iter(lacking.iter().zip(&tables).map(member));
        let timeline = walker.timeline(&members)?;
        parallel::map(&members, |_, member| {
            let Some(file) = file_of((member.position, member.recording), options) else {
                return Ok(());
            };
            let walked = walker.walk(member, &timeline, &Store::default());
            let names = mem::replace(&mut *member.names.lock(), NameTable::new());
            // Which names get a row is then decided for the whole job.
            if names.has_overflowed() {
                return Ok(());
            }
            let gpus = timeline.used.get(&member.position).cloned().unwrap_or_default();
            let head = Head { gpus, names: names.into_stored() };
            file.write(&head, &walked?, limit).map_err(RecordingError::Output)
        })?;
    }
    Ok(())
}
