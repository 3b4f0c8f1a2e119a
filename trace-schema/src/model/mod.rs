//! What a run consists of, independent of how it was captured or will be shown.

pub(crate) mod event;
pub(crate) mod event_type;
pub(crate) mod histogram;
pub(crate) mod launch_costs;
pub(crate) mod name;
pub(crate) mod run;
pub(crate) mod sink;
pub(crate) mod slice;
pub(crate) mod snapshot;
pub(crate) mod trust;
pub(crate) mod wait;
pub(crate) mod whereabouts;
pub(crate) mod whole_run;

/// Nanoseconds on the recording host's `CLOCK_BOOTTIME`, or a duration.
pub type Nanos = u64;

/// Declares a position in one of the tables of a [`Run`](crate::Run).
macro_rules! table_id {
    ($(#[$doc:meta] $name:ident),*) => {$(
        #[$doc]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $name(pub u32);

        impl $name {
            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

table_id! {
    /// A position in [`Run::processes`](crate::Run::processes). Unlike a pid it is never reused, even by `exec`.
    ProcessId,
    /// A position in [`Run::threads`](crate::Run::threads).
    ThreadId,
    /// A position in [`Run::counters`](crate::Run::counters).
    CounterId
}
