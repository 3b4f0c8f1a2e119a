//! What a user of rocprof-sys relies on: its `test_roctx.py`, its rule files and its outputs.

mod agreement;
mod harness;
mod profiles;
mod roctx;
mod rule_files;
mod validate;
