//! `rocsys-instrument`, from the command line to the trace.

mod command_line;
mod contract;
mod control_flow;
mod corpus;
mod delivery;
mod refusals;
mod support;
mod tail_calls;
mod throttling;
mod unwinding;
