//! The event model, the recording format and the trace writers of rocsys.
//!
//! The collector appends to a recording through a [`Recorder`]. Everything else opens it as a
//! [`Recording`], reads the facts in its [`Run`], and replays its events into a [`Sink`].
#![forbid(unsafe_code)]

mod chrome;
mod demangle;
mod excerpt;
mod model;
mod perfetto;
mod recording;
mod rocpd;
mod timeline;
mod varint;

pub use chrome::ChromeWriter;
pub use demangle::demangle;
pub use excerpt::{Census, Excerpt, Thinning};
pub use model::*;
pub use perfetto::PerfettoWriter;
pub use recording::*;
pub use rocpd::{RecentCalls, RocpdSink, RocpdWriter};
