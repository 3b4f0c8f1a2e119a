//! Matches the sends of a job to its receives, and brings each collective's calls together.
//!
//! The ranks record what they post and complete, and tell each other nothing. MPI delivers the
//! messages between two ranks with one communicator and tag in the order of their posting, so the
//! nth such send belongs to the nth such receive.

mod arrows;
mod collectives;
mod fields;
mod job;
mod matching;
mod outcomes;
mod postings;
mod records;

pub use arrows::find_arrows;
pub(crate) use collectives::each_collective_dependency;
pub(crate) use job::{Job, Placement, may_use_mpi, worlds};
pub(crate) use matching::{Match, each_match};
pub(crate) use postings::{EndedCall, Postings, is_message_passing};
pub(crate) use records::{Dependency, Posted};
