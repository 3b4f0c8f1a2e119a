//! What a run consists of, independent of how it was captured or will be shown.

mod event;
mod name;
mod run;
mod sink;
mod trust;

pub use event::*;
pub use name::*;
pub use run::*;
pub use sink::*;
pub use trust::*;

/// Nanoseconds on the recording host's `CLOCK_BOOTTIME`, or a duration.
pub type Nanos = u64;

/// Declares a position in one of the tables of a [`Run`].
macro_rules! table_id {
    ($(#[$doc:meta] $name:ident),*) => {$(
        #[$doc]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

table_id! {
    /// A position in [`Run::processes`]. Unlike a pid it is never reused, even by `exec`.
    ProcessId,
    /// A position in [`Run::threads`].
    ThreadId,
    /// A position in [`Run::counters`].
    CounterId
}
