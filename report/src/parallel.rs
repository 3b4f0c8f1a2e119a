//! Spreads the ranks of a job over the cores.

use rayon::{ThreadPoolBuilder, prelude::*};
use rocsys_trace_schema::sorter::{Record, Sorted, Sorter, Store};
use std::{io, num::NonZeroUsize, thread};

/// Each takes up to about 30 MB.
const MAX_SORTERS: usize = 8;

pub(crate) fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

/// Calls `task` with the position of each item and the item, on all cores, and returns the results
/// in order. One item starts no thread. Where the system refuses threads, this one does the work.
pub fn map<T: Sync, R: Send, E: Send>(
    items: &[T],
    task: impl Fn(usize, &T) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    let task = |(position, item)| task(position, item);
    let threads = if items.len() > 1 { cores().min(items.len()) } else { 1 };
    match (threads > 1).then(|| ThreadPoolBuilder::new().num_threads(threads).build()) {
        Some(Ok(pool)) => {
            pool.install(|| items.par_iter().enumerate().with_max_len(1).map(task).collect())
        }
        _ => items.iter().enumerate().map(task).collect(),
    }
}

/// Sorts the records that `add` pushes for each item. A cursor needs memory for each run of records,
/// and this makes a few long runs where thousands of ranks have a short one each.
pub(crate) fn sort<T: Sync, R: Record + Send>(
    items: &[T],
    add: impl Fn(&T, &mut Sorter<R>) -> io::Result<()> + Sync,
) -> io::Result<Sorted<R>> {
    let share = items.len().div_ceil(cores().min(MAX_SORTERS)).max(1);
    let (store, mut all) = (Store::default(), Sorted::default());
    let shares = map(&Vec::from_iter(items.chunks(share)), |_, items| {
        let mut sorter = Sorter::one_of(2, &store);
        items.iter().try_for_each(|item| add(item, &mut sorter))?;
        sorter.finish()
    })?;
    shares.into_iter().for_each(|share| all.merge(share));
    Ok(all)
}
