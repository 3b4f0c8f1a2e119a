//! What the end-to-end tests of rocsys share.
//!
//! Whatever needs a tool or data from outside returns an `Option`. `None` means that the skip has
//! been announced (under `ROCSYS_TEST_NO_SKIPS` it panics instead), and [`need!`] then leaves the test.
//!
//! ```ignore
//! use rocsys_test_support::{Build, Scratch, need, query};
//!
//! let program = need!(Build::c("tests/run/nested.c").roctx().compile());
//! let scratch = Scratch::new();
//! scratch.traced(&program).arg("3").succeeds();
//! let [count, names] = need!(query(
//!     scratch.trace(),
//!     ["select count(*) from slice", "select name, depth from slice order by ts limit 2"],
//! ));
//! assert_eq!(count.int(), 4);
//! assert_eq!(names.lines(), ["nested|0", "outer|1"]);
//! ```
#![forbid(unsafe_code)]

mod command;
mod compile;
mod gpu;
mod hip_version;
mod outside;
pub mod roctx_example;
mod scratch;
mod trace_processor;

pub use command::{Cmd, Outcome, Running, wait_until};
pub use compile::{Build, roctx_stub};
pub use gpu::{KfdDouble, Work, WorkKind};
pub use hip_version::{is_hip_7, on_hip_7, rocm_path};
pub use outside::{
    being_root, binary, cached, data, legacy_roctx, nvtx_include, python, python_with, repo_path,
    repo_root, skip, tool, tools_cache,
};
pub use scratch::Scratch;
pub use trace_processor::{Table, query};

/// Unwraps a tool or data, or returns from the test if it is missing and the skip was announced.
#[macro_export]
macro_rules! need {
    ($piece:expr) => {
        match $piece {
            Some(piece) => piece,
            None => return Default::default(),
        }
    };
}
