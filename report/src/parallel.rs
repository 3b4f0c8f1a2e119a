//! Spreads the ranks of a job over the cores.

use rayon::{ThreadPoolBuilder, prelude::*};
use std::{num::NonZeroUsize, thread};

/// Calls `task` with the position of each item and the item, on all cores, and returns the results
/// in order. One item starts no thread. Where the system refuses threads, this one does the work.
pub fn map<T: Sync, R: Send, E: Send>(
    items: &[T],
    task: impl Fn(usize, &T) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    let task = |(position, item)| task(position, item);
    let threads = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(items.len());
    match (threads > 1).then(|| ThreadPoolBuilder::new().num_threads(threads).build()) {
        Some(Ok(pool)) => {
            pool.install(|| items.par_iter().enumerate().with_max_len(1).map(task).collect())
        }
        _ => items.iter().enumerate().map(task).collect(),
    }
}
