//! The counters library, `rocsys-avail --hw-counters` and `rocsys-compute analyze`.

mod analyze;
mod bad_input;
mod derived;
mod dimensions;
mod expected;
mod figures;
mod layouts;
mod made_up;
mod panels;
mod planning;
mod roofline;
mod versions;
mod workload;
