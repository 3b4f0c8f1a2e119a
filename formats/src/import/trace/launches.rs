//! Finds the call that launched each piece of GPU work, wherever in the file the two are.

use super::BlobId;
use rocsys_trace_schema::{
    Nanos, ThreadId, sortable_record,
    sorter::{Sorted, Sorter, Store},
};
use std::io;

sortable_record! {
    pub(super) struct Launch {
        /// The process's id plus 1, or 0 if correlation ids are shared by all processes.
        pub scope: u32,
        pub correlation: u64,
        /// This and the next two fields are the sort key of the call's slice.
        pub begin: Nanos,
        pub inverted_end: Nanos,
        pub order: u64,
        pub thread: ThreadId,
    }
}

sortable_record! {
    pub(super) struct Work {
        pub scope: u32,
        pub correlation: u64,
        pub begin: Nanos,
        pub end: Nanos,
        pub description: BlobId,
        pub collective: BlobId,
    }
}

sortable_record! {
    /// Work in the order of its launches. Work with no launch goes by its own beginning.
    pub(super) struct PlacedWork {
        pub launch_begin: Nanos,
        pub launch_inverted_end: Nanos,
        pub launch_order: u64,
        pub begin: Nanos,
        pub length: Nanos,
        pub scope: u32,
        pub correlation: u64,
        pub description: BlobId,
        pub collective: BlobId,
    }
}

impl PlacedWork {
    pub(super) fn launch_place(&self) -> (Nanos, Nanos, u64) {
        (self.launch_begin, self.launch_inverted_end, self.launch_order)
    }
}

/// Several calls can have one correlation: a runtime's call and the driver's inside it, or calls
/// of different processes. Work goes to the last outermost one that began before it.
pub(super) fn place_work(
    launches: Sorter<Launch>,
    work: Sorter<Work>,
    store: &Store,
) -> io::Result<Sorted<PlacedWork>> {
    let (mut launches, mut all_work) = (launches.finish()?.cursor()?, work.finish()?.cursor()?);
    let (mut placed, mut current) = (Sorter::new(store), None::<Launch>);
    while let Some(work) = all_work.next_if(|_| true)? {
        let Work { scope, correlation, begin, end, description, collective } = work;
        let key_of = |launch: &Launch| (launch.scope, launch.correlation);
        while launches.next_if(|launch| key_of(launch) < (scope, correlation))?.is_some() {}
        current = current.filter(|launch| key_of(launch) == (scope, correlation));
        // The GPU's clock can be behind, so the first call counts even if it seems to come later.
        while let Some(launch) = launches.next_if(|it| {
            key_of(it) == (scope, correlation) && (current.is_none() || it.begin <= begin)
        })? {
            if current
                .is_none_or(|it| it.thread != launch.thread || !it.inverted_end <= launch.begin)
            {
                current = Some(launch);
            }
        }
        let (launch_begin, launch_inverted_end, launch_order) =
            current.map_or((begin, 0, 0), |it| (it.begin, it.inverted_end, it.order));
        placed.push(PlacedWork {
            launch_begin,
            launch_inverted_end,
            launch_order,
            begin,
            length: end - begin,
            scope,
            correlation,
            description,
            collective,
        })?;
    }
    placed.finish()
}
