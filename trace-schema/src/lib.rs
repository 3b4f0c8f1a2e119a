//! The event model, the recording format and the trace writers of rocsys.
//!
//! The collector appends to a recording through a [`Recorder`]. Everything else opens it as a
//! [`Recording`], reads the facts in its [`Run`], and replays its events into a [`Sink`].
#![forbid(unsafe_code)]

mod demangle;
mod model;
mod recording;
mod rocpd;
mod varint;

pub use demangle::demangle;
pub use model::*;
pub use recording::*;
pub use rocpd::{RecentCalls, RocpdSink, RocpdWriter};
