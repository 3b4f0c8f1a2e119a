//! Output that survives a closed pipe.

use std::io::{self, Write};

use rocsys_compute::table::printable;

pub use rocsys::messages::print;

pub fn warn(message: &str) {
    let _ = writeln!(io::stderr(), "warning: {}", printable(message));
}
