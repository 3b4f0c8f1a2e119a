//! Writes recordings as traces and databases.

mod chrome;
mod perfetto;
mod rocpd;
mod timeline;

pub use chrome::ChromeWriter;
pub use perfetto::PerfettoWriter;
pub use rocpd::RocpdWriter;
