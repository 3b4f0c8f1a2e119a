//! The counters library, `rocsys-avail --hw-counters` and `rocsys-compute analyze`.

mod analyze;
mod bad_input;
mod derived;
mod dimensions;
mod expected;
mod planning;
mod roofline;
mod versions;
mod workload;
